"""Measure epsilon with canaries: users who send a fixed direction, which the attacker looks for in the model.

Each canary is in the training with probability 1/2. Under (ε, δ)-DP, guesses about which are can be right only so
often. The bound is the largest ε that so many right guesses rule out (Steinke, Nasr and Jagielski 2023, Corollary 5.4).

Canaries take the places of some real users, so they are drawn, clipped and covered by noise as any client is that sends
an update. They send far more than the clip allows, so that a missing clip shows as well as missing noise. They do not
test ghost clipping, with which the simulation clips users who share a backward pass.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom
from torch import Tensor

from baselines_fl.server.round_runner import ServerObserver
from baselines_fl.steps.accounting import Budget
from baselines_fl.steps.differential_privacy import clip_bound
from leaf_data.access import Access
from leaf_data.arrays import Indices
from privacy_audit.attacks.run_models import Replay, SavedModel
from reports.store.audit import MeasuredEpsilon
from silo_core.context import Context
from silo_core.errors import InputError
from silo_core.metrics import Floats
from silo_core.seeds import generator

_GUESSES = (25, 100, 400, 1600)
"""How many of the highest scores are guessed to be included. Each is also tried with as many of the lowest."""
_LARGEST_EPSILON, _MOST_CANARIES, _TIMES_THE_CLIP = 30.0, 5000, 100
_LEAST_BOUND = 1e-3
"""Rounds whose clip has fallen below this share of the first are not scored: rounding hides the model's change."""


def lower_bound(canaries: int, guesses: int, right: int, delta: float, error: float = 0.05) -> float:
    """Return a bound that is above the true epsilon with a probability of at most `error`."""

    def excess(epsilon: float) -> float:
        """Return an upper bound on the chance of at least so many right guesses under this epsilon, minus `error`."""
        chance, fewer = expit(epsilon), np.arange(1, right + 1)
        just_below = np.cumsum(binom.pmf(right - fewer, guesses, chance)) / fewer
        return float(binom.sf(right - 1, guesses, chance) + 2 * canaries * delta * just_below.max(initial=0)) - error

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, _LARGEST_EPSILON))


class Bound(NamedTuple):
    """The best bound from some scores, with the guesses that gave it."""

    epsilon: float
    guesses: int
    right: int


def from_scores(scores: Floats, is_included: np.ndarray, delta: float) -> Bound:
    """Return the 95% bound from a score for each canary, which is higher if it seems included.

    Several numbers of guesses are tried. They share the 5% of error (Bonferroni), so the best may be taken.
    """
    count, ranked = len(scores), is_included[np.argsort(-scores, kind="stable")]
    sizes = sorted({min(size, count // 2) for size in _GUESSES})
    plans = [(size, lowest) for size in sizes for lowest in (0, size)]
    error, bounds = 0.05 / len(plans), []
    for highest, lowest in plans:
        right = int(ranked[:highest].sum() + (~ranked[count - lowest :]).sum())
        bounds.append(Bound(lower_bound(count, highest + lowest, right, delta, error), highest + lowest, right))
    return max(bounds, key=lambda bound: bound.epsilon)


class Canaries:
    """The canary users, and the evidence that each was in the training.

    Each has random signs on weights of its own, so the directions are orthogonal, and no canary hides another.
    """

    def __init__(self, population: Indices, weights: int, budget: Budget, seed: int) -> None:
        random, count = generator(seed, "canaries"), min(_MOST_CANARIES, len(population), weights)
        self.numbers = {int(user): number for number, user in enumerate(random.permutation(population)[:count])}
        self.is_included = random.random(count) < 0.5
        self._weights, self._budget, each = weights, budget, weights // count
        self._places = random.permutation(weights)[: count * each].reshape(count, each)
        self._values = (random.choice([-1, 1], self._places.shape) / np.sqrt(each)).astype(np.float32)
        self.scores: Floats = np.zeros(count)
        self.ideal_scores: Floats = np.zeros(count)
        """The scores of an attacker who sees every update. Even that one knows nothing of a canary who never sent."""

    def update(self, user: int, clip: Callable[[int], float], round_number: int) -> Tensor:
        """Return what a canary sends. One that is left out sends zeros, which adds as little as its absence would.

        If epsilon is for replacing a user, it sends the opposite direction.
        """
        number, update = self.numbers[user], np.zeros(self._weights, np.float32)
        sign = 1 if self.is_included[number] else -1 if self._budget.replacement else 0
        self.ideal_scores[number] = sign
        update[self._places[number]] = sign * _TIMES_THE_CLIP * clip(round_number) * self._values[number]
        return torch.from_numpy(update)

    def look(self, total: Tensor) -> None:
        """Add the evidence of one round, given its noisy sum in units of the clip.

        Along a canary's direction the sum has the mean 1 if it was included and drawn, and 0 otherwise. The evidence is
        the log-likelihood ratio of being included. A server's optimiser, or canaries that send the opposite direction,
        make that only a rough ratio. The bound holds for any score.
        """
        along = (total.cpu().numpy()[self._places] * self._values).sum(axis=1, dtype=np.float64)
        rate, if_drawn = self._budget.sampling_rate, (along - 0.5) / self._budget.multiplier**2
        self.scores += if_drawn if rate == 1 else np.logaddexp(np.log1p(-rate), np.log(rate) + if_drawn)


def measure_epsilon(model: SavedModel, access: Access, context: Context, seed: int) -> MeasuredEpsilon:
    """Train a private model once more, with canaries, and return the lower bound beside the accountant's."""
    replay = Replay(model, access, context)
    budget, roles = replay.sites.budget, replay.sites.roles
    if not budget or not math.isclose(budget.multiplier, model.result.details["noise_multiplier"], rel_tol=0.01):
        # The audit would vouch for another mechanism.
        raise InputError(f"{model.name} was trained with other noise than this Silobench adds. Run it again first.")
    clip, before = partial(clip_bound, replay.options), replay.start()
    size = len(replay.statistic) if replay.statistic else len(before)
    canaries = Canaries(np.setdiff1d(roles.cohorts.population, roles.attackers), size, budget, seed)
    sending = {user: partial(canaries.update, user, clip) for user in canaries.numbers}

    def after_round(number: int, weights: Tensor) -> None:
        nonlocal before
        if clip(number) >= _LEAST_BOUND * clip(1):
            canaries.look((weights - before) * (roles.cohorts.size / clip(number)))
        before = weights.clone()

    if replay.ridge:  # the real users send zeros: DP allows an attacker who knows them, and subtracts them
        roles.observer, zeros = ServerObserver(canaries=sending), torch.zeros(size)
        canaries.look(replay.sites.sum(lambda examples: zeros)[0] / clip(1))
    else:
        replay.run(ServerObserver(after_round=after_round, canaries=sending))
    delta = model.result.details["delta"]
    bound = from_scores(canaries.scores, canaries.is_included, delta)
    return MeasuredEpsilon(
        signature=model.result.signature,
        seed=seed,
        lower_bound=bound.epsilon,
        claimed=model.result.epsilon or 0.0,
        delta=delta,
        highest_possible=from_scores(canaries.ideal_scores, canaries.is_included, delta).epsilon,
        canaries=len(canaries.numbers),
        guesses=bound.guesses,
        right=bound.right,
    )
