"""Read a file that lists user ids, one on each line."""

from pathlib import Path

from leaf_data.readers.formats.files import lines, plain_file
from leaf_data.readers.spelling import visible
from silo_core.errors import InputError
from silo_core.storage.cache import digest


def read_users(path: Path) -> list[str]:
    """Return the distinct ids in the file, in their order there."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. It should list user ids, one on each line.")
    ids = (visible(line.rstrip("\x1a")) for line in lines(plain_file(path)))
    return list(dict.fromkeys(filter(None, ids)))


def users_digest(path: Path) -> str:
    """Return a hash of the set of users that the file lists."""
    return digest(sorted(read_users(path)))
