"""Read a user's tables with all their columns, to put predictions beside them.

`read` keeps every row and cell as the file has it, so that `predict` can write them back. The readers of a run find the
header and the columns. They also trim cells, flatten nested records and skip rows that are no examples, so the cells
are read a second time. `read_rows` gives the rows as a run read them, for that run's own predictions.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from leaf_data.readers.formats import arrow_tables
from leaf_data.readers.formats.columns import Role, data_rows, key, recogniser
from leaf_data.readers.formats.files import DataFile, data_files
from leaf_data.readers.formats.files import lines as text_lines
from leaf_data.readers.formats.tables import cell_at, delimited_rows, is_blank, records_in, sheet_rows, tables
from leaf_data.readers.own_data.label_cells import label_columns
from leaf_data.readers.own_data.layouts import ROWS_OF_A_TABLE, USUAL_NAMES, Layout, all_layouts, distinct, roles_for
from leaf_data.readers.own_data.path_reader import data_tables
from silo_core.errors import InputError, listed, quoted
from silo_core.runtime.progress import notice

Column = tuple[str, int]
"""A column's name, and how many columns of that name come before it."""
Cells = dict[Column, Any]
"""A row's cells. It lacks the keys that its JSON record lacks."""
_START_OF_A_VALUE = re.compile(r"[\[{]")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,15})?|")
"""A cell that is empty, or a number that loses nothing as one: no leading zero, and not too many digits."""


class WrittenNumber(float):
    """A JSON number that keeps its digits, of which a float may hold only some. `str` returns them."""

    _digits: str

    def __new__(cls, digits: str) -> Self:
        """Return the number that these digits spell."""
        number = super().__new__(cls, digits)
        number._digits = digits
        return number

    def __str__(self) -> str:
        return self._digits


@dataclass(frozen=True)
class WholeRow:
    """One row below a table's header."""

    cells: Cells
    roles: dict[str, Any]
    """The cells that have a role, such as the text, as a run reads them."""
    file: DataFile
    fault: Callable[[object], InputError]
    """Returns an error that names this row."""


@dataclass(frozen=True)
class WholeTable:
    """The rows of all the tables in a file or folder."""

    rows: list[WholeRow]
    arrays: dict[Column, pa.ChunkedArray]
    """The columns of Parquet files in their own types, where the files agree on those."""
    metadata: dict[bytes, bytes] | None
    """What pandas or `datasets` stored about those columns, such as the names of numbered classes."""


def read(path: Path, options: DataOptions, kind: Kind, only: Collection[str]) -> WholeTable:
    """Return the tables in `path`, with the roles in `only`. Raise `InputError` where a row or a cell would be lost."""
    roles = {name: role for name, role in roles_for(options, kind).items() if name in only}
    rows, parquet, layouts = list[WholeRow](), list[pa.Table](), list[Layout]()
    with data_files(path, options.encoding) as files:
        tabular = data_tables(files, roles, kind)
        for layout in all_layouts(tabular, roles, kind, notice):
            layouts.append(layout)
            if layout.names_images and kind.inputs != "image" and len(roles["text"].names) > 1:
                raise InputError(f"{layout.table.shown} lists images, and the method reads texts. See --text-column.")
            rows += _rows(layout, roles, parquet)
        _check_sheets(tabular, layouts, roles)
    chunks: dict[Column, list[pa.Array]] = {}
    for table in parquet:
        for column, values in zip(_columns(table.column_names), table.columns, strict=True):
            chunks.setdefault(column, []).extend(values.chunks)
    whole = {column: own for column, own in chunks.items() if sum(map(len, own)) == len(rows)}
    arrays = {column: pa.chunked_array(own) for column, own in whole.items() if len({one.type for one in own}) == 1}
    is_shared = parquet and all(table.schema.metadata == parquet[0].schema.metadata for table in parquet)
    return WholeTable(rows, arrays, parquet[0].schema.metadata if is_shared else None)


def _rows(layout: Layout, roles: dict[str, Role], parquet: list[pa.Table]) -> Iterator[WholeRow]:
    """Yield the rows of one table. That of a Parquet file is also added to `parquet`."""
    file, table, as_read = layout.file, layout.table, dict(layout.table.rows)
    if not as_read:
        return
    # With nothing allowed to be skipped as a footer, this refuses any row whose quotes or fields are wrong.
    list(data_rows(replace(table, rows=iter(as_read.items())), layout.indices, None, USUAL_NAMES))
    if table.is_delimited:
        lines = dict(delimited_rows(file, recogniser(roles), as_written=True))
        written = _below_header(lines, min(as_read), layout)
    elif table.sheet is not None:
        filled = dict(sheet_rows(file)[0][table.sheet])
        lines = {number: _without_empty_end(filled.get(number, [])) for number in range(1, max(filled) + 1)}
        written = _below_header(lines, min(as_read), layout)
    elif table.encoding:
        written = dict(zip(as_read, _json_records(file, is_one_document=table.unit == "record"), strict=True))
    else:
        schema, batches = arrow_tables.opened(file)
        parquet.append(stored := pa.Table.from_batches(batches(), schema))
        columns, values = _columns(stored.column_names), (column.to_pylist() for column in stored.columns)
        records = (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))
        written = dict(zip(as_read, records, strict=True))
    for number, cells in written.items():
        own = as_read.get(number, ())
        found = {role: cell_at(own, index) for role, index in layout.indices.items()}
        found["features"] = {name: cell_at(own, index) for name, (index, _) in layout.features.items()}
        in_folders = {(name, 0): value for name, value in file.folder_cells.items() if (name, 0) not in cells}
        yield WholeRow(cells | in_folders, found, file, partial(table.fault, number))


