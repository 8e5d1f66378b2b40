"""The sections on where methods err: precision, recall and confusions by class, and examples on which two disagree.

The list of examples has users' texts, so it is shown only on request.
"""

from typing import Any

import numpy as np
import pandas as pd

from reports.analysis.confusions import Confusions
from reports.analysis.verdict import leading_methods
from reports.plots import distributions
from reports.plots.plot import MARKERS, PALETTE, WIDTH, Plot, canvas, extremes, panels, short, short_and_distinct
from reports.sections.section import Block, ExampleList, Folded, Report, Section
from reports.tables import Table
from reports.units import percent
from silo_core.metrics.metrics import quotients

_MOST_IN_A_HEAT_MAP, _MOST_WITH_NUMBERS, _SIDE_BY_SIDE = 62, 10, 4
_LEAST_LETTER_PIXELS = 10
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_FONT_SIZES = [(_MOST_WITH_NUMBERS, 9.5), (30, 8), (_MOST_IN_A_HEAT_MAP, 5.5)]
"""For up to this many classes, the size of their names in points."""
_MOST_RECALLS = 40
_MOST_CLASSES, _MOST_PAIRS = 100, 5


def _heat_maps(classes: list[str], found: dict[str, Confusions], leading: list[str]) -> Plot:
    """Plot the confusion matrix of each `leading` method. The plot's numbers cover all methods."""
    shown = np.sort(np.argsort(-found[leading[0]].support, kind="stable")[:_MOST_IN_A_HEAT_MAP])
    names = short_and_distinct(classes, 18)
    labels = [names[number] for number in shown]
    beside = len(shown) <= _SIDE_BY_SIDE
    if beside:
        figure, grid = panels(1.7 + 0.45 * len(shown), 1, len(leading), share_y=True)
    else:
        figure, grid = panels(len(leading) * min(6.2, 2.2 + 0.2 * len(shown)), len(leading), 1)
    size = next(points for most_classes, points in _FONT_SIZES if len(shown) <= most_classes)
    slant = _SLANTED if max(map(len, labels)) > 2 else {}
    for axes, name in zip(grid, leading, strict=True):
        shares = 100 * found[name].counts[np.ix_(shown, shown)] / found[name].support[shown, None].clip(min=1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
        axes.set_xticks(range(len(shown)), labels, fontsize=size, **slant)
        axes.set_yticks(range(len(shown)), labels, fontsize=size)
        axes.set(title=short(name), xlabel="predicted", ylabel="" if beside and axes is not grid[0] else "true")
        if len(shown) <= _MOST_WITH_NUMBERS:
            for (y, x), share in np.ndenumerate(shares):
                axes.text(x, y, f"{share:.0f}", ha="center", va="center", color="white" if share > 60 else "black")
    if len(shown) > _MOST_WITH_NUMBERS:
        figure.colorbar(image, ax=grid, label="% of the true class", shrink=0.5)
    named = [*classes, ""]
    rows = []
    for name, matrix in found.items():
        rows += [(name, named[y], named[x], matrix.counts[y, x]) for y, x in np.argwhere(matrix.counts)]
    numbers = pd.DataFrame(rows, columns=["method", "label", "prediction", "examples"])
    caption = "Each row in % of its class."
    if len(shown) < len(classes):
        caption += f" The {len(shown)} commonest classes."
    finding = f"{leading[0]} makes no mistake."
    if mistakes := found[leading[0]].mistakes(1):
        true, given, count = mistakes[0]
        finding = f"{leading[0]} most often takes {classes[true]} for {named[given] or 'no class'}: {count:,.0f} times."
    least_pixels = 0 if beside else round(72 * WIDTH * _LEAST_LETTER_PIXELS / size)
    return Plot("confusions", "Confusions", caption, figure, numbers, finding, least_pixels)


def _recalls(classes: list[str], found: dict[str, Confusions], leading: list[str]) -> Plot:
    """Plot each class's recall under the `leading` methods, the lowest first. The plot's numbers cover all methods."""
    support, recalls = found[leading[0]].support, np.array([found[name].recall for name in leading])
    tested = np.flatnonzero(support)
    shown = tested[np.argsort(recalls[:, tested].mean(axis=0), kind="stable")][:_MOST_RECALLS]
    figure, axes = canvas(1.2 + 0.24 * len(shown))
    for number, (name, recall) in enumerate(zip(leading, recalls, strict=True)):
        places = np.arange(len(shown)) + 0.2 * (number - (len(leading) - 1) / 2)
        axes.plot(100 * recall[shown], places, MARKERS[number], color=PALETTE[number], label=short(name))
    names = short_and_distinct(classes, 22)
    axes.set_yticks(range(len(shown)), [f"{names[number]} ({support[number]:,.0f})" for number in shown])
    axes.set(xlabel="recall, %", xlim=(-3, 103), ylim=(len(shown) - 0.4, -0.6))
    axes.grid()
    figure.legend(loc="outside lower center", ncols=2)
    rows = []
    for name, matrix in found.items():
        rows += [(name, *row) for row in zip(classes, matrix.support, matrix.precision, matrix.recall, strict=True)]
    numbers = pd.DataFrame(rows, columns=["method", "class", "examples", "precision", "recall"])
    caption = "Each class with its number of test examples, the lowest recall first."
    if len(shown) < len(tested):
        caption += f" These are the {len(shown)} lowest of {len(tested):,}."
    finding = extremes(f"the recall of {leading[0]}", {classes[number]: recalls[0, number] for number in tested})
    return Plot("classes", "Recall by class", caption, figure, numbers, finding)


def by_class(report: Report) -> Section | None:
    """Return the section "By class", or None for a task without classes."""
    comparison, classes = report.comparison, report.comparison.classes
    if not classes or comparison.results.real_sites:
        return None
    if comparison.results.targets.kind.target == "multi-label":
        return _by_label(report)
    confusions = {name: Confusions.of(comparison, entry) for name, entry in comparison.entries.items()}
    leading = leading_methods(comparison, report.verdict)
    blocks: list[Block | None] = [
        None if report.few_plots else _recalls(classes, confusions, leading),
        None if report.few_plots else distributions.by_class(comparison, confusions),
        _heat_maps(classes, confusions, leading),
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


def disagreements(report: Report) -> Section | None:
    """Return the section "Where methods disagree", or None unless the report was given the texts."""
    comparison, texts = report.comparison, report.texts
    if texts is None:
        return None
    names = list(dict.fromkeys([*leading_methods(comparison, report.verdict), *comparison.entries]))
    predictions = pd.DataFrame({name: comparison.entries[name].trials[0].rows["prediction"] for name in names})
    predictions = predictions[predictions.nunique(axis=1) > 1]
    if predictions.empty:
        return Section("examples-list", "Where methods disagree", ["No two methods disagree on any test example."])
    examples = comparison.examples.loc[predictions.index]
    own = texts.loc[examples["example"]]
    # The page stores each distinct answer once. -1 stands for an example that a slow method was not scored on.
    codes, answers = pd.factorize(pd.concat([examples["label"], *(predictions[name] for name in names)]))
    columns = [own["id"].tolist(), report.user_names[examples["user"]].tolist(), own["text"].tolist()]
    rows = sorted(zip(*columns, *codes.reshape(-1, len(examples)).tolist(), strict=True), key=lambda row: row[1])
    lead = "Choose two methods, and search the texts, labels and users."
    if len(comparison.seeds) > 1:
        lead += " These are the predictions of the first seed."
    listed = ExampleList({"methods": names, "answers": answers.tolist(), "rows": rows})
    return Section("examples-list", "Where methods disagree", [lead, listed])
