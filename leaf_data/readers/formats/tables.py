"""Open any tabular file as a header and rows: delimited text, JSON, JSON Lines, Parquet, Arrow or xlsx.

Nested records are flat rows: the `id` inside the object `user` is the column `user.id`.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from leaf_data import limits
from leaf_data.readers.formats import arrow_tables, delimited, json_text, workbooks
from leaf_data.readers.formats.files import DataFile, Side, side_in, side_of
from leaf_data.readers.formats.text import encoding_used
from silo_core.errors import InputError

Keys = tuple[str, ...]
_ONE_VALUE = {"bytes", "text"}
"""An object with one of these keys is also a column itself: Hugging Face stores images and answers that way."""
Rows = Iterator[tuple[int, Sequence[Any]]]
Recognise = Callable[[Sequence[str]], int]
"""A function that counts the wanted columns that a row would name if it were the header."""

SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm"}
SUFFIXES |= {".parquet", ".pq", ".arrow", ".feather"}
_REFUSED = {
    (".pkl", ".pickle", ".pt", ".pth", ".joblib"): "a pickle, which could run code and is never opened",
    (".xls", ".ods", ".numbers"): "a spreadsheet in a format that is not read",
}
OWN_METADATA = b"silobench"
"""The key under which a Parquet file that holds a data frame has the field `has_made_users`."""


def _paths(record: dict[str, Any], outer: Keys = ()) -> Iterator[Keys]:
    """Yield the sequence of keys that leads to each of the record's columns."""
    for key, value in record.items():
        is_object = type(value) is dict
        if not is_object or not _ONE_VALUE.isdisjoint(value):
            yield (*outer, key)
        if is_object:
            yield from _paths(value, (*outer, key))


def outline(fields: Iterable[pa.Field]) -> dict[str, Any]:
    """Return a record with the keys of an Arrow schema and no values."""
    return {field.name: outline(field.type) if pa.types.is_struct(field.type) else None for field in fields}


class RecordCells(Sequence[Any]):
    """A record viewed as a list of cells. They are looked up on demand, since records can have thousands of keys."""

    def __init__(self, record: dict[str, Any], columns: list[Keys]) -> None:
        self._record, self._columns = record, columns

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, place: Any) -> Any:
        value: Any = self._record
        for key in self._columns[place]:
            value = value.get(key) if isinstance(value, dict) else None
        return value


@dataclass(frozen=True)
class DataTable:
    """The column names and numbered rows of one file or sheet. `rows` can be iterated only once."""

    shown: str
    """The table's name in messages."""
    unit: str
    """What messages call a row: "line", "row" or "record"."""
    columns: list[str]
    rows: Rows
    side: Side | None
    sheet: str | None = None
    """The sheet's name, if the table is in a workbook."""
    hidden_sheets: Sequence[str] = ()
    """The hidden sheets of its workbook, which are not read."""
    encoding: str | None = None
    """The encoding of a text file, and None for other formats."""
    is_delimited: bool = False
    rare_columns: frozenset[str] = frozenset()
    """The JSON keys that most records lack."""
    orders: Mapping[str, list[str]] = field(default_factory=dict)
    """For a column whose type lists its classes in order, that list."""
    numbered: frozenset[str] = frozenset()
    """Those of these columns in which the file has class numbers. The rows have the names."""
    folder_cells: Mapping[str, str | None] = field(default_factory=dict)
    """The last columns, which are in the names of the file's folders and not in the file, with their one value."""
    has_made_users: bool = False
    """Whether Silobench wrote the file, with users that a partitioner made."""

    @property
    def is_sheet(self) -> bool:
        """Whether the table is a sheet of a workbook."""
        return self.sheet is not None

    def fault(self, number: int, fault: object) -> InputError:
        """Return an error that names the table, the row with this number, and what is wrong there."""
        return InputError(f"{self.shown}, {self.unit} {number}: {str(fault).rstrip('.')}.")


def tables(file: DataFile, recognise: Recognise) -> Iterator[DataTable]:
    """Yield the file's table, or one for each visible sheet, with the columns that its folders' names hold."""
    for table in _tables_in(file, recognise):
        cells: dict[str, str | None] = {}
        for name, value in file.folder_cells.items():
            is_wanted = recognise([*table.columns, *cells, name]) > recognise([*table.columns, *cells])
            # A table that a person wrote gets only a column that it needs, as its titles and totals would change too.
            is_harmless = not (table.is_delimited or table.is_sheet or recognise([name]))
            if name not in table.columns and table.columns and (is_wanted or is_harmless):
                cells[name] = value
        if cells:
            rows = _with_cells(table, list(cells.values()))
            table = replace(table, columns=[*table.columns, *cells], rows=rows, folder_cells=cells)
        yield table


