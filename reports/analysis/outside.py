"""Reads predictions that were made outside Silobench, for `report --add NAME=FILE`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from leaf_data.datasets.sources import existing
from leaf_data.readers.formats.columns import MissingColumn, Role, assign, each_row, recogniser, text_of
from leaf_data.readers.formats.files import data_files
from leaf_data.readers.formats.tables import tables
from leaf_data.readers.own_data.label_cells import listed_labels
from leaf_data.readers.spelling import label_key, unicode_key
from reports.analysis.comparison import Trial, examples_of
from reports.statistics.scores import OF_THE_SAMPLE
from reports.store.results import UNDECLARED, MethodResult
from reports.store.run import StoredRun, results_of, slim_predictions
from silo_core.errors import InputError, quoted
from silo_core.metrics import Scale, joined, number_in, written

_ROLES = {"example": Role(["example"]), "prediction": Role(["prediction"])}


def read(assignment: str, runs: Sequence[StoredRun]) -> Trial:
    """Read and score the file of a `NAME=FILE` argument, which must have all the examples of some method."""
    name, equals, file = assignment.partition("=")
    if not (equals and file and re.fullmatch(r"[^\W_][\w .+-]{0,59}", name)):
        raise InputError(f"--add {quoted(assignment)} is not NAME=FILE, with a name of letters, digits and - _ . +")
    results, examples = results_of(runs[0]), examples_of(runs)
    if examples.empty:
        raise InputError(f"{runs[0].folder} has no finished method, and so no examples to compare {name} on.")
    given = _predictions(existing(file))
    # It may have only the examples of an early look, as a method that was ruled out does.
    samples = [rows for run in runs for _, rows in slim_predictions(run).groupby("method")]
    covered = [rows for rows in samples if given.keys() >= set(map(unicode_key, rows["example"]))]
    if covered:
        rows = max(covered, key=len).set_index("example")
        examples = examples[examples["example"].isin(rows.index)]
        examples = examples.assign(
            **{name: examples["example"].map(rows[name]) for name in OF_THE_SAMPLE if name in rows}
        )
    ids = [unicode_key(example) for example in examples["example"]]
    if missing := [example for example in ids if example not in given]:
        raise InputError(
            f"{file} lacks {len(missing):,} of the run's {len(ids):,} examples, such as {quoted(missing[0])}. "
            "Their ids are in the run's predictions.parquet."
        )
    predictions = [given[example] for example in ids]
    kind = results.targets.kind
    if kind.target == "multi-label":
        predictions = _as_label_sets(predictions, results.classes, file)
    elif kind.target == "ordinal" and Scale(tuple(results.classes)).is_numeric:
        if all(number_in(text) is None for text in predictions):
            raise InputError(f"No prediction in {file} is a number: it has {quoted(predictions[0])}.")
        predictions = [text if number_in(text) is not None else "" for text in predictions]
    elif kind.target == "number":
        if words := [text for text in predictions if number_in(text) is None]:
            raise InputError(f"{file} has the prediction {quoted(words[0])}, which is no number.")
        predictions = [written(number_in(text) or 0) for text in predictions]
    elif results.classes:
        predictions = _as_classes(predictions, results.classes, file)
    labels = examples["label"].tolist()
    more = examples["answers"] if "answers" in examples else [None] * len(labels)
    accepted = [[label] if others is None else list(others) for label, others in zip(labels, more, strict=True)]
    metric = results.scoring
    details: dict[str, Any] = {"unparsed": 0 if kind.target == "multi-label" else predictions.count(""), "metrics": {}}
    if second := results.second_metric:
        details["metrics"][second.name] = second.of(predictions, accepted)
    surplus = len(given) - len(ids)
    warnings = [f"{surplus:,} rows of its file are for examples that are not scored"] if surplus > 0 else []
    # `Comparison` replaces these placeholder figures with those of the predictions.
    blank: dict[str, Any] = {"options": {}, "score": 0, "user_mean": 0, "ci95": None, "seconds": 0}
    result = MethodResult(name=name, method="outside", privacy=UNDECLARED, details=details, warnings=warnings, **blank)
    rows = examples.assign(prediction=pd.array(predictions, "str"), score=metric.marks(predictions, accepted))
    return Trial(result, None, rows)


def _predictions(path: Path) -> dict[str, str]:
    """Return the file's predictions by example id."""
    found: dict[str, str] = {}

    def add(example: Any, prediction: Any) -> None:
        key = unicode_key(text_of(example))
        answer = joined(listed_labels(prediction)) if isinstance(prediction, list) else text_of(prediction)
        if (key or answer) and found.setdefault(key, answer) != answer:
            raise InputError(f"the example {quoted(key)} has two different predictions")

    lacking = None
    with data_files(path) as files:
        for table in (table for file in files for table in tables(file, recogniser(_ROLES))):
            try:
                # A row that is wrongly left out is noticed as a missing example.
                each_row(table, assign(table, _ROLES), add, skip=lambda what, number: None)
            except MissingColumn as error:
                if not table.is_sheet:
                    raise
                lacking = lacking or error
    if lacking and not found:
        raise lacking
    return found


def _as_classes(predictions: list[str], classes: list[str], file: str) -> list[str]:
    """Spell each prediction as its class. One that matches no class becomes empty, and counts as wrong."""
    known = {label_key(name): name for name in classes} | {name: name for name in classes}
    spelt = {text: known.get(text) or known.get(label_key(text), "") for text in set(predictions)}
    if not any(spelt.values()):
        names = ", ".join(map(quoted, classes[:10]))
        raise InputError(f"No prediction in {file} is a class: it has {quoted(predictions[0])}, and the run {names}.")
    return [spelt[text] for text in predictions]


def _as_label_sets(predictions: list[str], classes: list[str], file: str) -> list[str]:
    """Spell each prediction's labels as the run does. An unknown label is refused, since no metric would count it."""
    known = {label_key(name): name for name in classes} | {name: name for name in classes}
    names = {text: listed_labels(text, classes) for text in set(predictions)}
    spelt = {name: known.get(name) or known.get(label_key(name), "") for own in names.values() for name in own}
    if strangers := sorted(name for name, own in spelt.items() if not own):
        labels = ", ".join(map(quoted, classes[:10]))
        raise InputError(f"{file} has the label {quoted(strangers[0])}, and the run has only {labels}.")
    return [joined(spelt[name] for name in names[text]) for text in predictions]
