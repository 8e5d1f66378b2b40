"""Compare a run's accuracy table with an expected one (format 1)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from reports.analysis.comparison import Comparison, Entry
from reports.analysis.confusions import Confusions
from reports.store.run import StoredRun, require_examples
from reports.tables import Table
from reports.units import Units
from silo_core.errors import InputError, quoted
from silo_core.storage import migrations
from silo_core.storage.files import read_stored, write_text

_TOLERANCE, _TRAINED_TOLERANCE = 0.005, 0.01
"""A method that trains gets more, since training magnifies another machine's rounding."""
_SECRET = "not compared"

Defaults = Callable[[str], Mapping[str, Any]]
"""Gives a method's default options, which stand in for options that a table or a run does not list."""


class ExpectedRow(BaseModel):
    """One method's expected figures, and by how much a run may differ from them."""

    method: str
    options: dict[str, Any]
    privacy: str
    tolerance: float = Field(ge=0, allow_inf_nan=False)
    score: float = Field(allow_inf_nan=False)
    user_mean: float = Field(allow_inf_nan=False)
    recall: dict[str, float] = {}
    test_examples: int | None = Field(None, exclude_if=lambda count: count is None)


class Expected(BaseModel):
    """The content of an expected table's file: which run it is for, and a row for each method."""

    format: Literal[1]
    task: str
    demo: bool
    fingerprint: str
    scored_fingerprint: str
    wording_fingerprint: str | None
    seed: int
    metric: str
    methods: dict[str, ExpectedRow] = Field(min_length=1)


_IDENTITY = {
    "task": "task",
    "demo": "kind of data, real or synthetic",
    "fingerprint": "data or split",
    "scored_fingerprint": "set of scored users",
    "wording_fingerprint": "--classes",
    "seed": "seed",
    "metric": "metric",
}
"""The fields that must agree between a run and an expected table, each with its name in an error."""


def read(path: Path) -> Expected:
    """Read an expected table. Raise `InputError` if the file is something else."""
    return read_stored(path, Expected, "`check --update` writes an expected table.", migrations.expected_table)


def update(run: StoredRun, path: Path) -> None:
    """Write the run's table as the expected one, keeping the file's tolerances. Any other file is not overwritten."""
    if run.failures or not run.results["methods"]:
        raise InputError(f"Not every method of {run.folder} finished, so its table cannot be the expected one.")
    require_examples(run)
    comparison = Comparison([run])
    before = read(path).methods if path.exists() and path.stat().st_size else {}
    rows = {name: _row(comparison, entry) for name, entry in comparison.entries.items()}
    for name in rows.keys() & before.keys():
        rows[name].tolerance = before[name].tolerance
    table = Expected(format=1, **_identity(comparison), methods=rows)
    write_text(path.resolve(), table.model_dump_json(indent=1) + "\n")


def compare(run: StoredRun, path: Path, defaults: Defaults) -> tuple[Table, bool]:
    """Return a table of the differences from the expected table, and whether all are within their tolerance."""
    require_examples(run)
    expected, comparison = read(path), Comparison([run])
    for key, value in _identity(comparison).items():
        if getattr(expected, key) != value:
            raise InputError(f"{run.folder} and {path} are not comparable: they have another {_IDENTITY[key]}.")
    lines, units = [], _units(comparison)
    for name, wanted in expected.methods.items():
        if name not in comparison.entries:
            status = "FAILED" if name in run.failures else "MISSING"
            lines.append([name, "score", units.number(wanted.score), "", "", "", status])
            continue
        found = _row(comparison, comparison.entries[name])
        if comparison.entries[name].result.has_secret_noise:
            lines.append([name, "score", units.number(wanted.score), units.number(found.score), "", "", _SECRET])
            continue
        usual = _portable(defaults(wanted.method))
        before, now = ({**usual, **row.options, "method": row.method} for row in (wanted, found))
        for option, value in (dict.fromkeys(before) | now).items():
            if not _agree(before.get(option), value, defaults):
                raise InputError(
                    f"{run.folder} and {path} are not comparable: {name} has {option}={quoted(value)}, "
                    f"not {quoted(before.get(option))}."
                )
        if wanted.test_examples != found.test_examples:
            raise InputError(f"{run.folder} and {path} are not comparable: {name} was scored on other examples.")
        lines += _differences(name, wanted, found, comparison)
    new = [name for name in comparison.entries if name not in expected.methods]
    lines += [[name, "score", "", units.number(comparison.entries[name].result.score), "", "", "new"] for name in new]
    same = all(line[-1] in {"ok", "new", _SECRET} for line in lines)
    header = [
        "method",
        "figure",
        units.heading("expected"),
        units.heading("found"),
        "difference",
        "tolerance",
        "status",
    ]
    caption = "As expected." if same else "NOT as expected."
    if any(line[-1] == _SECRET for line in lines):
        caption += " A result with secret noise differs in every run. secret_seed=false makes it repeat."
    return Table(header, lines, 2, f"Synthetic demo data. {caption}" if comparison.demo else caption), same


