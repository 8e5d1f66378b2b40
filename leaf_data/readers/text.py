"""Text out of bytes, in the encodings that people's files really have."""

import codecs
import io
import re
from collections.abc import Iterator

from leaf_data import limits
from leaf_data.readers.files import DataFile
from silo_core.errors import InputError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
# Windows-1252 is Latin-1 with printable characters in place of most controls, so it reads both.
_WINDOWS_1252 = {code: bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(0x80, 0xA0)}


def lines(file: DataFile, longest: int = limits.LINE_CHARACTERS) -> Iterator[str]:
    """The file's lines, with their ends.

    Each line is UTF-8 if it can be and Windows-1252 otherwise. Deciding by line reads files that were
    joined from both, and keeps one user's text from depending on another's.
    """
    with file.open() as stream:
        encoding = _wide_encoding(stream.peek(64)[:64])
        text = io.TextIOWrapper(stream, encoding or "utf-8-sig", "strict" if encoding else "surrogateescape", "")
        number = 0
        try:
            while line := text.readline(longest + 1):
                number += 1
                if len(line) > longest:
                    raise at(file, number, f"the line is above the limit of {longest:,} characters")
                if not line.isascii() and _NOT_UTF8.search(line):
                    line = line.encode("utf-8", "surrogateescape").decode("latin-1").translate(_WINDOWS_1252)
                # Files that were joined each bring their BOM.
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{file.shown} starts as {encoding} text but is not. Save it as UTF-8.") from error


def at(file: DataFile, line: int, fault: object) -> InputError:
    return InputError(f"{file.shown}, line {line}: {str(fault).rstrip('.')}.")


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    for zeros, others, encoding in (
        (head[1::2], head[::2], "utf-16-le"),
        (head[::2], head[1::2], "utf-16-be"),
    ):
        if zeros.count(0) > len(zeros) / 2 and not others.count(0):
            return encoding
    return None
