"""The privacy budget of DP-FedAvg (McMahan et al. 2018), by dp-accounting's PLD accountant.

A round is a Gaussian mechanism on a Poisson sample. By default, neighbouring data sets differ by adding or removing one
user. With `train_users` or --holdout-users, the users who may train have a fixed number, so another takes the place of
one who is removed. Neighbouring data sets then differ by replacing one user, which needs more noise.

A federated sum may protect one record instead. Drawing users does not hide a record, so it then saves no noise.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from baselines_fl.config.options import FedAvgOptions, SumOptions
from leaf_data.arrays import Indices
from leaf_data.federation.federation import Federation
from silo_core.errors import InputError
from silo_core.other_sites import ALONE, OtherSites
from silo_core.privacy import PrivateRelease, accountant, compose

_COUNTS_SHARE = 0.1
"""The share of epsilon for which the noise on the class counts is calibrated."""
_SELECTION_SHARES, _SELECTION_USERS = (0.5, 0.1), 1 / 200
"""The noise that selects classes is a share of the number of users, within what these shares of epsilon allow."""
_SELECTION_RISK = 0.1
"""The share of delta for the chance that a class of a single user is selected."""
_TOLERANCE = 1e-3
_MIN_MULTIPLIER = 0.1


@dataclass(frozen=True)
class Budget:
    """The noise and sampling of a private training, from which its epsilon follows."""

    sampling_rate: float
    """The probability that a user is drawn in a round."""
    delta: float
    grid: float
    """The accountant's step of privacy loss. It rounds upwards, so a coarser one only overstates epsilon."""
    multiplier: float = 0.0
    """The noise multiplier: the noise's standard deviation divided by the clipping bound."""
    counts_noise: float | None = None
    """The standard deviation of the noise on the class counts, which are released once, if at all."""
    replacement: bool = False
    """Whether removing a user from the data can bring another user into the training."""
    selection_noise: float | None = None
    """The standard deviation of the noise on each class's number of users, if that selects the public classes."""
    is_seeded: bool = False
    protects_records: bool = False
    sites: int = 1
    """The number of real sites that each add a share of the noise."""

    @property
    def share(self) -> "Budget":
        """The noise that one site adds. A site can subtract its own, so that of the others must be enough.

        Seeded noise is the same at every site, and adds up to that of a simulation.
        """
        divisor = self.sites if self.is_seeded else max(1, self.sites - 1) ** 0.5
        counts_noise = self.counts_noise and self.counts_noise / divisor
        return replace(self, multiplier=self.multiplier / divisor, counts_noise=counts_noise)

    @property
    def total_multiplier(self) -> float:
        """The noise multiplier of all sites' shares together."""
        return self.multiplier if self.is_seeded else float(self.share.multiplier * self.sites**0.5)

    @property
    def selection_risk(self) -> float:
        """The chance with which a class that one user alone has may be selected."""
        return _SELECTION_RISK * self.delta if self.selection_noise else 0.0

    def release(self, rounds: int) -> PrivateRelease:
        """Return what so many rounds, and the class counts if any, give away, for the privacy ledger."""
        import dp_accounting

        one_round = dp_accounting.GaussianDpEvent(self.multiplier)
        if self.sampling_rate < 1:  # without sampling the accountant composes Gaussians exactly, and far faster
            one_round = dp_accounting.PoissonSampledDpEvent(self.sampling_rate, one_round)
        events = [dp_accounting.SelfComposedDpEvent(one_round, rounds)]
        events += [dp_accounting.GaussianDpEvent(noise) for noise in (self.counts_noise, self.selection_noise) if noise]
        event = dp_accounting.ComposedDpEvent(events)
        return PrivateRelease(event, self.delta, self.replacement, self.grid, self.selection_risk, self.is_seeded)

    def details(self, has_made_users: bool) -> dict[str, Any]:
        """Return what a result stores about the noise, and about whom it protects."""
        details = {
            "delta": self.delta,
            "noise_multiplier": self.multiplier,
            "sampling_rate": self.sampling_rate,
            "protected_unit": "record" if self.protects_records else "made user" if has_made_users else "user",
            "neighbouring": "replace one" if self.replacement else "add or remove one",
        }
        noises = {"class_counts_noise": self.counts_noise, "class_selection_noise": self.selection_noise}
        return details | {name: noise for name, noise in noises.items() if noise}

    def spent(self, rounds: int) -> float:
        """Return the epsilon after so many rounds."""
        return compose((self.release(rounds),))[0]


