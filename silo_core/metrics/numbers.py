"""Tasks that predict a number: the spread of their targets, and the mean absolute and mean squared error."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from silo_core.metrics.metrics import Error, Floats, Metric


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


@dataclass(frozen=True, kw_only=True)
class NumberError(Error):
    """The mean distance between the predicted and the true number, to the power 1 or 2."""

    spread: float
    power: int

    @property
    def limits(self) -> tuple[float, float]:
        """0, and no upper limit."""
        return 0.0, math.inf

    @property
    def span(self) -> float:
        """The error of a prediction that is off by the targets' spread."""
        return self.spread**self.power

    def marks(self, predictions: Sequence[str], accepted: Sequence[Sequence[str]]) -> Floats:
        """Return the error of each example."""
        return np.asarray(abs(numbers_of(predictions) - numbers_of([own[0] for own in accepted])) ** self.power)


def with_spread(spread: float) -> dict[str, Metric]:
    """Return the metrics for targets with this spread, by name."""
    return {
        "mae": NumberError("mae", "absolute error", spread=spread, power=1),
        "mse": NumberError("mse", "squared error", spread=spread, power=2),
    }
