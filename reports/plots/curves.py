"""The learning curve of each method that trains, beside the methods that do not."""

from itertools import cycle

import pandas as pd
from matplotlib.ticker import MaxNLocator

from reports.plots.plot import PALETTE, Plot, canvas
from reports.results import Results
from silo_core.metrics import METRICS


def learning(results: Results) -> Plot | None:
    trained = [method for method in results.methods if method.curve]
    if not trained:
        return None
    figure, axes = canvas(max(3.4, 0.24 * len(results.methods)))
    colours = cycle(PALETTE)
    for method, marker in zip(trained, cycle("osD^v"), strict=False):
        rounds, scores = (
            [point.round for point in method.curve],
            [100 * point.score for point in method.curve],
        )
        axes.plot(rounds, scores, marker=marker, markersize=4, color=next(colours), label=method.name, zorder=3)
    flat = sorted((method for method in results.methods if not method.curve), key=lambda method: -method.score)
    for method, style in zip(flat, cycle(["--", ":", "-."]), strict=False):
        axes.axhline(100 * method.score, color=next(colours), linestyle=style, linewidth=1.2, label=method.name)
    axes.set(xlabel="round", ylabel=f"{METRICS[results.metric].title}, %")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    numbers = pd.DataFrame(
        [(method.name, point.round, point.score) for method in trained for point in method.curve],
        columns=["method", "round", "score"],
    )
    caption = "Measured on the test examples and only shown: the result is always the last round's model."
    return Plot("learning", "Learning curve", caption, figure, numbers)
