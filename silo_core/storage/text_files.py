"""Read a text file that a user wrote: detect its encoding with charset-normalizer, and parse TOML."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any

from silo_core.errors import InputError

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
