"""Ordinal tasks: their ratings as numbers, mean absolute error, and Cohen's weighted kappa."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from silo_core.metrics.metrics import Accepted, Floats, Groups, Metric, Ratios, quotients

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def number_in(text: str) -> float | None:
    """Return the number that a label is, or None. A comma is a decimal mark."""
    text = text.strip().replace("\u2212", "-")
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def written(number: float) -> str:
    """Return the one spelling that a rating gets, such as "4" or "4.5"."""
    return f"{number:z.12g}"


@dataclass(frozen=True)
class Scale:
    """An ordinal task's classes, from the lowest. Each stands for its value if all are numbers, else its position."""

    classes: tuple[str, ...]

    @property
    def is_numeric(self) -> bool:
        """Whether every class is a number."""
        return all(number_in(name) is not None for name in self.classes)

    @property
    def levels(self) -> NDArray[np.float64]:
        """The number that each class stands for."""
        return self.values(self.classes)

    def values(self, ratings: Sequence[str]) -> NDArray[np.float64]:
        """Return the number that each rating stands for, or NaN. On a numeric scale it may lie between the classes."""
        value_of = number_in if self.is_numeric else {name: place for place, name in enumerate(self.classes)}.get
        known = {rating: value_of(rating) for rating in set(ratings)}
        return np.array([known[rating] for rating in ratings], np.float64)

    def pairs(self, labels: Sequence[str], predictions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the true and the predicted values. A prediction that is no rating gets the farthest class's."""
        true, predicted, (low, high) = self.values(labels), self.values(predictions), self.levels[[0, -1]]
        return true, np.where(np.isnan(predicted), np.where(true - low > high - true, low, high), predicted)

    def nearest(self, ratings: Sequence[str]) -> list[str]:
        """Return the class that is nearest to each rating, or "" for a text that is no rating."""
        values, levels = self.values(ratings), self.levels
        places = np.searchsorted((levels[1:] + levels[:-1]) / 2, values, side="right")
        return ["" if np.isnan(value) else self.classes[place] for value, place in zip(values, places, strict=True)]


@dataclass(frozen=True, kw_only=True)
class AbsoluteError(Metric):
    """The mean distance between the predicted and the true rating, in the ratings' own unit."""

    scale: Scale

    def marks(self, predictions: Sequence[str], accepted: Accepted) -> Floats:
        """Return the error of each example."""
        true, predicted = self.scale.pairs([own[0] for own in accepted], predictions)
        return np.abs(true - predicted)


@dataclass(frozen=True, kw_only=True)
class QuadraticKappa(Metric):
    """1 minus the squared error, over the squared error that shuffled predictions would have. A constant scores 0."""

    scale: Scale

    def ratios(self, labels: Sequence[str], predictions: Sequence[str], marks: Floats, groups: Groups) -> Ratios:
        """Return one ratio for each group, whose sums give the kappa of all examples.

        A group's denominator is the derivative of the shuffled error by that group's weight. So resampling the ratios
        is exact to the first order.
        """
        true, predicted = self.scale.pairs(labels, predictions)
        true, predicted = true - true.mean(), predicted - true.mean()  # centred, against rounding errors
        sizes = np.bincount(groups).astype(float)
        true_sums, predicted_sums = np.bincount(groups, true), np.bincount(groups, predicted)
        errors, squares = np.bincount(groups, (true - predicted) ** 2), np.bincount(groups, true**2 + predicted**2)
        shuffled = squares - 2 * true_sums * predicted.mean()
        # A group whose ratings and predictions are all one value has no kappa. It made no mistake, and gets 1.
        own = 1 - quotients(errors, (squares - 2 * true_sums * predicted_sums / sizes).round(12))
        return Ratios(np.arange(len(sizes)), np.zeros(len(sizes), np.intp), shuffled - errors, shuffled, sizes, own)


def on_scale(classes: Sequence[str]) -> dict[str, Metric]:
    """Return the ordinal metrics for these classes, by name."""
    scale = Scale(tuple(classes))
    span = float(np.ptp(scale.levels))
    # A rounded rating may lie a little outside the classes, and so be off by more than the span.
    error = AbsoluteError("mae", "absolute error", sign=-1, limits=(0.0, 2 * span), span=span, scale=scale)
    kappa = QuadraticKappa("quadratic-kappa", "quadratic kappa", limits=(-1.0, 1.0), is_pooled=True, scale=scale)
    return {metric.name: metric for metric in (error, kappa)}
