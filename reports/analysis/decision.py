"""The decision: stay local, federate, or not decided yet.

The finalists are the best local method and the best federated one. A look is one evaluation of them on a set of test
examples. The margin is the gain that federating must exceed, since a local method sends nothing.

Federating is chosen if the whole 95% interval of its gain lies above the margin, and staying local if it lies below. So
one look is wrong at most 2.5% of the time. The command `decide` adds a second look, which makes at most 5% in all.

Both finalists are picked on the test examples, so the intervals hold for every pair that could have been picked, at
once. If each pair's difference lies in its interval, then best minus best lies between the max-min of the lower ends
and the max-min of the upper ends. It is then widened for differences that the examples are too few to show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from reports.analysis.comparison import Comparison, Entry, groups
from reports.analysis.obstacles import Obstacle
from reports.statistics.uncertainty import joint_intervals
from reports.store.run import RESULTS, SECOND_LOOK, StoredRun, results_of
from reports.units import Interval
from silo_core.metrics.metrics import Metric

MANY_SEEN = 0.1
"""If more than this share of the test inputs are training inputs too, only the others decide."""
ENOUGH_UNSEEN = 100
"""If the others are fewer than this, and fewer than the seen ones, they are too few to stand for the data."""
_POWER = (1.96 + 0.84) / 1.96
"""For a power of 80%, the true gain must be this many half-widths of the interval away from the margin."""
_MOST_NEEDED = 1_000_000
"""More users or test examples than this count as impractical."""

Choice = Literal["local", "federate", "undecided"]
Basis = Literal["all", "unseen", "seen"]
"""The test inputs that a decision is on. It is `unseen` if many are also training inputs, and `seen` if too
few others are left."""


@dataclass(frozen=True)
class Gap:
    """By how much the best method of one group is better than the best of another, with a 95% interval.

    For a metric such as an error, where lower is better, that is the second's score minus the first's.
    """

    first: Entry
    second: Entry
    value: float
    interval: Interval | None

    @property
    def sign(self) -> int:
        """1 if the interval lies above 0, -1 if it lies below, and otherwise 0."""
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return 0
        return 1 if self.interval[0] > 0 else -1


def best_minus_best(firsts: list[Entry], seconds: list[Entry], metric: Metric) -> Gap | None:
    """Return the best of `firsts` minus the best of `seconds`, or None if either list is empty."""
    if not (firsts and seconds):
        return None
    figures = {entry.name: entry.estimate.compared(metric) for entry in firsts + seconds}
    first, second = (
        max(group, key=lambda entry: metric.sign * figures[entry.name].value) for group in (firsts, seconds)
    )
    gaps = {}
    for a, b in product(firsts, seconds):
        difference = a.minus(b, metric) if metric.sign > 0 else b.minus(a, metric)
        gaps[a.name, b.name] = difference.compared(metric)
    ends = joint_intervals(list(gaps.values()))
    gap, interval = gaps[first.name, second.name], None
    if None not in ends:
        low, high = np.array(ends).reshape(len(firsts), len(seconds), 2).min(axis=1).max(axis=0)
        below, above = np.hypot([gap.value - low, high - gap.value], gap.least_half_width).tolist()
        interval = max(gap.limits[0], gap.value - below), min(gap.limits[1], gap.value + above)
    return Gap(first, second, gap.value, interval)


@dataclass(frozen=True)
class Look:
    """What federating gains on one set of test examples."""

    comparison: Comparison
    local: Entry
    federated: Entry
    gain: float
    """By how much the federated finalist's figure is better than the local one's."""
    interval: Interval | None

    @classmethod
    def of(cls, comparison: Comparison, gap: Gap) -> "Look":
        """Return the look for a gap of local minus federated."""
        interval = (-gap.interval[1], -gap.interval[0]) if gap.interval else None
        return cls(comparison, gap.first, gap.second, -gap.value, interval)

    @property
    def examples(self) -> int:
        """The number of test examples on which both finalists were scored."""
        return min(len(self.local.labels), len(self.federated.labels))

    @property
    def half_width(self) -> float:
        """Half the length of the interval."""
        return (self.interval[1] - self.interval[0]) / 2 if self.interval else self.comparison.metric.span

    def choice(self, margin: float) -> Choice:
        """Return what this look alone decides. `margin` is in the metric's own unit."""
        if self.interval and self.interval[0] > margin:
            return "federate"
        if self.interval and self.interval[1] < margin:
            return "local"
        return "undecided"


