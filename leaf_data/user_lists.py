"""A file of user ids, one on each line."""

from functools import partial
from pathlib import Path

from leaf_data.readers.files import DataFile
from leaf_data.readers.text import lines
from leaf_data.tidying import unicode_key
from silo_core.cache import digest
from silo_core.errors import InputError


def read_users(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. It should list user ids, one on each line.")
    file = DataFile(str(path), (path.name,), partial(path.open, "rb"), path.stat().st_size + 1, path)
    ids = (unicode_key(line.rstrip("\x1a").strip()) for line in lines(file))
    return list(dict.fromkeys(filter(None, ids)))


def users_digest(path: Path) -> str:
    """Changes when the set of users does."""
    return digest(sorted(read_users(path)))
