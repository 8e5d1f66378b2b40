"""The decision: stay local, federate, or not decided yet.

The contenders are the local and the federated methods that are not ruled out, and the finalists are one of each side.
The margin is the gain that federating must exceed, since a local method sends nothing. Federating is chosen if the
whole interval of its gain lies above the margin, and staying local if it lies below. The interval is as wide as it
must be to hold at every look: see `Look.tail`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from reports.analysis.comparison import Comparison, Entry
from reports.analysis.gaps import TIE, Gap, best_minus_best, contenders, lacks_seeds
from reports.analysis.obstacles import BOTH_SIDES, Obstacle
from reports.units import Interval

MANY_SEEN = 0.1
"""If more than this share of the test inputs are training inputs too, only the others decide."""
ENOUGH_UNSEEN = 100
"""If the others are fewer than this, and fewer than the seen ones, they are too few to stand for the data."""
_POWER = (1.96 + 0.84) / 1.96
"""For a power of 80%, the true gain must be this many half-widths of the interval away from the margin."""
_MOST_NEEDED = 1_000_000
"""More users or test examples than this count as impractical."""
LEAST_IN_A_PART = 10
"""Users with and without examples of their own get a decision each, if both are at least so many."""
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "later")

Choice = Literal["local", "federate", "undecided"]
Basis = Literal["all", "unseen", "seen"]
"""The test inputs that a decision is on. It is `unseen` if many are also training inputs, and `seen` if too
few others are left."""


def choice_of(interval: Interval | None, margin: float) -> Choice:
    """Return what an interval of the gain decides."""
    if interval and interval[0] > margin:
        return "federate"
    return "local" if interval and interval[1] < margin else "undecided"


@dataclass(frozen=True)
class Decision:
    """The choice between the best local method and the best federated one."""

    comparison: Comparison
    """On the test inputs that count."""
    sides: tuple[list[Entry], list[Entry]]
    """The federated contenders, and the local ones."""
    best: Gap
    """The best federated method minus the best local one."""
    inputs: Basis = "all"
    obstacles: Sequence[Obstacle] = ()

    @classmethod
    def of(
        cls,
        comparison: Comparison,
        federated: Sequence[Entry],
        local: Sequence[Entry],
        inputs: Basis = "all",
        obstacles: Sequence[Obstacle] = (),
    ) -> "Decision | None":
        """Return the decision between these methods, or None if a side has none."""
        sides, look = (contenders(comparison, federated), contenders(comparison, local)), comparison.results.look
        if behind := [entry.name for side in sides for entry in side if entry.result.look < look.number]:
            obstacles = [*obstacles, Obstacle("behind", methods=behind)]
        if inputs == "seen":
            obstacles = [*obstacles, Obstacle("seen")]
        best = best_minus_best(comparison, *sides, look.tail)
        return cls(comparison, sides, best, inputs, obstacles) if best else None

    @property
    def margin(self) -> float:
        """The gain, in the metric's own unit, that federating must exceed."""
        return margin_of(self.comparison)

    @property
    def measured_choice(self) -> Choice:
        """What the scores say, if no obstacle counts."""
        return choice_of(self.best.interval, self.margin)

    @property
    def obstacle(self) -> Obstacle | None:
        """Why there is no verdict, if that is not for want of precision. An obstacle for the winner alone is none."""
        return next((one for one in self.obstacles if one.sides != {self.measured_choice}), None)

    @property
    def choice(self) -> Choice:
        """The decision."""
        return "undecided" if self.obstacle else self.measured_choice

    @cached_property
    def gap(self) -> Gap:
        """The federated finalist minus the local one. If federating wins, that is the best that wins by itself."""
        winners = [gap for gap in self.best.of_each.values() if choice_of(gap.interval, self.margin) == "federate"]
        return max(winners, key=lambda gap: gap.value, default=self.best)

    @cached_property
    def preferred(self) -> Gap:
        """The gain of the federated method to use: if federating wins, the most private of a tie, then the cheapest."""
        least = max(self.margin, self.best.value - TIE * self.comparison.metric.span)
        tied = [gap for gap in self.best.of_each.values() if gap.value >= least and self.choice == "federate"]
        # Under DP, the model that may be given to users can lack classes that the scored one had.
        tied = [gap for gap in tied if "saved_classes" not in gap.first.result.details]
        return min(tied, key=lambda gap: (*_exposure(gap.first), _cost(gap.first), -gap.value), default=self.gap)

    @property
    def recommended(self) -> Entry:
        """The method to use. While nothing is decided, that is the local finalist."""
        return self.preferred.first if self.choice == "federate" else self.local

    @property
    def federated(self) -> Entry:
        """The federated finalist."""
        return self.gap.first

    @property
    def local(self) -> Entry:
        """The local finalist."""
        return self.gap.second

    @property
    def users(self) -> int:
        """The number of users on whom both finalists were scored."""
        return min(entry.estimate.size.users for entry in (self.local, self.federated))

    @property
    def examples(self) -> int:
        """The number of test examples on which both finalists were scored."""
        return min(entry.estimate.size.examples for entry in (self.local, self.federated))

    @cached_property
    def by_history(self) -> dict[bool, "Decision"]:
        """The decision for users without labelled examples, and for those with. Empty if either are few."""
        parts = {}
        for has_history in (False, True):
            part = self.comparison.part("with history" if has_history else "without history", self._finalists)
            if not (part and part.scored_users >= LEAST_IN_A_PART and (decision := self._on(part))):
                return {}
            parts[has_history] = decision
        return parts

    @cached_property
    def by_site(self) -> dict[str, "Decision"]:
        """If the users are sites, the decision for each, on its own test examples."""
        parts = self.comparison.by_site(self._finalists)
        return {site: decision for site, part in parts.items() if part and (decision := self._on(part))}

    @property
    def _finalists(self) -> list[str]:
        return [self.federated.name, self.local.name]

    def _on(self, part: Comparison) -> "Decision | None":
        """Return the decision between the finalists on some of the examples, or None if one of them has none."""
        if len(part.entries) < 2:
            return None
        sides = [part.entries[self.federated.name]], [part.entries[self.local.name]]
        gap = best_minus_best(part, *sides, part.results.look.tail)
        return replace(self, comparison=part, sides=sides, best=gap) if gap else None

    @property
    def behind(self) -> Sequence[str]:
        """The contenders that have yet to be scored in the present look."""
        return next((obstacle.methods for obstacle in self.obstacles if obstacle.cause == "behind"), ())

    @property
    def is_open(self) -> bool:
        """Whether there is no verdict yet, and more scores could give one."""
        if any(one.sides == BOTH_SIDES and one.cause not in {"seen", "behind"} for one in self.obstacles):
            return False
        if self.inputs == "seen":
            data = self.comparison.results.data
            return (1 - self.comparison.seen_share) * (
                data.test_examples + (data.unused_examples or 0)
            ) >= ENOUGH_UNSEEN
        return self.measured_choice == "undecided"

    @property
    def can_look_again(self) -> bool:
        """Whether there are test examples on which some contender has not been scored."""
        if self.comparison.results.real_sites:  # the sites have taken all their looks
            return False
        has_fewer = any(entry.result.test_examples for side in self.sides for entry in side)
        return self.comparison.results.data.unused_examples != 0 or has_fewer

    def to_refit(self, is_last_look: bool) -> list[str]:
        """Return the contenders, best first, whose want of further seeds leaves the verdict or its advice in doubt.

        Before the last look there are none if it would be open anyway, since more test examples cost less.
        """
        if not self.is_open:  # a method that does not win by itself may have had a lucky seed
            is_unproven = self.choice == "federate" and choice_of(self.preferred.interval, self.margin) != "federate"
            return [self.recommended.name] if is_unproven and lacks_seeds(self.recommended) else []
        hoped = best_minus_best(self.comparison, *self.sides, self.comparison.results.look.tail, seeds_vary=False)
        choice = choice_of(hoped.interval if hoped else None, self.margin)
        if self.inputs == "seen" or not self.best.interval or (choice == "undecided" and not is_last_look):
            return []
        entries = [self.best.first, self.best.second]
        if choice == "local" or (choice == "undecided" and self.best.value < self.margin):
            entries += [
                gap.first for gap in self.best.of_each.values() if choice_of(gap.interval, self.margin) != "local"
            ]
        return [entry.name for entry in sorted(filter(lacks_seeds, entries), key=self.comparison.merit, reverse=True)]

    def more_needed(self) -> int | None:
        """Return about how many more users would decide it; with --population fixed, how many more test examples.

        It assumes that the measured gain is the true one. None means that no practical number would.
        """
        gain, interval = self.best.value, self.best.interval
        if interval is None:
            return None
        now = self.examples if self.comparison.results.population == "fixed" else self.users
        half_width = gain - interval[0] if gain > self.margin else interval[1] - gain
        more = now * ((_POWER * half_width / max(abs(gain - self.margin), 1e-9)) ** 2 - 1)
        return max(1, round(float(f"{more:.2g}"))) if more < _MOST_NEEDED else None

    def as_json(self) -> dict[str, object]:
        """Return what `decide --json` prints. Scores are fractions, and the margin is in points, as its flag is."""
        results = self.comparison.results
        more = self.more_needed() if self.choice == "undecided" and not self.obstacle else None

        def brief(part: Decision) -> dict[str, object]:
            return {
                "decision": part.choice,
                "users": part.users,
                "difference": part.gap.value,
                "interval": part.gap.interval,
            }

        parts = {"with" if has_history else "without": brief(part) for has_history, part in self.by_history.items()}
        return {
            "format": 1,
            "decision": self.choice,
            "obstacle": self.obstacle.cause if self.obstacle else None,
            "finalists": {"local": self.local.name, "federated": self.federated.name},
            "recommended": self.recommended.name,
            "metric": results.metric,
            "scores": {"local": self.gap.scores[1], "federated": self.gap.scores[0]},
            "difference": self.gap.value,
            "interval": self.gap.interval,
            "by_history": parts or None,
            "by_site": {site: brief(part) for site, part in self.by_site.items()} or None,
            "margin": results.margin,
            "population": results.population,
            "narrowed": results.data.narrowed or None,
            "look": _ORDINALS[min(results.look.number, len(_ORDINALS)) - 1],
            "folds": results.look.folds,
            "inputs": self.inputs,
            "users": self.users,
            "test_examples": self.examples,
            "synthetic": results.data.demo,
            "failed": [failure.name for failure in results.failures],
            "more_users": more if results.population == "sampled" else None,
            "more_test_examples": more if results.population == "fixed" else None,
        }


def _exposure(entry: Entry) -> tuple[float, bool]:
    """Return a key that sorts the most private method first: by its ε, and then by what the server sees."""
    return entry.result.epsilon or math.inf, not entry.result.details.get("secure_aggregation")


def _cost(entry: Entry) -> float:
    """Return the bytes that a user downloads and uploads, to two digits. They are infinite if they are not known."""
    costs = entry.result.costs
    sent = entry.result.details.get("participant_upload_bytes", costs.get("upload_bytes", 0))
    return float(f"{costs.get('download_bytes', math.inf) + sent:.2g}")


def basis_of(comparison: Comparison) -> tuple[Basis, Comparison]:
    """Return which test inputs to decide on, and the comparison on those."""
    if comparison.seen_share <= MANY_SEEN or comparison.results.repeats == "legitimate":
        return "all", comparison
    unseen = comparison.test_examples - comparison.seen_examples
    if comparison.unseen and unseen >= min(ENOUGH_UNSEEN, comparison.seen_examples):
        return "unseen", comparison.unseen
    return "seen", comparison


def margin_of(comparison: Comparison) -> float:
    """Return the margin in the metric's own unit. The flag --margin gives it in percent of the metric's span."""
    return comparison.results.margin / 100 * comparison.metric.span
