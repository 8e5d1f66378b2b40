"""Random numbers that depend only on a seed, a purpose and a position such as (round, user), never on global state."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def derive(seed: int, purpose: str, *where: int | str) -> int:
    """Return a 63-bit seed for `purpose` at the position `where`, the same in every process and on every platform."""
    digest = hashlib.blake2b(json.dumps([seed, purpose, *where]).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, purpose: str, *where: int | str) -> np.random.Generator:
    """Return a NumPy generator for `purpose` at the position `where`, such as a round and a user."""
    return np.random.default_rng(derive(seed, purpose, *where))


def tickets(seed: int, purpose: str, names: Iterable[str]) -> NDArray[np.uint64]:
    """Return a random integer for each name, which does not depend on the other names."""
    salt = derive(seed, purpose).to_bytes(8, "little")
    digests = b"".join(hashlib.blake2b(salt + name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, dtype="<u8")


def shuffled_order(seed: int, purpose: str, names: Iterable[str]) -> NDArray[np.intp]:
    """Return the names' indices in a random order. Adding or removing a name never reorders the others."""
    return np.argsort(tickets(seed, purpose, names), kind="stable")
