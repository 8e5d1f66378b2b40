"""The command `predict`: add predictions to every row of a file, and write that as CSV, JSON Lines or Parquet."""

import csv
import datetime
import io
import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.results.model import Model, answers
from benchmarks.runner.saving import uses_history
from leaf_data.examples import FEATURES, Examples
from leaf_data.federation.building import Row
from leaf_data.images import IMAGES
from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from leaf_data.readers import image_readers
from leaf_data.readers.corpus import NOBODY, Corpus, CorpusWriter, describe_dropped
from leaf_data.readers.formats.columns import text_of
from leaf_data.readers.formats.files import data_files
from leaf_data.readers.own_data import given_rows, path_reader, whole_tables
from leaf_data.readers.own_data.layouts import USUAL_NAMES
from leaf_data.readers.own_data.row_reader import cleaned, with_context
from leaf_data.readers.own_data.whole_tables import Column, WholeRow, WholeTable, WrittenNumber
from leaf_data.readers.rating_levels import NO_RATING, is_missing_rating
from leaf_data.readers.spelling import visible
from leaf_data.targets import Targets
from reports.tables import with_unix_line_ends, without_formula
from reports.units import counted
from silo_core.errors import InputError
from silo_core.runtime.environment import cache_root
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cache_folder, digest, scratch
from silo_core.storage.files import checksum, write_bytes

_CACHE_PART = "results"
_INPUT_ROLES = ["user", "text", "context", "features"]
_MOST_PROBABILITIES = 30
"""With more classes than this, the table has no column for each."""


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
        reason = "`predict` did not write it or it has changed since"
        raise InputError(f"{out} already exists, and {reason}. Name another file with --out.")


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


def predictions(model: Model, file: Path, history: Path | None, given: Mapping[str, Any]) -> Predictions:
    """Return the file's rows with all their columns, then `prediction` and each class's probability.

    `given` has the options that name columns. The others are those of the run if the file has them, else detected.
    """
    targets = model._targets
    table = _table(file, _options(model, file, given, _INPUT_ROLES), targets.kind)
    rows = table.rows
    inputs = _of_features(rows, model._columns) if model._columns else _of_texts_or_images(rows, targets)
    if len(inputs) < len(rows):
        notice(f"{file} has {counted(len(rows) - len(inputs), 'row')} with no input, and so with no prediction.")
    if history is None and uses_history(model._fitted):
        notice("This method can use each user's own labelled examples. Without --history, all users count as new.")
    own = [] if history is None else _history(history, _options(model, history, given, [*_INPUT_ROLES, "label"]), model)
    made, probabilities = answers(model, _matched(own, list(inputs.values())), list(inputs.values()))
    added = {"prediction": pa.array(made, pa.large_string())}
    if targets.kind.target == "number":
        added["prediction"] = added["prediction"].cast(pa.float64())
    if inputs and probabilities is not None and len(targets.classes) <= _MOST_PROBABILITIES:
        rounded = np.round(probabilities.astype(float), 6).T
        added |= {f"p({name})": pa.array(own) for name, own in zip(targets.classes, rounded, strict=True)}
    places = {number: place for place, number in enumerate(inputs)}
    of_each_row = pa.array(map(places.get, range(len(rows))), pa.int64())
    return Predictions(table, {name: values.take(of_each_row) for name, values in added.items()})


def _options(model: Model, path: Path, given: Mapping[str, Any], roles: list[str]) -> DataOptions:
    """Return the options with which the columns of these roles are found in a file."""
    kind, of_run = model._targets.kind, model._stored.columns
    wanted = {f"{role}_column": of_run[role] for role in roles if role in of_run}
    among = partial(whole_tables.present_columns, path, encoding=given.get("encoding"), kind=kind)
    present = among(list(wanted.values()))
    named = {key: name for key, name in wanted.items() if name in present and name not in given.values()}
    named |= {key: value for key, value in given.items() if key.removesuffix("_column") in [*roles, "encoding"]}
    lacks_context = "context_column" in wanted.keys() - named.keys()
    if lacks_context and (kind.target != "answer" or not among(USUAL_NAMES["context"])):
        raise InputError(
            f"{path} has no column {of_run['context']!r}, which the run read as the context. "
            "Name it with --context-column, or give --context-column none to do without."
        )
    features = model._stored.features
    columns = [f"+{name}" for name in features.names] if features else "none"
    if features:
        named = {"text_column": of_run.get("text", "none"), "time_column": "none"} | named
    if present or features:  # a table. All of a history's rows are examples, whatever side of a split they were on.
        named["split_column"] = "none"
    return DataOptions.parse({"kind": kind.target, "feature_columns": columns, **named}, "the data")


