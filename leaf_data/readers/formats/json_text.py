"""Parse JSON and JSON Lines files, with errors that name the line."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from leaf_data import limits
from leaf_data.readers.formats.files import DataFile, at, lines
from silo_core.errors import InputError

LINE_SUFFIXES = {".jsonl", ".ndjson"}


def document(file: DataFile) -> Any:
    """Return the whole file as one JSON value. It is often a single line, so the limit on lines does not apply."""
    return parse("".join(lines(file, sys.maxsize - 1)), file, 1)


def parse(text: str, file: DataFile, line: int) -> Any:
    """Return the JSON value in `text`, which starts at this line of the file."""
    too_deep = f"the JSON is nested deeper than the limit of {limits.JSON_DEPTH}"
    try:
        value = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        line += text.rstrip().count("\n", 0, error.pos)
        raise at(file, line, f"not valid JSON at column {error.colno} ({error.msg})") from error
    except RecursionError:
        raise at(file, line, too_deep) from None
    except ValueError as error:
        raise InputError(f"{file.shown} holds a number that is too long to read.") from error
    if text.count("[") + text.count("{") > limits.JSON_DEPTH and _too_deep(value):
        raise at(file, line, too_deep)
    return value


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(limits.JSON_DEPTH):
        contents = (parent.values() if type(parent) is dict else parent for parent in level)
        level = [child for children in contents for child in children if type(child) is list or type(child) is dict]
    return bool(level)


def values(file: DataFile) -> Iterator[tuple[int, Any]]:
    """Yield the line number and value of each line of JSON Lines, or the single value of any other JSON file."""
    longest = limits.LINE_CHARACTERS if file.suffix in LINE_SUFFIXES else sys.maxsize - 1
    non_empty = ((number, line) for number, line in enumerate(lines(file, longest), 1) if line.strip(" \t\r\n\x1a"))
    number, line = next(non_empty, (0, ""))
    if not line:
        return
    try:
        value = parse(line, file, number)
    except InputError:
        if file.suffix in LINE_SUFFIXES and line.strip() not in {"[", "{"}:
            raise
        yield 1, document(file)
        return
    yield number, value
    for number, line in non_empty:
        yield number, parse(line, file, number)
