"""A study's TLS certificates, by which sites know the coordinator, and its node keys, by which that knows them."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec

from silo_core.errors import InputError
from silo_core.storage.files import write_text

AUTHORITY, CERTIFICATE, SERVER_KEY, NODE_KEY = "ca.crt", "server.crt", "server.key", "node.key"
_VALID = datetime.timedelta(days=365)


def write_certificates(folder: Path, host: str, study: str) -> None:
    """Write the coordinator's certificate and key, and the certificate of the authority that signed it.

    The authority's key is not kept, so it can sign nothing else.
    """
    authority, server = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)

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
    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)  # type: ignore[call-arg]
    own_id = x509.SubjectKeyIdentifier.from_public_key(authority.public_key())
    signer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own_id)
    write_text(
        folder / AUTHORITY, signed("authority", authority, x509.BasicConstraints(True, 0), signs_certificates, own_id)
    )
    write_text(folder / CERTIFICATE, signed("coordinator", server, x509.SubjectAlternativeName([address]), signer))
    _write_key(folder / SERVER_KEY, server, keys.PrivateFormat.PKCS8)


def write_node_key(folder: Path) -> str:
    """Write a new node key in the format that Flower reads, and return its public half."""
    _write_key(folder / NODE_KEY, key := ec.generate_private_key(ec.SECP384R1()), keys.PrivateFormat.OpenSSH)
    return key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH).decode()


def read_node_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    """Return a site's node key."""
    try:
        key = keys.load_ssh_private_key((folder / NODE_KEY).read_bytes(), None)
    except ValueError:
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{folder / NODE_KEY} is no node key. Copy the site's folder from the coordinator again.")
    return key


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey, layout: keys.PrivateFormat) -> None:
    write_text(path, key.private_bytes(keys.Encoding.PEM, layout, keys.NoEncryption()).decode())
