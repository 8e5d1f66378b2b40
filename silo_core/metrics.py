"""Metrics, as sums that can be added up over any set of examples.

A metric turns each example into a row of tallies, and a sum of such rows into a score. One definition
thus serves for a user, for all users and for a bootstrap sample of users.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    tally: Callable[[Sequence[str], Sequence[str], Floats, NDArray[np.intp]], Floats]
    """(labels, predictions, examples' scores, examples' groups) to a row of sums for each group."""
    score: Callable[[Floats], Floats]
    """Rows of sums to a score for each row."""

    def overall(self, labels: Sequence[str], predictions: Sequence[str], scores: Floats) -> float:
        return float(self.score(self.tally(labels, predictions, scores, np.zeros(len(labels), np.intp)))[0])


def _sum_and_count(
    labels: Sequence[str], predictions: Sequence[str], scores: Floats, groups: NDArray[np.intp]
) -> Floats:
    return np.column_stack([np.bincount(groups, scores), np.bincount(groups)])


def _mean(sums: Floats) -> Floats:
    return sums[:, 0] / sums[:, 1]


METRICS = {metric.name: metric for metric in [Metric("accuracy", "accuracy", _sum_and_count, _mean)]}
