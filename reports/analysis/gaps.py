"""By how much the best method of one group is better than the best of another, and which methods are ruled out.

Both methods are picked on the test examples, which flatters them. So the lower end of the interval holds for every
method of the first group at once, and the upper end for every method of the second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from reports.analysis.comparison import Comparison, Entry
from reports.statistics.uncertainty import Measured, SeedNoise, joint_half_widths, undetectable
from reports.units import Interval

ASSUMED_SEED_DEVIATION = 0.025
"""How much a random method with one seed is taken to vary between seeds, as a share of the metric's span."""
TIE = 0.01
"""Methods tie if they are within this share of the metric's span of each other."""
_RULING_OUT = 0.001
"""The chance that a look rules a method out in favour of a given rival that is no better."""


@dataclass(frozen=True)
class Gap:
    """By how much one method is better than another, with an interval.

    For a metric such as an error, where lower is better, that is the second's score minus the first's.
    """

    first: Entry
    second: Entry
    scores: tuple[float, float]
    """The figures of the two, on the users that both have."""
    value: float
    interval: Interval | None
    of_each: dict[str, "Gap"] = field(default_factory=dict)
    """For each method of the first group, its own gap to the best of the second."""

    @property
    def sign(self) -> int:
        """1 if the interval lies above 0, -1 if it lies below, and otherwise 0."""
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return 0
        return 1 if self.interval[0] > 0 else -1


def lacks_seeds(entry: Entry) -> bool:
    """Return whether a method's fitting is random, and one seed is all that there is to tell how much."""
    return entry.result.is_random and len(entry.trials) == 1


def best_minus_best(
    comparison: Comparison,
    firsts: Sequence[Entry],
    seconds: Sequence[Entry],
    tail: float = 0.025,
    seeds_vary: bool = True,
) -> Gap | None:
    """Return the best of `firsts` minus the best of `seconds`, or None if either has no method to compare.

    Each end of the interval is wrong with a chance of `tail`. With `seeds_vary`, it allows for methods that lack seeds.
    """
    metric = comparison.metric
    seconds = [second for second in seconds if all(first.beside(second, metric) for first in firsts)]
    if not (firsts and seconds):
        return None
    gaps = [[_difference(comparison, first, second, seeds_vary) for second in seconds] for first in firsts]
    values, lows, highs = np.array([[gap.value for gap in row] for row in gaps]), None, None
    if min(gap.users for row in gaps for gap in row) > 1:
        unseen = np.maximum.outer(*([_unseen(comparison, entry) for entry in group] for group in (firsts, seconds)))
        below = np.transpose([joint_half_widths(column, tail) for column in zip(*gaps, strict=True)])
        above = np.array([joint_half_widths(row, tail) for row in gaps])
        lows = (values - np.hypot(below, unseen)).min(axis=1).clip(*gaps[0][0].limits).round(10).tolist()
        highs = (values + np.hypot(above, unseen)).min(axis=1).clip(*gaps[0][0].limits).round(10).tolist()

    place, each = int(np.argmax([comparison.merit(second) for second in seconds])), {}
    for row, first in enumerate(firsts):
        own, other = (one.compared(metric).value for one in first.beside(seconds[place], metric) or ())
        interval = (lows[row], highs[row]) if lows and highs else None
        each[first.name] = Gap(first, seconds[place], (own, other), float(values[row, place]), interval)
    best = each[max(firsts, key=comparison.merit).name]
    return replace(best, interval=(max(lows), max(highs)) if lows and highs else None, of_each=each)


def contenders(comparison: Comparison, side: Sequence[Entry]) -> list[Entry]:
    """Return the methods of one side that are not ruled out: no other of that side is clearly better, beyond a tie."""
    ranked = sorted(side, key=lambda entry: (-entry.result.look, -comparison.merit(entry)))
    out = set()
    for place, entry in enumerate(ranked):
        gaps = (best_minus_best(comparison, [rival], [entry], _RULING_OUT) for rival in ranked[:place])
        if any(gap and gap.sign > 0 and gap.value > TIE * comparison.metric.span for gap in gaps):
            out.add(entry.name)
    return [entry for entry in side if entry.name not in out]


def _difference(comparison: Comparison, first: Entry, second: Entry, seeds_vary: bool) -> Measured:
    metric = comparison.metric
    difference = first.minus(second, metric) if metric.sign > 0 else second.minus(first, metric)
    assert difference
    figure, assumed = difference.compared(metric), SeedNoise((ASSUMED_SEED_DEVIATION * metric.span) ** 2, math.inf)
    unknown = [assumed for entry in (first, second) if seeds_vary and lacks_seeds(entry)]
    return replace(figure, seed_noise=(*figure.seed_noise, *unknown))


def _unseen(comparison: Comparison, entry: Entry) -> float:
    """Return the difference that users or groups of a kind which the sample lacks could make.

    Users that --partition made come from one pool of examples, so for them only the examples count.
    """
    size = entry.estimate.size
    units, unscored = float(size.groups), 1 - size.users / entry.population if entry.population else 1
    if unscored > 0 and not comparison.results.data.made_users:
        units = min(units, size.effective_users / unscored)
    return comparison.metric.span * undetectable(units)
