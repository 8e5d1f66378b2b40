"""Secure aggregation among real sites: keys by Diffie-Hellman, and masks that only all sites' parts together lose.

Each pair of sites shares a mask, which one adds and the other subtracts (Bonawitz et al. 2017). So no site's part can
be read, not even by a coordinator that is a site too. Each site also adds a mask whose seed it has told only the other
sites. So a coordinator that is no site cannot read the total either. All arithmetic is modulo 2⁶⁴.

No sum is ever taken without a site, so no key is ever revealed for one that has dropped out.
"""

import hashlib
import hmac
import secrets
from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from silo_core.errors import MethodError
from silo_core.metrics.metrics import Floats

UNIT = 2.0**-28
"""Numbers are rounded to multiples of this."""
INTEGER = np.dtype("<u8")
_NONCE_BYTES, _SEED_BYTES = 12, 32


def fingerprint(public_key: bytes) -> str:
    """Return a short form of a public key, which two people can compare."""
    return hashlib.sha256(public_key).hexdigest()[:24]


class Masks:
    """The keys of the site `name`. All follow from its `secret`, which never leaves it."""

    def __init__(self, name: str, secret: bytes) -> None:
        self._name, self._secret = name, secret
        self._private = X25519PrivateKey.from_private_bytes(self.derived("key agreement"))
        self.public_key = self._private.public_key().public_bytes_raw()
        self._shared: dict[str, bytes] = {}
        self._seeds = {name: self.derived("mask of the total")}

    def derived(self, purpose: str) -> bytes:
        """Return a secret for this purpose."""
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def agree(self, public_keys: Mapping[str, bytes]) -> None:
        """Compute the key that this site shares with each other one."""
        others = {name: key for name, key in public_keys.items() if name != self._name}
        self._shared = {
            name: self._private.exchange(X25519PublicKey.from_public_bytes(key)) for name, key in others.items()
        }

    def sealed(self, text: bytes) -> dict[str, bytes]:
        """Return the text and the seed of this site's own mask, encrypted for each other site."""
        nonce, content = secrets.token_bytes(_NONCE_BYTES), self._seeds[self._name] + text
        return {name: nonce + self._cipher(name).encrypt(nonce, content, self._name.encode()) for name in self._shared}

    def opened(self, sender: str, sealed: bytes) -> bytes:
        """Return the text that another site has `sealed`, and keep its seed."""
        content = self._cipher(sender).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], sender.encode())
        self._seeds[sender] = content[:_SEED_BYTES]
        return content[_SEED_BYTES:]

    def masked(self, values: Floats, number: int) -> bytes:
        """Return this site's part of a sum. An exchange's `number` must never be used for other values."""
        if not np.all(abs(values) < 2**63 * UNIT / len(self._seeds)):
            raise MethodError("a sum has a value that is too large for secure aggregation. Look for stray numbers")
        integers = np.rint(values / UNIT).astype("<i8").view(INTEGER) + _mask(
            self._seeds[self._name], number, len(values)
        )
        for name, key in self._shared.items():
            mask = _mask(key, number, len(values))
            integers += mask if self._name < name else -mask
        return integers.tobytes()

    def unmasked(self, total: bytes, number: int) -> Floats:
        """Return the numbers in the coordinator's sum of all sites' parts."""
        integers = np.frombuffer(total, INTEGER).copy()
        for seed in self._seeds.values():
            integers -= _mask(seed, number, len(integers))
        return integers.view("<i8") * UNIT

    def _cipher(self, other: str) -> AESGCM:
        return AESGCM(hmac.digest(self._shared[other], b"sealing", "sha256"))


def _mask(key: bytes, number: int, length: int) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.shake_256(b"mask %d " % number + key).digest(length * INTEGER.itemsize), INTEGER)
