"""Precision, recall and confusions by class."""

from typing import Any

import numpy as np

from reports.analysis.confusions import Confusions
from reports.analysis.verdict import leading_methods
from reports.plots import heat_maps, recalls, violins
from reports.sections.section import Block, Folded, Report, Section
from reports.tables import Table
from reports.units import percent
from silo_core.metrics.metrics import quotients

_MOST_CLASSES, _MOST_PAIRS = 100, 5


def section(report: Report) -> Section | None:
    """Return the section "By class", or None for a task without classes."""
    comparison, classes = report.comparison, report.comparison.classes
    if not classes:
        return None
    if comparison.results.targets.kind.target == "multi-label":
        return _by_label(report)
    confusions = {name: Confusions.of(comparison, entry) for name, entry in comparison.entries.items()}
    leading = leading_methods(comparison, report.verdict)
    blocks: list[Block | None] = [
        None if report.few_plots else recalls.by_class(classes, confusions, leading),
        None if report.few_plots else violins.by_class(comparison, confusions),
        heat_maps.confusions(classes, confusions, leading),
        _most_confused(classes, {name: confusions[name] for name in leading}),
        *(Folded(f"Precision and recall of {name}", _table(classes, matrix)) for name, matrix in confusions.items()),
    ]
    return Section("by-class", "By class", blocks)


def _by_label(report: Report) -> Section:
    """Return the section "By label" of a multi-label task: each label's precision, recall and F1."""
    comparison, leading = report.comparison, leading_methods(report.comparison, report.verdict)
    blocks: list[Block | None] = []
    for name in sorted(comparison.entries, key=lambda name: name not in leading):
        entry, matrix = comparison.entries[name], comparison.results.targets.matrix
        true = matrix(entry.labels.tolist())
        predicted = np.mean([matrix(trial.rows["prediction"].tolist()) for trial in entry.trials], axis=0)
        hits, support, made = (true * predicted).sum(axis=0), true.sum(axis=0), predicted.sum(axis=0)
        shares = [quotients(*pair, np.nan) for pair in ((hits, made), (hits, support), (2 * hits, support + made))]
        rows = [
            [comparison.classes[number], f"{support[number]:,.0f}", *(_share(column[number]) for column in shares)]
            for number in _commonest(support)
        ]
        table = Table(["label", "examples", "precision %", "recall %", "F1 %"], rows)
        blocks += [f"{name}:", table] if name in leading else [Folded(f"Precision and recall of {name}", table)]
    return Section("by-class", "By label", blocks)


def _commonest(support: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(-support, kind="stable")[:_MOST_CLASSES])


def _share(value: Any) -> str:
    return "none" if np.isnan(value) else percent(value)


def _most_confused(classes: list[str], found: dict[str, Confusions]) -> Table | None:
    columns = [*classes, "no class"]
    rows = [
        [name, f"{classes[true]} \u2192 {columns[given]}", f"{count:,.0f} of {matrix.support[true]:,.0f}"]
        for name, matrix in found.items()
        for true, given, count in matrix.mistakes(_MOST_PAIRS)
    ]
    caption = "The most confused pairs, by their number of test examples."
    return Table(["method", "true class \u2192 taken for", "examples"], rows, 2, caption) if rows else None


def _table(classes: list[str], found: Confusions) -> Table:
    precision, recall, support = found.precision, found.recall, found.support
    rows = []
    for number in _commonest(support):
        other, count = found.commonest_mistake(number)
        mistake = f"{[*classes, 'no class'][other]} ({count / support[number]:.0%})" if count else ""
        figures = [_share(precision[number]), _share(recall[number])]
        rows.append([classes[number], mistake, f"{support[number]:,.0f}", *figures])
    caption = f"The {_MOST_CLASSES} commonest classes." if len(classes) > _MOST_CLASSES else ""
    return Table(["class", "most often taken for", "examples", "precision %", "recall %"], rows, 2, caption)
