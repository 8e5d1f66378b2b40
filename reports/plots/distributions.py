"""How a metric is spread over users, as in Figures 6 and 7 of Arora and Ré (2022), and how it depends on their data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reports.analysis.comparison import Comparison
from reports.plots.lines import Point, draw, legend_height
from reports.plots.plot import NARROW, Plot, canvas, extremes, look, short
from reports.units import counted

# With fewer test examples a user's score can take so few values that a violin would show only those.
LEAST_EXAMPLES = 5
_MOST_DOTS, _LEAST_FOR_A_SHAPE, _BINS = 200, 10, 100
_GROUPS = 5
_KEY = "The marker is the mean, the bar the middle half, and the tick the 10th percentile."


def well_tested(comparison: Comparison, methods: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """Return these methods' scores for the users who have enough test examples, and a caption on who those are."""
    sizes = comparison.users["test_examples"]
    least = LEAST_EXAMPLES if (sizes >= LEAST_EXAMPLES).sum() >= min(10, len(sizes)) else int(sizes.min())
    scores = comparison.user_scores().reindex(sizes.index[sizes >= least], columns=methods).dropna(axis=1, how="all")
    caption = f"The {len(scores):,} of {counted(len(sizes), 'scored user')} with {least} or more test examples."
    if len(scores) < len(sizes) / 2:
        caption += " Their scores may differ from the other users'."
    if scores.isna().any(axis=None):
        caption += " A method that was scored on fewer users has only some of them."
    return scores, caption + " With so few, a user's score can take only a few values." * (least < LEAST_EXAMPLES)


def by_user(comparison: Comparison, methods: Sequence[str], names: pd.Series, file_name: str) -> Plot | None:
    """Plot the distribution of the users' scores for each method. `names` gives the name to show for each user."""
    (scores, caption), metric = well_tested(comparison, methods), comparison.metric.title
    if scores.empty:
        return None
    figure, axes = _draw(scores, comparison)
    axes.set_xlabel(comparison.units.heading(f"{metric} of a user", ", "))
    if comparison.metric.is_share:
        axes.set_xlim(-2, 102)
    numbers = _named(scores.add_suffix(f".{comparison.metric.name}"), names)
    finding = extremes(f"the median user's {metric}", scores.median().to_dict(), units=comparison.units)
    return Plot(file_name, f"{metric[0].upper()}{metric[1:]} by user", f"{caption} {_KEY}", figure, numbers, finding)


def gains(comparison: Comparison, local: str, federated: str, names: pd.Series) -> Plot | None:
    """Plot the distribution of each user's gain from federating, or return None if no user has both scores."""
    scores = well_tested(comparison, [local, federated])[0].reindex(columns=[local, federated]).dropna()
    if scores.empty:
        return None
    gaps = (comparison.metric.sign * (scores[federated] - scores[local])).to_frame(federated)
    figure, axes = _draw(gaps, comparison)
    axes.axvline(0, color="#555555", linewidth=1, zorder=1)
    axes.set(xlabel=f"a user's gain in {comparison.metric.title}{', points' * comparison.metric.is_share}", yticks=[])
    caption = f"The same users. Right of 0, {federated} is better for the user than {local}."
    numbers = _named(gaps.add_suffix(f".gain in {comparison.metric.name} over {local}"), names)
    finding = extremes("the mean gain", gaps.mean().to_dict(), "+", comparison.units)
    return Plot("differences", "Each user's gain from federating", caption, figure, numbers, finding)


def _named(scores: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    """Return the scores with a column of shown names, sorted by name so that pseudonyms hide the ids' order."""
    named = scores.set_axis(names[scores.index]).sort_index().rename_axis(None)
    return pd.concat([pd.DataFrame({"user": named.index}), named.reset_index(drop=True)], axis=1)


def _draw(scores: pd.DataFrame, comparison: Comparison) -> tuple[Figure, Axes]:
    """Draw a violin for each column of scores, with its name above it."""
    figure, axes = canvas(0.7 + 0.62 * len(scores.columns), NARROW)
    for place, name in enumerate(scores):
        values = np.sort(comparison.units.factor * scores[name].dropna().to_numpy())
        _violin(axes, place, values, *look(comparison.entries[name].privacy))
        axes.text(0.01, place - 0.36, short(name, 40), transform=axes.get_yaxis_transform())
    axes.set(yticks=[], ylim=(len(scores.columns) - 0.6, -0.65))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return figure, axes


def _violin(axes: Axes, place: int, values: np.ndarray, colour: str, marker: str) -> None:
    if len(values) >= _LEAST_FOR_A_SHAPE and np.ptp(values) > 1e-6:
        from scipy.ndimage import gaussian_filter1d

        counts, edges = np.histogram(values, _BINS)
        # Scott's bandwidth, but at least half the usual gap, since few test examples allow only a few values.
        width = max(values.std() * len(values) ** -0.2, np.median(np.diff(np.unique(values.round(6)))) / 2)
        density = gaussian_filter1d(counts.astype(float), max(2.0, width / (edges[1] - edges[0])), mode="constant")
        half = 0.3 * density / density.max()
        middles = np.linspace(edges[0], edges[-1], _BINS)
        axes.fill_between(middles, place - half, place + half, color=colour, alpha=0.4, linewidth=0)
    if len(values) <= _MOST_DOTS:
        spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
        size = 7 if len(values) >= _LEAST_FOR_A_SHAPE else 26
        axes.scatter(values, place + spread, s=size, color=colour, linewidths=0)
    axes.plot(np.percentile(values, [25, 75]), [place, place], color="black", linewidth=2)
    axes.plot(np.percentile(values, 10), place, marker="|", markersize=9, color="black")
    axes.plot(values.mean(), place, marker=marker, markersize=7, markerfacecolor=colour, color="black")


def by_examples(comparison: Comparison, methods: Sequence[str]) -> Plot | None:
    """Plot the score against a user's number of training examples, or return None if the users form only one group."""
    sizes, units, metric = comparison.users["train_examples"], comparison.units, comparison.metric.title
    edges = np.unique(np.quantile(sizes, np.linspace(0, 1, _GROUPS + 1)[1:], method="lower"))
    groups = {
        "\u2013".join(dict.fromkeys(f"{size:,.0f}" for size in (group.min(), group.max()))): group.index
        for _, group in sizes.groupby(np.searchsorted(edges, sizes))  # equal sizes stay together
    }
    if len(groups) < 2:
        return None
    scores = comparison.user_scores().reindex(sizes.index)
    means = {name: [scores.loc[users, name].mean() for users in groups.values()] for name in methods}
    lines: dict[str, list[Point]] = {name: [(*point, None) for point in enumerate(own)] for name, own in means.items()}
    figure, axes = canvas(3.1 + legend_height(len(lines)))
    draw(figure, axes, lines, units=units)
    axes.set_xticks(range(len(groups)), [f"{label}\nn = {len(users):,}" for label, users in groups.items()])
    axes.set(xlabel="a user's training examples", ylabel=units.heading(f"mean {metric}\nof a user", ", "))
    rows = [
        (name, label, len(users), mean)
        for name, own in means.items()
        for (label, users), mean in zip(groups.items(), own, strict=True)
    ]
    column = f"user_mean_{comparison.metric.name.replace('-', '_')}"
    numbers = pd.DataFrame(rows, columns=["method", "training examples", "users", column])
    last = {name: own[-1] for name, own in means.items()}
    finding = extremes(f"among the users with most examples, the mean {metric}", last, units=units)
    caption = "The users are split into groups of about equal size, n."
    return Plot("examples", "Score against a user's number of examples", caption, figure, numbers, finding)
