"""A small search for the learning rate, on held-out training examples."""

import math
from collections.abc import Callable
from typing import Any

from silo_core.metrics.metrics import Metric

FACTORS = (1, 1 / 3, 3, 1 / 10, 10)
"""The multiples of the given learning rate that are tried. Of two with the same score, the earlier wins."""


def search(
    rate: float, metric: Metric, evaluate: Callable[[list[float]], tuple[list[float | None], int]]
) -> tuple[float, dict[str, Any], list[str]]:
    """Return the best learning rate, and the details of the search and its warnings. `evaluate` is as in `Sites`."""
    rates = [rate if factor == 1 else float(f"{rate * factor:.3g}") for factor in FACTORS]
    found, examples = evaluate(rates)
    if not examples:
        return rate, {"tuning": []}, ["no user has two training examples, so the learning rate was not tuned"]
    scores = dict(zip(rates, found, strict=True))
    best = max(scores, key=lambda tried: -math.inf if scores[tried] is None else metric.sign * (scores[tried] or 0))
    trials = [{"learning_rate": tried, "score": scores[tried]} for tried in sorted(scores)]
    warnings = ["the best learning rate is at the end of the search"] if best in (min(rates), max(rates)) else []
    return best, {"tuned_learning_rate": best, "tuning": trials, "tuning_examples": examples}, warnings
