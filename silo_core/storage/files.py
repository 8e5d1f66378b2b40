"""Write files atomically and for their owner alone, and recognise a full disk.

Atomically means that a file is either complete or absent. Nearly all that Silobench writes is made from users' data.
"""

import errno
import hashlib
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from silo_core.errors import InputError, MethodError

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""
_LOW_SPACE_BYTES = 16 * 2**20


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which only the owner can read. It replaces `path` if the block has no error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        temporary.touch(0o600)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno == errno.EIO or is_out_of_room(error):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def private_folder(folder: Path) -> None:
    """Create a folder of results if it is missing, and let only its owner into it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(PermissionError):  # another account's folder, or a file system without permissions
        folder.chmod(folder.stat().st_mode & ~0o077)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def write_bytes(path: Path, content: bytes) -> None:
    """Write a binary file atomically."""
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def checksum(path: Path) -> str:
    """Return a file's SHA-256 hash in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_out_of_room(error: BaseException) -> bool:
    """Return whether an error is due to a full disk, a quota or a limit on file size.

    Libraries report these differently. SQLite gives the same I/O error as for a failing disk, so the free space is
    checked. NumPy and libraries written in Rust give no error number, so their messages are matched.
    """
    if isinstance(error, OSError) and error.errno == errno.EIO:
        return bool(error.filename) and _is_low_on_space(Path(error.filename))
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
    is_ours = isinstance(error, InputError | MethodError)
    return not is_ours and bool(re.search(r"\d+ requested and \d+ written|os error (27|28|122)\b", str(error)))


def _is_low_on_space(file: Path) -> bool:
    try:
        if shutil.disk_usage(file.parent).free < _LOW_SPACE_BYTES:
            return True
        if sys.platform == "win32":
            return False
        import resource

        largest = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        return largest != resource.RLIM_INFINITY and largest - file.stat().st_size < _LOW_SPACE_BYTES
    except OSError:
        return False


def remove_partial(folder: Path) -> None:
    """Delete the unfinished files that a killed process left. No other process may be writing to the folder."""
    for file in folder.rglob(f".*{PARTIAL}"):
        if file.is_file():
            file.unlink()
