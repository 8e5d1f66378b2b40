"""All randomness, derived from (seed, purpose, round, user) and from no global state."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def derive(seed: int, purpose: str, *where: int | str) -> int:
    """A 63-bit seed that is the same in every process and on every platform."""
    digest = hashlib.blake2b(json.dumps([seed, purpose, *where]).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, purpose: str, *where: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(seed, purpose, *where))


def tickets(seed: int, purpose: str, names: Iterable[str]) -> NDArray[np.uint64]:
    """A lottery ticket for each name that does not depend on which other names take part."""
    salt = derive(seed, purpose).to_bytes(8, "little")
    digests = b"".join(hashlib.blake2b(salt + name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, dtype="<u8")
