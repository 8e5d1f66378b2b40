"""The metrics, computed from sums that can be added up over any set of examples.

Every metric is a mean of ratios. Accuracy has one ratio: correct predictions over examples. Balanced accuracy has one
per class: the class's correct predictions over its examples. So the same definition works for one user, for all users
and for a bootstrap sample of users.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from silo_core.metrics import answers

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
