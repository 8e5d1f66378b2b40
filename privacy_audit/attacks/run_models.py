"""A run's saved models as victims: what each of them trained on, and its training run again under observation.

A `Victim` is the attacker's only access to a model: texts go in, and class probabilities come out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy.special import softmax
from torch import Tensor

from baselines_fl.client.trainer import drawn_rows, round_sizes
from baselines_fl.config.job import Cohorts, first_users, population, training_view
from baselines_fl.config.options import CentralOptions, FedAvgOptions, RidgeOptions
from baselines_fl.methods import federated, ridge
from baselines_fl.models.learner import Learner, ModelSpec, predict
from baselines_fl.models.public_model import PublicModel
from baselines_fl.server.round_runner import ServerObserver
from baselines_fl.sites import Sites
from baselines_fl.trained_model import TrainedModel
from leaf_data.access import Access
from leaf_data.arrays import Indices, owners, run_starts
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.federation.user_lists import users_digest
from privacy_audit import defences
from privacy_audit.data_split import Parts, Records, capped, distinct, text_key
from privacy_audit.options import AuditOptions
from privacy_audit.results import VictimResult
from reports.statistics.uncertainty import Measured
from reports.store.results import MethodResult
from silo_core.context import Context
from silo_core.errors import InputError
from silo_core.metrics import Floats
from silo_core.privacy import Ledger
from silo_core.seeds import generator


@dataclass(frozen=True)
class Victim:
    """A model under attack, as a function from texts to class probabilities."""

    name: str
    probabilities: Callable[[Sequence[str]], Floats]
    level: str | None = None
    """The privacy level of the method that trained it, if it comes from a run."""
    epsilon: float | None = None

    def answers(self, texts: Sequence[str], defence: str, seed: int) -> Floats:
        """Return the class probabilities that an attacker gets for the texts, as the defence changes them."""
        return defences.apply(defence, self.probabilities(texts), generator(seed, "defence", defence))

    def result(self, accuracy: Measured) -> VictimResult:
        """Return its entry in the audit, with this accuracy and no membership results yet."""
        value, ci95 = accuracy.value, accuracy.interval()
        return VictimResult(name=self.name, accuracy=value, accuracy_ci95=ci95, level=self.level, epsilon=self.epsilon)


class TrainingSet(NamedTuple):
    """The examples and users that a model trained on, and comparable users that it did not train on."""

    rows: Indices
    """Row numbers of the examples that the model could train on, sorted by user."""
    members: Indices
    """The users who trained."""
    outsiders: Indices
    """Users who did not train only by chance: they were held out, or never sampled."""


@dataclass(frozen=True)
class SavedModel:
    """A method of a run, with its options and the model that was scored."""

    result: MethodResult
    options: FedAvgOptions | RidgeOptions | CentralOptions
    model: TrainedModel
    federation: Federation

    @property
    def name(self) -> str:
        """Its name in the run."""
        return self.result.name

    @property
    def spec(self) -> ModelSpec:
        """The specification of its model."""
        return self.model.public.spec

    @property
    def learner(self) -> Learner:
        """Its model, with the shared weights."""
        return self.model.learner

    @property
    def of_its_sites(self) -> FedAvgOptions | None:
        """The options under which users took part, or None if their data was pooled."""
        if isinstance(self.options, CentralOptions):
            return None
        return self.options.of_the_sum() if isinstance(self.options, RidgeOptions) else self.options

    @property
    def view(self) -> Federation:
        """The examples that it trains on, if their user takes part."""
        if options := self.of_its_sites:
            return training_view(self.federation, options)
        return self.federation.shared().capped(train=self.options.max_examples)

    def public(self, context: Context) -> PublicModel:
        """Return its model as it was before training."""
        return replace(self.model.public, context=context)

    @cached_property
    def trained_on(self) -> TrainingSet:
        """What it trained on, found by sampling its cohorts again with the run's seed.

        With a secret seed the cohorts are unknown, so every user who could have been sampled counts as a member.
        """
        view, details, seed = self.view, self.result.details, self.spec.seed
        if options := self.of_its_sites:
            if options.without and users_digest(Path(options.without)) != details["without"]:
                raise InputError(f"{options.without} has changed since {self.name} ran, so its members are not known.")
            options = options.model_copy(update={"rounds": details.get("destroyed_in_round", options.rounds)})
            members = Cohorts(view, options, seed).everyone(answering=True)
            # Users who opt out are no outsiders, since they may differ from the members.
            eligible = population(view, FedAvgOptions(without=options.without), seed)
        else:
            eligible = view.population
            members = first_users(view, eligible, getattr(self.options, "train_users", "all"), seed)
        held_out = np.flatnonzero(self.federation.held_out & (view.train_sizes > 0))
        return TrainingSet(view.train_rows(members), members, np.union1d(np.setdiff1d(eligible, members), held_out))


def victim(model: SavedModel) -> Victim:
    """Wrap a saved text classifier as a victim that answers with probabilities."""

    def probabilities(texts: Sequence[str]) -> Floats:
        scores = predict(model.learner, Examples(pa.table({"text": list(texts)})))[1]
        if scores is None or not np.isfinite(scores.max(axis=1)).all():
            raise InputError(f"The model of {model.name} gives no probabilities. Leave it out with --methods.")
        return np.asarray(softmax(scores.astype(np.float64), axis=1))

    return Victim(model.name, probabilities, model.result.privacy, model.result.epsilon)


@dataclass(frozen=True)
class AuditedRun:
    """A finished run with its data, its test examples and the models to audit."""

    name: str
    demo: bool
    federation: Federation
    tests: Examples
    models: Sequence[SavedModel]

    @cached_property
    def _records(self) -> Records:
        return Records.of(self.federation.examples, self.federation.classes)

    def parts(self, models: Sequence[SavedModel], options: AuditOptions) -> Parts:
        """Split the texts of a classification run for extraction and attribute inference.

        The victim part is what all `models` trained on, from half of the users. The auxiliary part is what none of
        them trained on, from the other users.
        """
        records, examples = self._records, self.federation.examples

        def sample(mask: np.ndarray, limit: int | str, taken: frozenset[str] = frozenset()) -> Records:
            rows = np.flatnonzero(mask)
            rows = rows[distinct([records.texts[row] for row in rows], options.seed, taken)]
            return records.take(rows[: capped(len(rows), limit)])

        users = owners(run_starts(examples.table["user"]))
        times_trained = np.bincount(np.concatenate([model.trained_on.rows for model in models]), minlength=len(records))
        is_member = np.isin(users, np.concatenate([model.trained_on.members for model in models]))
        in_half = generator(options.seed, "audit halves").permutation(len(self.federation)) % 2 == 0
        victim_side = in_half[users] & is_member
        test = sample(np.isin(examples.column("row"), self.tests.column("row")), options.test_examples)
        tested = frozenset(map(text_key, test.texts))
        seen = frozenset(text_key(records.texts[row]) for row in np.flatnonzero(times_trained))
        victim_part = sample(victim_side & (times_trained == len(models)), options.victim_examples, tested)
        auxiliary = sample(~victim_side & (times_trained == 0), options.victim_examples, seen | tested)
        return Parts(victim_part, auxiliary, test)


class Replay:
    """A federated method's fitting, to run again. The run's seed gives the same cohorts, or replaces a secret one."""

    def __init__(self, model: SavedModel, access: Access, context: Context) -> None:
        self.public, self._seed = model.public(replace(context, name=f"{model.name}: training again")), context.seed
        self.ridge = model.options if isinstance(model.options, RidgeOptions) else None
        """Its options, if it is ridge regression and has no rounds."""
        options = model.of_its_sites
        assert options
        rate = model.result.details.get("tuned_learning_rate", options.learning_rate)
        self.options = options.model_copy(update={"learning_rate": rate, "tune": False, "secret_seed": False})
        access = access.with_ledger(Ledger())
        access.repeats_selection = "class_selection_noise" in model.result.details
        self.sites = Sites(access, self.options, self.public.context, self.public)
        width = model.learner.weights()["linear.weight"].shape[1] if self.ridge else 0
        self.statistic = ridge.statistic_for(self.sites, self.ridge, width) if self.ridge else None
        self.sizes = round_sizes(self.sites.federation, self.options)
        """How many examples each user trains on in a round."""
        self._saved = model.model.weights

    def start(self) -> Tensor:
        """Return the weights before the first round."""
        if self.public.spec.options.frozen:
            return torch.zeros_like(self._saved, device=self.public.context.device)
        return self.public.learner().flat()

    def examples(self, user: int, round_number: int) -> Examples:
        """Return the examples that a user trains on in a round, in random order."""
        federation = self.sites.federation
        rows, _ = drawn_rows(federation, self._seed, user, federation.names([user])[0], round_number, self.sizes[user])
        return federation.examples.take(rows)

    def run(self, observer: ServerObserver) -> TrainedModel:
        """Fit the method as its run did, and return the model."""
        self.sites.roles.observer = observer
        with self.sites:
            if self.ridge:
                return ridge.fit(self.sites, self.ridge, self.public)
            return federated.fit(self.sites, self.options, "", lambda number, predict: None)
