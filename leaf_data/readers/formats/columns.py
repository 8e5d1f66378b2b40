"""Find each role's column, and read a table's data rows without separators, repeated headers, totals and footers."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from leaf_data import limits
from leaf_data.readers.formats.files import DataFile
from leaf_data.readers.formats.tables import BAD_QUOTES, BadlyQuoted, DataTable, cell_at, tables
from silo_core.answers import is_count
from silo_core.errors import InputError, listed, quoted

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


def each_row(table: DataTable, indices: Mapping[str, int], add: Callable[..., None], skip: Skip | None = None) -> None:
    """Call `add` with the values of each of the `data_rows`, as keywords named after the roles. Errors name the row."""
    for number, _, values in data_rows(table, indices, skip, {}):
        try:
            add(**values)
        except InputError as error:
            raise table.fault(number, error) from error


def data_rows(
    table: DataTable, indices: Mapping[str, int], skip: Skip | None, usual_names: Mapping[str, Sequence[str]]
) -> Iterator[tuple[int, Sequence[Any], dict[str, Any]]]:
    """Yield each data row's number, its cells, and the value of each role, whose column `indices` gives.

    Totals and footers are skipped only if `skip` is given. A repeated header may use a role's `usual_names`.
    """
    repeats_header = _header_test(table, indices, usual_names)
    width, needed = len(table.columns), max(indices.values()) + 1
    users, labels, footer = set[Any](), set[Any](), list[tuple[int, str]]()
    first_wide_row, has_usual_row = None, False
    for number, cells in table.rows:
        values = {role: cell_at(cells, index) for role, index in indices.items()}
        if not (table.is_delimited or table.is_sheet):  # JSON and Parquet are written by programs: all rows are data
            yield number, cells, values
            continue
        if repeats_header(number, cells, values):
            continue
        if "features" in values:  # any cell but the user's may be a category such as "max"
            is_ordinary = "user" in values and values["user"] in users
            named = [values["user"]] if "user" in values else cells[:1]
        else:
            is_ordinary = isinstance(text := values.get("text"), str) and bool(_ORDINARY_TEXT.match(text))
            named = cells
        if not is_ordinary and _is_separator(cells):
            continue
        if not is_ordinary and skip and _is_total(named, values, users):
            skip("totals", number)
            continue
        if table.is_delimited and (fault := _fault_of_shape(cells, width, needed)):
            footer.append((number, fault))
            # A footer follows the data, and has no known user or label.
            has_user = values["user"] in users if "user" in values else len(cells) >= needed
            has_label = any(cell.strip() in labels for cell in cells[needed - 1 :])
            if skip and len(footer) <= limits.FOOTER_ROWS and users and not (has_user or has_label):
                continue
        if footer:
            raise table.fault(*footer[0])
        users.add(values.get("user"))
        if len(labels) <= limits.CLASSES and values.get("label"):
            labels.add(values["label"])
        # With an unused last column that is empty, a stray delimiter would shift the others unnoticed.
        if table.is_delimited and needed < width:
            has_usual_row = has_usual_row or len(cells) <= width
            first_wide_row = first_wide_row or (number if len(cells) > width else None)
            if has_usual_row and first_wide_row:
                fault = f"the row has more fields than the header's {width}; check its quotes"
                raise table.fault(first_wide_row, fault)
        yield number, cells, values
    if skip:
        for number, _ in footer:
            skip("a footer or a cut-off end", number)


def _fault_of_shape(cells: Sequence[str], width: int, needed: int) -> str | None:
    """Return what is wrong with a row of delimited text, where a stray delimiter or quote shifts the values."""
    if isinstance(cells, BadlyQuoted):
        return BAD_QUOTES
    if len(cells) < needed or any(cell.strip() for cell in cells[width:]):
        return f"the row has {len(cells)} fields and the header {width}; check its quotes"
    return None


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


def _header_test(
    table: DataTable, indices: Mapping[str, int], usual_names: Mapping[str, Sequence[str]]
) -> Callable[[int, Sequence[Any], Mapping[str, Any]], bool]:
    """Return a test of whether a row repeats the header, as happens in concatenated files.

    A header in another order is an error, since the rows below it would be misread.
    """
    own = {role: key(table.columns[index]) for role, index in indices.items()}
    # With a single column, a word such as "text" may be data, so only the header's exact name counts.
    names = {role: {name, *map(key, usual_names.get(role, ()) if len(own) > 1 else ())} for role, name in own.items()}
    # One cell rules out nearly every row. The label is fastest, since labels repeat and `key` is cached.
    quick_role = "label" if "label" in indices else next(iter(indices))
    words = set(map(key, table.columns)) | names[quick_role]

    def repeats_header(number: int, cells: Sequence[Any], values: Mapping[str, Any]) -> bool:
        if key(str(values[quick_role])) not in words:
            return False
        is_same = all(key(str(value)) in names[role] for role, value in values.items())
        if not is_same and len(own) > 1 and set(own.values()) <= {key(str(cell)) for cell in cells}:
            raise table.fault(number, "the header is repeated in another order. Give each part its own file")
        return is_same

    return repeats_header


ColumnNames = Mapping[str, Sequence[str]]
"""For each role, the names that its column may have."""
AddRow = Callable[..., None]
"""A function that is called with a table's side, and with a row's cells as keywords named after their roles."""


@dataclass(frozen=True)
class Role:
    """A description of one column that a reader wants, such as the label."""

    names: Sequence[str]
    """The usual names of such a column, or the one name that the user gave."""
    required: bool = True
    flag: str = ""
    """The command-line flag that names the column, for error messages."""
    shares: bool = False
    """Whether its column may have another role as well."""
    is_expected: bool = False
    """Whether an error about other columns names this one too if it is missing, although it is not required."""


class MissingColumn(InputError):
    """A table has no column for a required role."""


def recogniser(roles: Mapping[str, Role]) -> Callable[[Sequence[str]], int]:
    """Return a function that counts how many of the roles a row names, for finding the header row."""
    wanted = [{key(name) for name in role.names} for role in roles.values() if not role.shares]

    def count(row: Sequence[str]) -> int:
        present = set(map(key, row))
        return sum(not names.isdisjoint(present) for names in wanted)

    return count


def assign(table: DataTable, roles: Mapping[str, Role]) -> dict[str, int]:
    """Return the index of each role's column. Roles with a single name choose first, and a column gets one role.

    The error names every role that has no column, or several.
    """
    by_key: dict[str, list[int]] = {}
    for index, column in enumerate(table.columns):
        by_key.setdefault(key(column), []).append(index)
    indices: dict[str, int] = {}
    taken: set[int] = set()
    missing: dict[str, Role] = {}
    unclear = []
    for name, role in sorted(roles.items(), key=lambda item: len(item[1].names) > 1):
        alike = sorted({i for own in role.names for i in by_key.get(key(own), []) if role.shares or i not in taken})
        found = [i for i in alike if [table.columns[i]] == list(role.names)] or alike
        found = [i for i in found if table.columns[i] not in table.rare_columns] or found
        if len(found) > 1:
            fix = f" Name it with {role.flag}." if role.flag else ""
            unclear.append(f"the {name} could be in {listed([table.columns[i] for i in found], 'or')}.{fix}")
        elif found:
            indices[name] = found[0]
            taken.update([] if role.shares else found)
        elif role.required or role.is_expected:
            missing[f"column {quoted(role.names[0])}" if len(role.names) == 1 else f"{name} column"] = role
    faults = [f"{table.shown}: {' And '.join(unclear)}"] if unclear else []
    if missing and (unclear or any(role.required for role in missing.values())):
        flags = " and ".join(dict.fromkeys(role.flag for role in missing.values() if role.flag))
        fix = f" Name {'it' if len(missing) == 1 else 'them'} with {flags}." if flags else ""
        detail = f"Its columns are {listed(table.columns, 'and')}.{fix}" if table.columns else "It is empty."
        faults.append(f"{table.shown} has no {', no '.join(list(missing)[:10])}. {detail}")
    if faults:
        raise (InputError if unclear else MissingColumn)(" ".join(faults))
    return indices


def read_columns(files: Sequence[DataFile], names: ColumnNames, add: AddRow) -> None:
    """Call `add(side, role=value, ...)` for each row of a data set whose columns are known.

    `names` lists the possible column names of each role. The first one that a table has is used.
    """
    recognise = recogniser({role: Role(choices) for role, choices in names.items()})
    for table in (table for file in files for table in tables(file, recognise)):
        present = set(map(key, table.columns))
        found = {role: [name for name in choices if key(name) in present] or choices for role, choices in names.items()}
        roles = {role: Role(choices[:1]) for role, choices in found.items()}
        each_row(table, assign(table, roles), partial(add, table.side))


def class_of(value: Any, classes: Sequence[str]) -> str:
    """Return the class that a cell gives by its name or by its index in `classes`."""
    if isinstance(value, str) and value in classes:
        return value
    if is_count(text := text_of(value)) and int(text) < len(classes):
        return classes[int(text)]
    raise InputError(f"the label is {quoted(value)}, not one of the {len(classes)} classes or its number")


def text_of(value: Any) -> str:
    """Return a cell as text, the way its author saw it. Only an empty cell is missing: `NA` is text."""
    if type(value) is str:
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list) and len(value) < 2:
        return text_of(value[0]) if value else ""
    if isinstance(value, list):
        raise InputError(f"expected one value, not {quoted(value)}. Keep one, or give each a row of its own")
    if isinstance(value, dict):
        raise InputError(f"expected one value, not {quoted(value)}. Name one of its parts as the column, as in a.b")
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace").strip()
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