def _below_header(lines: dict[int, list[Any]], first: int, layout: Layout) -> dict[int, Cells]:
    """Return the cells of the rows of a text file or a sheet. `first` is the number of its first row with data."""
    table = layout.table
    top = {number: cells for number, cells in lines.items() if number < first and cells}
    *above, header = (number for number, cells in top.items() if table.is_sheet or not is_blank(cells))
    for number in above:
        names = [key(str(cell)) for cell in lines[number]]
        if len(names) == len(lines[header]) and _input_key(layout) in names:
            raise table.fault(number, f"both this and {table.unit} {header} could be the header. Move or delete one")
    if above:
        notice(f"The header of {table.shown} is {table.unit} {header}. What stands above it is no part of the table.")
    rows = {number: cells for number, cells in lines.items() if number > header}
    width = max(map(len, [lines[header], *rows.values()]))
    if table.is_delimited:  # a blank line is a row only inside a single column, where it is an empty cell
        last = max(number for number, cells in rows.items() if cells)
        blank = {number for number, cells in rows.items() if len(cells) < 2 and is_blank(cells)}
        rows = {number: own for number, own in rows.items() if (number <= last if width == 1 else number not in blank)}
    names = ["" if name is None else str(name) for name in lines[header]]
    columns = _columns(names + [""] * (width - len(names)))
    return {number: dict(zip_longest(columns, cells)) for number, cells in rows.items()}


def _input_key(layout: Layout) -> str:
    return key(layout.columns.get("text") or next(iter(layout.features)))


def _without_empty_end(cells: list[Any]) -> list[Any]:
    """Return a sheet's row without the cells at its end that have only a format."""
    return cells[: max((place for place, cell in enumerate(cells, 1) if cell is not None), default=0)]


def _json_records(file: DataFile, is_one_document: bool) -> Iterator[Cells]:
    """Yield the records of a file that the readers of a run have found to be valid."""

    def refuse_repeats(names: Sequence[str]) -> None:
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{file.shown} has two values for {quoted(repeated[0])} in one record. Rename one.")

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        refuse_repeats([name for name, _ in pairs])
        return dict(pairs)

    numbers: dict[str, Any] = {"parse_float": WrittenNumber, "parse_constant": WrittenNumber}
    decoder = json.JSONDecoder(object_pairs_hook=as_object, strict=False, **numbers)
    text, end, records = "".join(text_lines(file, sys.maxsize - 1)), 0, []
    while start := _START_OF_A_VALUE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        records.append(value)
    if is_one_document:
        if isinstance(records[0], dict) and isinstance(records[0].get("columns"), list):
            refuse_repeats(list(map(str, records[0]["columns"])))
        records = records_in(records[0]) or []
    return ({(name, 0): value for name, value in record.items()} for record in records)


def _check_sheets(files: list[DataFile], layouts: list[Layout], roles: dict[str, Role]) -> None:
    """Raise `InputError` if a sheet with the column of inputs was left out, and name the hidden sheets."""
    read, inputs = {layout.table.shown for layout in layouts}, set(map(_input_key, layouts))
    for file in (file for file in files if any(layout.file is file and layout.table.is_sheet for layout in layouts)):
        for table in tables(file, recogniser(roles)):
            if table.shown not in read and not inputs.isdisjoint(map(key, table.columns)):
                raise InputError(f"{table.shown} has inputs, but other columns than the rest. Give it its own file.")
        if table.hidden_sheets:
            notice(f"Hidden sheets are not read: {listed(table.hidden_sheets, 'and')}.")


def _columns(names: Sequence[str]) -> list[Column]:
    before, columns = Counter[str](), []
    for name in names:
        columns.append((name, before[name]))
        before[name] += 1
    return columns


@dataclass(frozen=True)
class SourceRow:
    """One data row of a user's table."""

    place: int
    """The value that its example has in the column `place`."""
    cells: dict[str, Any]
    """Every cell, by its column's name."""


def read_rows(path: Path, options: DataOptions, kind: Kind, add: Callable[[SourceRow], None]) -> None:
    """Call `add` with each data row of the tables in `path`."""
    roles = roles_for(options, kind)
    with data_files(path, options.encoding) as files:
        for count, layout in enumerate(all_layouts(data_tables(files, roles, kind), roles, kind, lambda note: None)):
            names = distinct(layout.table.columns)
            for number, cells, _ in data_rows(layout.table, layout.indices, lambda what, row: None, USUAL_NAMES):
                by_name = {name: cell_at(cells, index) for index, name in enumerate(names)}
                add(SourceRow(count * ROWS_OF_A_TABLE + number, by_name))


def present_columns(path: Path, names: Sequence[str], encoding: str | None, kind: Kind) -> list[str]:
    """Return those of these column names that the first table in `path` has."""
    roles = {name: Role([name]) for name in names}
    usual = roles_for(DataOptions(), kind)
    with data_files(path, encoding) as files:
        for file in data_tables(files, {"text": usual["text"]}, kind):
            for table in tables(file, recogniser(usual | roles)):
                wanted = {name: label_columns(name, table.columns, []) or [name] for name in names}
                if found := [name for name in names if set(map(key, wanted[name])) <= set(map(key, table.columns))]:
                    return found
    return []


def as_frame(rows: Sequence[SourceRow], as_text: Collection[str] = ()) -> pd.DataFrame:
    """Return the rows' cells. A column of plain numbers in a text file becomes numeric, unless it is in `as_text`."""
    frame = pd.DataFrame([row.cells for row in rows])
    for name in set(frame) - set(as_text):
        values = frame[name].tolist()
        if any(values) and all(isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value) for value in values):
            frame[name] = pd.to_numeric(frame[name])
    return frame
