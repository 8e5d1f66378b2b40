"""How a metric is spread over users and over classes, and how a user's score depends on their data.

These follow Figures 2 and 5 to 7 of Arora and Ré (2022).
"""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from reports.analysis.comparison import Comparison
from reports.analysis.confusions import Confusions
from reports.plots.lines import Point, draw, legend_height
from reports.plots.plot import Plot, canvas, extremes, look, named_columns, short
from reports.statistics.uncertainty import interval, resampled_sums
from reports.units import PERCENT, Units

# With fewer test examples a user's score can take so few values that a violin would show only those.
LEAST_EXAMPLES = 5
_MOST_DOTS, _LEAST_FOR_A_SHAPE, _BINS = 200, 10, 100
_TRAIT_BINS = 5


def well_tested(comparison: Comparison) -> tuple[pd.DataFrame, int]:
    """Return the scores of the users who have enough test examples, and how many examples that takes."""
    sizes = comparison.users["test_examples"]
    least = LEAST_EXAMPLES if (sizes >= LEAST_EXAMPLES).sum() >= min(10, len(sizes)) else int(sizes.min())
    return comparison.user_scores().reindex(sizes.index[sizes >= least]).dropna(axis=1, how="all"), least


def by_user(comparison: Comparison, names: pd.Series) -> Plot:
    """Plot the distribution of the users' scores for each method. `names` gives the name to show for each user."""
    scores, least = well_tested(comparison)
    metric = comparison.metric.title
    figure, axes = _draw(scores, comparison, comparison.units)
    axes.set_xlabel(comparison.units.heading(f"{metric} of a user", ", "))
    if comparison.metric.is_share:
        axes.set_xlim(-2, 102)
    title = f"{metric[0].upper()}{metric[1:]} by user"
    numbers = _named(scores.add_suffix(f".{comparison.metric.name}"), names)
    finding = extremes(f"the median user's {metric}", scores.median().to_dict(), units=comparison.units)
    return Plot("users", title, _who(comparison, scores, least), figure, numbers, finding)


def differences(comparison: Comparison, names: pd.Series) -> Plot | None:
    """Plot the distribution of each user's difference from the baseline, or return None if there is one method."""
    scores, least = well_tested(comparison)
    baseline = comparison.baseline
    if len(scores.columns) < 2 or baseline not in scores:
        return None
    gaps = scores.drop(columns=baseline).sub(scores[baseline], axis=0)
    figure, axes = _draw(gaps, comparison, comparison.units)
    axes.axvline(0, color="#555555", linewidth=1, zorder=1)
    points = ", points" if comparison.metric.is_share else ""
    axes.set_xlabel(f"a user's {comparison.metric.title} minus {short(str(baseline))}'s{points}")
    title = f"Each user's difference from {baseline}"
    numbers = _named(gaps.add_suffix(f".{comparison.metric.name} minus {baseline}"), names)
    finding = extremes("the mean difference", gaps.mean().to_dict(), "+", comparison.units)
    return Plot("differences", title, _who(comparison, scores, least), figure, numbers, finding)


def by_class(comparison: Comparison, found: dict[str, Confusions]) -> Plot | None:
    """Plot the distribution of recall over the classes, or return None if they are too few for a violin."""
    recalls = pd.DataFrame({name: matrix.recall for name, matrix in found.items()}, comparison.classes).dropna()
    if len(recalls) < _LEAST_FOR_A_SHAPE:
        return None
    figure, axes = _draw(recalls, comparison, PERCENT)
    axes.set(xlabel="recall of a class, %", xlim=(-2, 102))
    caption = f"The {len(recalls):,} classes that have test examples."
    numbers = recalls.add_suffix(".recall").rename_axis("class").reset_index()
    finding = extremes("the median class's recall", recalls.median().to_dict())
    return Plot("class-spread", "How recall is spread over the classes", caption, figure, numbers, finding)


def _who(comparison: Comparison, scores: pd.DataFrame, least: int) -> str:
    caption = f"The {len(scores):,} of {len(comparison.users):,} scored users who have {least} or more test examples."
    if scores.isna().any(axis=None):
        caption += " A method that was ruled out early has only some of them."
    return f"{caption} With so few, a user's score can take only a few values." if least < LEAST_EXAMPLES else caption


def _named(scores: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    """Return the scores with a column of shown names, sorted by name so that pseudonyms hide the ids' order."""
    named = scores.set_axis(names[scores.index]).sort_index().rename_axis(None)
    return pd.concat([pd.DataFrame({"user": named.index}), named.reset_index(drop=True)], axis=1)


def _draw(scores: pd.DataFrame, comparison: Comparison, units: Units) -> tuple[Figure, Axes]:
    """Draw a violin for each column of scores."""
    figure, axes = canvas(1.4 + (0.5 if len(scores.columns) < 9 else 0.38) * len(scores.columns))
    levels = [comparison.entries[name].privacy for name in scores]
    for place, name in enumerate(scores):
        _violin(axes, place, np.sort(units.factor * scores[name].dropna().to_numpy()), *look(levels[place]))
    axes.set_yticks(range(len(scores.columns)), [short(name) for name in scores])
    axes.set_ylim(len(scores.columns) - 0.4, -0.6)
    axes.grid(axis="x")
    handles = [
        Line2D([], [], marker=look(level)[1], markerfacecolor=look(level)[0], color="black", linestyle="", label=level)
        for level in dict.fromkeys(levels)
    ]
    handles.append(Line2D([], [], color="black", linewidth=2, label="middle half, with the mean"))
    handles.append(Line2D([], [], marker="|", markersize=9, color="black", linestyle="", label="10th percentile"))
    figure.legend(handles=handles, loc="outside lower center", ncols=3, columnspacing=1.2, handletextpad=0.4)
    return figure, axes


def _violin(axes: Axes, place: int, values: np.ndarray, colour: str, marker: str) -> None:
    if len(values) >= _LEAST_FOR_A_SHAPE and np.ptp(values) > 1e-6:
        from scipy.ndimage import gaussian_filter1d

        counts, edges = np.histogram(values, _BINS)
        # Scott's bandwidth, but at least half the usual gap, since few test examples allow only a few values.
        width = max(values.std() * len(values) ** -0.2, np.median(np.diff(np.unique(values.round(6)))) / 2)
        density = gaussian_filter1d(counts.astype(float), max(2.0, width / (edges[1] - edges[0])), mode="constant")
        half = 0.43 * density / density.max()
        middles = np.linspace(edges[0], edges[-1], _BINS)
        axes.fill_between(middles, place - half, place + half, color=colour, alpha=0.4, linewidth=0)
    if len(values) <= _MOST_DOTS:
        spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
        size = 7 if len(values) >= _LEAST_FOR_A_SHAPE else 26
        axes.scatter(values, place + spread, s=size, color=colour, linewidths=0)
    axes.plot(np.percentile(values, [25, 75]), [place, place], color="black", linewidth=2)
    axes.plot(np.percentile(values, 10), place, marker="|", markersize=9, color="black")
    axes.plot(values.mean(), place, marker=marker, markersize=7, markerfacecolor=colour, color="black")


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
    gaps = pd.DataFrame(_own_minus_pooled_scores(comparison)).dropna()
    entropies = comparison.users["label_entropy"].reindex(gaps.index).dropna()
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
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _TRAIT_BINS + 1)[1:], method="lower"))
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
