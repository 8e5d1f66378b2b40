"""A measured figure and its 95% interval, from three sources of error: users, small classes and seeds.

Users are resampled, and not examples, since one user's are not independent. That gives percentile bootstrap intervals,
widened for small samples as in Hesterberg (2015), "What teachers should know about the bootstrap". Every method gets
the same resamples, so differences between methods are paired.

For one figure, each source gives a half-width with its own degrees of freedom, and their squares are added (Banerjee
1961). `joint_half_widths` is for figures of which any may be picked afterwards.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri, stdtrit

from reports.units import Interval
from silo_core.metrics import Floats, Ratios
from silo_core.seeds import generator

RESAMPLES = 2000
RELIABLE_USERS = 30
"""With fewer users than this, reports call an interval unreliable."""
_CELLS_AT_ONCE = 4_000_000
_MOST_KEPT = 20_000
"""The resamples of up to so many users are kept in memory, since every method and pair needs them."""
_NORMAL = float(ndtri(0.975))
_DOMINANT_CLASS = 1.5
"""The extra variance, as a multiple, of a class that supplies most of what resampling misses.

It is large enough that a class of two examples, right for one method and wrong for the other, names no winner.
"""
_WHOLE_RANGE = 0.14
"""The cap on that class's variance. For a difference of two methods it gives ±1.96 √(2 · 0.14), a little over ±1."""
_FEW_HOLDERS = 15
"""The resamples of a class are widened if fewer users than this have it."""


def resampled_sums(values: Floats) -> Floats:
    """Return the column sums of a table in each resample of its rows. The table has a row for each user."""
    return np.concatenate([counts.astype(float) @ values for counts in draw_counts(len(values))])


def interval(resampled: Floats, users: int, level: float = 0.95) -> Interval | None:
    """Return the interval of a figure from its value in each resample.

    It is None for fewer than two users, and if the resamples agree, since they then say nothing of the error.
    """
    if users < 2:
        return None
    tail = ndtr(np.sqrt(users / (users - 1)) * stdtrit(users - 1, (1 - level) / 2))
    low, high = np.quantile(resampled, [tail, 1 - tail]).round(10)
    return (float(low), float(high)) if low < high else None


def mean_interval(values: Floats) -> Interval | None:
    """Return the 95% interval of the mean of `values`, which has one value for each user."""
    return interval(resampled_sums(values[:, None])[:, 0] / len(values), len(values))


def critical_value(resampled: Floats) -> float:
    """Return the number of standard errors within which all columns lie at once, with a probability of 95%.

    It is never less than the critical value of a single normal variable.
    """
    errors = resampled.std(axis=0)
    deviations = np.abs(resampled - resampled.mean(axis=0)) / np.where(errors > 1e-12, errors, np.inf)
    return max(float(np.quantile(deviations.max(axis=1), 0.95)), float(ndtri(0.975)))


def for_small_sample(critical: float, users: float) -> float:
    """Widen a normal critical value for a small number of users, in the same way as `interval`."""
    return float(np.sqrt(users / (users - 1)) * stdtrit(users - 1, ndtr(critical)))


def draw_counts(users: int) -> Iterable[np.ndarray]:
    """Return how often each user is drawn in each resample, in batches of resamples that bound the memory."""
    return _kept_counts(users) if users <= _MOST_KEPT else _counts(users)


@lru_cache(8)
def _kept_counts(users: int) -> list[np.ndarray]:
    return list(_counts(users))


