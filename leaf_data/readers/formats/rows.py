"""Iterate over a table's data rows, skipping separator lines, repeated headers, totals and footers."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from leaf_data import limits
from leaf_data.readers.formats.delimited import BAD_QUOTES, BadlyQuoted
from leaf_data.readers.formats.tables import DataTable
from silo_core.errors import InputError

Skip = Callable[[str, int], None]
"""A function that is called with a description of a skipped row and the row's number."""

_SEPARATOR = re.compile(r"[-=_*~#.\u2013\u2014\u2500]{2}|\u2026")
_TOTAL = re.compile(r"(?i)\s*(?:grand |sub-?)?totals?\s*:?\s*")
_WITH_TOTAL = re.compile(r"(?i)\b(?:(?:sub)?totals?|gesamt\w*|totaal|totale|итого|合計|合计)\b")
_STATISTIC = re.compile(r"(?i)\s*(?:sum|summe|somme|count|average|avg|mean|median|min|max|std)\s*:?\s*")
_NUMBER = re.compile(r"[-+\d\s.,%$€£]*")
_ORDINARY_TEXT = re.compile(r"(?i)(?!\s*(?:grand |sub-?)?total).*?[^\W\d_]", re.DOTALL)
"""An input that has a letter and does not start with "total". Its row is neither a separator nor a total."""


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """Return a key that is equal for column names that differ only by case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold()) or name


def each_row(
    table: DataTable,
    indices: Mapping[str, int],
    add: Callable[..., None],
    skip: Skip | None = None,
    usual_names: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Call `add` with each data row's values, as keywords named after the roles. Errors name the row.

    `indices` gives each role's column. Totals and footers are skipped only if `skip` is given. `usual_names` lists
    other names that a repeated header may use for each role.
    """
    shape, header = _ShapeChecker(table, indices), _Header(table, indices, usual_names or {})
    footer: list[tuple[int, str]] = []
    for number, cells in table.rows:
        values = {role: cells[index] if index < len(cells) else None for role, index in indices.items()}
        # JSON and Parquet are written by programs, and hold only records.
        if table.is_delimited or table.is_sheet:
            if header.is_repeated(number, cells, values):
                continue
            if "features" in values:  # any cell but the user's may be a category such as "max"
                is_ordinary = "user" in values and values["user"] in shape.users
                named = [values["user"]] if "user" in values else cells[:1]
            else:
                is_ordinary = isinstance(text := values.get("text"), str) and bool(_ORDINARY_TEXT.match(text))
                named = cells
            if not is_ordinary:
                if _is_separator(cells):
                    continue
                if skip and _is_total(named, values, shape.users):
                    skip("totals", number)
                    continue
        if fault := shape.fault(cells):
            footer.append((number, fault))
            if skip and len(footer) <= limits.FOOTER_ROWS and shape.may_be_footer(cells):
                continue
        if footer:
            raise table.fault(*footer[0])
        shape.accept(number, cells, values)
        try:
            add(**values)
        except InputError as error:
            raise table.fault(number, error) from error
    if skip:
        for number, _ in footer:
            skip("a footer or a cut-off end", number)


def _is_separator(cells: Sequence[Any]) -> bool:
    text = "".join(str(cell).strip() for cell in cells if cell is not None)
    return bool(_SEPARATOR.search(text)) and not any(map(str.isalnum, text))


def _is_total(cells: Sequence[Any], values: Mapping[str, Any], users: set[Any]) -> bool:
    """Return whether the row has a word such as "Total", and otherwise only numbers and perhaps a user's id."""
    words = [str(cell) for cell in cells if cell is not None and not _NUMBER.fullmatch(str(cell))]
    if _TOTAL.fullmatch(str(values.get("text"))):
        return sum(word != values.get("user") for word in words) == 1
    if len(words) != 1 or words[0] == values.get("text"):
        return False
    # A class may be called "average", and a user "Max".
    is_a_name = words[0] == values.get("label") or words[0] in users
    is_summary = _WITH_TOTAL.search(words[0]) or _STATISTIC.fullmatch(words[0])
    return bool(_TOTAL.fullmatch(words[0]) or (is_summary and not is_a_name))


class _Header:
    """A table's header, for recognising rows that repeat it."""

    def __init__(self, table: DataTable, indices: Mapping[str, int], usual_names: Mapping[str, Sequence[str]]) -> None:
        self._table = table
        self._header_keys = {role: key(table.columns[index]) for role, index in indices.items()}
        self._names = {role: {name, *map(key, usual_names.get(role, ()))} for role, name in self._header_keys.items()}
        # One cell rules out nearly every row. The label is fastest, since labels repeat and `key` is cached.
        self._quick_role = "label" if "label" in indices else next(iter(indices))
        self._header_words = set(map(key, table.columns)) | self._names[self._quick_role]

    def is_repeated(self, number: int, cells: Sequence[Any], values: Mapping[str, Any]) -> bool:
        """Return whether the row repeats the header, as happens in concatenated files.

        A header in another order is an error, since the rows below it would be misread.
        """
        if key(str(values[self._quick_role])) not in self._header_words:
            return False
        # With a single column, a word such as "text" may be data, so only the header's exact name counts.
        names = self._names if len(values) > 1 else {role: {name} for role, name in self._header_keys.items()}
        if all(key(str(value)) in names[role] for role, value in values.items()):
            return True
        if len(values) > 1 and set(self._header_keys.values()) <= {key(str(cell)) for cell in cells}:
            raise self._table.fault(number, "the header is repeated in another order. Give each part its own file")
        return False


class _ShapeChecker:
    """A check on the width of rows. In delimited text, a stray delimiter or quote shifts values between columns."""

    def __init__(self, table: DataTable, indices: Mapping[str, int]) -> None:
        self._table = table
        self._user = indices.get("user")
        self._width, self._needed = len(table.columns), max(indices.values()) + 1
        self._first_wide_row: int | None = None
        self._has_usual_row = False
        self.users: set[Any] = set()
        self._labels: set[Any] = set()

    def fault(self, cells: Sequence[Any]) -> str | None:
        """Return what is wrong with the row's quoting or width, or None."""
        if isinstance(cells, BadlyQuoted):
            return BAD_QUOTES
        if not self._table.is_delimited:
            return None
        if len(cells) < self._needed or any(cell.strip() for cell in cells[self._width :]):
            return f"the row has {len(cells)} fields and the header {self._width}; check its quotes"
        return None

    def may_be_footer(self, cells: Sequence[Any]) -> bool:
        """Return whether a malformed row could be a footer: it follows data, and has no known user or label."""
        if not self.users or any(cell.strip() in self._labels for cell in cells[self._needed - 1 :]):
            return False
        if self._user is None:
            return len(cells) < self._needed
        return self._user >= len(cells) or cells[self._user] not in self.users

    def accept(self, number: int, cells: Sequence[Any], values: Mapping[str, Any]) -> None:
        """Record a data row's user, label and width, to compare later rows with."""
        if not (self._table.is_delimited or self._table.is_sheet):
            return
        self.users.add(values.get("user"))
        if len(self._labels) <= limits.CLASSES and values.get("label"):
            self._labels.add(values["label"])
        # With an unused last column that is empty, a stray delimiter would shift the others unnoticed.
        if self._table.is_delimited and self._needed < self._width:
            if len(cells) <= self._width:
                self._has_usual_row = True
            elif self._first_wide_row is None:
                self._first_wide_row = number
            if self._has_usual_row and self._first_wide_row is not None:
                fault = f"the row has more fields than the header's {self._width}; check its quotes"
                raise self._table.fault(self._first_wide_row, fault)
