"""Files: atomic and private writes, a full disk, users' text files, and the JSON files that Silobench stores."""

import errno
import hashlib
import json
import math
import os
import re
import shutil
import sys
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from silo_core.errors import InputError, MethodError, first_line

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


_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932", "gb18030"]
"""The encodings that spreadsheets and editors save, most common first. With more, small files are often misread."""
_WITHOUT_BOM = ["utf_16_le", "utf_16_be"]
_NON_LATIN_WORD = re.compile(r"(?<![A-Za-z])(?:[\u0400-\u04ff]{2}|[\u3040-\u9fff])(?![A-Za-z])")
"""Matches Cyrillic, Japanese or Chinese letters that are not part of a Latin word."""


def encoding_of(content: bytes) -> str | None:
    """Return Python's name for the encoding of these bytes, or None if they are text in no usual encoding."""
    from charset_normalizer import CharsetMatch, from_bytes

    zeros = content.count(0) / max(1, len(content))
    candidates = _ENCODINGS + _WITHOUT_BOM if zeros > 0.02 else _ENCODINGS

    def name_of(match: CharsetMatch) -> str:
        """Return the most common of the encodings that give this match's text."""
        return min(match.could_be_from_charset, key=lambda name: [*candidates, name].index(name))

    def rank(match: CharsetMatch) -> tuple[bool, bool, float, float, int]:
        # The library's own order takes a valid UTF-8 "£5" for Chinese. Other text is almost never valid UTF-8.
        is_utf8 = name_of(match) in {"utf_8", "ascii"} and zeros < 0.1
        # It can also take the accents in "città" or "päivää" for letters of another script.
        is_unlikely = name_of(match) in {"cp1251", "cp932", "gb18030"} and not _NON_LATIN_WORD.search(str(match))
        position = [*candidates, name_of(match)].index(name_of(match))
        return not is_utf8, is_unlikely, round(match.chaos, 1), -round(match.coherence, 1), position

    matches = from_bytes(content, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    return name_of(min(matches, key=rank)) if matches else None


def read_text(path: Path) -> str:
    """Return a file's text with Unix line endings, in whatever usual encoding it is.

    TOML and JSON should be UTF-8, but Windows editors also save them with a byte order mark or in other encodings.
    """
    try:
        content = path.expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if (encoding := encoding_of(content)) is None:
        raise InputError(f"{path} is not text in any usual encoding. Save it as UTF-8.")
    text = content.decode(encoding).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    """Return the contents of a TOML file, or raise `InputError` if it is unreadable or invalid."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


FORMAT = 1
"""The format of every JSON file. Within it, fields are only added."""
PERSONAL = "personal"
"""The folder, inside that of a saved method, with what belongs to single users."""
COPY_AGAIN = "Copy the whole folder of the saved model again."

_Stored = TypeVar("_Stored", bound=BaseModel)


def read_stored(
    path: Path, layout: type[_Stored], remedy: str, upgrade: Callable[[Any, Path], Any] = lambda content, path: content
) -> _Stored:
    """Return a file's content, after its migration `upgrade`. If it is damaged, the `InputError` ends with `remedy`."""
    try:
        text = read_text(path)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from error
    try:
        content = json.loads(text)
        version = content.get("format", FORMAT)
        if version <= FORMAT:
            json.dumps(content, ensure_ascii=False).encode()  # JSON allows lone surrogates, which cannot be printed
            return layout.model_validate(upgrade(content, path))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = first_line(error) if isinstance(error, ValueError) else "fields are missing or wrong"
        if isinstance(error, ValidationError):
            reason = f"{'.'.join(map(str, error.errors()[0]['loc']))} is missing or wrong"
        raise InputError(f"{path} is damaged, or is not Silobench's: {reason}. {remedy}") from error
    raise InputError(f"{path} has format {version}, and this Silobench reads up to {FORMAT}. Upgrade it.")
