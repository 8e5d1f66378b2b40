"""Read a small text file that a user wrote, such as TOML."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from silo_core.errors import InputError


def read_text(path: Path) -> str:
    """TOML and JSON are UTF-8 by their rules, but Windows editors also save them with a BOM or in other encodings."""
    try:
        content = path.expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError:
        text = content.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
