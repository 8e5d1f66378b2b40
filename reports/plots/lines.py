"""Line plots of scores, such as learning curves. The lines differ in marker and dashes as well as in colour."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reports.plots.plot import MARKERS, PALETTE, Plot, canvas, extremes, short
from reports.store.results import Results
from reports.units import PERCENT, Interval, Units

_DASHES = ["--", ":", "-.", (0, (6, 2, 1, 2, 1, 2))]
_LEGEND_COLUMNS = 2
Point = tuple[float, float, Interval | None]
"""An x, a score, and that score's interval."""


def legend_height(entries: int) -> float:
    """Return the height in inches of a legend with this many entries."""
    return 0.21 * math.ceil(entries / _LEGEND_COLUMNS)


def draw(
    figure: Figure | None,
    axes: Axes,
    lines: Mapping[str, Sequence[Point]],
    levels: Mapping[str, float] | None = None,
    longest_name: int = 28,
    units: Units = PERCENT,
) -> None:
    """Draw each named line, and each of `levels` as a horizontal line. If a figure is given, put a legend below it."""
    colours, factor = cycle(PALETTE), units.factor
    for (name, points), marker in zip(lines.items(), cycle(MARKERS), strict=False):
        colour = next(colours)
        xs, ys = [x for x, _, _ in points], [factor * value for _, value, _ in points]
        axes.plot(xs, ys, marker=marker, markersize=5, color=colour, label=short(name, longest_name), zorder=3)
        for x, _, ends in points:
            if ends:
                axes.plot([x, x], [factor * end for end in ends], color=colour, linewidth=1, alpha=0.7, marker="_")
    highest_first = sorted((levels or {}).items(), key=lambda item: -item[1])
    for (name, value), dashes in zip(highest_first, cycle(_DASHES), strict=False):
        label = short(name, longest_name)
        axes.axhline(factor * value, color=next(colours), linestyle=dashes, linewidth=1.3, label=label)
    axes.grid(axis="y")
    axes.yaxis.set_inverted(units.lower_is_better)  # so the best method is always the highest
    if figure:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=_LEGEND_COLUMNS)


def learning(results: Results) -> Plot | None:
    """Plot the score against the round, or return None if no method has a learning curve."""
    trained = [method for method in results.methods if method.curve]
    if not trained:
        return None
    lines = {method.name: [(point.round, point.score, None) for point in method.curve] for method in trained}
    metric, units = results.scoring, Units.of(results.scoring)
    label = f"{metric.title} over all examples"
    figure, axes = canvas(3.2 + legend_height(len(lines)))
    draw(figure, axes, lines, units=units)
    axes.set(xlabel="round", ylabel=units.heading(label, ", "))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    rows = [(method.name, point.round, point.score) for method in trained for point in method.curve]
    numbers = pd.DataFrame(rows, columns=["method", "round", results.metric.replace("-", "_")])
    caption = "On the first look's test examples, seen ones included. The result is always the last round's model."
    finding = extremes(
        f"the last round's {label}", {method.name: method.curve[-1].score for method in trained}, units=units
    )
    return Plot("learning", "Learning curves", caption, figure, numbers, finding)
