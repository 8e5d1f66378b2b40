"""Plots of a user's score against the size and label entropy of their data (Arora and Ré 2022, figure 5)."""

from itertools import product

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison
from reports.plots.findings import extremes
from reports.plots.lines import Point, draw, legend_height
from reports.plots.plot import Plot, canvas, named_columns
from reports.statistics.bootstrap import interval, resampled_sums

_BINS = 5


def by_examples(comparison: Comparison) -> Plot | None:
    """Plot the score against a user's number of training examples, or return None if the users form only one bin."""
    groups = _binned(comparison.users["train_examples"], "{:,.0f}")
    if len(groups) < 2:
        return None
    scores = comparison.user_scores()
    lines: dict[str, list[Point]] = {
        name: [(place, scores.loc[users, name].mean(), None) for place, users in enumerate(groups.values())]
        for name in scores
    }
    figure, axes = canvas(3.1 + legend_height(len(lines)))
    draw(figure, axes, lines, units=comparison.units)
    axes.set_xticks(range(len(groups)), [f"{label}\nn = {len(users):,}" for label, users in groups.items()], fontsize=9)
    axes.set(
        xlabel="a user's training examples",
        ylabel=comparison.units.heading(f"mean {comparison.metric.title}\nof a user", ", "),
    )
    title = "Score against a user's number of examples"
    caption = "The users are split into groups of about equal size, n."
    what = f"among the users with most examples, the mean {comparison.metric.title}"
    finding = extremes(what, {name: points[-1][1] for name, points in lines.items()}, units=comparison.units)
    numbers = named_columns(_numbers(lines, groups, "training examples"), _user_mean_column(comparison))
    return Plot("examples", title, caption, figure, numbers, finding)


def _user_mean_column(comparison: Comparison) -> str:
    return f"user_mean_{comparison.metric.name.replace('-', '_')}"


def own_minus_pooled(comparison: Comparison) -> Plot | None:
    """Plot the gain from a user's own demonstrations over pooled ones, against the entropy of their labels.

    Return None unless two methods differ only in that, and the entropies are known.
    """
    gaps = pd.DataFrame(_own_minus_pooled_scores(comparison))
    entropies = comparison.users["label_entropy"].dropna()
    if gaps.empty or entropies.empty:
        return None
    groups = _binned(entropies.round(2), "{:.2f}")
    lines: dict[str, list[Point]] = {name: [] for name in gaps}
    for place, users in enumerate(groups.values()):
        group = gaps.loc[users].to_numpy()
        for name, mean, resampled in zip(gaps, group.mean(axis=0), resampled_sums(group).T / len(users), strict=True):
            lines[name].append((place, mean, interval(resampled, len(users))))
    figure, axes = canvas(3.1 + legend_height(len(lines)))
    draw(figure, axes, lines, longest_name=40, units=comparison.units)
    axes.axhline(0, color="#555555", linewidth=1)
    axes.set_xticks(range(len(groups)), [f"{label}\nn = {len(users):,}" for label, users in groups.items()], fontsize=9)
    labels = "training labels" if comparison.results.data.entropy_of == "training" else "training and test labels"
    axes.set_xlabel(f"entropy of a user's {labels}, bits")
    axes.set_ylabel(f"own minus pooled,\n{'points of ' if comparison.metric.is_share else ''}{comparison.metric.title}")
    caption = "With 95% intervals. A user at entropy 0 always gives the same label."
    if comparison.results.data.entropy_of != "training":
        caption += " Test labels count too in this run, which makes this plot circular. Repeat the run."
    title = "What a user's own demonstrations add, by label entropy"
    first = gaps.columns[0]
    by_group = {f"entropy {label}": point[1] for label, point in zip(groups, lines[first], strict=True)}
    numbers = named_columns(_numbers(lines, groups, "label entropy"), f"{_user_mean_column(comparison)}_difference")
    return Plot("entropy", title, caption, figure, numbers, extremes(first, by_group, "+", comparison.units))


def _own_minus_pooled_scores(comparison: Comparison) -> dict[str, pd.Series]:
    """Return each user's difference for every pair of methods that differ only in whose demonstrations they show."""
    entries = [entry for entry in comparison.entries.values() if entry.result.options.get("shots")]
    gaps = {}
    for own, pooled in product(entries, entries):
        options = own.result.options
        if options.get("demos") == "own" and pooled.result.options == options | {"demos": "pooled"}:
            gaps[f"{own.name} minus {pooled.name}"] = own.estimate.by_user - pooled.estimate.by_user
    return gaps


def _binned(values: pd.Series, form: str) -> dict[str, pd.Index]:
    """Group the users by quantile of their value, under the range of each group. Equal values stay together."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS + 1)[1:], method="lower"))
    return {
        "\u2013".join(dict.fromkeys(map(form.format, (group.min(), group.max())))): group.index
        for _, group in values.groupby(np.searchsorted(edges, values))
    }


def _numbers(lines: dict[str, list[Point]], groups: dict[str, pd.Index], trait: str) -> pd.DataFrame:
    rows = [
        (name, label, len(users), value, *(ends or (None, None)))
        for name, points in lines.items()
        for (label, users), (_, value, ends) in zip(groups.items(), points, strict=True)
    ]
    numbers = pd.DataFrame(rows, columns=["method", trait, "users", "score", "ci95_low", "ci95_high"])
    return numbers.dropna(axis=1, how="all")
