"""The sum of a statistic over all users, in one round through the update pipeline, with or without DP."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines_fl.config.job import training_view
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.server.cohorts import Cohorts
from baselines_fl.server.observer import NOBODY, Received, ServerObserver
from baselines_fl.server.secure_round import SecureRound, expected_key_bytes
from baselines_fl.steps import accounting, class_selection
from baselines_fl.steps.noise import NoisyMean
from baselines_fl.steps.pipeline import Pipeline
from baselines_fl.steps.step import StepContext, UpdateStep, Weighted
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from silo_core.errors import InputError, MethodError

_OPTIONS = {
    "epsilon",
    "delta",
    "clip",
    "secret_seed",
    "secure",
    "secure_range",
    "secure_corrupt",
    "secure_bits",
    "cohort",
    "max_examples",
    "top_k",
    "bits",
}
_Client = Callable[[int, StepContext], Tensor | bytes]
"""A function that returns what a user sends."""


class FederatedSum:
    """One sum, as `Assignment.federated_sum` documents it. Every client runs in this process.

    With `simulated_users`, the sum and its noise are those of a data set that has only so many of the users.
    """

    def __init__(
        self,
        access: Access,
        seed: int,
        given: dict[str, Any],
        steps: Sequence[UpdateStep] = (),
        simulated_users: int | None = None,
    ) -> None:
        if unknown := sorted(given.keys() - _OPTIONS):
            raise InputError(f"federated_sum has no option {unknown[0]}. It takes {', '.join(sorted(_OPTIONS))}.")
        options = FedAvgOptions.parse({"rounds": 1, "cohort": 2**62} | given, "federated_sum")
        options.check_combination()
        if options.private and options.clip is None:
            raise InputError(
                "federated_sum with epsilon needs clip, the largest norm that a user's statistic may have."
            )
        self._access, self._seed, self._options = access, seed, options
        self.federation = training_view(Federation(access.federate(options.private, options.secure)), options)
        limited = options.model_copy(update={"train_users": simulated_users or "all"})
        self.cohorts = Cohorts(self.federation, limited, seed, independently=True)
        self._pipeline = Pipeline(options, False, steps)
        accounting.check_delta(options.delta, users := len(self.cohorts.population))
        selects_classes = access.must_select_classes(options.secret_seed)
        self.budget = accounting.budget(options, users, self.federation.has_holdout, selects_classes)
        # The accountant assumes that each of a method's private sums has a cohort and noise of its own.
        access.ledger.sums += 1
        self._number = access.ledger.sums
        self.users = self.cohorts(self._number)
        """The users who send their statistic."""
        self.upload_bytes = 0.0
        """After `of`, what each of them sent."""

    def of(self, statistic: Callable[[Examples], Any], observer: ServerObserver = NOBODY) -> Tensor:
        """Return the sum of the statistic over `users`, and record its privacy and its bytes. Call this once."""
        federation, pipeline, ledger = self.federation, self._pipeline, self._access.ledger
        # The statistic of no examples gives the shape, without a look at anyone's data.
        empty = torch.as_tensor(statistic(federation.train([])), dtype=torch.float32)
        server = StepContext(1, "", torch.zeros(empty.numel()), self._seed, federation.kind, federation.classes)
        sent_bytes = np.zeros(len(federation))

        def sent_by(user: int, where: StepContext) -> Tensor | bytes:
            examples = pipeline.on_examples(federation.train([user]), where)
            value = torch.as_tensor(statistic(examples), dtype=torch.float32).cpu()
            sent = pipeline.on_client(value.flatten(), where)
            if sent is None or value.shape != empty.shape:
                shape = tuple(empty.shape)
                raise MethodError(f"the statistic of user {where.user!r} must be finite, of the shape {shape}")
            sent_bytes[user] = len(sent) if isinstance(sent, bytes) else sent.nbytes
            return sent

        updates = (self._secure_sum if self._options.secure else self._singles)(sent_by, server, observer)
        if self.budget:
            random = self.cohorts.generators("sum noise", self._number)
            total, _ = NoisyMean(self.budget.multiplier, pipeline.bound, 1, lambda _: random).aggregate(updates, server)
            ledger.account(self.budget.release(1))
            class_selection.record(self._access, federation, self.cohorts.population, self.budget, random)
        else:
            total = sum((update for update, _ in updates), server.start)
        self.upload_bytes, chances = float(sent_bytes.max()), self.chances()[self._access.scored]
        if self._options.secure:
            # With a secret seed, the real number of users must not show in the costs.
            count = self.cohorts.size if self._options.secret_seed else len(self.users)
            keys_sent, keys_received = expected_key_bytes(self._options, count)
            self.upload_bytes += keys_sent
            ledger.download_bytes += keys_received * chances
        ledger.upload_bytes += self.upload_bytes * chances
        ledger.participant_upload_bytes += self.upload_bytes
        return pipeline.on_aggregate(total, server).reshape(empty.shape)

    def _clients(self, server: StepContext) -> Iterator[tuple[int, StepContext]]:
        for user, name in zip(self.users, self.federation.names(self.users), strict=True):
            yield user, replace(server, user=name, state={})

    def _singles(self, sent_by: _Client, server: StepContext, observer: ServerObserver) -> Iterator[Weighted]:
        """Yield each user's statistic, clipped on the server."""
        for user, where in self._clients(server):
            update = self._pipeline.decoded(sent_by(user, where), server.start)
            if observer.wants(1, user):
                observer.receive(Received(user, server.start, update))
            yield self._pipeline.on_server(update, where), 1

    def _secure_sum(self, sent_by: _Client, server: StepContext, observer: ServerObserver) -> Iterator[Weighted]:
        """Yield the sum of the statistics, if anyone sent one."""
        if len(self.users) == 1 and not self.budget:  # under DP, a failure would tell how many were drawn
            raise MethodError("one user was drawn, so secure aggregation would hide nothing; raise cohort")
        sizes = dict(zip(self.users, self.federation.train_sizes[self.users].tolist(), strict=True))
        secure = SecureRound(self.cohorts, self._seed, self._number, sizes, self._pipeline.bound(1), weighted=False)
        observed = {}
        for user, where in self._clients(server):
            masked = sent_by(user, replace(where, masking=secure.request(user)))
            assert isinstance(masked, Tensor)
            secure.add(user, masked)
            if observer.wants(1, user):
                observed[user] = masked
        if unmasked := secure.unmask():
            total, cut = unmasked
            if cut:
                raise MethodError(
                    f"the statistics of {cut:,} users have values beyond secure_range={self._options.largest_value:g} "
                    "times their number of examples; raise it"
                )
            for user, masked in observed.items():
                observer.receive(Received(user, server.start, total, secure.sum_without(user, masked)))
            yield total, 1

    def chances(self) -> np.ndarray:
        """Return 1 for each user who sends, and 0 for the others. With a secret seed, each user's chance of sending."""
        chances = np.zeros(len(self.federation))
        if self._options.secret_seed:
            chances[self.cohorts.population] = self.cohorts.sampling_rate
        else:
            chances[self.users] = 1
        return chances
