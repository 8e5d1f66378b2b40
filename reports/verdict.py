"""Which to choose: the best `local` method or the best federated one.

Both are picked on the test examples, so the intervals hold for every pair that could have been picked, at once.
If each pair's difference lies in its interval, then the best local figure minus the best federated one lies between
the max-min of the lower ends and the max-min of the upper ends.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from reports.comparison import Comparison, Entry
from reports.results import Interval
from reports.statistics import RELIABLE_USERS, simultaneous

Pair = tuple[str, str]


@dataclass(frozen=True)
class Gap:
    """The best of one group minus the best of another."""

    first: Entry
    second: Entry
    value: float
    interval: Interval | None

    @property
    def sign(self) -> int:
        """1 or -1 if the interval leaves out 0."""
        return 0 if self.interval is None else (self.interval[0] > 0) - (self.interval[1] < 0)


@dataclass(frozen=True)
class Verdict:
    gap: Gap | None
    """Local minus federated."""
    private_gap: Gap | None
    """Local minus federated with differential privacy, if that is another method."""
    over_habit: Gap | None
    """Every other method minus the user's own commonest label."""
    left_out: list[Entry]
    """Their models were trained on this very data."""
    users: int

    @property
    def headline(self) -> str:
        few = self.users < RELIABLE_USERS and (self.gap or self.over_habit)
        return self._finding + (f" (unreliable with {self.users} user{'s' * (self.users != 1)})" if few else "")

    @property
    def _finding(self) -> str:
        if self.over_habit and self.over_habit.interval and self.over_habit.sign < 1:
            return "Nothing beats the user's own commonest label" + " by more than chance" * (self.over_habit.value > 0)
        if self.gap is None:
            return "No verdict: it takes a local method and a federated one"
        return {1: "A local method wins", 0: "Too close to call", -1: "Federated learning wins"}[self.gap.sign]


def decide(comparison: Comparison) -> Verdict:
    entries = comparison.entries
    fair = [entry for entry in entries.values() if not entry.result.overlap]
    local = [entry.name for entry in fair if entry.privacy == "local"]
    federated = [entry.name for entry in fair if entry.privacy.startswith("federated")]
    private = [entry.name for entry in fair if entry.privacy == "federated-dp"]
    habit = [entry.name for entry in fair if entry.result.method == "user-majority"]
    others = [entry.name for entry in fair if entry.result.method != "user-majority"]
    figures = {entry.name: comparison.compared(entry.estimate) for entry in fair}
    pairs = list(dict.fromkeys([*product(local, federated), *product(others, habit)]))
    intervals: dict[Pair, np.ndarray] = {}
    if pairs:
        values = np.array([figures[one][0] - figures[other][0] for one, other in pairs])
        resampled = np.column_stack([figures[one][1] - figures[other][1] for one, other in pairs])
        ends = simultaneous(values, resampled, len(comparison.users))
        intervals = {} if ends is None else dict(zip(pairs, ends, strict=True))

    def gap(firsts: list[str], seconds: list[str]) -> Gap | None:
        if not (firsts and seconds):
            return None
        first, second = (max(names, key=lambda name: figures[name][0]) for names in (firsts, seconds))
        interval = None
        if intervals:
            low, high = np.array([[intervals[one, other] for other in seconds] for one in firsts]).min(1).max(0)
            interval = float(low), float(high)
        return Gap(entries[first], entries[second], figures[first][0] - figures[second][0], interval)

    main = gap(local, federated)
    return Verdict(
        main,
        gap(local, private) if main and main.second.name not in private else None,
        gap(others, habit),
        [entry for entry in entries.values() if entry.result.overlap],
        len(comparison.users),
    )
