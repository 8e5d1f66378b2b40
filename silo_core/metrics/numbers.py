"""Tasks that predict a number: the spread of their targets, and the mean absolute and mean squared error."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from silo_core.metrics.metrics import Floats, Metric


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
