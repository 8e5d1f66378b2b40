"""The metrics, computed from sums that can be added up over any set of examples.

Every metric is a mean of ratios. Accuracy has one ratio: correct predictions over examples. Balanced accuracy has one
per class: the class's correct predictions over its examples. So the same definition works for one user, for all users
and for a bootstrap sample of users.

Ratings are scored by the mean absolute error or Cohen's weighted kappa.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from silo_core import answers
from silo_core.other_sites import OtherSites

Floats = NDArray[np.float64]
Groups = NDArray[np.intp]
Accepted = Sequence[Sequence[str]]
"""The accepted answers of each example. The first is its label."""


def quotients(above: np.ndarray, below: np.ndarray, if_zero: float = 0.0) -> Floats:
    """Return `above / below`, with `if_zero` where `below` is 0."""
    return np.divide(above, below, out=np.full(np.shape(above), if_zero, float), where=below != 0)


@dataclass(frozen=True)
class Ratios:
    """A metric's numerators and denominators, with an entry per group of examples (such as a user) and class.

    A class that does not occur in a group has no entry, so memory does not grow with groups times classes.
    """

    group: Groups
    column: Groups
    """The class's index; always 0 for a metric that does not average over classes."""
    numerator: Floats
    denominator: Floats
    examples: Floats
    """How many of the group's examples have that class as their label."""
    group_scores: Floats | None = None
    """The metric of each group, if that is not the mean of the group's ratios."""
    names: Sequence[str] = ()
    """The class of each column, if only the classes that occur have one."""

    def scores(self) -> Floats:
        """Return the metric of each group."""
        if self.group_scores is not None:
            return self.group_scores
        return np.bincount(self.group, self.numerator / self.denominator) / np.bincount(self.group)

    def pooled(self) -> Floats:
        """Return each class's ratio over all groups together."""
        return quotients(np.bincount(self.column, self.numerator), np.bincount(self.column, self.denominator))


def _is_right(prediction: str, accepted: Sequence[str]) -> float:
    return float(prediction in accepted)


@dataclass(frozen=True)
class Metric:
    """A way to score predictions."""

    name: str
    title: str
    """The name that reports show."""
    mark: Callable[[str, Sequence[str]], float] = _is_right
    """The function that scores one example, given its prediction and its accepted answers."""
    class_ratio: Literal["recall", "f1"] | None = None
    """The ratio that is averaged over the classes. With None, there is one ratio."""
    sign: int = 1
    """1 if a higher score is better, and -1 if a lower one is."""
    limits: tuple[float, float] = (0.0, 1.0)
    """The lowest and the highest possible score."""
    span: float = 1.0
    """The difference in score that counts as 100 points, for a margin."""
    is_pooled: bool = False
    """Whether methods are compared on all examples together, since one user's score would mean little with few."""

    @property
    def by_class(self) -> bool:
        """Whether the metric averages over classes."""
        return self.class_ratio is not None

    @property
    def is_share(self) -> bool:
        """Whether a score is a share, which reports show as a percentage."""
        return self.sign > 0 and self.limits == (0, 1)

    def marks(self, predictions: Sequence[str], accepted: Accepted) -> Floats:
        """Return the score of each example."""
        return np.array(list(map(self.mark, predictions, accepted)), np.float64)

    def of(self, predictions: Sequence[str], accepted: Accepted) -> float:
        """Return the metric over all of these examples."""
        return float(self.as_one_group(predictions, accepted).pooled().mean())

    def as_one_group(self, predictions: Sequence[str], accepted: Accepted) -> Ratios:
        """Return the ratios of all these examples together."""
        labels, one_group = [own[0] for own in accepted], np.zeros(len(accepted), np.intp)
        return self.ratios(labels, predictions, self.marks(predictions, accepted), one_group)

    def ratios(self, labels: Sequence[str], predictions: Sequence[str], marks: Floats, groups: Groups) -> Ratios:
        """Return the metric's ratios for each group.

        `groups` has each example's group, numbered from 0 without gaps. Only a pooled metric reads the two texts.
        """
        if self.class_ratio is None:
            sizes, sums = np.bincount(groups).astype(float), np.bincount(groups, marks).astype(float)
            return Ratios(np.arange(len(sizes)), np.zeros(len(sizes), np.intp), sums, sizes, sizes)
        # F1 also counts how often a class is predicted. An empty prediction is no class.
        predicted = [row for row, text in enumerate(predictions) if text] if self.class_ratio == "f1" else []
        names = [*labels, *(predictions[row] for row in predicted)]
        columns = {name: number for number, name in enumerate(sorted(set(names)))}
        owners = np.concatenate([groups, groups[np.array(predicted, np.intp)]])
        pairs, entries = np.unique(owners * len(columns) + [columns[name] for name in names], return_inverse=True)
        hits = np.bincount(entries[: len(labels)], marks, len(pairs)).astype(float)
        return Ratios(
            group=pairs // len(columns),
            column=pairs % len(columns),
            numerator=2 * hits if self.class_ratio == "f1" else hits,
            denominator=np.bincount(entries).astype(float),
            examples=np.bincount(entries[: len(labels)], minlength=len(pairs)).astype(float),
            names=list(columns),
        )


