"""The figures of studies: the methods' scores as dots or lines, and the figures that only one study has."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from reports.analysis.comparison import Comparison, Entry
from reports.plots import dots, lines
from reports.plots.plot import MARKERS, PALETTE, Plot, canvas, extremes, named_columns, panels
from reports.statistics import uncertainty
from reports.statistics.uncertainty import mean_interval
from reports.store.results import MethodResult
from reports.units import PERCENT, Interval

NAME = "study"
_INTERVALS = "With 95% intervals over users."
_ENTROPY_EDGES = [0, 0.75, 0.95]
"""A group of users ends at each of these entropies, in bits. The first has those with only one label."""


@dataclass(frozen=True)
class Axis:
    """The x axis of a study's line plot."""

    label: str
    log: bool = False
    evenly: bool = False
    """Whether to space the values evenly, which allows an infinite one."""
    passing: bool = False
    """Whether the caption says from which x each line stays above the horizontal lines."""


def by_task(comparisons: Sequence[Comparison], title: str) -> Plot:
    """Plot each method's score with its interval, grouped by task."""
    groups = {}
    for comparison in comparisons:
        heading = f"{comparison.results.task}: {comparison.metric.title}"
        groups[heading] = [dots.Dot(e.name, e.privacy, *comparison.shown(e)) for e in comparison.entries.values()]
    return _dots(groups, title, _INTERVALS, "mean score of a user", "user_mean")


def by_group(comparison: Comparison, members: Mapping[str, np.ndarray], title: str, caption: str) -> Plot:
    """Plot each method's mean score in each group of users. `members` has a mask over the users for each group."""

    def dot(entry: Entry, chosen: np.ndarray) -> dots.Dot:
        scores = entry.estimate.by_user.to_numpy()[chosen]
        return dots.Dot(entry.name, entry.privacy, scores.mean(), *(mean_interval(scores) or [scores.mean()] * 2))

    groups = {}
    for name, chosen in members.items():
        if chosen.any():
            groups[f"{chosen.sum():,} who {name}"] = [dot(entry, chosen) for entry in comparison.entries.values()]
    return _dots(groups, title, f"{caption} {_INTERVALS}", comparison.figure_name, comparison.figure_column)


def _dots(groups: dict[str, list[dots.Dot]], title: str, caption: str, label: str, column: str) -> Plot:
    figure, numbers = dots.draw(groups, label)
    findings = [extremes(f"{name}: the score", {dot.name: dot.value for dot in rows}) for name, rows in groups.items()]
    return Plot(NAME, title, caption, figure, named_columns(numbers, column), " ".join(findings))


def against(
    comparisons: Sequence[Comparison], title: str, place: Callable[[MethodResult], tuple[str, float] | None], axis: Axis
) -> Plot:
    """Plot scores as lines, with a panel for each task.

    `place` gives the name of a result's line and its x, or None to draw the result as a horizontal line.
    """
    rows = [
        (comparison.results.task, entry.name, *(place(entry.result) or (None, None)), *comparison.shown(entry))
        for comparison in comparisons
        for entry in comparison.entries.values()
    ]
    numbers = pd.DataFrame(rows, columns=["task", "method", "line", "x", "score", "ci95_low", "ci95_high"])
    entries = numbers["line"].fillna(numbers["method"]).nunique()
    figure, grid = panels(3.6 + lines.legend_height(entries), 1, len(comparisons))
    caption = _INTERVALS
    if overlaps := {entry.result.overlap or "" for one in comparisons for entry in one.entries.values()} - {""}:
        caption += f" (!) These models were trained on {' and '.join(sorted(overlaps))}."
    for axes, comparison in zip(grid, comparisons, strict=True):
        own = numbers[numbers["task"] == comparison.results.task]
        points, flat = own.dropna(subset="line").sort_values("x", kind="stable"), own[own["line"].isna()]
        levels = dict(zip(flat["method"], flat["score"], strict=True))
        draw_lines(figure if comparison is comparisons[0] else None, axes, points, levels, axis)
        axes.set(title=comparison.results.task, ylabel=f"{comparison.figure_name}, %")
        if axis.passing and levels:
            caption += _passing(points, levels)
    finding = " ".join(
        extremes(f"on {task}, the score", dict(zip(own["method"], own["score"], strict=True)))
        for task, own in numbers.groupby("task", sort=False)
    )
    numbers = named_columns(numbers.rename(columns={"x": axis.label}), comparisons[0].figure_column)
    return Plot(NAME, title, caption, figure, numbers, finding)