def count_units(options: FedAvgOptions, federation: Federation, users: Indices, others: OtherSites = ALONE) -> int:
    """Return how many users, or records of theirs, DP protects. Refuse a delta that is too large for so many."""
    unit = "record" if options.protects_records else "user"
    units = int(federation.train_sizes[users].sum()) if options.protects_records else len(users)
    if options.private:
        units = round(float(others.total(f"the number of {unit}s", units)))
    if options.delta and options.delta * units >= 1:
        reason = f"A larger delta permits revealing a {unit}'s data."
        raise InputError(f"delta must be below 1/{units:,} (1 / number of {unit}s). {reason}")
    return units


def budget(
    options: FedAvgOptions, users: int, has_holdout: bool = False, selects_classes: bool = False
) -> Budget | None:
    """Return the budget with the least noise that meets `epsilon`, or None without DP. `users` counts as public.

    If records are protected, it is their number. With `selects_classes`, the budget includes the noisy count that
    chooses a released model's classes.
    """
    if options.epsilon is None:
        return None
    delta, sampling_rate = options.delta or min(1e-5, 0.1 / users), min(1.0, options.cohort / users)
    # `users` is counted after the limit `train_users`. If it reaches that limit, removing one user lets another in.
    replacement = has_holdout or options.train_users == users
    if options.protects_records:
        sampling_rate, replacement = 1.0, options.max_examples != "all"
    with_counts = options.class_weights == "balanced" and not isinstance(options, SumOptions)  # a sum includes them
    selection = _SELECTION_USERS * users if selects_classes else None
    grid = options.epsilon * min(1e-3, 0.02 / options.rounds**0.5)
    noiseless = Budget(sampling_rate, delta, grid, replacement=replacement)
    found = _calibrated(noiseless, options.epsilon, options.rounds, with_counts, selection)
    return replace(found, is_seeded=not options.secret_seed, protects_records=options.protects_records)


@lru_cache
def _calibrated(noiseless: Budget, epsilon: float, rounds: int, with_counts: bool, selection: float | None) -> Budget:
    import dp_accounting
    from dp_accounting import rdp

    delta, replacement = noiseless.delta, noiseless.replacement

    def noise_for(share: float) -> float:
        # If a user is replaced, one user's part is taken away and another's is added.
        return float(dp_accounting.get_sigma_gaussian(share * epsilon, delta)) * (2 if replacement else 1)

    counts_noise = noise_for(_COUNTS_SHARE) if with_counts else None
    if selection:
        least, most = map(noise_for, _SELECTION_SHARES)
        selection = min(max(selection, least), most)

    def with_noise(multiplier: float) -> Budget:
        return replace(noiseless, multiplier=multiplier, counts_noise=counts_noise, selection_noise=selection)

    def event(multiplier: float) -> Any:
        return with_noise(multiplier).release(rounds).event

    # Rényi accounting is quick and a little loose. Starting from its answer spares the PLD accountant
    # the tiny multipliers, for which it would need gigabytes.
    orders = [*range(2, 32), *(2**power for power in range(5, 14))]
    high = dp_accounting.calibrate_dp_mechanism(
        lambda: rdp.RdpAccountant(orders), event, epsilon, delta, dp_accounting.LowerEndpointAndGuess(0.05, 1.0)
    )
    low = high
    while with_noise(high).spent(rounds) > epsilon:
        high *= 1.3
    while with_noise(low).spent(rounds) <= epsilon:
        if low < _MIN_MULTIPLIER:
            return with_noise(low)
        low /= 1.3
    left = delta - with_noise(low).selection_risk
    bracket = dp_accounting.ExplicitBracketInterval(low, high)
    multiplier = dp_accounting.calibrate_dp_mechanism(
        lambda: accountant(replacement, noiseless.grid), event, epsilon, left, bracket, tol=_TOLERANCE * low
    )
    return with_noise(float(multiplier))