METRICS = {
    metric.name: metric
    for metric in [
        Metric("accuracy", "accuracy"),
        Metric("balanced-accuracy", "balanced accuracy", class_ratio="recall", is_pooled=True),
        Metric("macro-f1", "macro-F1", class_ratio="f1", is_pooled=True),
        Metric("f1", "F1", answers.f1),
        Metric("exact-match", "exact match", answers.exact_match),
        Metric("phone-match", "right number", answers.same_value(answers.phone_value)),
        Metric("price-match", "right price", answers.same_value(answers.price_value)),
    ]
}
"""The metrics that need not know the task's classes. `Targets.metric` gives any metric."""


SEPARATOR = "|"
THRESHOLD = 0.25
"""A label is predicted if its probability is above this.

The threshold that maximises F1 is half of the best F1 (Lipton et al. 2014). With 0.5, rare labels are hardly predicted.
"""


def joined(names: Iterable[str]) -> str:
    """Return the text for a set of labels. It is empty if the set is."""
    return SEPARATOR.join(sorted(set(names)))


def names_in(label: str) -> list[str]:
    """Return the labels in a text that `joined` wrote. The label of any other class task gives just itself."""
    return label.split(SEPARATOR) if label else []


def indicators(labels: Sequence[str], classes: Sequence[str]) -> NDArray[np.float64]:
    """Return a row for each set of labels, with 1 in the column of each class in it."""
    columns = {name: number for number, name in enumerate(classes)}
    matrix = np.zeros((len(labels), len(classes)))
    for row, label in enumerate(labels):
        matrix[row, [columns[name] for name in names_in(label) if name in columns]] = 1
    return matrix


@dataclass(frozen=True, kw_only=True)
class LabelSetF1(Metric):
    """F1 for sets of labels. With `class_ratio` it is macro-F1, and otherwise micro-F1."""

    classes: tuple[str, ...]
    is_pooled: bool = True

    def ratios(self, labels: Sequence[str], predictions: Sequence[str], marks: Floats, groups: Groups) -> Ratios:
        """Return twice the true positives over the true and predicted labels, for each group and column.

        As in scikit-learn, a class that is neither true nor predicted anywhere counts as 0 in the pooled macro-F1. A
        group's own score is over the classes that occur in it, and is 1 if none does.
        """
        width = len(self.classes) if self.by_class else 1
        columns = {name: number if self.by_class else 0 for number, name in enumerate(self.classes)}
        # Each row is (group, column, is true, is predicted). Rows of zeros give every group and column an entry.
        cells = [(group, 0, False, False) for group in range(int(groups.max()) + 1)]
        cells += [(0, column, False, False) for column in range(width)]
        for group, label, prediction in zip(groups.tolist(), labels, predictions, strict=True):
            true, predicted = names_in(label), names_in(prediction)
            found = columns.keys() & {*true, *predicted}
            cells += [(group, columns[name], name in true, name in predicted) for name in found]
        owners, places, is_true, is_predicted = np.array(cells, np.intp).T
        pairs, entries = np.unique(owners * width + places, return_inverse=True)
        hits, counts = 2 * np.bincount(entries, is_true * is_predicted), np.bincount(entries, is_true + is_predicted)
        rows = pairs // width
        own = quotients(np.bincount(rows, quotients(hits, counts)), np.bincount(rows, counts > 0), 1)
        examples = np.bincount(entries, is_true).astype(float)
        return Ratios(rows, pairs % width, hits.astype(float), counts.astype(float), examples, own)


