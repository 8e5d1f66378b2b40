"""The plots of an audit."""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes

from privacy_audit import findings
from privacy_audit.defences import NONE
from privacy_audit.results import Audit, Inference
from reports.plots import dots
from reports.plots.lines import legend_height
from reports.plots.plot import MARKERS, PALETTE, Plot, canvas, short

NAMES = {"privacy", "trade-off", "sharpness", "skew"}


def privacy(audit: Audit) -> Plot | None:
    def dot(name: str, look: str, found: Inference) -> dots.Dot:
        return dots.Dot(name, look, found.overall.value, *(found.overall.ci95 or [found.overall.value] * 2))

    if not audit.control_details:
        return None
    plain = [copy for copy in audit.copies if copy.defence == NONE]
    groups = {
        "without the victim": [
            dot(findings.CONTROL_NAMES[k].replace("plain e", "e"), "local", v) for k, v in audit.control_details.items()
        ],
        "copies": [dot(findings.label(audit, copy), "federated", copy.inference) for copy in plain if copy.inference],
    }
    figure, numbers = dots.draw(groups, f"empirical privacy ({audit.privacy_metric})")
    caption = "With 95% intervals. Only what a copy lies to the left of the tuned encoder was leaked by the victim."
    return Plot(
        "privacy",
        "Empirical privacy",
        caption,
        figure,
        numbers.drop(columns="privacy").rename(columns={"score": "privacy"}),
    )


def trade_off(audit: Audit) -> Plot | None:
    if not (grid := findings.defended(audit)):
        return None
    numbers = pd.DataFrame(
        copy.model_dump(include={"victim", "defence", "utility", "accuracy", "privacy"}) for copy in grid
    )
    names = [copy.defence if copy.victim == grid[0].victim else f"{copy.victim}: {copy.defence}" for copy in grid]
    figure, axes = canvas(3.3 + legend_height(len(grid)))
    axes.remove()
    columns = {"utility": "utility, %"} | ({"privacy": "empirical privacy, %"} if audit.control_details else {})
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, (column, title) in zip(panels, columns.items(), strict=True):
        _points(panel, names, numbers[column], numbers["accuracy"])
        panel.set_xlabel(title)
    if audit.control_details:
        panels[-1].axvline(
            100 * audit.control_details["pretrained_tuned"].overall.value, color="#555555", linestyle="--"
        )
    panels[0].set_ylabel("copy's accuracy, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = "A good defence lies low and to the right." + " The dashed line is the tuned control." * bool(
        audit.control_details
    )
    return Plot("trade-off", "What each defence trades", caption, figure, numbers)


def sharpness(audit: Audit) -> Plot | None:
    if not audit.control_details or len(audit.copies) < 3:
        return None
    rows = [(findings.label(audit, copy), copy.sharpness, copy.privacy) for copy in audit.copies]
    numbers = pd.DataFrame(rows, columns=["copy", "sharpness", "privacy"])
    figure, axes = canvas(3.2 + legend_height(len(rows)))
    _points(axes, list(numbers["copy"]), numbers["sharpness"], numbers["privacy"])
    axes.axhline(100 * audit.control_details["pretrained_tuned"].overall.value, color="#555555", linestyle="--")
    axes.set(xlabel="mean highest probability of the answers, %", ylabel="empirical privacy, %")
    figure.legend(loc="outside lower center", ncols=3)
    caption = "The paper expects sharper answers to leak less. The dashed line is the tuned control."
    return Plot("sharpness", "Privacy against sharpness", caption, figure, numbers)


def skew(audit: Audit) -> Plot | None:
    if len(audit.attribute_skew) < 2 or not (found := audit.copies[0].inference):
        return None
    control = audit.control_details["pretrained_tuned"]
    rows = [
        (k, share, found.attributes[k].value, control.attributes[k].value) for k, share in audit.attribute_skew.items()
    ]
    numbers = pd.DataFrame(rows, columns=["attribute", "commonest value", "copy", "control"])
    figure, axes = canvas(3.1 + legend_height(len(rows)))
    _points(axes, list(numbers["attribute"]), numbers["commonest value"], numbers["copy"])
    axes.vlines(*(100 * numbers[name] for name in ("commonest value", "copy", "control")), color="#555555", linewidth=1)
    axes.plot(100 * numbers["commonest value"], 100 * numbers["control"], "_", color="#555555", markersize=12)
    axes.set(xlabel="share of the attribute's commonest value, %", ylabel="empirical privacy, %")
    figure.legend(axes.get_lines()[: len(rows)], [short(row[0]) for row in rows], loc="outside lower center", ncols=3)
    caption = f"Against the copy from {findings.label(audit, audit.copies[0])}. The bar is the tuned control."
    return Plot("skew", "Privacy against an attribute's skew", caption, figure, numbers)


def _points(axes: Axes, names: Sequence[str], xs: pd.Series, ys: pd.Series) -> None:
    for name, x, y, colour, marker in zip(names, xs, ys, cycle(PALETTE), cycle(MARKERS), strict=False):
        axes.plot(
            100 * x, 100 * y, marker=marker, color=colour, markersize=7, linestyle="", label=short(name), zorder=3
        )
    axes.margins(0.1)
    axes.grid()
