"""Find which column of a table has which role (user, text, label and so on), and read cells as text."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from leaf_data.readers.formats.files import DataFile
from leaf_data.readers.formats.rows import each_row, key
from leaf_data.readers.formats.tables import DataTable, tables
from silo_core.errors import InputError, listed, quoted
from silo_core.metrics.answers import is_count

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
