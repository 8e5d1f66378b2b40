"""The figure and the table of the study `map`."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from reports.analysis.comparison import Comparison
from reports.analysis.decision import margin_of
from reports.analysis.verdict import decisions
from reports.plots.plot import Plot, panels
from reports.plots.studies.scores import NAME
from reports.tables import Table
from reports.units import Units

_NAMES = {"local": "Stay local", "undecided": "Not decided", "federate": "Federate"}
_LOOKS: dict[str, dict[str, Any]] = {
    "local": {"marker": "o", "color": "#9fe0cb"},
    "undecided": {"marker": "8", "color": "#ececec"},
    "federate": {"marker": "s", "color": "#8cc4ec"},
}
_RING: dict[str, Any] = {"marker": "D", "markerfacecolor": "none", "color": "#B3400A", "markeredgewidth": 1.6}


def figure(comparisons: Sequence[Comparison], whole: str) -> Plot:
    """Plot each subsample's decision, with a panel for each ε. `whole` is the title of the run on all the data."""
    numbers, units = decisions(comparisons), comparisons[0].units
    groups = list(numbers.groupby("epsilon", sort=False))
    height = 2.2 + math.log10(numbers["users"].max() / numbers["users"].min()) * 0.85 if groups else 2
    drawing, grid = panels(height, 1, max(1, len(groups)), share_y=True)
    for axes, (epsilon, cells) in zip(grid, groups, strict=False):
        _panel(axes, cells[cells["run"] != whole], cells[cells["run"] == whole], units)
        axes.set_title(_privacy(epsilon))
        axes.set_ylim(numbers["users"].min() / 2, numbers["users"].max() * 2)  # leaves room for the markers
    grid[0].set_ylabel("users who train")
    keys = [Line2D([], [], linestyle="", markersize=11, label=_NAMES[name], **look) for name, look in _LOOKS.items()]
    keys.append(Line2D([], [], linestyle="", markersize=9, label="the whole data", **_RING))
    drawing.legend(handles=keys, loc="outside lower center", ncols=len(keys), columnspacing=1, handletextpad=0.2)
    title = f"Where each side wins on {comparisons[0].results.task}"
    margin = units.factor * margin_of(comparisons[0])
    caption = (
        f"A number is what the best federated method gains in {comparisons[0].metric.title} over the best local "
        "method. A side is "
        f"chosen if the gain's whole 95% interval lies on its side of the margin, {margin:g}{units.points}. "
        "Each interval allows for the scored users and for the draw of those who train. "
        "It holds for its own cell, not for all at once."
    )
    if not numbers["epsilon"].lt(math.inf).any():
        caption += " No result has differential privacy, which is refused for users that --partition made."
    if numbers["inputs"].ne("all").any():
        caption += " Where many test inputs are training inputs too, only the others decide."
    finding = " ".join(
        f"The whole data, {_privacy(row.epsilon)}: {_NAMES[row.decision]}."
        for row in numbers[numbers["run"] == whole].itertuples()
    )
    return Plot(NAME, title, f"{finding} {caption}".strip(), drawing, numbers, finding)


def _panel(axes: Axes, cells: pd.DataFrame, whole: pd.DataFrame, units: Units) -> None:
    for cell in cells.itertuples():
        axes.plot(cell.examples_a_user, cell.users, markersize=23, **_LOOKS[cell.decision])
        gain = f"{100 * cell.gain:+z.0f}" if units.symbol else f"{cell.gain:+z.2f}"
        axes.text(cell.examples_a_user, cell.users, gain, ha="center", va="center", size=9 if units.symbol else 7)
    for row in whole.itertuples():
        axes.plot(row.examples_a_user, row.users, markersize=24, **_RING)
    axes.set(xscale="log", yscale="log", xlabel="training examples a user")
    axes.margins(x=0.14)
    axes.set_xticks(sorted(set(cells["examples_a_user"])))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_locator(NullLocator())


def _privacy(epsilon: float) -> str:
    return "without DP" if math.isinf(epsilon) else f"with DP at ε = {epsilon:g}"


def table(comparisons: Sequence[Comparison], whole: str) -> Table:
    """Return the decision on the whole data, and for each column of the map the users from whom it says to federate."""
    numbers, units, rows = decisions(comparisons), comparisons[0].units, []
    for (epsilon, run), cells in numbers.groupby(["epsilon", "run"], sort=False):
        cells = cells.sort_values("users")
        most = cells.iloc[-1]
        federates = cells["decision"].eq("federate")[::-1].cummin()[::-1]  # here and with every larger number of users
        start = f"{cells['users'][federates].min():,}" if federates.any() and run != whole else ""
        interval = None if pd.isna(most["gain_ci95_low"]) else (most["gain_ci95_low"], most["gain_ci95_high"])
        data = f"the whole: {most['examples_a_user']:,.1f}" if run == whole else f"{most['examples_a_user']:,.0f}"
        gain = units.with_interval(most["gain"], interval, "+")
        rows.append(
            [_privacy(epsilon), data, most["local"], _NAMES[most["decision"]], f"{most['users']:,}", gain, start]
        )
    header = ["federated", "examples a user", "best local", "decision", "with users", "gain [95% CI]", "federate from"]
    caption = "The decision with the most users, and the fewest users from which it is Federate, if it ever is."
    return Table(header, sorted(rows, key=lambda row: row[0], reverse=True), 4, caption)
