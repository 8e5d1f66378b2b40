"""Privacy levels, and the ledger from which a result's level is derived."""

from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any


class Privacy(StrEnum):
    """The privacy levels, from the most private to the least."""

    LOCAL = "local"
    FEDERATED_DP = "federated-dp"
    FEDERATED = "federated"
    POOLED = "pooled"
    REMOTE = "remote"


MEANINGS = {
    Privacy.LOCAL: "a user's answers depend only on their own data, public models and the class list",
    Privacy.FEDERATED_DP: "model updates leave the device, under differential privacy for each user or each record",
    Privacy.FEDERATED: "model updates leave the device",
    Privacy.POOLED: "other users' raw data is used",
    Privacy.REMOTE: "prompts go to a server that is not on this machine",
}


@dataclass(frozen=True, eq=False)
class PrivateRelease:
    """Something that the server learnt under differential privacy (DP)."""

    event: Any
    """The mechanism, as a `DpEvent` of the library dp-accounting."""
    delta: float
    replacement: bool
    """Whether neighbouring data sets differ by replacing a user, and not by adding or removing one."""
    grid: float
    """The accountant's step of privacy loss. It rounds upwards, so a coarser step only overstates epsilon."""
    risk: float = 0.0
    """The part of `delta` that is spent outside the event: the chance that a threshold lets one user's label pass."""
    is_seeded: bool = False
    """Whether the noise follows from the run's seed. It can then be subtracted, and only simulates DP."""


def accountant(replacement: bool, grid: float) -> Any:
    """Return a new privacy loss distribution (PLD) accountant of dp-accounting."""
    from dp_accounting import NeighboringRelation, pld

    relation = NeighboringRelation.REPLACE_ONE if replacement else NeighboringRelation.ADD_OR_REMOVE_ONE
    return pld.PLDAccountant(relation, value_discretization_interval=grid)


@lru_cache
def compose(releases: tuple[PrivateRelease, ...]) -> tuple[float, float]:
    """Return the (epsilon, delta) of all these releases together, at the smallest delta among them."""
    total = accountant(any(release.replacement for release in releases), min(release.grid for release in releases))
    for release in releases:
        total.compose(release.event)
    delta = min(release.delta for release in releases)
    return float(total.get_epsilon(delta - sum(release.risk for release in releases))), delta


class Ledger:
    """The record of what one method did with users' data, from which its privacy level and epsilon follow."""

    def __init__(self) -> None:
        self._recorded = {Privacy.LOCAL}
        self._levels_of_parts: set[Privacy] = set()
        self._parts: list[Ledger] = []
        self._is_accounted = False
        self.releases: list[PrivateRelease] = []
        self.sums = 0
        """How many federated sums were begun, those of the wrapping method included. It numbers their seeds."""
        self.upload_bytes: Any = 0
        """What each user sent for federated sums, as an array, once there was such a sum."""
        self.participant_upload_bytes = 0.0
        """What a user who takes part in each of those sums sends."""
        self.download_bytes: Any = 0
        """What each user received for those sums: the keys of secure aggregation."""
        self.sent_single_updates = False
        """Whether any federated use was without secure aggregation."""
        self.is_random = False
        """Whether what it learnt from other users depends on the seed: on who was drawn, on noise or on training."""
        self.public_classes: set[str] | None = None
        """The classes that a model may name under DP, once a noisy count of users has chosen them."""

    def record(self, level: Privacy) -> None:
        """Note one use of users' data."""
        self._recorded.add(level)

    def account(self, release: PrivateRelease) -> None:
        """Note the DP mechanism that protected a federated use."""
        self.releases.append(release)
        self._is_accounted = True

    def include(self, part: "Ledger") -> None:
        """Add everything that an inner method did. Its fitting counts once, however often it predicts."""
        self._levels_of_parts.add(part.level)
        if part in self._parts:
            return
        self._parts.append(part)
        self.releases += part.releases
        self.sums = max(self.sums, part.sums)
        self.upload_bytes += part.upload_bytes
        self.participant_upload_bytes += part.participant_upload_bytes
        self.download_bytes += part.download_bytes
        self.sent_single_updates |= part.sent_single_updates
        self.is_random |= part.is_random
        if part.public_classes is not None:
            self.public_classes = part.public_classes | (self.public_classes or set())

    @property
    def has_seeded_noise(self) -> bool:
        """Whether some noise follows from the run's seed, so that it protects no model."""
        return any(release.is_seeded for release in self.releases)

    @property
    def spent(self) -> tuple[float, float] | None:
        """The (epsilon, delta) of all its releases. None without any, or if data also left without DP."""
        return compose(tuple(self.releases)) if self.level == Privacy.FEDERATED_DP else None

    @property
    def is_secure(self) -> bool:
        """Whether the method is federated, and the server saw only sums."""
        return self.level in {Privacy.FEDERATED, Privacy.FEDERATED_DP} and not self.sent_single_updates

    @property
    def is_itself_local(self) -> bool:
        """Whether the method used no other user's data and sent none away, apart from what its inner methods did."""
        return self._recorded == {Privacy.LOCAL}

    @property
    def level(self) -> Privacy:
        """The least private use. A claim of DP with no accounted mechanism counts as plain `federated`."""
        levels = self._recorded | self._levels_of_parts
        if Privacy.FEDERATED_DP in self._recorded and not self._is_accounted:
            levels.add(Privacy.FEDERATED)
        return max(levels, key=list(Privacy).index)
