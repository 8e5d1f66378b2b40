"""Files that appear whole or not at all."""

import errno
import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from silo_core.errors import InputError, MethodError

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path) if is_out_of_room(error) else error.filename
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_out_of_room(error: BaseException) -> bool:
    """A full disk, a quota or a limit on a file's size, however a library words it.

    SQLite reports the last two as a failed write, NumPy gives only counts, and code in Rust gives only a text.
    """
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO}
    is_ours = isinstance(error, InputError | MethodError)
    return not is_ours and bool(re.search(r"\d+ requested and \d+ written|os error (27|28|122)\b", str(error)))


def remove_partial(folder: Path) -> None:
    """What a killed process was writing. Nobody else may be writing here."""
    for file in folder.rglob(f".*{PARTIAL}"):
        if file.is_file():
            file.unlink()
