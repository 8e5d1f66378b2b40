"""Any tabular file as a header and rows: delimited text, JSON, JSON Lines, Parquet or xlsx."""

import io
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from leaf_data.readers import delimited, json_text
from leaf_data.readers.files import DataFile, side_in, side_of, too_large
from leaf_data.tidying import Side
from silo_core.errors import InputError, first_line

Rows = Iterator[tuple[int, Sequence[Any]]]
Recognise = Callable[[Sequence[str]], int]
"""How many wanted columns a row would name, were it the header."""

SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm"}
_REFUSED = {
    (".pkl", ".pickle", ".pt", ".pth", ".joblib"): "a pickle, which could run code and is never opened",
    (".xls", ".ods", ".numbers"): "a spreadsheet in a format that is not read",
}
_HEADER_ROWS, _SAMPLE_RECORDS = 30, 1000


@dataclass(frozen=True)
class Table:
    shown: str
    unit: str
    """What its rows are called and numbered as in a message."""
    columns: list[str]
    rows: Rows
    side: Side | None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For a column of numbers, the names that the file gives them."""
    is_sheet: bool = False

    def fault(self, number: int, fault: object) -> InputError:
        return InputError(f"{self.shown}, {self.unit} {number}: {str(fault).rstrip('.')}.")


def tables(file: DataFile, recognise: Recognise) -> Iterator[Table]:
    """The format is told by the content, since names are often wrong."""
    head = file.read(64)
    for suffixes, what in _REFUSED.items():
        if file.suffix in suffixes and head[:1] in b"\x80\xd0P":
            raise InputError(f"{file.shown} is {what}. Save it as CSV, xlsx or Parquet.")
    if head.startswith(b"PAR1"):
        yield _parquet(file)
    elif head.startswith(b"PK\x03\x04"):
        yield from _sheets(file, recognise)
    elif (
        file.suffix.endswith(("json", "jsonl")) or head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")[:1] == b"{"
    ):
        yield _records(file)
    else:
        columns, rows = _below_header(delimited.rows(file), recognise)
        yield Table(file.shown, "line", columns, rows, side_of(file))


def _below_header(rows: Rows, recognise: Recognise) -> tuple[list[str], Rows]:
    """A title and notes may stand above the header."""
    top = list(islice(rows, _HEADER_ROWS))
    if not top:
        return [], rows
    names = [["" if cell is None else str(cell).strip() for cell in cells] for _, cells in top]
    filled = [sum(map(bool, row)) for row in names]
    usual = Counter(filled).most_common(1)[0][0]
    first_full = next(place for place, count in enumerate(filled) if count >= usual)
    # Below the first full row a match of one word is more likely data than a header.
    fits = [found if (found := recognise(row)) > 1 or at <= first_full else 0 for at, row in enumerate(names)]
    best = [at for at, fit in enumerate(fits) if fit == max(fits)]
    place = {0: first_full, 1: best[-1]}.get(max(fits), best[0])
    return names[place], chain(top[place + 1 :], rows)


def _records(file: DataFile) -> Table:
    values = json_text.values(file)
    top, unit = list(islice(values, _SAMPLE_RECORDS)), "line"
    if len(top) == 1 and (listed := _listed(top[0][1])) is not None:
        values, unit = enumerate(listed, 1), "record"
        top = list(islice(values, _SAMPLE_RECORDS))
    columns = list(dict.fromkeys(name for _, record in top if isinstance(record, dict) for name in record))

    def rows() -> Rows:
        for number, record in chain(top, values):
            if not isinstance(record, dict):
                raise table.fault(number, "expected a JSON object with a value for each column")
            yield number, [record.get(name) for name in columns]

    table = Table(file.shown, unit, columns, rows(), side_of(file))
    if top and not columns:
        next(table.rows)
    return table


def _listed(value: Any) -> list[Any] | None:
    """The records of a whole document: a list, a list under one key, or pandas' columns."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [
            dict(zip(map(str, value["columns"]), r, strict=False)) if isinstance(r, list) else r for r in value["data"]
        ]
    inner = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(inner) == 1:
        return inner[0]
    columns = [list(part.values()) if isinstance(part, dict) else part for part in value.values()]
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def _parquet(file: DataFile) -> Table:
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> InputError:
        return InputError(f"Cannot read {file.shown}: it is damaged or cut off ({first_line(error)}).")

    try:
        source = pq.ParquetFile(file.seekable())
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from error
    if sum(source.metadata.row_group(n).total_byte_size for n in range(source.num_row_groups)) > file.most_bytes:
        raise too_large(file.shown, file.most_bytes)

    def rows() -> Rows:
        try:
            lists = ([column.to_pylist() for column in batch.columns] for batch in source.iter_batches(512))
            yield from enumerate((row for columns in lists for row in zip(*columns, strict=True)), 1)
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    schema = source.schema_arrow
    return Table(file.shown, "row", schema.names, rows(), side_of(file), _class_names(schema))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face's `datasets` stores classes as numbers, and their names in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(map(str, kind["names"])) for name, kind in features.items() if "names" in kind}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _sheets(file: DataFile, recognise: Recognise) -> Iterator[Table]:
    import openpyxl

    def damaged(error: Exception) -> InputError:
        return InputError(f"Cannot read {file.shown} as an xlsx workbook: {first_line(error)}.")

    content = io.BytesIO(file.read())
    try:
        expanded = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        book = expanded <= file.most_bytes and openpyxl.load_workbook(content, read_only=True, data_only=True)
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise damaged(error) from error
    if not book:
        raise too_large(file.shown, file.most_bytes)

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some programs store wrong ones, and rows beyond them would be lost
        try:
            for number, cells in enumerate(sheet.iter_rows(), 1):
                values = [_shown(cell) for cell in cells]
                if any(value is not None and str(value).strip() for value in values):
                    yield number, values
        except Exception as error:
            raise damaged(error) from error

    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        columns, below = _below_header(rows(sheet), recognise)
        side = side_of(file) if side_in(sheet.title) is None else side_in(sheet.title)
        yield Table(f"{file.shown}, sheet {sheet.title}", "row", columns, below, side, is_sheet=True)


def _shown(cell: Any) -> Any:
    """A 7 in the format 000 is the id 007."""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value