def _with_cells(table: DataTable, more: list[str | None]) -> Rows:
    width = len(table.columns)
    for number, cells in table.rows:
        if table.is_delimited and (len(cells) < width or isinstance(cells, delimited.BadlyQuoted)):
            yield number, cells  # it stays malformed
        else:
            own = [cells[place] if place < len(cells) else None for place in range(max(width, len(cells)))]
            yield number, [*own[:width], *(value or "" for value in more), *own[width:]]


def _tables_in(file: DataFile, recognise: Recognise) -> Iterator[DataTable]:
    """Yield the tables as the file has them. The content decides the format, as names can be wrong."""
    head = file.read(64)
    without_bom = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    for suffixes, what in _REFUSED.items():
        if file.suffix in suffixes and head[:1] in b"\x80\xd0P":
            raise InputError(f"{file.shown} is {what}. Save it as CSV, xlsx or Parquet.")
    if head.startswith(arrow_tables.FIRST_BYTES):
        yield _arrow_table(file)
    elif head.startswith(b"PK\x03\x04"):
        yield from _sheets(file, recognise)
    elif file.suffix.endswith(("json", "jsonl")) or without_bom.startswith(b"{"):
        yield _json_table(file)
    else:
        columns, rows = _split_at_header(delimited.rows(file, recognise), recognise)
        yield DataTable(
            file.shown, "line", columns, rows, side_of(file), encoding=encoding_used(file), is_delimited=True
        )


def _split_at_header(rows: Rows, recognise: Recognise) -> tuple[list[str], Rows]:
    """Return the header's names and the rows below it. A title and notes may come before the header."""
    top = list(islice(rows, limits.ROWS_ABOVE_HEADER))
    if not top:
        return [], rows
    names = [["" if cell is None else str(cell).strip() for cell in cells] for _, cells in top]
    filled = [sum(map(bool, row)) for row in names]
    usual = Counter(filled).most_common(1)[0][0]
    first_full = next(index for index, count in enumerate(filled) if count >= usual)
    # Below the first full row a match of one word is more likely data than a header.
    matches = [count if count > 1 or index <= first_full else 0 for index, count in enumerate(map(recognise, names))]
    best = [index for index, count in enumerate(matches) if count == max(matches)]
    header = best[0] if max(matches) > 1 else best[-1]
    if not any(matches):
        header = first_full
    return names[header], chain(top[header + 1 :], rows)


def _json_table(file: DataFile) -> DataTable:
    """Return the table of a JSON file. JSON Lines are read twice, since any record may introduce a key."""
    top = list(islice(json_text.values(file), 2))
    record_list = records_in(top[0][1]) if len(top) == 1 else None
    unit = "line" if record_list is None else "record"

    def records() -> Iterator[tuple[int, Any]]:
        return json_text.values(file) if record_list is None else enumerate(record_list, 1)

    found, count = Counter[Keys](), 0
    for number, record in records():
        if not isinstance(record, dict):
            raise InputError(f"{file.shown}, {unit} {number}: expected a JSON object with a value for each column.")
        found.update(_paths(record))
        count += 1
    paths = list(found)
    rows = ((number, RecordCells(record, paths)) for number, record in records())
    names = list(map(".".join, paths))
    rare = frozenset(".".join(path) for path in paths if found[path] < count / 2)
    return DataTable(file.shown, unit, names, rows, side_of(file), encoding=encoding_used(file), rare_columns=rare)


def records_in(value: Any) -> list[Any] | None:
    """Return the records in a JSON document: a list, a list under one key, or one of pandas' layouts."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = list(map(str, value["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in value["data"]]
    inner = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(inner) == 1:
        return inner[0]
    if all(name.isdecimal() and isinstance(part, dict) for name, part in value.items()):  # a record for each index
        return list(value.values())
    columns = [list(part.values()) if isinstance(part, dict) else part for part in value.values()]
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def _arrow_table(file: DataFile) -> DataTable:
    schema, batches = arrow_tables.opened(file)
    paths, classes = list(_paths(outline(schema))), arrow_tables.class_names(schema)
    records = (
        record | {column: arrow_tables.named(record.get(column), names) for column, names in classes.items()}
        for batch in batches()
        for record in batch.to_pylist()
    )
    return DataTable(
        file.shown,
        "row",
        list(map(".".join, paths)),
        enumerate((RecordCells(record, paths) for record in records), 1),
        side_of(file),
        orders=classes | arrow_tables.ordered_categories(schema, batches),
        numbered=frozenset(classes),
        has_made_users=json.loads((schema.metadata or {}).get(OWN_METADATA, "{}")).get("has_made_users", False),
    )


def _sheets(file: DataFile, recognise: Recognise) -> Iterator[DataTable]:
    visible, hidden = workbooks.read(file)
    for name, rows in visible.items():
        columns, below = _split_at_header(iter(rows), recognise)
        side = side_of(file) if side_in(name) is None else side_in(name)
        yield DataTable(f"{file.shown}, sheet {name}", "row", columns, below, side, sheet=name, hidden_sheets=hidden)
