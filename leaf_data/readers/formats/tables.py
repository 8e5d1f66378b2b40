"""Open any tabular file as a header and rows: delimited text, JSON, JSON Lines, Parquet, Arrow or xlsx.

Nested records are flat rows: the `id` inside the object `user` is the column `user.id`. The delimiter of a text file
is detected, and the cells of a workbook are read as a spreadsheet program displays them.
"""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, tee
from typing import Any

import pyarrow as pa

from leaf_data import limits
from leaf_data.readers.formats import arrow_tables, json_text
from leaf_data.readers.formats.files import DataFile, Side, at, encoding_used, lines, side_in, side_of, too_large
from silo_core.errors import InputError, first_line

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
BAD_QUOTES = "a quotation mark is not closed, or not doubled inside a quoted field"
_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)
SheetRows = list[tuple[int, list[Any]]]
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
OWN_METADATA = b"silobench"
"""The key under which a Parquet file that holds a data frame has the field `has_made_users`."""


def cell_at(cells: Sequence[Any], index: int) -> Any:
    """Return a row's cell in this column, or None if the row ends before it."""
    return cells[index] if index < len(cells) else None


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
    encoding: str | None = None
    """The encoding of a text file, and None for other formats."""
    sheet: str | None = None
    """The sheet's name, if the table is in a workbook."""
    hidden_sheets: Sequence[str] = ()
    """The hidden sheets of its workbook, which are not read."""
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
        if table.is_delimited and (len(cells) < width or isinstance(cells, BadlyQuoted)):
            yield number, cells  # it stays malformed
        else:
            own = [cell_at(cells, place) for place in range(max(width, len(cells)))]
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
        visible, hidden = sheet_rows(file)
        for name, cells in visible.items():
            columns, rows = _split_at_header(iter(cells), recognise)
            side = side_of(file) if side_in(name) is None else side_in(name)
            yield DataTable(f"{file.shown}, sheet {name}", "row", columns, rows, side, sheet=name, hidden_sheets=hidden)
    elif file.suffix.endswith(("json", "jsonl")) or without_bom.startswith(b"{"):
        yield _json_table(file)
    else:
        columns, rows = _split_at_header(delimited_rows(file, recognise), recognise)
        yield DataTable(file.shown, "line", columns, rows, side_of(file), encoding_used(file), is_delimited=True)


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
    header = (best[0] if max(matches) > 1 else best[-1]) if any(matches) else first_full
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
    rows = enumerate((RecordCells(record, paths) for record in records), 1)
    table = DataTable(file.shown, "row", list(map(".".join, paths)), rows, side_of(file))
    orders = classes | arrow_tables.ordered_categories(schema, batches)
    has_made_users = json.loads((schema.metadata or {}).get(OWN_METADATA, "{}")).get("has_made_users", False)
    return replace(table, orders=orders, numbered=frozenset(classes), has_made_users=has_made_users)


class BadlyQuoted(list[str]):
    """The cells of a line with invalid quoting. That is an error in a data row, but not in a title or a footer."""


