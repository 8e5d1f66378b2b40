"""Write a user's table with its predictions as CSV, JSON Lines or Parquet, and replace no file but an earlier one."""

import csv
import datetime
import io
import json
from base64 import b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from leaf_data.readers.own_data.whole_tables import Column, WholeTable, WrittenNumber
from reports.tables import with_unix_line_ends, without_formula
from reports.units import counted
from silo_core.errors import InputError
from silo_core.runtime.environment import cache_root
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cache_folder, digest
from silo_core.storage.files import checksum, write_bytes

_CACHE_PART = "results"


@dataclass(frozen=True)
class Predictions:
    """A user's table, and the columns that are added to it."""

    table: WholeTable
    added: dict[str, pa.Array]

    def as_csv(self) -> bytes:
        """Return CSV in UTF-8. A text that a spreadsheet would run as a formula gets a ' before it."""
        names = self._names(distinct=False)
        rows: list[list[Any]] = [[*names.values(), *self.added]]
        rows += ([*map(row.cells.get, names), *own] for row, own in zip(self.table.rows, self._added(), strict=True))
        stream, changed = io.StringIO(), 0
        writer = csv.writer(stream)
        for row in rows:
            texts = list(map(_text, row))
            safe = list(map(without_formula, texts))
            changed += sum(old != new for old, new in zip(texts, safe, strict=True))
            writer.writerow(safe)
        if changed:
            notice(
                f"A ' was put before {counted(changed, 'cell')} that a spreadsheet would run as a formula. "
                "An --out that ends in .jsonl or .parquet needs none."
            )
        return _utf8(with_unix_line_ends(stream.getvalue()))

    def as_json_lines(self) -> bytes:
        """Return JSON Lines in UTF-8. A JSON record keeps its own keys, in their order."""
        names, lines = self._names(distinct=True), []
        for row, own in zip(self.table.rows, self._added(), strict=True):
            record = {names[column]: cell for column, cell in row.cells.items()}
            lines.append(_json(record | dict(zip(self.added, own, strict=True))) + "\n")
        return _utf8("".join(lines))

    def as_parquet(self) -> bytes:
        """Return a Parquet file. The columns of one keep their types."""
        arrays, rows, names, columns = self.table.arrays, self.table.rows, self._names(distinct=True), {}
        for column, name in names.items():
            values = arrays[column] if column in arrays else _array([row.cells.get(column) for row in rows])
            columns[_utf8(name).decode()] = values
        # Metadata goes by name, so that of a renamed column would be applied to an added one.
        is_renamed = any(name != own for (own, _), name in names.items())
        return _parquet(pa.table(columns | self.added, metadata=None if is_renamed else self.table.metadata))

    def _added(self) -> Iterable[Sequence[Any]]:
        return zip(*(values.to_pylist() for values in self.added.values()), strict=True)

    def _names(self, distinct: bool) -> dict[Column, str]:
        """Return the name of each of the user's columns.

        One that has the name of an added column gets the ending `_source` until that name is free. With `distinct`,
        a name that is repeated gets a number.
        """
        columns = dict.fromkeys(column for row in self.table.rows for column in row.cells)
        taken, names = {name for name, _ in columns} | self.added.keys(), {}
        for own, before in columns:
            name = own
            if own in self.added or (distinct and before):
                name += f"_{before + 1}" if before else ""
                while name in taken:
                    name += "_source"
            taken.add(name)
            names[own, before] = name
        return names


def check_replaceable(out: Path, inputs: Iterable[Path]) -> None:
    """Raise `InputError` if something is at `out`, other than an empty file or what `write` last put there."""
    if not out.exists():
        return
    if any(out.is_relative_to(path) or out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this command. Name another file with --out.")
    if not out.is_file() or (out.stat().st_size and not (cache_root() / _CACHE_PART / _receipt(out)).exists()):
        raise InputError(
            f"{out} already exists, and `predict` did not write it or it has changed since. "
            "Name another file with --out."
        )


def write(content: bytes, out: Path) -> None:
    """Write a file that only its owner can read, and note in the cache that it may be replaced."""
    write_bytes(out, content)
    with suppress(InputError):  # without a cache, the file is just never replaced
        (cache_folder(_CACHE_PART) / _receipt(out)).touch()


def _receipt(file: Path) -> str:
    """Return the name of the empty file in the cache which says that `write` put this content at this path."""
    return f"{digest([str(file), checksum(file)])}.predicted"


def _utf8(text: str) -> bytes:
    """Encode a text. Half an emoji, which JSON can hold and UTF-8 cannot, is written as JSON's escape for it."""
    return text.encode("utf-8", "backslashreplace")


def _text(cell: Any) -> str:
    """Return a cell as text: a list or an object as JSON, a time in ISO 8601, and bytes in Base64."""
    if cell is None:
        return ""
    if isinstance(cell, dict | list | tuple | bool):
        return _json(cell)
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return b64encode(cell).decode() if isinstance(cell, bytes) else str(cell)


def _json(cell: Any) -> str:
    """Return a cell as JSON. A number keeps all its digits, and a value of a type that JSON lacks becomes its text."""
    if isinstance(cell, dict):
        return "{" + ", ".join(f"{_json(str(name))}: {_json(value)}" for name, value in cell.items()) + "}"
    if isinstance(cell, list | tuple):
        return "[" + ", ".join(map(_json, cell)) + "]"
    if isinstance(cell, WrittenNumber | Decimal):
        return str(cell)
    is_json = isinstance(cell, str | int | None) or (isinstance(cell, float) and isfinite(cell))
    return json.dumps(cell if is_json else _text(cell), ensure_ascii=False)


def _array(cells: list[Any]) -> pa.Array:
    """Return a column in the type that Arrow infers if Parquet then holds every cell exactly, and else as texts."""

    def exact(values: list[Any]) -> Any:
        def number(digits: str) -> tuple[Decimal]:  # in a tuple, so that 1 is not equal to true
            return (Decimal(digits),)

        return json.loads(_json(values), parse_int=number, parse_float=number, parse_constant=str.lower)

    with suppress(pa.ArrowException, TypeError, ValueError, ArithmeticError):
        array = pa.array(cells)
        _parquet(pa.table({"": array[:0]}))  # Parquet lacks some types, such as an object without keys
        if exact(array.to_pylist()) == exact(cells):
            return array
    return pa.array([None if cell is None else _utf8(_text(cell)) for cell in cells], pa.large_string())


def _parquet(table: pa.Table) -> bytes:
    pq.write_table(table, stream := io.BytesIO())
    return stream.getvalue()