def across_runs(comparisons: Sequence[Comparison], title: str, places: Mapping[str, float], axis: Axis) -> Plot:
    """Plot a line for each method, through its scores in several runs. `places` has each run's x, by its title."""
    rows = [
        (comparison.title, entry.name, places[comparison.title], *comparison.shown(entry))
        for comparison in comparisons
        for entry in comparison.entries.values()
    ]
    numbers = pd.DataFrame(rows, columns=["run", "line", "x", "score", "ci95_low", "ci95_high"]).sort_values("x")
    figure, axes = canvas(3.6 + lines.legend_height(numbers["line"].nunique()))
    draw_lines(figure, axes, numbers, {}, axis)
    axes.set_ylabel(f"{comparisons[0].figure_name}, %")
    finding = " ".join(
        extremes(f"in {run}, the score", dict(zip(own["line"], own["score"], strict=True)))
        for run, own in numbers.groupby("run", sort=False)
    )
    numbers = named_columns(numbers.rename(columns={"line": "method", "x": axis.label}), comparisons[0].figure_column)
    return Plot(NAME, title, _INTERVALS, figure, numbers, finding)


def draw_lines(figure: Figure | None, axes: Axes, points: pd.DataFrame, levels: dict[str, float], axis: Axis) -> None:
    """Draw `points`, which has the columns `line`, `x`, `score`, `ci95_low` and `ci95_high`, and is sorted by x."""
    values = sorted(set(points["x"]))
    at = {x: float(number if axis.evenly else x) for number, x in enumerate(values)}
    groups = list(points.groupby("line"))
    # Lines at the same places are shifted a little, or their intervals would hide each other.
    nudge = 0.012 * np.ptp(list(at.values())) if values and not axis.log else 0
    drawn = {}
    for number, (name, group) in enumerate(groups):
        offset = nudge * (number - (len(groups) - 1) / 2)
        drawn[str(name)] = [
            (at[row.x] + offset, row.score, (row.ci95_low, row.ci95_high)) for row in group.itertuples()
        ]
    lines.draw(figure, axes, drawn, levels, longest_name=34)
    axes.set_xlabel(axis.label)
    if axis.log and values:
        axes.set_xscale("log")
        spread = values[-1] / values[0]
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if spread > 100 else (1, 3) if spread > 10 else (1, 2, 3, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xticks(list(at.values()), ["∞" if math.isinf(x) else f"{x:g}" for x in values])


def _passing(points: pd.DataFrame, levels: dict[str, float]) -> str:
    """Say from which x each line stays above the highest horizontal line."""
    best = max(levels, key=levels.__getitem__)
    text = ""
    for name, line in points.groupby("line"):
        above_from_here_on = (line["score"] > levels[best])[::-1].cummin()[::-1]
        if above_from_here_on.any():
            text += f" {name} lies above {best} from {line['x'][above_from_here_on].min():,.0f} on."
        else:
            text += f" {name} ends below {best}."
    return text + " That is by the point estimates."


_AXIS = Axis("schemas", evenly=True)


def by_schemas(comparisons: Sequence[Comparison], counts: Sequence[int]) -> Plot:
    """Plot each method's mean over the schemas, of which each comparison has one.

    A federated variant's name is its method's, followed by the number of schemas. A local method does not depend on it.
    """
    rows = []
    for name in comparisons[0].entries:
        entries = [comparison.entries[name] for comparison in comparisons if name in comparison.entries]
        if len(entries) < len(comparisons):  # a mean over fewer schemas would not compare with the others
            continue
        by_user = np.mean([entry.estimate.by_user for entry in entries], axis=0)
        score = [by_user.mean(), *(mean_interval(by_user) or [by_user.mean()] * 2)]
        if entries[0].privacy == "local":
            rows += [(name, count, *score, 0, 0.0) for count in counts]
        else:
            method, _, count = name.rpartition("-")
            upload = np.mean([entry.result.details["mean_upload_bytes"] for entry in entries])
            rows.append((method, int(count), *score, int(count), upload))
    columns = ["line", "x", "score", "ci95_low", "ci95_high", "federations", "upload_bytes"]
    numbers = pd.DataFrame(rows, columns=columns).sort_values("x", kind="stable")
    drawing, (scores, costs) = panels(3.6 + lines.legend_height(numbers["line"].nunique()), 1, 2)
    draw_lines(drawing, scores, numbers, {}, _AXIS)
    scores.set_ylabel(f"{comparisons[0].figure_name}, %")
    for (_, line), colour, marker in zip(numbers.groupby("line"), PALETTE, MARKERS, strict=False):
        places = [list(counts).index(count) for count in line["x"]]
        costs.plot(places, line["upload_bytes"] / 1e6, color=colour, marker=marker, markersize=5)
    costs.set_xticks(range(len(counts)), list(map(str, counts)))
    costs.set(xlabel=_AXIS.label, ylabel="upload of a user who trains, MB")
    costs.grid(axis="y")
    caption = (
        f"Means over {len(comparisons)} groupings of the classes, with 95% intervals over users. With S schemas the "
        "server runs S federations, each trained by 1/S of the users, and knows who is in which. Local methods need "
        "none, and upload nothing. A user who has several schemas uploads for each."
    )
    finding = " ".join(
        extremes(f"with {count} schemas, the score", dict(zip(own["line"], own["score"], strict=True)))
        for count, own in numbers.groupby("x")
    )
    numbers = named_columns(numbers.rename(columns={"line": "method", "x": _AXIS.label}), comparisons[0].figure_column)
    return Plot(NAME, "Score and upload by the number of schemas", caption, drawing, numbers, finding)


def gains(comparisons: Sequence[Comparison], pairs: Mapping[str, tuple[str, str]]) -> Plot:
    """Plot what demonstrations add in each comparison.

    `pairs` has for each variant with demonstrations the variant without, and the name of its row.
    """
    groups: dict[str, list[dots.Dot]] = {}
    scores = []
    for comparison in comparisons:
        by_user, heading = comparison.user_scores(), f"{comparison.title}, {len(comparison.users):,} users"
        for name, (without, label) in pairs.items():
            if {name, without} <= set(by_user):
                gain = _mean(by_user[name] - by_user[without])
                groups.setdefault(heading, []).append(dots.Dot(label, comparison.entries[name].privacy, *gain))
                scores.append((name, by_user[without].mean(), by_user[name].mean(), len(comparison.seeds)))
    figure, numbers = dots.draw(groups, f"gain in the {comparisons[0].figure_name}")
    figure.axes[0].axvline(0, color="grey", linewidth=0.8, zorder=1)
    numbers = named_columns(numbers.rename(columns={"method": "prompt"}), "gain")
    numbers = numbers.join(pd.DataFrame(scores, columns=["method", "without", "with", "draws"]))
    caption = (
        "What three of a user's own examples add to the same prompt without any. No prompt describes the task. The "
        'paper\'s says "Input" and "Label"; the one with the hint says "Text" and "Sentiment". A user\'s score is '
        "the mean over the draws. Users draw independently, so the 95% intervals over users also allow for the draws."
    )
    findings = [
        extremes(f"{name}: the gain", {dot.name: dot.value for dot in own}, "+") for name, own in groups.items()
    ]
    return Plot(NAME, "What demonstrations add", caption, figure, numbers, " ".join(findings))


def by_entropy(comparisons: Sequence[Comparison], own: str, pooled: str) -> Plot:
    """Plot the variant `own` minus `pooled`, in groups of users by the entropy of their training labels."""
    (comparison,) = comparisons
    users = comparison.user_scores().reindex(columns=[own, pooled]).join(comparison.users["label_entropy"]).dropna()
    entropy, gain = users["label_entropy"], users[own] - users[pooled]
    rows = [
        (entropy[group.index].mean(), len(group), group[own].mean(), group[pooled].mean(), *_mean(gain[group.index]))
        for _, group in users.groupby(np.searchsorted(_ENTROPY_EDGES, entropy.round(9)))
    ]
    numbers = pd.DataFrame(rows, columns=["label_entropy", "users", own, pooled, "score", "ci95_low", "ci95_high"])
    figure, axes = canvas(3.4)
    points = [(row.label_entropy, row.score, (row.ci95_low, row.ci95_high)) for row in numbers.itertuples()]
    lines.draw(None, axes, {"gain": points})
    for row in numbers.itertuples():
        place = (row.label_entropy, 100 * row.ci95_high)
        axes.annotate(f"{row.users:,} users", place, (0, 4), textcoords="offset points", ha="center", fontsize=9)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.margins(0.1)
    axes.set(xlabel="entropy of a user's training labels, bits", ylabel="own minus pooled, points")
    finding = ""
    if entropy.nunique() > 1:
        mean, *ends = _mean(gain)
        finding = (
            f"Own demonstrations gain {PERCENT.with_interval(mean, (ends[0], ends[1]), '+')} points over pooled ones. "
            f"With each bit of entropy, that changes by {PERCENT.with_interval(*_slope(entropy, gain), '+')}."
        )
    caption = f"{finding} With 95% intervals over users.".strip()
    title = "Own minus pooled demonstrations, by label entropy"
    return Plot(NAME, title, caption, figure, named_columns(numbers, "gain"), finding)


def _mean(by_user: pd.Series) -> tuple[float, float, float]:
    """Return the mean over users, and the ends of its interval."""
    mean = float(by_user.mean())
    return mean, *(uncertainty.mean_interval(by_user.to_numpy()) or (mean, mean))


def _slope(x: pd.Series, y: pd.Series) -> tuple[float, Interval | None]:
    """Return the slope of the least-squares line through the users, with its interval."""
    terms = np.column_stack([x, y, x * x, x * y]) / len(x)
    mean_x, mean_y, mean_xx, mean_xy = np.vstack([terms.sum(axis=0), uncertainty.resampled_sums(terms)]).T
    variance = mean_xx - mean_x**2
    has_slope = variance > 1e-12  # a resample may have only users with one entropy
    slopes = (mean_xy - mean_x * mean_y)[has_slope] / variance[has_slope]
    return float(slopes[0]), uncertainty.interval(slopes[1:], len(x))
