"""A federated training job: settings and paths from which any process can do its part, and who trains in each round."""

import math
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from baselines_fl.config.options import FedAvgOptions, SumOptions, TrainingOptions
from leaf_data.arrays import Indices
from leaf_data.federation.federation import Cap, Federation
from leaf_data.federation.user_lists import read_users
from prompts.template import Template
from silo_core.context import Context
from silo_core.errors import InputError
from silo_core.seeds import derive, generator, shuffled_order
from silo_core.storage.cache import digest
from table_models.encoding import Encoding


def decay(options: TrainingOptions, done: int, total: int) -> float:
    """Return the share of the learning rate that is left after `done` of `total` rounds or steps."""
    return 1.0 if options.schedule == "constant" else (1 + math.cos(math.pi * done / total)) / 2


def training_view(federation: Federation, options: FedAvgOptions) -> Federation:
    """Return the examples that users train on. Under DP, no user's examples may depend on another user's."""
    return (federation if options.private else federation.shared()).capped(train=options.max_examples)


class Job(BaseModel, frozen=True):
    """Everything that the server and the clients need to know about one federated training."""

    federation: Path
    options: FedAvgOptions
    context: Context
    pretrained: Path | None = None
    """The folder of the pretrained model, of the public vocabulary, or of a frozen encoder's embeddings."""
    class_weights: list[float] | None = None
    template: Template | None = None
    """The task's prompt template, if the model family uses one."""
    encoding: Encoding | None = None
    rate_factors: tuple[float, ...] = ()
    """If given, one head is trained for each of these multiples of the learning rate, all in the same rounds."""

    @property
    def checkpoints(self) -> str | None:
        """The folder for this job's checkpoints, if any. Each tuning trial has its own."""
        folder, options = self.context.checkpoints, self.options
        name = digest([self.federation.name, options.rounds, options.learning_rate, self.rate_factors])
        return folder and str(Path(folder, name))

    def open_federation(self) -> Federation:
        """Return the users' examples as training sees them."""
        return training_view(Federation(self.federation), self.options)

    def changed(self, **options: object) -> "Job":
        """Return a copy of the job with these options replaced."""
        return self.model_copy(update={"options": self.options.model_copy(update=options)})

    def learning_rate(self, round_number: int) -> float:
        """Return the clients' learning rate in a round. The first round is 1."""
        return self.options.learning_rate * decay(self.options, round_number - 1, self.options.rounds)


def generators(options: FedAvgOptions, seed: int, secret: int | None = None) -> Callable[..., np.random.Generator]:
    """Return the server's random generator for each purpose and round. A new secret seed exists only inside it."""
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
    most = (options.simulated_users or "all") if isinstance(options, SumOptions) else options.train_users
    return first_users(federation, users, most, seed)


def first_users(federation: Federation, users: Indices, most: Cap, seed: int) -> Indices:
    """Return `most` of these users, in the seeded order that every method with `train_users` uses."""
    if most == "all" or most >= len(users):
        return users
    return np.sort(users[shuffled_order(seed, "training users", federation.names(users))[:most]])


class Cohorts:
    """The cohort of each round: the users who are drawn to train in it. It does not depend on earlier rounds."""

    def __init__(self, federation: Federation, options: FedAvgOptions, seed: int) -> None:
        self.population = population(federation, options, seed)
        self.size = min(options.cohort, len(self.population))
        """The number of users in a round. Under DP it is the expected number."""
        self.sampling_rate = self.size / len(self.population)
        self.is_poisson = options.private or isinstance(options, SumOptions)
        """Whether each user is drawn independently of the others (Poisson sampling), as DP needs."""
        self.generators, self.options = generators(options, seed), options

    def __call__(self, round_number: int) -> list[int]:
        """Return a round's cohort, sorted."""
        random, users = self.generators("cohort", round_number), len(self.population)
        # A binomial size and then a uniform draw is Poisson sampling, without a random number for each user.
        size = random.binomial(users, self.sampling_rate) if self.is_poisson else self.size
        return sorted(self.population[random.choice(users, size, replace=False)].tolist())

    def answering(self, round_number: int, cohort: list[int]) -> list[int]:
        """Return the users of a cohort who do not drop out."""
        if not self.options.dropouts:
            return cohort
        stays = self.generators("dropouts", round_number).random(len(cohort)) >= self.options.dropouts
        return [user for user, staying in zip(cohort, stays, strict=True) if staying]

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
