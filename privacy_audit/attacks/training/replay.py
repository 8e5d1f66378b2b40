"""Fit a federated method again, with an observer on the server. The same seed gives the same cohorts."""

from dataclasses import replace

import torch
from torch import Tensor

from baselines_fl.client.trainer import drawn_rows, round_sizes
from baselines_fl.config.options import RidgeOptions
from baselines_fl.methods import federated, ridge
from baselines_fl.server.round_runner import ServerObserver
from baselines_fl.sites import Sites
from baselines_fl.trained_model import TrainedModel
from leaf_data.access import Access
from leaf_data.examples import Examples
from privacy_audit.attacks.run_models import SavedModel
from silo_core.context import Context
from silo_core.privacy import Ledger


class Replay:
    """A method's fitting, ready to start. A secret seed is lost, so the run's seed takes its place."""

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

    def senders(self) -> dict[int, list[int]]:
        """Return the honest users who answer in each round."""
        cohorts, attackers = self.sites.roles.cohorts, set(self.sites.roles.attackers.tolist())
        rounds = range(1, self.options.rounds + 1)
        return {n: [user for user in cohorts.answering(n, cohorts(n)) if user not in attackers] for n in rounds}

    def examples(self, user: int, round_number: int) -> Examples:
        """Return the examples that a user trains on in a round, in random order."""
        federation = self.sites.federation
        rows, _ = drawn_rows(federation, self._seed, user, federation.names([user])[0], round_number, self.sizes[user])
        return federation.examples.take(rows)

    def start(self, model: SavedModel) -> Tensor:
        """Return the weights before the first round."""
        is_head = self.public.spec.options.frozen
        return (
            torch.zeros_like(model.model.weights, device=self.public.context.device)
            if is_head
            else self.public.learner().flat()
        )

    def run(self, observer: ServerObserver) -> TrainedModel:
        """Fit the method as its run did, and return the model."""
        self.sites.roles.observer = observer
        with self.sites:
            if self.ridge:
                return ridge.fit(self.sites, self.ridge, self.public)
            return federated.fit(self.sites, self.options, "", lambda number, predict: None)
