"""A study's folder: `study.toml`, TLS certificates, by which sites know the coordinator, and the sites' node keys."""

import datetime
import ipaddress
import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, ValidationError

from benchmarks.config.settings import NAME
from leaf_data.readers.own_data.feature_columns import parts_of
from leaf_data.readers.spelling import label_key
from prompts import custom
from reports.store.run_folder import is_vacant
from silo_core.errors import InputError, quoted
from silo_core.metrics.ratings import number_in
from silo_core.storage.cache import digest
from silo_core.storage.files import private_folder, write_text
from silo_core.storage.stored import FORMAT
from silo_core.storage.text_files import read_toml

FILE, WORDING = "study.toml", "classes.toml"
AUTHORITY, CERTIFICATE, SERVER_KEY, NODE_KEY = "ca.crt", "server.crt", "server.key", "node.key"
_VALID = datetime.timedelta(days=365)
_HOST = re.compile(r"[\w.:-]+", re.ASCII)


class Study(BaseModel, extra="forbid"):
    """The content of `study.toml`."""

    format: int = FORMAT
    name: str
    site: str | None = None
    """In a site's folder, its name."""
    address: str
    classes: list[str]
    methods: list[str] | None = None
    settings: dict[str, Any]
    """The run and data options that were given."""
    options: dict[str, dict[str, Any]]
    """The options that were given for each method."""
    keys: dict[str, str]
    """Each site's name and public node key."""

    @classmethod
    def read(cls, folder: Path, *, of_a_site: bool) -> "Study":
        """Return the study in a site's folder, or in the coordinator's."""
        if not (folder / FILE).is_file():
            raise InputError(f"{folder} holds no study. Name a folder that `sites init` wrote.")
        content = read_toml(folder / FILE)
        if content.get("format", FORMAT) != FORMAT:
            raise InputError(f"{folder / FILE} is of a later format than this Silobench reads. Upgrade it.")
        try:
            study = cls.model_validate(content)
        except ValidationError as error:
            field = error.errors()[0]["loc"][0]
            raise InputError(f"{folder / FILE} is damaged: {field} is missing or wrong.") from error
        if of_a_site and study.site not in study.keys:
            raise InputError(f"{folder} is no site's folder. Name one, such as {folder / next(iter(study.keys))}.")
        if study.site and not of_a_site:
            raise InputError(f"{folder} is the folder of the site {study.site}. Name the one given to `sites init`.")
        host_and_port(study.address)
        return study

    def fingerprint(self, folder: Path) -> str:
        """Return a hash of all that the coordinator and the sites must have in common."""
        wording = read_toml(folder / WORDING) if (folder / WORDING).exists() else None
        return digest([self.model_dump(exclude={"site", "address"}), wording])[:16]


def host_and_port(address: str) -> tuple[str, int]:
    """Return the parts of HOST:PORT."""
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and "@" not in address and parts.port and _HOST.fullmatch(parts.hostname or ""):
            return str(parts.hostname), parts.port
    raise InputError(f"The address {quoted(address)} is not HOST:PORT, such as coordinator.example.org:9092.")


def classes_in(given: str | None, kind: str | None) -> tuple[list[str], Path | None]:
    """Return the classes that --classes lists or describes, and its file if it is one."""
    if kind == "number":
        if given:
            raise InputError("Numbers have no classes. Leave --classes out.")
        return [], None
    file = Path(given).expanduser() if given and given.lower().endswith(".toml") else None
    classes = custom.listed_classes(file, []) if file else parts_of(given or "")
    if len(set(map(label_key, classes))) < max(len(classes), 1 if kind == "multi-label" else 2):
        raise InputError(
            "Name each class once, as in --classes healthy,ill, or describe them in --classes FILE.toml. No site tells "
            "the others which labels it has. For numbers, give --kind number."
        )
    is_ordered = kind == "ordinal" and None in map(number_in, classes)
    return classes if is_ordered else custom.in_natural_order(classes), file


def new_study(folder: Path, names: Sequence[str], address: str, classes: list[str], **asked: Any) -> Study:
    """Return a study that has no keys yet. `asked` has its `methods`, `settings` and `options`."""
    if len({name.lower() for name in names}) < max(2, len(names)) or not all(map(NAME.fullmatch, names)):
        raise InputError("--names needs two or more different names, each of up to 60 letters, digits, - and _.")
    if host_and_port(address)[0] in {"0.0.0.0", "::"}:
        raise InputError("--address is where the sites reach the coordinator. For 0.0.0.0, see `sites run --listen`.")
    if folder.is_file() or not is_vacant(folder):
        raise InputError(f"{folder} is not empty. Name a new folder for the study.")
    return Study(name=folder.resolve().name, address=address, classes=classes, keys=dict.fromkeys(names, ""), **asked)


def write(study: Study, folder: Path, wording: Path | None) -> None:
    """Write the coordinator's folder, and inside it one to hand to each site."""
    private_folder(folder)
    _write_certificates(folder, host_and_port(study.address)[0])
    for name in study.keys:
        private_folder(folder / name)
        study.keys[name] = write_node_key(folder / name)
        shutil.copy(folder / AUTHORITY, folder / name)
    for site in [*study.keys, None]:
        content: Mapping[str, Any] = study.model_copy(update={"site": site}).model_dump(exclude_none=True)
        write_text(folder / (site or "") / FILE, tomli_w.dumps(content))
        if wording:
            shutil.copy(wording, folder / (site or "") / WORDING)


def _write_certificates(folder: Path, host: str) -> None:
    """Write the coordinator's certificate and key, and the certificate of the authority that signed it.

    The authority's key is not kept, so it can sign nothing else.
    """
    authority, server = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, study = datetime.datetime.now(datetime.UTC), secrets.token_hex(8)

    def name(role: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{role} {study}")])

    def signed(role: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        builder = x509.CertificateBuilder(
            name("authority"), name(role), key.public_key(), x509.random_serial_number(), now - _VALID, now + _VALID
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(authority, hashes.SHA256()).public_bytes(keys.Encoding.PEM).decode()

    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    only_signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)  # type: ignore[call-arg]
    own_id = x509.SubjectKeyIdentifier.from_public_key(authority.public_key())
    signer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own_id)
    write_text(folder / AUTHORITY, signed("authority", authority, x509.BasicConstraints(True, 0), only_signs, own_id))
    write_text(folder / CERTIFICATE, signed("coordinator", server, x509.SubjectAlternativeName([address]), signer))
    _write_key(folder / SERVER_KEY, server, keys.PrivateFormat.PKCS8)


def write_node_key(folder: Path) -> str:
    """Write a new node key in the format that Flower reads, and return its public half."""
    _write_key(folder / NODE_KEY, key := ec.generate_private_key(ec.SECP384R1()), keys.PrivateFormat.OpenSSH)
    return key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH).decode()


def read_node_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    """Return a site's node key."""
    with suppress(ValueError):
        key = keys.load_ssh_private_key((folder / NODE_KEY).read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise InputError(f"{folder / NODE_KEY} is no node key. Copy the site's folder from the coordinator again.")


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey, layout: keys.PrivateFormat) -> None:
    write_text(path, key.private_bytes(keys.Encoding.PEM, layout, keys.NoEncryption()).decode())