def _table(file: Path, options: DataOptions, kind: Kind) -> WholeTable:
    """Return the file's tables, or for images without a table, one with a row for each."""
    table = whole_tables.read(file, options, kind, _INPUT_ROLES)
    if not table.rows and kind.inputs == "image":
        with data_files(file) as files:
            for image in image_readers.image_files(files):
                cells, roles = {("image", 0): "/".join(image.parts)}, {"text": {"bytes": image.read()}}
                table.rows.append(WholeRow(cells, roles, image, InputError))
    if not table.rows:
        raise InputError(f"{file} has no row to predict for. It should be a table with a header.")
    return table


def _input(row: WholeRow, targets: Targets) -> Row | None:
    """Return the input in a row, or None if its cell is empty."""
    cell, user = row.roles["text"], visible(text_of(row.roles.get("user", NOBODY)))
    if isinstance(cell, dict) and "bytes" in cell:
        value: Any = image_readers.in_cell(cell)
    elif not (value := text_of(cell)):
        return None
    elif targets.kind.inputs == "image":
        value = Path(row.file.path or row.file.shown).parent / value
    passages = [text_of(row.roles["context"])] if "context" in row.roles else None
    return given_rows.inputs(targets, user, [value], passages)[0]


def _of_texts_or_images(rows: list[WholeRow], targets: Targets) -> dict[int, Row]:
    """Return the input of each row that has one, by the row's number."""
    inputs = {}
    for number, source in enumerate(rows):
        try:
            if row := _input(source, targets):
                inputs[number] = row
        except InputError as error:
            raise source.fault(error) from error
    return inputs


def _of_features(rows: list[WholeRow], columns: given_rows.Columns) -> dict[int, Row]:
    """Return the input of each row of a table, by the row's number. A row without any cell has none."""
    filled = {n: row.roles for n, row in enumerate(rows) if any(cell not in (None, "") for cell in row.cells.values())}
    users = [visible(text_of(roles.get("user", NOBODY))) for roles in filled.values()]
    texts = [with_context(cleaned(roles.get("text")), cleaned(roles.get("context"))) for roles in filled.values()]
    cells = [[roles["features"][name] for roles in filled.values()] for name in columns.features.names]
    return dict(zip(filled, columns.rows(users, texts, cells) if filled else [], strict=True))


def _history(path: Path, options: DataOptions, model: Model) -> list[Row]:
    """Return every labelled example in the files, which are read as a run reads its data."""
    targets, features = model._targets, model._stored.features
    with scratch() as folder:
        with closing(CorpusWriter(folder, targets.kind)) as writer:
            writer.known_labels, writer.decimal_mark = targets.classes, features.decimal_mark if features else None
            path_reader.read(path, options, writer)
            writer.is_users_own = False  # the run has chosen the classes already
            writer.finish(str(path))
        corpus = Corpus.open(folder)
        if corpus.kind != targets.kind:
            raise InputError(f"{path} holds {corpus.kind} data, and the method is for {targets.kind} data.")
        names = ("user", "text", "label", "context", "whole", *FEATURES)
        rows: list[Row] = corpus.table.select([name for name in names if name in corpus.table.column_names]).to_pylist()
        if targets.kind.inputs == "image":
            contents = Examples(corpus.table, folder / IMAGES).image_bytes()
            rows = [row | given_rows.image_row(content) for row, content in zip(rows, contents, strict=True)]
    dropped = dict(corpus.dropped)
    if targets.kind.target == "ordinal":
        rated = [row for row in rows if row["label"] in targets.classes or not is_missing_rating(row["label"])]
        if len(rated) < len(rows):
            rows, dropped[NO_RATING] = rated, len(rows) - len(rated)
    if dropped:
        notice(f"Rows of {path} that are left out: {describe_dropped(dropped)}.")
    try:
        written = dict.fromkeys(row["label"] for row in rows)
        labels = {label: given_rows.as_label(label, targets) if targets.classes else label for label in written}
    except InputError as error:
        raise InputError(f"{path} has a label that the run did not have. {error}") from error
    return [row | {"label": labels[row["label"]]} for row in rows]


def _matched(history: list[Row], inputs: list[Row]) -> list[Row]:
    """Return the history under the inputs' user ids. If only one file names users, both must be of one user."""
    known, wanted = ({row["user"] for row in rows} for rows in (history, inputs))
    if {NOBODY} in (known, wanted) and history and inputs:
        if len(known) > 1 or len(wanted) > 1:
            raise InputError("Only one of the files has a user column, and it has several users. See --user-column.")
        return [row | {"user": inputs[0]["user"]} for row in history]
    if history and (new := wanted - known):
        notice(f"{len(new):,} of {counted(len(wanted), 'user')} have no history, and are predicted for as new users.")
    return history
