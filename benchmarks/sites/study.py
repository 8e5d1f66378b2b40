"""A study's folder: its settings, what they may not ask of a site, and the certificates and keys."""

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

from baselines_fl.config.federated_options import MEAN_STRATEGIES
from benchmarks.config.config_file import NOT_OF_A_STUDY, RunOptions
from benchmarks.config.settings import NAME, Settings, resolve
from benchmarks.declarations import Task
from benchmarks.kind_defaults import KINDS
from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from leaf_data.readers.own_data.feature_columns import parts_of
from leaf_data.readers.spelling import label_key
from prompts import custom
from prompts.template import Template, shipped
from reports.store.run_folder import is_vacant
from silo_core.errors import InputError, quoted
from silo_core.metrics import number_in
from silo_core.plugins import is_import_path
from silo_core.privacy import Privacy
from silo_core.storage.cache import digest
from silo_core.storage.files import FORMAT, private_folder, read_toml, write_text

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


_NOT_BY_DEFAULT = {"majority", "fedavg-frozen", "fed-trees", "fed-trees-personal"}
_REFUSED = {
    "real sites always use secure aggregation": "secure secure_range secure_corrupt secure_bits",
    "it is only for simulations": "attack attackers attack_scale dropouts top_k bits train_users simulated_users",
    "it would send a site's texts to a server": "base_url",
    "it names a file": "without template guard_model",
    "an inner method's options are set under its own name": "method_options",
}


def settings_of(study: Study, kind: Kind, file: Path, own: Mapping[str, Any]) -> Settings:
    """Return the settings for a site's `file`, which is of this kind. `own` are the options that the site sets."""
    _refuse_options({"methods": study.methods or [], "options": study.options})
    if refused := sorted(study.settings.keys() & NOT_OF_A_STUDY):
        raise InputError(f"A study of real sites does not take --{refused[0].replace('_', '-')}.")
    if kind.inputs == "image" or not (kind.has_classes or kind.target == "number"):
        raise InputError(f"Real sites predict classes, ratings or numbers from texts and tables, not a {kind} task.")
    template = custom.for_labels(shipped(KINDS[kind].template), study.classes).model_dump() if study.classes else ""
    task = Task(study.name, "A study of real sites", kind, file, template)
    usual = [name for name in KINDS[kind].methods if name not in _NOT_BY_DEFAULT]
    methods = study.methods or [*usual, *(name for name, options in study.options.items() if "method" in options)]
    settings = resolve(task, methods=methods, options=study.options, given=study.settings | dict(own))
    if settings.metric() == "quadratic-kappa":
        raise InputError("quadratic-kappa is no sum over sites. Use --metric mae.")
    for variant, options, needs in settings.with_parts(settings.variants):
        if needs.privacy == Privacy.POOLED or variant.source == "majority" or getattr(options, "demos", "") == "pooled":
            raise InputError(f"{variant.name} needs all data in one place, so real sites cannot run it.")
        if needs.privacy == Privacy.FEDERATED and getattr(options, "trees", False):
            raise InputError(f"{variant.name}: real sites cannot boost trees together. Use fed-linear.")
        if getattr(options, "strategy", "fedavg") not in MEAN_STRATEGIES and needs.engine:
            raise InputError(f"{variant.name}: its strategy needs single updates, and real sites share only sums.")
    return settings


def check(study: Study, wording: Path | None) -> None:
    """Raise `InputError` unless the study suits texts or tables. Which the sites have is not known yet."""
    reading, errors = data_options(study, {}), []
    kinds = [kind for kind in Kind if kind.target == (reading.kind or "class") and kind.inputs != "image"]
    for kind in sorted(kinds, key=lambda kind: (kind.inputs == "table") != bool(reading.feature_columns)):
        try:
            task = settings_of(study, kind, Path(), {}).task
            if wording:
                custom.overlaid(Template.parse(dict(task.template), "the study"), wording)  # type: ignore[arg-type]
            return
        except InputError as error:
            errors.append(error)
    raise min(errors, key=lambda error: "does not suit" in str(error) or "is not among" in str(error))


def data_options(study: Study, own: Mapping[str, Any]) -> DataOptions:
    """Return the options with which a site reads its file."""
    given = {name: value for name, value in (study.settings | dict(own)).items() if name not in RunOptions.model_fields}
    return DataOptions.parse(given, "the data")


def _refuse_options(value: Any) -> None:
    """Refuse the options in `_REFUSED` and any import path, at any depth, before anything is imported."""
    if isinstance(value, dict):
        for reason, names in _REFUSED.items():
            if found := sorted({name.replace("-", "_") for name in value} & set(names.split())):
                raise InputError(f"A study does not take the option {found[0]}, since {reason}.")
    if isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:  # a key names a method
            _refuse_options(part)
    elif isinstance(value, str) and any(is_import_path(part.strip()) for part in value.split(",")):
        raise InputError(f"{quoted(value)} is an import path. A site runs only Silobench's own code.")