def on_labels(classes: Sequence[str]) -> dict[str, Metric]:
    """Return the multi-label metrics for these classes, by name."""
    return {
        "micro-f1": LabelSetF1("micro-f1", "micro-F1", classes=tuple(classes)),
        "macro-f1": LabelSetF1("macro-f1", "macro-F1", class_ratio="f1", classes=tuple(classes)),
    }


def numbers_of(labels: Sequence[str]) -> Floats:
    """Return the numbers that these labels or predictions spell."""
    return np.fromiter(map(float, labels), float, len(labels))


def predicted(numbers: Iterable[float]) -> list[str]:
    """Return numbers as the texts that predictions are."""
    return [f"{number:z.9g}" for number in numbers]


def spread_of(numbers: Floats) -> float:
    """Return the interquartile range. If that is 0, as when most numbers are 0, it is that of the distinct ones."""
    spreads = (np.ptp(np.quantile(own, [0.25, 0.75])) for own in (numbers, np.unique(numbers)) if len(own))
    return float(next(filter(None, spreads), 1.0))


def with_spread(spread: float) -> dict[str, Metric]:
    """Return the metrics for targets with this spread, by name. Being off by the spread counts as 100 points."""
    kinds = [("mae", "absolute error", 1, spread), ("mse", "squared error", 2, spread * spread)]
    return {
        name: Metric(name, title, partial(_error, power), sign=-1, limits=(0.0, math.inf), span=span)
        for name, title, power, span in kinds
    }


def _error(power: int, prediction: str, accepted: Sequence[str]) -> float:
    distance = abs(float(prediction) - float(accepted[0]))
    return distance * distance if power == 2 else distance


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


def in_class_order(ratios: Ratios, classes: Sequence[str]) -> Ratios:
    """Return the ratios with the columns that they have at every site, whichever classes occur there."""
    places = np.array([classes.index(name) for name in ratios.names], np.intp)
    return replace(ratios, column=places[ratios.column]) if len(places) else ratios


def column_sums(ratios: Ratios | None, metric: Metric, classes: Sequence[str]) -> Floats:
    """Return five sums for each column: of numerators, denominators, examples, groups with an example, and entries.

    A site without examples has no `ratios`. Numerators are in units of the metric's span, so that they stay small.
    """
    width = len(classes) if metric.by_class else 1
    if ratios is None:
        return np.zeros((5, width))
    parts = [ratios.numerator / metric.span, ratios.denominator, ratios.examples, ratios.examples > 0, None]
    return np.array([np.bincount(in_class_order(ratios, classes).column, part, width) for part in parts], float)


def score_of(sums: Floats, metric: Metric) -> float:
    """Return the metric from the total of all sites' `column_sums`."""
    return metric.span * float(quotients(sums[0], sums[1])[sums[4] > 0].mean())


def pooled_score(
    metric: Metric, predictions: Sequence[str], accepted: Accepted, classes: Sequence[str], others: OtherSites
) -> float:
    """Return `Metric.of` for the examples of all sites together."""
    if others.count == 1:
        return metric.of(predictions, accepted)
    ratios = metric.as_one_group(predictions, accepted) if len(predictions) else None
    return score_of(others.total(f"sums for the {metric.title}", column_sums(ratios, metric, classes)), metric)
