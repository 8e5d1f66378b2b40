"""What a model of a table minimises, and how its outputs become predictions.

Classes have logits and the cross-entropy. Numbers and ratings have one output in their own unit, and Huber's loss,
which grows only linearly for large errors, so that a stray value moves the fit little.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from leaf_data.targets import LEAST_PROBABILITY, Targets
from silo_core.metrics import Floats, Scale, numbers_of, predicted

HUBER = 1.75
"""Huber's loss is quadratic up to this multiple of `noise`, which is the model's mean absolute error."""
LARGEST_STEP = 4
"""No row asks Newton's method to move its logit by more than this (Friedman, Hastie and Tibshirani 2000)."""


@dataclass(frozen=True)
class Loss:
    """The loss for a task's targets. With `is_squared`, numbers have the squared error."""

    targets: Targets
    is_squared: bool = False

    @property
    def is_numeric(self) -> bool:
        """Whether the output is a number or a rating, and no logit."""
        return self.targets.kind.target in ("number", "ordinal")

    @property
    def is_softmax(self) -> bool:
        """Whether the outputs are the logits of classes that exclude each other. Two classes need only one logit."""
        return self.targets.kind.target == "class" and len(self.targets.classes) > 2

    @cached_property
    def levels(self) -> Floats:
        """The number that each rating stands for. Other kinds have none."""
        return Scale(tuple(self.targets.classes)).levels if self.targets.kind.target == "ordinal" else np.zeros(0)

    def wanted(self, labels: list[str]) -> Floats:
        """Return what should be predicted for these labels, with a column for each output."""
        if self.targets.kind.target == "number":
            return numbers_of(labels)[:, None]
        matrix = self.targets.matrix(labels)
        if self.is_numeric:
            return matrix @ self.levels[:, None]
        return matrix if self.is_softmax or self.targets.kind.target == "multi-label" else matrix[:, 1:]

    def errors(self, outputs: Floats, wanted: Floats) -> Floats:
        """Return the wanted values minus the predicted ones. An output beyond the scale predicts the scale's end."""
        if self.is_numeric:
            return wanted - (outputs.clip(self.levels[0], self.levels[-1]) if len(self.levels) else outputs)
        return np.asarray(wanted - (softmax(outputs, axis=1) if self.is_softmax else expit(outputs)))

    def derivatives(self, outputs: Floats, wanted: Floats, noise: float) -> tuple[Floats, Floats]:
        """Return for each output the negative gradient of the loss, and the curvature that Newton's method uses."""
        errors = self.errors(outputs, wanted)
        if self.is_numeric:
            return errors if self.is_squared else errors.clip(-HUBER * noise, HUBER * noise), np.ones_like(errors)
        # Each logit is stepped by itself. Twice its own curvature bounds that of all logits of a softmax together.
        curvatures = (wanted - errors) * (1 - wanted + errors) * (1 + self.is_softmax)
        return errors, np.maximum(curvatures, abs(errors) / LARGEST_STEP)

    def mean(self, outputs: Floats, wanted: Floats) -> float:
        """Return the figure by which fits are compared on held-out rows: the mean error, or the cross-entropy."""
        if self.is_numeric:
            return float(np.mean(abs(self.errors(outputs, wanted)) ** (1 + self.is_squared)))
        scores = wanted * log_softmax(outputs, axis=1) if self.is_softmax else log_expit((2 * wanted - 1) * outputs)
        return -float(np.mean(scores))

    def answers(self, outputs: Floats, noise: float) -> tuple[list[str], Floats | None]:
        """Return the predictions for these outputs, and the classes' log-probabilities if there are classes."""
        if self.targets.kind.target == "number":
            return predicted(outputs[:, 0]), None
        if self.is_numeric:  # errors are taken as logistic, so the median rating is the one nearest to the output
            below = expit(((self.levels[1:] + self.levels[:-1]) / 2 - outputs) * np.log(4) / noise)
            scores = np.log(np.diff(below, axis=1, prepend=0, append=1).clip(min=LEAST_PROBABILITY))
        else:
            logits = np.pad(outputs, ((0, 0), (len(self.targets.classes) - outputs.shape[1], 0)))
            scores = self.targets.log_probabilities(logits)
        return self.targets.choose(scores), scores