@dataclass(frozen=True)
class Decision:
    """The choice between the best local method and the best federated one, which are the finalists."""

    first: Look
    """On the run's own test examples, which also chose the finalists."""
    second: Look | None
    """On test examples that played no part in choosing them, once `decide` has run."""
    margin: float
    """The gain, in the metric's own unit, that federating must exceed."""
    basis: Basis = "all"
    obstacles: Sequence[Obstacle] = ()

    @property
    def look(self) -> Look:
        """The look that counts: the later one that decides, or else the more precise one."""
        if self.second and self.basis == "seen":
            return self.second
        looks = [self.second, self.first] if self.second else [self.first]
        deciding = [look for look in looks if look.choice(self.margin) != "undecided"]
        return deciding[0] if deciding else min(looks, key=lambda look: look.half_width)

    @property
    def inputs(self) -> Basis:
        """The test inputs of the look that counts. A second look may have enough unseen ones where the first lacked."""
        return "unseen" if self.second and self.basis == "seen" else self.basis

    @property
    def obstacle(self) -> Obstacle | None:
        """Why there is no verdict, if that is not for want of precision. An obstacle for the winner alone is none."""
        return next((one for one in self.obstacles if one.sides != {self.look.choice(self.margin)}), None)

    @property
    def choice(self) -> Choice:
        """The decision."""
        return "undecided" if self.obstacle else self.look.choice(self.margin)

    @property
    def can_look_again(self) -> bool:
        """Whether `decide` may have test examples to score."""
        return self.second is None and self.first.comparison.results.data.unused_examples != 0

    @property
    def can_score_more(self) -> bool:
        """Whether the run's own users have test examples on which a finalist was not scored."""
        data = self.first.comparison.results.data
        scored = (side.result.test_examples or data.test_examples for side in (self.first.local, self.first.federated))
        return not self.second and (data.available_examples or 0) > min(scored)

    def more_needed(self) -> int | None:
        """Return about how many more users would decide it; with --population fixed, how many more test examples.

        It assumes that the measured gain is the true one. None means that no practical number would.
        """
        look = self.look
        is_fixed = look.comparison.results.population == "fixed"
        now = look.examples if is_fixed else len(look.comparison.users)
        more = now * ((_POWER * look.half_width / max(abs(look.gain - self.margin), 1e-9)) ** 2 - 1)
        return max(1, round(float(f"{more:.2g}"))) if look.interval and more < _MOST_NEEDED else None

    def as_json(self) -> dict[str, object]:
        """Return what `decide --json` prints. Scores are fractions, and the margin is in points, as its flag is."""
        look, results = self.look, self.first.comparison.results
        more = self.more_needed() if self.choice == "undecided" and not self.obstacle else None
        return {
            "format": 1,
            "decision": self.choice,
            "obstacle": self.obstacle.cause if self.obstacle else None,
            "finalists": {"local": look.local.name, "federated": look.federated.name},
            "metric": results.metric,
            "scores": {side: look.comparison.shown(getattr(look, side))[0] for side in ("local", "federated")},
            "difference": look.gain,
            "interval": look.interval,
            "margin": results.margin,
            "population": results.population,
            "look": "second" if look is self.second else "first",
            "inputs": self.inputs,
            "users": len(look.comparison.users),
            "test_examples": look.examples,
            "synthetic": results.data.demo,
            "failed": [failure.name for failure in results.failures],
            "more_users": more if results.population == "sampled" else None,
            "more_test_examples": more if results.population == "fixed" else None,
        }


def basis_of(comparison: Comparison) -> tuple[Basis, Comparison]:
    """Return which test inputs to decide on, and the comparison on those."""
    if comparison.seen_share <= MANY_SEEN or comparison.results.repeats == "legitimate":
        return "all", comparison
    unseen = _on_unseen(comparison)
    return ("unseen", unseen) if unseen else ("seen", comparison)


def _on_unseen(comparison: Comparison) -> Comparison | None:
    """Return the comparison on the unseen test inputs, or None if they are too few."""
    if not comparison.seen_share:
        return comparison
    unseen = comparison.examples["seen"].eq(False).sum()
    return comparison.unseen if unseen >= min(ENOUGH_UNSEEN, len(comparison.examples) - unseen) else None


def decision_of(comparison: Comparison, gap: Gap, basis: Basis, obstacles: Sequence[Obstacle] = ()) -> Decision:
    """Return the decision, given by how much the best local method is better than the best federated one."""
    first, second = Look.of(comparison, gap), _second_look(comparison, gap, basis)
    obstacles = [*obstacles, Obstacle("seen")] if basis == "seen" and not second else obstacles
    return Decision(first, second, margin_of(comparison), basis, obstacles)


def margin_of(comparison: Comparison) -> float:
    """Return the margin in the metric's own unit. The flag --margin gives it in percent of the metric's span."""
    return comparison.results.margin / 100 * comparison.metric.span


def _second_look(comparison: Comparison, gap: Gap, basis: Basis) -> Look | None:
    """Return the look that `decide` stored, if it was made from the results that the finalists have now."""
    folders = [run.folder / SECOND_LOOK for run in comparison.runs]
    runs = [StoredRun(folder) for folder in folders if (folder / RESULTS).is_file()]
    if not runs or len(groups(runs)) > 1:
        return None
    for run in runs:
        results_of(run).population = comparison.results.population
    second, finalists = Comparison(runs) if basis == "all" else _on_unseen(Comparison(runs)), []
    if second is None:
        return None
    for entry in (gap.first, gap.second):
        again = second.entries.get(entry.name)
        if again is None or len(again.trials) != len(entry.trials):
            return None
        repeated = {(trial.seed, trial.result.details.get("first_look")) for trial in again.trials}
        if repeated != {(trial.seed, trial.result.signature) for trial in entry.trials}:
            return None
        finalists.append([again])
    again_gap = best_minus_best(finalists[0], finalists[1], second.metric)
    return Look.of(second, again_gap) if again_gap else None
