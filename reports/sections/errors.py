"""The section on where methods err: precision, recall and confusions by class, and examples on which two disagree.

The list of examples has users' texts, so it is shown only on request.
"""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison
from reports.analysis.confusions import Confusions
from reports.plots.plot import NARROW, Plot, canvas, extremes, look, panels, short, short_and_distinct
from reports.sections.section import Block, ExampleList, Folded, Report, Section
from reports.tables import Table
from reports.units import percent
from reports.wording.decision import PROGRAM
from silo_core.metrics import Scale, quotients

_MOST_IN_A_HEAT_MAP, _MOST_WITH_NUMBERS, _SIDE_BY_SIDE = 62, 10, 4
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_FONT_SIZES = [(_MOST_WITH_NUMBERS, 9.5), (30, 8), (_MOST_IN_A_HEAT_MAP, 5.5)]
"""For up to this many classes, the size of their names in points."""
_MOST_RECALLS = 12
_MOST_CLASSES, _MOST_PAIRS = 100, 3


def _heat_maps(classes: list[str], found: dict[str, Confusions]) -> Plot:
    """Plot each method's confusion matrix."""
    leading = list(found)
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
    return Plot("confusions", "Confusions", caption, figure, numbers, finding)


def _recalls(comparison: Comparison, found: dict[str, Confusions]) -> Plot:
    """Plot each class's recall under each method, the lowest first. The plot's numbers cover all classes."""
    classes, leading = comparison.classes, list(found)
    support, recalls = found[leading[0]].support, np.array([found[name].recall for name in leading])
    tested = np.flatnonzero(support)
    shown = tested[np.argsort(recalls[:, tested].mean(axis=0), kind="stable")][:_MOST_RECALLS]
    figure, axes = canvas(1.1 + 0.24 * len(shown), NARROW)
    for number, (name, recall) in enumerate(zip(leading, recalls, strict=True)):
        places = np.arange(len(shown)) + 0.2 * (number - (len(leading) - 1) / 2)
        colour, marker = look(comparison.entries[name].privacy)
        axes.plot(100 * recall[shown], places, marker, color=colour, label=short(name, 20))
    names = short_and_distinct(classes, 18)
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


def section(report: Report) -> Section:
    """Return the section "Where it errs"."""
    comparison, finalists, classes = report.verdict.scored, report.verdict.finalists[:2], report.comparison.classes
    blocks: list[Block | None] = []
    if comparison.results.real_sites:
        return Section("errors", "Where it errs", ["The sites shared only totals, and no examples or classes."])
    if comparison.results.targets.kind.target == "multi-label":
        blocks = [_by_label(comparison, name) for name in finalists]
    elif classes:
        found = {name: Confusions.of(comparison, comparison.entries[name]) for name in finalists}
        tables = (_table(name, classes, matrix) for name, matrix in found.items())
        blocks = [None if report.few_plots else _recalls(comparison, found), _most_confused(classes, found)]
        blocks.append(Folded("Every class", _heat_maps(classes, found), *tables))
    if report.texts is not None:
        return Section("errors", "Where it errs", [*blocks, *_disagreements(report, report.texts)])
    folders = shlex.join(report.folders)
    advice = "To list the examples on which two methods disagree, with users' texts, run in this page's folder:"
    return Section("errors", "Where it errs", [*blocks, f"{advice} {PROGRAM}report {folders} --examples"])


def _by_label(comparison: Comparison, name: str) -> Table:
    """Return each label's precision, recall and F1 in a multi-label task."""
    entry, matrix = comparison.entries[name], comparison.results.targets.matrix
    true = matrix(entry.labels.tolist())
    predicted = np.mean([matrix(trial.rows["prediction"].tolist()) for trial in entry.trials], axis=0)
    hits, support, made = (true * predicted).sum(axis=0), true.sum(axis=0), predicted.sum(axis=0)
    shares = [quotients(*pair, np.nan) for pair in ((hits, made), (hits, support), (2 * hits, support + made))]
    rows = [
        [comparison.classes[number], f"{support[number]:,.0f}", *(_share(column[number]) for column in shares)]
        for number in _commonest(support)
    ]
    return Table([f"label, under {name}", "examples", "precision %", "recall %", "F1 %"], rows)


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


def _table(name: str, classes: list[str], found: Confusions) -> Table:
    precision, recall, support = found.precision, found.recall, found.support
    rows = []
    for number in _commonest(support):
        other, count = found.commonest_mistake(number)
        mistake = f"{[*classes, 'no class'][other]} ({count / support[number]:.0%})" if count else ""
        figures = [_share(precision[number]), _share(recall[number])]
        rows.append([classes[number], mistake, f"{support[number]:,.0f}", *figures])
    caption = f"The {_MOST_CLASSES} commonest classes." if len(classes) > _MOST_CLASSES else ""
    return Table(
        [f"class, under {name}", "most often taken for", "examples", "precision %", "recall %"], rows, 2, caption
    )


def _disagreements(report: Report, texts: pd.DataFrame) -> list[Block]:
    """Return the searchable list of the examples on which methods disagree."""
    # If a run has its deciding look in a folder of its own, only the texts of the first look are read.
    targets, is_first_look = report.comparison.results.targets, bool(report.comparison.results.look.decided_in)
    comparison = report.comparison if is_first_look else report.verdict.scored
    names = list(dict.fromkeys([*report.verdict.finalists, *comparison.entries]))
    made = {name: comparison.entries[name].trials[0].rows for name in names}
    predictions = pd.DataFrame({name: rows["prediction"] for name, rows in made.items()})
    examples = comparison.examples.loc[predictions.index[predictions.nunique(axis=1) > 1]]
    if examples.empty:
        return ["No two methods disagree on any test example."]
    if targets.kind.target == "ordinal":  # a rating is seldom exactly right, so the nearer one is the better
        values = Scale(tuple(targets.classes)).values
        errors = {
            name: values(rows["label"].tolist()) - values(rows["prediction"].tolist()) for name, rows in made.items()
        }
        merits = {name: pd.Series(-abs(errors[name]), rows.index) for name, rows in made.items()}
    else:
        merits = {name: comparison.metric.sign * rows["score"] for name, rows in made.items()}
    ranks = pd.DataFrame(merits).loc[examples.index].round(9).rank(axis=1, method="dense").fillna(0).astype(int)
    # The page stores each distinct answer once. -1 stands for an example that a slow method was not scored on.
    codes, answers = pd.factorize(pd.concat([examples["label"], *(predictions[n][examples.index] for n in names)]))
    own = texts.loc[examples["example"]]
    columns = [own["id"].tolist(), report.user_names[examples["user"]].tolist(), own["text"].tolist()]
    rows = zip(*columns, ranks.to_numpy().tolist(), *codes.reshape(-1, len(examples)).tolist(), strict=True)
    lead = "The examples on which two methods disagree. Search their texts and labels, or for one user's name."
    lead += " These are from the first look." * is_first_look
    if len(comparison.seeds) > 1:
        lead += " These are the predictions of the first seed."
    data = {"methods": names, "answers": answers.tolist(), "rows": sorted(rows, key=lambda row: row[1])}
    return [lead, ExampleList(data)]