def _counts(users: int) -> Iterator[np.ndarray]:
    random = generator(0, "bootstrap")
    step = max(1, _CELLS_AT_ONCE // users)
    for first in range(0, RESAMPLES, step):
        draws = random.integers(users, size=(min(step, RESAMPLES - first), users))
        cells = draws + users * np.arange(len(draws))[:, None]
        yield np.bincount(cells.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.uint8)


@dataclass(frozen=True)
class SeedNoise:
    """The variance of a mean over seeds, and the number of seeds from which it was estimated."""

    variance: float
    seeds: float
    """Infinite for a variance that is assumed."""


@dataclass(frozen=True)
class Measured:
    """A score, or the difference of two scores, with everything that its interval is computed from."""

    value: float
    resampled: Floats
    """Its value in each resample of the users."""
    users: int
    small_class_variance: float = 0.0
    """Variance that resampling misses. If both examples of a class are right by luck, they are in every resample."""
    seed_noise: tuple[SeedNoise, ...] = ()
    limits: Interval = (0.0, 1.0)
    """The lowest and the highest possible value."""
    least_half_width: float = 0.0
    """What no sample of this size can rule out, even if all its resamples agree. See `undetectable`."""

    def minus(self, other: "Measured") -> "Measured":
        """Return the paired difference of two figures that were measured on the same examples."""
        return Measured(
            self.value - other.value,
            self.resampled - other.resampled,
            self.users,
            self.small_class_variance + other.small_class_variance,
            self.seed_noise + other.seed_noise,
            (self.limits[0] - other.limits[1], self.limits[1] - other.limits[0]),
            max(self.least_half_width, other.least_half_width),
        )

    def interval(self) -> Interval | None:
        """Return the 95% interval, or None for one user. It holds for one figure that was chosen beforehand."""
        if self.users < 2:
            return None
        low, high = interval(self.resampled, self.users) or (self.value, self.value)
        if self.small_class_variance:
            # Percentiles stay within the values that were seen, which for a rare class are too few.
            low, high = joint_intervals([self])[0] or (low, high)
        elif self.seed_noise:
            low, high = _within_limits(
                self, *np.hypot([self.value - low, high - self.value], _half_width(self.seed_noise)).tolist()
            )
        low, high = min(low, self.value - self.least_half_width), max(high, self.value + self.least_half_width)
        return max(self.limits[0], low), min(self.limits[1], high)


def undetectable(examples: float) -> float:
    """Return the 97.5% upper bound on the frequency of an event that none of so many examples shows.

    It is -ln(0.025) / examples. A method that is right on them all may err so often.
    """
    return 3.7 / examples


def over_classes(ratios: Ratios, is_only_user: bool = False) -> Measured:
    """Measure a metric by class, such as balanced accuracy, over all examples. The groups of `ratios` are users.

    With `is_only_user`, the one user stands for no other, and their examples are what was drawn.
    """
    users, pooled = int(ratios.group.max()) + 1, ratios.pooled()
    examples, holders = np.bincount(ratios.column, ratios.examples), np.bincount(ratios.column, ratios.examples > 0)
    above, below = (csr_array((part, (ratios.group, ratios.column))) for part in (ratios.numerator, ratios.denominator))
    factors = stretch(holders, users)
    resampled = []
    for counts in draw_counts(users):
        drawn = counts @ below
        # A class that a resample misses keeps its ratio. Leaving it out would make the mean another figure.
        filled = np.divide(counts @ above, drawn, out=np.tile(pooled, (len(counts), 1)), where=drawn > 0)
        resampled.append((pooled + factors * (filled - pooled)).clip(0, 1).mean(axis=1))
    allowance = unseen_variance(examples, examples if is_only_user else holders) / len(pooled) ** 2
    return Measured(float(pooled.mean()), np.concatenate(resampled), users, allowance)


def stretch(holders: np.ndarray, users: int) -> Floats:
    """Return for each class the factor that widens its resamples. `holders` counts the users who have each class.

    The classes that few users have share the small-sample factor for Satterthwaite's degrees of freedom. That assumes
    that a class's variance falls with its number of users.
    """
    is_small = (holders > 1) & (holders < min(users, _FEW_HOLDERS))
    if not is_small.any():
        return np.ones(len(holders))
    few = holders[is_small]
    freedom = float((1 / few).sum() ** 2 / (1 / (few**2 * (few - 1))).sum())
    factor = for_small_sample(_NORMAL, freedom + 1) / for_small_sample(_NORMAL, users)
    return np.where(is_small, max(1.0, factor), 1.0)


def unseen_variance(examples: np.ndarray, holders: np.ndarray) -> float:
    """Return how much of the variance of the sum of the classes' ratios resampling can miss.

    A ratio over n examples has a variance of at most 1/(4n), and resampling its m users misses 1/m of that on average.
    That average is too low if one class dominates the sum: a class of two examples that are both right shows no
    variance at all.
    """
    if not holders.any():
        return 0.0
    examples, holders = examples[holders > 0], holders[holders > 0]
    missed = 1 / (4 * examples * holders)
    # One user shows nothing of how users differ, however many examples they have. Take any ratio as equally likely.
    missed = np.where(holders == 1, np.maximum(missed, 1 / 12), missed)
    # 1 if one class supplies all that is missed, and 1/k if k classes share it equally.
    dominance = (missed**2).sum() / missed.sum() ** 2
    # With several classes, the mean of what is missed counts. With one, its whole range is enough.
    most = _WHOLE_RANGE * dominance + (1 - dominance) / 4
    return float(np.minimum(missed * (1 + _DOMINANT_CLASS * dominance), most).sum())


def over_seeds(seeds: Sequence[Measured]) -> Measured:
    """Return the mean of one method's figure over its seeds. Each user counts once, with their mean."""
    if len(seeds) == 1:
        return seeds[0]
    values = [seed.value for seed in seeds]
    return replace(
        seeds[0],
        value=float(np.mean(values)),
        resampled=np.mean([seed.resampled for seed in seeds], axis=0),
        seed_noise=(SeedNoise(float(np.var(values, ddof=1)) / len(seeds), len(seeds)),),
    )


def joint_intervals(figures: Sequence[Measured]) -> list[Interval | None]:
    """Return 95% intervals that all hold at once, so that any of the figures may be picked afterwards."""
    if min(figure.users for figure in figures) < 2:
        return [None] * len(figures)
    halves = joint_half_widths(figures, 0.025)
    return [_within_limits(figure, half, half) for figure, half in zip(figures, halves, strict=True)]


def _within_limits(figure: Measured, below: float, above: float) -> Interval:
    return round(max(figure.limits[0], figure.value - below), 10), round(
        min(figure.limits[1], figure.value + above), 10
    )


def _half_width(noise: Sequence[SeedNoise], tail: float = 0.025) -> float:
    """Return the half-width of Welch's interval for the sum of these errors."""
    variance = sum(side.variance for side in noise)
    if variance < 1e-20:
        return 0.0
    freedom = variance**2 / max(sum(side.variance**2 / (side.seeds - 1) for side in noise), 1e-9 * variance**2)
    return float(stdtrit(freedom, 1 - tail) * np.sqrt(variance))


def joint_half_widths(figures: Sequence[Measured], tail: float) -> list[float]:
    """Return how far each figure may be too high, so that any of them is off by more with a chance of at most `tail`.

    So any may be picked afterwards. The resamples tell to how many independent figures these amount, and `tail` is
    divided among so many. The variances of users and of seeds are added, with Satterthwaite's degrees of freedom.
    """
    critical = (
        critical_value(np.column_stack([figure.resampled for figure in figures])) if len(figures) > 1 else _NORMAL
    )
    each, halves = tail * float(ndtr(-critical)) / 0.025, []
    for figure in figures:
        of_users = SeedNoise(float(figure.resampled.var()) * figure.users / (figure.users - 1), figure.users)
        from_classes = -ndtri(each) * np.sqrt(figure.small_class_variance)
        halves.append(float(np.hypot(_half_width([of_users, *figure.seed_noise], each), from_classes)))
    return halves
