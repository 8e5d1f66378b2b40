"""Predict for every row of a file with a saved method, as the command `predict` does."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.results.model import Model, answers
from benchmarks.results.prediction_files import Predictions
from benchmarks.runner.saving import uses_history
from leaf_data.examples import FEATURES, Examples
from leaf_data.federation.derived import Row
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
from leaf_data.readers.own_data.whole_tables import WholeRow, WholeTable
from leaf_data.readers.rating_levels import NO_RATING, is_missing_rating
from leaf_data.readers.spelling import visible
from leaf_data.targets import Targets
from reports.units import counted
from silo_core.errors import InputError
from silo_core.runtime.progress import notice
from silo_core.storage.cache import scratch

_INPUT_ROLES = ["user", "text", "context", "features"]
_MOST_PROBABILITIES = 30
"""With more classes than this, the table has no column for each."""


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
    present = whole_tables.present_columns(path, list(wanted.values()), given.get("encoding"), kind)
    named: dict[str, Any] = {
        option: name for option, name in wanted.items() if name in present and name not in given.values()
    }
    named |= {
        option: value for option, value in given.items() if option.removesuffix("_column") in [*roles, "encoding"]
    }
    if "context_column" in wanted.keys() - named.keys() and (
        kind.target != "answer"
        or not whole_tables.present_columns(path, USUAL_NAMES["context"], given.get("encoding"), kind)
    ):
        raise InputError(
            f"{path} has no column {of_run['context']!r}, which the run read as the context. "
            "Name it with --context-column, or give --context-column none to do without."
        )
    features = model._stored.features
    named["feature_columns"] = [f"+{name}" for name in features.names] if features else "none"
    if features:
        named = {"text_column": of_run.get("text", "none"), "time_column": "none"} | named
    if present or features:  # a table. All of a history's rows are examples, whatever side of a split they were on.
        named["split_column"] = "none"
    return DataOptions.parse({"kind": kind.target, **named}, "the data")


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
    filled = {
        number: row.roles
        for number, row in enumerate(rows)
        if any(cell not in (None, "") for cell in row.cells.values())
    }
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
        names = [
            name
            for name in ("user", "text", "label", "context", "whole", *FEATURES)
            if name in corpus.table.column_names
        ]
        rows: list[Row] = corpus.table.select(names).to_pylist()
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
        labels = {row["label"]: row["label"] for row in rows}
        labels = {label: given_rows.as_label(label, targets) for label in labels} if targets.classes else labels
    except InputError as error:
        raise InputError(f"{path} has a label that the run did not have. {error}") from error
    return [row | {"label": labels[row["label"]]} for row in rows]


def _matched(history: list[Row], inputs: list[Row]) -> list[Row]:
    """Return the history under the inputs' user ids. If only one file names users, both must be of one user."""
    known, wanted = ({row["user"] for row in rows} for rows in (history, inputs))
    if {NOBODY} in (known, wanted) and history and inputs:
        if len(known) > 1 or len(wanted) > 1:
            raise InputError(
                "Only one of the two files has a user column, and it has several users. See --user-column."
            )
        return [row | {"user": inputs[0]["user"]} for row in history]
    if history and (new := wanted - known):
        notice(f"{len(new):,} of {counted(len(wanted), 'user')} have no history, and are predicted for as new users.")
    return history
