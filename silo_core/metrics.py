"""Metrics, as sums that can be added up over any set of examples.

A metric turns each example into a row of tallies, and a sum of such rows into a score. One definition
thus serves for a user, for all users and for a bootstrap sample of users.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from silo_core import answers, numbers

Floats = NDArray[np.float64]
Groups = NDArray[np.intp]


def _is_right(prediction: str, accepted: Sequence[str]) -> float:
    return float(prediction in accepted)


def _sum_and_count(labels: Sequence[str], predictions: Sequence[str], marks: Floats, groups: Groups) -> Floats:
    return np.column_stack([np.bincount(groups, marks), np.bincount(groups)])


def _mean(sums: Floats) -> Floats:
    return sums[:, 0] / sums[:, 1]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    mark: Callable[[str, Sequence[str]], float] = _is_right
    """A prediction and the accepted answers to that example's score."""
    tally: Callable[[Sequence[str], Sequence[str], Floats, Groups], Floats] = _sum_and_count
    """(labels, predictions, examples' scores, examples' groups) to a row of sums for each group."""
    score: Callable[[Floats], Floats] = _mean
    """Rows of sums to a score for each row."""

    @property
    def by_class(self) -> bool:
        """Such a metric means little for a user who has few classes, so methods are compared on all examples."""
        return self.score is not _mean

    def marks(self, predictions: Sequence[str], accepted: Sequence[Sequence[str]]) -> Floats:
        return np.array(list(map(self.mark, predictions, accepted)), np.float64)

    def of(self, predictions: Sequence[str], labels: Sequence[str], accepted: Sequence[Sequence[str]]) -> float:
        return self.overall(labels, predictions, self.marks(predictions, accepted))

    def overall(self, labels: Sequence[str], predictions: Sequence[str], marks: Floats) -> float:
        return float(self.score(self.tally(labels, predictions, marks, np.zeros(len(labels), np.intp)))[0])


def _class_counts(labels: Sequence[str], predictions: Sequence[str], marks: Floats, groups: Groups) -> Floats:
    """For each class: how often it is hit, true and predicted. An empty prediction is no class."""
    places = {name: number for number, name in enumerate(sorted({*labels, *predictions} - {""}))}
    width, cells = len(places), (groups.max() + 1) * len(places)
    true = groups * width + [places[label] for label in labels]
    guessed = np.array([places.get(prediction, -1) for prediction in predictions])
    predicted = (groups * width + guessed)[guessed >= 0]
    counts = [np.bincount(true, marks, cells), np.bincount(true, None, cells), np.bincount(predicted, None, cells)]
    return np.hstack([count.reshape(-1, width) for count in counts])


def _mean_of_ratios(above: Floats, below: Floats) -> Floats:
    """Over the classes that occur."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0).sum(axis=1) / (below > 0).sum(axis=1)


def _mean_recall(sums: Floats) -> Floats:
    hits, true, _ = np.hsplit(sums, 3)
    return _mean_of_ratios(hits, true)


def _mean_f1(sums: Floats) -> Floats:
    hits, true, predicted = np.hsplit(sums, 3)
    return _mean_of_ratios(2 * hits, true + predicted)


METRICS = {
    metric.name: metric
    for metric in [
        Metric("accuracy", "accuracy"),
        Metric("balanced-accuracy", "balanced accuracy", tally=_class_counts, score=_mean_recall),
        Metric("macro-f1", "macro-F1", tally=_class_counts, score=_mean_f1),
        Metric("f1", "F1", answers.f1),
        Metric("exact-match", "exact match", answers.exact_match),
        Metric("phone-match", "right number", numbers.same(numbers.phone_value)),
        Metric("price-match", "right price", numbers.same(numbers.price_value)),
    ]
}
