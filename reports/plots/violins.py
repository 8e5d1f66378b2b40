"""How a metric is spread over users, for each method (Arora and Ré 2022, figures 5 to 7)."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from reports.plots.plot import PRIVACY_COLOURS, Plot, canvas
from reports.run import Run, results_of
from silo_core.metrics import METRICS

# With fewer test examples a user's score can take so few values that a violin would show only those.
LEAST_EXAMPLES = 5
_MOST_DOTS = 300


def by_user(run: Run) -> Plot:
    results = results_of(run)
    metric = METRICS[results.metric].title
    sizes = run.users.set_index("user")["test_examples"].reindex(run.user_scores.index)
    least = LEAST_EXAMPLES if (sizes >= LEAST_EXAMPLES).sum() >= min(10, len(sizes)) else int(sizes.min())
    scores = run.user_scores[sizes >= least]
    figure, axes = draw(scores, {method.name: method.privacy for method in results.methods})
    axes.set_xlabel(f"{metric} of a user, % ({len(scores):,} users with {least} or more test examples)")
    caption = f"The {len(scores):,} of {len(sizes):,} scored users who have {least} or more test examples."
    if least < LEAST_EXAMPLES:
        caption += " With so few, a user's score can take only a few values."
    # Figures get passed around, so users are numbered, not named.
    numbers = scores.reset_index(drop=True).rename_axis("user number").reset_index()
    return Plot("users", f"{metric[0].upper()}{metric[1:]} by user", caption, figure, numbers)


def draw(scores: pd.DataFrame, privacy: dict[str, str]) -> tuple[Figure, Axes]:
    """A violin for each column of fractions."""
    figure, axes = canvas(1.3 + 0.55 * len(scores.columns))
    for place, name in enumerate(scores):
        _violin(axes, place, 100 * scores[name].to_numpy(), PRIVACY_COLOURS.get(privacy[name], "grey"))
    axes.set_yticks(range(len(scores.columns)), list(scores))
    axes.set(xlim=(-2, 102), ylim=(len(scores.columns) - 0.4, -0.6))
    axes.grid(axis="x")
    levels = dict.fromkeys(privacy.values())
    handles = [Patch(color=PRIVACY_COLOURS.get(level, "grey"), alpha=0.5, label=level) for level in levels]
    marks = [
        Line2D([], [], color="black", linewidth=2, label="middle half"),
        Line2D([], [], marker="D", markerfacecolor="white", color="black", linestyle="", label="mean"),
    ]
    figure.legend(handles=[*handles, *marks], loc="outside lower center", ncols=5)
    return figure, axes


def _violin(axes: Axes, place: int, values: np.ndarray, colour: str) -> None:
    if len(values) > 2 and np.ptp(values) > 1e-6:
        parts = axes.violinplot(values, [place], orientation="horizontal", widths=0.85, showextrema=False)
        for body in parts["bodies"]:  # type: ignore[attr-defined]
            body.set(facecolor=colour, alpha=0.45)
    if len(values) <= _MOST_DOTS:
        spread = np.random.default_rng(0).uniform(-0.16, 0.16, len(values))
        axes.scatter(values, place + spread, s=7, color=colour, linewidths=0)
    axes.plot(np.percentile(values, [25, 75]), [place, place], color="black", linewidth=2)
    axes.plot(values.mean(), place, marker="D", markerfacecolor="white", color="black")
