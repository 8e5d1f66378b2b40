"""Which users and test examples are scored, and for how many users of the data each scored user stands.

Users are sampled in strata by their number of examples, so that the few with many are not missed. Weights undo that.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaf_data.arrays import Indices
from leaf_data.federation.federation import Cap, Federation
from leaf_data.options import DataOptions
from silo_core.errors import InputError
from silo_core.metrics import Floats
from silo_core.seeds import shuffled_order

_STRATA = (2, 10)
"""The numbers of examples at which the second and the third stratum begin."""
_ALLOCATION = 2 / 3
"""A stratum's share of the sample grows with its size to this power."""


@dataclass(frozen=True)
class Sample:
    """The scored users, and a view of the federation with only those of their test examples that are scored."""

    federation: Federation
    users: Indices
    weights: Floats | None = None
    """For how many users of the data each stands, unless that is the same for all."""

    @property
    def examples(self) -> int:
        """The number of scored test examples."""
        return int(self.federation.test_sizes[self.users].sum())

    def within(self, budget: Cap | None, least: int = 1) -> "Sample":
        """Return the same users with at most `budget` test examples in all, or up to `least` each if that is more.

        All users get the same cap, the largest that fits. That gives the most precise mean over users.
        """
        if budget is None or budget == "all" or self.examples <= budget:
            return self
        sizes = self.federation.test_sizes[self.users]
        cap = bisect_right(range(sizes.max()), budget, key=lambda cap: sizes.clip(max=cap).sum()) - 1
        return replace(self, federation=self.federation.capped(test=max(least, cap)))


def scaled(limit: Cap | None, factor: float) -> Cap:
    """Return a limit times a factor."""
    return "all" if limit is None or limit == "all" else math.ceil(limit * factor)


class Sampler:
    """Draws samples of a federation's users and test examples. Each is a part of every larger one."""

    def __init__(self, federation: Federation, options: DataOptions) -> None:
        self._federation, self._options, held_out = federation, options, federation.held_out
        self._may_count = held_out if held_out.any() else np.ones(len(federation), bool)
        self.eligible = np.flatnonzero(self._may_count & (federation.test_sizes >= options.min_test_examples))
        """The users who may be scored: those with enough test examples, and held out if any user is."""
        self._is_stratified = options.sampling == "all-users" and options.min_test_examples == 1
        self._strata = np.digitize(federation.train_sizes + federation.test_sizes, _STRATA) * self._is_stratified

    @cached_property
    def _sizes(self) -> Indices:
        """For each stratum, the number of users for whom its eligible ones stand."""
        users = np.flatnonzero(self._may_count) if self._is_stratified else self.eligible
        sizes, eligible = (np.bincount(self._strata[own], minlength=len(_STRATA) + 1) for own in (users, self.eligible))
        return np.asarray(sizes * (eligible > 0))

    @property
    def represented(self) -> int:
        """The number of users for whom a sample stands."""
        return int(self._sizes.sum())

    @property
    def examples(self) -> int:
        """The number of test examples of all who may be scored."""
        return int(self._federation.test_sizes[self.eligible].sum())

    @cached_property
    def _order(self) -> Indices:
        """The eligible users, in the order in which they are drawn."""
        names = self._federation.names(self.eligible)
        users = self.eligible[shuffled_order(self._options.split_seed, "scored users", names)]
        strata, turns = self._strata[users], np.zeros(len(users))
        for stratum in np.unique(strata):
            turns[strata == stratum] = np.arange((strata == stratum).sum()) / self._sizes[stratum] ** _ALLOCATION
        return users[np.argsort(turns, kind="stable")]

    def sample(self, scale: int = 1) -> Sample:
        """Return the sample within the options' limits times `scale`, which is a power of two."""
        if not len(self.eligible):
            who = "held-out user" if self._federation.held_out.any() else "user"
            most, least = int(self._federation.test_sizes[self._may_count].max()), self._options.min_test_examples
            fix = f"Give --min-test-examples {most} or less." if most else "A split needs more examples."
            raise InputError(f"No {who} has {least} or more test examples; the most is {most}. {fix}")
        options, smaller = self._options, self.sample(scale // 2) if scale > 1 else None
        count = len(self.eligible) if options.users == "all" else min(options.users, len(self.eligible))
        users = np.sort(self._order[: count * scale]) if count * scale < len(self.eligible) else self.eligible
        # Each user's own limit grows only once there are no more users.
        view = self._federation.capped(test=scaled(options.max_test_examples, scale * count / len(users)))
        least = int(smaller.federation.test_sizes[smaller.users].max()) if smaller else 1
        return Sample(view, users, self._weights(users)).within(scaled(options.test_budget, scale), least)

    def whole(self) -> Sample:
        """Return all test examples of all who may be scored."""
        return Sample(self._federation, self.eligible, self._weights(self.eligible))

    def _weights(self, users: Indices) -> Floats | None:
        strata = self._strata[users]
        weights = self._sizes[strata] / np.bincount(strata)[strata]
        return weights if np.ptp(weights) else None
