"""What follows from a task's kind and classes: training targets, predictions from scores, and metrics.

Every method predicts through `Targets.choose`, so that local and federated methods follow the same rule.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, log_softmax, logit

from leaf_data.kinds import Kind
from silo_core import metrics
from silo_core.metrics import METRICS, Floats, Metric
from silo_core.other_sites import ALONE, OtherSites

LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Targets:
    """The classes of a task, and how its kind uses them."""

    kind: Kind
    classes: Sequence[str]
    spread: float = 1.0
    """If the targets are numbers, their interquartile range in the training examples."""

    def metric(self, name: str) -> Metric:
        """Return the metric with this name."""
        if self.kind.target == "number":
            return metrics.with_spread(self.spread)[name]
        if self.kind.target == "ordinal":
            return metrics.on_scale(self.classes)[name]
        if self.kind.target == "multi-label":
            return metrics.on_labels(self.classes)[name]
        return METRICS[name]

    def matrix(self, labels: Sequence[str]) -> Floats:
        """Return a row for each example, with 1 in the column of each class that it has."""
        if self.kind.target == "multi-label":
            return metrics.indicators(labels, self.classes)
        places = {name: place for place, name in enumerate(self.classes)}
        matrix = np.zeros((len(labels), len(self.classes)))
        matrix[np.arange(len(labels)), [places[label] for label in labels]] = 1
        return matrix

    def counts(self, labels: Sequence[str]) -> Floats:
        """Return how many of the examples have each class."""
        counts = Counter(labels)
        return np.array(list(counts.values()), float) @ self.matrix(list(counts))

    def shares(self, labels: Sequence[str], others: OtherSites = ALONE) -> list[float]:
        """Return each class's share of the examples, with one added to each count. A trained model assumes it."""
        outcomes = 2 if self.kind.target == "multi-label" else len(self.classes)
        counts = others.total("counts of the classes", np.append(self.counts(labels), len(labels)))
        return list(((counts[:-1] + 1) / (counts[-1] + outcomes)).tolist())

    def usual(self, labels: Sequence[str]) -> str:
        """Return the best constant answer: the commonest label, or for ordered classes and numbers the median.

        Ties go to the first class. Without labels, all classes tie: falling back on other users' labels would make a
        local method depend on their data.
        """
        if self.kind.target == "number":
            return metrics.predicted([np.median(metrics.numbers_of(labels or ["0"]))])[0]
        counts = Counter(labels)
        if self.kind.target == "ordinal":
            return self.choose(np.log([[counts[name] + 1e-9 for name in self.classes]]))[0]
        candidates = self.classes if self.classes and self.kind.has_plain_labels else sorted(counts)
        return max(candidates or [""], key=counts.__getitem__)

    def log_probabilities(self, logits: np.ndarray) -> Floats:
        """Return the label scores for these logits. With several labels, each class has a probability of its own."""
        return np.asarray(log_expit(logits) if self.kind.target == "multi-label" else log_softmax(logits, axis=1))

    def choose(self, scores: np.ndarray) -> list[str]:
        """Return the prediction for each row of log-probabilities.

        That is the likeliest class; for ordered classes the median, which has the least absolute error; and for several
        labels, all those above a threshold.
        """
        if self.kind.target == "multi-label":
            chosen = scores > math.log(metrics.THRESHOLD)
            return [metrics.joined(self.classes[index] for index in np.flatnonzero(row).tolist()) for row in chosen]
        if self.kind.target == "ordinal":
            sums = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=float).cumsum(axis=1)
            # The margin keeps an even split on the lower class, whatever the rounding.
            return [self.classes[index] for index in (sums >= sums[:, -1:] * (0.5 - 1e-6)).argmax(axis=1)]
        return [self.classes[index] for index in scores.argmax(axis=1)]

    def regression_logits(self, outputs: np.ndarray) -> Floats:
        """Return logits for the outputs of a regression on `matrix`, which estimate probabilities."""
        if self.kind.target == "multi-label":
            return np.asarray(logit(outputs.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))
        if self.kind.target == "ordinal":
            return np.asarray(np.log(outputs.clip(min=LEAST_PROBABILITY)))
        return np.asarray(self.regression_scale * outputs)

    def public_weights(self, descriptions: np.ndarray) -> Floats:
        """Return the public head: a linear model from the classes' embedded descriptions alone, with a column a class.

        Where the classes exclude each other, what all descriptions share is removed, and each is scaled to length 1.
        """
        if self.kind.target == "multi-label":
            return np.asarray(descriptions.T, float)
        centred = descriptions.T - descriptions.mean(axis=0, dtype=float)[:, None]
        return np.asarray(centred / np.linalg.norm(centred, axis=0).clip(min=1e-6))

    def public_scores(self, outputs: np.ndarray) -> Floats:
        """Return the log-probabilities for the outputs of the public head."""
        has_several = self.kind.target == "multi-label"
        logits = self.regression_logits(outputs) if has_several else self.regression_scale * outputs
        return self.log_probabilities(logits)

    @property
    def regression_scale(self) -> float:
        """For unordered classes, the factor that makes logits of such outputs. It changes no prediction.

        For two classes, a factor of 2 gives the same probabilities near an even chance, and more classes need more for
        an output of 1 to stand out.
        """
        return 2 * math.log2(len(self.classes))