def delimited_rows(
    file: DataFile, recognise: Recognise = lambda row: 0, *, as_written: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each non-empty row of a file such as CSV or TSV, with the number of its first line.

    `recognise` counts the wanted columns that a row names, so that a header can decide the delimiter. With
    `as_written`, empty rows are yielded too, and cells keep the spaces at their start.
    """
    csv.field_size_limit(limits.LINE_CHARACTERS)
    stream: Iterator[str] = lines(file)
    first = next(stream, "")
    if hint := _EXCEL_HINT.match(first):
        delimiter, stream = hint[1], chain(["\n"], stream)
    else:
        stream, *copies = tee(chain([first], stream), 1 + len(_DELIMITERS))
        # Each copy is popped, since one that is kept would hold every later line in memory.
        delimiter = max(_DELIMITERS, key=lambda candidate: _delimiter_score(copies.pop(), candidate, recognise))
    # Tab-separated files are often written with no quoting at all, and a text may start with a quote.
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _is_unquoted(file) else csv.QUOTE_MINIMAL
    last_line, start, kept = "", 1, list(stream) if as_written else []
    # The reader does not say which line it failed on, so remember the last one that it took.
    watched = (last_line := line for line in kept or stream)
    reader = csv.reader(watched, delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
    while True:
        try:
            for cells in reader:
                if as_written:
                    spaced = next(csv.reader(kept[start - 1 : reader.line_num], delimiter=delimiter, quoting=quoting))
                    # A space before an opening quote is no part of the cell.
                    is_same = [cell.lstrip(" ") for cell in spaced] == [cell.lstrip(" ") for cell in cells]
                    yield start, spaced if is_same else cells
                elif not is_blank(cells):
                    yield start, cells
                start = reader.line_num + 1
            return
        except csv.Error as error:
            if reader.line_num > start:
                raise at(file, start, f"{BAD_QUOTES} ({error})") from error
            yield start, BadlyQuoted(last_line.split(delimiter))
            start += 1


def is_blank(cells: Sequence[str]) -> bool:
    """Return whether a row has nothing but white space."""
    return not "".join(cells).strip(" \t\r\n\xa0\x1a")


def _delimiter_score(stream: Iterator[str], delimiter: str, recognise: Recognise) -> tuple[bool, float, int]:
    """Score a delimiter on the first rows.

    The score is whether they contain a header, the fraction of them that share a width above one, and that width.
    """
    sample: list[list[str]] = []
    with suppress(csv.Error):  # under a wrong delimiter, a quoted field may never end
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        sample.extend(islice(filter(None, reader), _SAMPLE_ROWS))
    headers = [row for row in sample[: limits.ROWS_ABOVE_HEADER] if recognise(row)]
    if headers and all(len(row) == 1 for row in headers):  # in a single column, a ; or | is part of a text
        return False, 0, 0
    widths = Counter(map(len, sample))
    share, width = max(((count / len(sample), width) for width, count in widths.items() if width > 1), default=(0, 0))
    return any(recognise(row) > 1 for row in headers), share, width


def _is_unquoted(file: DataFile) -> bool:
    """Return whether every line of a TSV file is a whole row, and parsing quotes would fail or join rows."""
    widths = Counter(line.count("\t") for line in lines(file) if line.strip() and "\t" in line)
    try:
        reader = csv.reader(lines(file), delimiter="\t", strict=True)
        quoted_rows = sum(len(cells) > 1 and any(cells) for cells in reader)
    except csv.Error:
        return len(widths) == 1
    # With two columns, a quoted line break in the middle looks just like two rows.
    return len(widths) == 1 and quoted_rows < widths.total() and min(widths) > 1


def sheet_rows(file: DataFile) -> tuple[dict[str, SheetRows], list[str]]:
    """Return the numbered, non-empty rows of each visible sheet of a workbook, and the names of the hidden sheets."""
    import openpyxl

    content = io.BytesIO(file.read())
    visible: dict[str, SheetRows] = {}
    size = 0
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > file.most_bytes:
            raise too_large(file.shown, file.most_bytes)
        sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
        for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
            visible[sheet.title] = []
            for number, values in _rows_of_sheet(sheet):
                # A workbook stores a repeated text once, so its own size does not bound that of its cells.
                size += len(values) + sum(len(value) for value in values if isinstance(value, str))
                if size > file.most_bytes:
                    raise too_large(file.shown, file.most_bytes)
                visible[sheet.title].append((number, values))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(f"Cannot read {file.shown} as an xlsx workbook: {first_line(error)}.") from error
    return visible, [sheet.title for sheet in sheets if sheet.title not in visible]


def _rows_of_sheet(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Yield the numbered, non-empty rows. A cell that is merged over several rows is repeated in each of them."""
    sheet.reset_dimensions()  # some programs store wrong ones, and rows beyond them would be lost
    starting = _merged_ranges(sheet)
    running: dict[int, tuple[int, Any]] = {}  # for each column inside a merged cell, its last row and its value
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = [_displayed_value(cell) for cell in cells]
        if not any(value is not None and str(value).strip() for value in values):
            continue
        running = {column: merged for column, merged in running.items() if merged[0] >= number}
        for column, last_row in starting.get(number, []):
            running[column] = last_row, values[column] if column < len(values) else None
        for column, (_, value) in running.items():
            values += [None] * (column + 1 - len(values))
            values[column] = value
        yield number, values


def _merged_ranges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Return, for each row in which merged cells start, the index of their first column and their last row."""
    from openpyxl.utils import range_boundaries

    # openpyxl lists them only when it keeps an object for every cell, which takes gigabytes for a large sheet.
    with sheet._get_source() as source:
        references = _MERGED.findall(source.read())
    ranges: dict[int, list[tuple[int, int]]] = {}
    for reference in references:
        column, first_row, _, last_row = range_boundaries(reference.decode())
        ranges.setdefault(first_row, []).append((column - 1, last_row))
    return ranges


def _displayed_value(cell: Any) -> Any:
    """Return the cell's value with its leading zeros: a 7 in the number format 000 is the id 007."""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value
