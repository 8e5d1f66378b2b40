"""Which users take part in a round. That depends only on the seed and the round, not on earlier rounds."""

import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from baselines_fl.config.options import FedAvgOptions
from leaf_data.federation.federation import Cap, Federation
from leaf_data.federation.user_lists import read_users
from leaf_data.grouping import Indices
from silo_core.errors import InputError
from silo_core.seeds import derive, generator, shuffled_order

Generators = Callable[[str, int], np.random.Generator]
"""A function that returns a random generator for a purpose and a round."""


def generators(options: FedAvgOptions, seed: int, secret: int | None = None) -> Generators:
    """Return the server's source of randomness. A new secret seed exists only inside the returned function."""
    if not options.secret_seed:
        return partial(generator, seed)
    entropy = secret or secrets.randbits(128)
    return lambda purpose, number: np.random.default_rng([entropy, derive(0, purpose, number)])


def population(federation: Federation, options: FedAvgOptions, seed: int) -> Indices:
    """Return the users who can be drawn. A smaller `train_users` gives a subset of a larger one's users."""
    users = federation.population
    if options.without is not None:
        users = users[~np.isin(federation.names(users), read_users(Path(options.without)))]
    if not len(users):
        raise InputError("No user who takes part has a training example.")
    return first_users(federation, users, options.most_users, seed)


def first_users(federation: Federation, users: Indices, most: Cap, seed: int) -> Indices:
    """Return `most` of these users, in the seeded order that every method with `train_users` uses."""
    if most == "all" or most >= len(users):
        return users
    return np.sort(users[shuffled_order(seed, "training users", federation.names(users))[:most]])


class Cohorts:
    """The cohort of each round: the users who are drawn to train in it."""

    def __init__(self, federation: Federation, options: FedAvgOptions, seed: int) -> None:
        self.population = population(federation, options, seed)
        self.size = min(options.cohort, len(self.population))
        """The number of users in a round. Under DP it is the expected number."""
        self.sampling_rate = self.size / len(self.population)
        self.generators, self.options = generators(options, seed), options

    def __call__(self, round_number: int) -> list[int]:
        """Return a round's cohort, sorted."""
        random, users = self.generators("cohort", round_number), len(self.population)
        # A binomial size and then a uniform draw is Poisson sampling, without a random number for each user.
        size = random.binomial(users, self.sampling_rate) if self.options.draws_independently else self.size
        return sorted(self.population[random.choice(users, size, replace=False)].tolist())

    def answering(self, round_number: int, cohort: list[int]) -> list[int]:
        """Return the users of a cohort who do not drop out."""
        if not self.options.dropouts:
            return cohort
        stays = self.generators("dropouts", round_number).random(len(cohort)) >= self.options.dropouts
        return [user for user, staying in zip(cohort, stays, strict=True) if staying]

    def chance_of_one_answer(self) -> float:
        """Return the probability that exactly one user answers in a round. It follows from public numbers alone."""
        users, chance = self.size, 1 - self.options.dropouts
        if self.options.draws_independently:
            users, chance = len(self.population), chance * self.sampling_rate
        return float(users * chance * (1 - chance) ** (users - 1))

    def everyone(self, answering: bool = False) -> Indices:
        """Return the users drawn in any round; with `answering`, only those who reply. With a secret seed, all."""
        if self.options.secret_seed:
            return self.population
        drawn: set[int] = set()
        for number in range(1, self.options.rounds + 1):
            drawn.update(self.answering(number, self(number)) if answering else self(number))
            if len(drawn) == len(self.population):
                break
        return np.array(sorted(drawn), np.intp)