def _agree(before: Any, now: Any, defaults: Defaults) -> bool:
    """Return whether two values of an option are equal. A wrapper's inner options count with their defaults."""
    if isinstance(before, dict) and isinstance(now, dict) and "method" in now:
        usual = _portable(defaults(now["method"]))
        return usual | before == usual | now
    return bool(before == now)


def _differences(name: str, wanted: ExpectedRow, found: ExpectedRow, comparison: Comparison) -> list[list[str]]:
    units = _units(comparison)

    def line(figure: str, before: float, now: float, tolerance: float) -> list[str]:
        status = "ok" if abs(now - before) <= tolerance + 1e-6 else "CHANGED"
        return [
            name,
            figure,
            units.number(before),
            units.number(now),
            units.number(now - before, "+"),
            units.number(tolerance),
            status,
        ]

    lines = [line("score", wanted.score, found.score, wanted.tolerance)]
    lines.append(line("user mean", wanted.user_mean, found.user_mean, wanted.tolerance))
    # The tolerance is the same number of examples for one class as for the whole test set.
    shares = comparison.examples["label"].value_counts(normalize=True)
    for label, value in wanted.recall.items():
        recall = line(f"recall of {label}", value, found.recall.get(label, 0), wanted.tolerance / shares.get(label, 1))
        if recall[-1] != "ok":
            lines.append(recall)
    if wanted.privacy != found.privacy:
        lines.append([name, "privacy", wanted.privacy, found.privacy, "", "", "CHANGED"])
    return lines


def _row(comparison: Comparison, entry: Entry) -> ExpectedRow:
    """Return a method's row, with figures that are computed again from its predictions."""
    result, has_recalls = entry.result, comparison.classes and comparison.results.targets.kind.has_plain_labels
    values = Confusions.of(comparison, entry).recall.tolist() if has_recalls else []
    recalls = zip(comparison.classes, values, strict=False)
    return ExpectedRow(
        method=result.method,
        options=_portable(result.options),
        privacy=result.privacy,
        test_examples=result.test_examples,
        tolerance=comparison.metric.span * (_TRAINED_TOLERANCE if "learning_rate" in result.options else _TOLERANCE),
        score=round(result.score, 6),
        user_mean=round(result.user_mean, 6),
        recall={label: round(value, 6) for label, value in recalls if not np.isnan(value)},
    )


def _identity(comparison: Comparison) -> dict[str, Any]:
    results = comparison.results
    return {key: getattr(results if key in {"task", "seed", "metric"} else results.data, key) for key in _IDENTITY}


def _portable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Cut absolute paths to their last part, since folders differ between machines. A regex pattern is no path."""
    paths = [name for name, value in options.items() if isinstance(value, str) and PurePath(value).is_absolute()]
    inner = {name: _portable(value) for name, value in options.items() if name == "method_options" and value}
    return {**options, **inner, **{name: PurePath(options[name]).name for name in paths if name != "pattern"}}


def _units(comparison: Comparison) -> Units:
    """Return the metric's units with one more decimal, since a tolerance is small."""
    return replace(comparison.units, decimals=comparison.units.decimals + 1)
