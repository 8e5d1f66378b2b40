"""Tables, and their export as plain text, Markdown and CSV. A cell holds text, never markup or a formula."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from silo_core.runtime.progress import printable

_FORMULA_START = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
"""Spreadsheets in East Asian languages also take the full-width signs."""
_ONLY_A_NUMBER = re.compile(r"\s*(?:[-+][0-9.,]*[0-9][.,]?(?:[eE][-+]?[0-9]+)?%?|[-+]+)\s*")
"""A signed number, or signs alone, such as the labels + and -. Neither can call a function or name a cell."""


@dataclass(frozen=True)
class Table:
    """A table whose cells are already formatted as text."""

    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns on the left hold words. The others hold numbers, and are aligned right."""
    caption: str = ""


def markdown(table: Table) -> str:
    """Return the table and its caption as Markdown."""

    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_markdown_text, cells)) + " |"

    rule = "|" + "".join("---|" if place < table.text_columns else "---:|" for place in range(len(table.header)))
    caption = ["", _markdown_text(table.caption)] if table.caption else []
    return "\n".join([line(table.header), rule, *map(line, table.rows), *caption]) + "\n"


def without_formula(text: str) -> str:
    """Return the text, with a ' before it if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) and not _ONLY_A_NUMBER.fullmatch(text) else text


def with_unix_line_ends(csv: str) -> str:
    """Return CSV whose rows end in CR LF with LF alone, and its cells as they are.

    Python 3.11 does not quote a cell for a CR if it is asked to end rows with LF, and that cell would start a new row.
    """
    return re.sub(r'("[^"]*")|\r\n', lambda found: found[1] or "\n", csv)


def spreadsheet_safe_csv(table: pd.DataFrame, synthetic: bool) -> str:
    """Return the table as CSV without formulas. If the data is synthetic, a column `data` says so in every row."""

    def as_text(value: object) -> object:
        return without_formula(value) if isinstance(value, str) else value

    table = table.round(8)
    if synthetic:
        table["data"] = "synthetic"
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].map(as_text)
    return with_unix_line_ends(table.rename(columns=as_text).to_csv(index=False, lineterminator="\r\n"))


def one_line(text: str) -> str:
    """Return the text on one line, safe to print."""
    return printable(" ".join(text.split()))


def _markdown_text(text: str) -> str:
    """Escape Markdown's markup. Brackets that make no link, and underscores inside a word, need no escape."""
    return re.sub(r"[\\`*<>|&~$]|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 2) -> list[str]:
    """Return a table's lines. The first `text_columns` columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    pads = [str.ljust if column < text_columns else str.rjust for column in range(len(header))]
    lines = [header, ["-" * width for width in widths], *rows]
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)) for line in lines]
