"""The sum of a statistic over users, in one round through the update pipeline, with or without DP."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from baselines_fl.server.round_runner import Received, Roles
from baselines_fl.server.secure_round import SecureRound
from baselines_fl.server.usage import UsageCounts
from baselines_fl.steps.accounting import Budget
from baselines_fl.steps.differential_privacy import NoisyMean
from baselines_fl.steps.pipeline import Pipeline
from baselines_fl.steps.step import StepContext, Weighted
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.runtime.progress import progress


class FederatedSum:
    """One sum of `statistic(examples)`. Every client runs in this process. `number` seeds its cohort and its noise."""

    def __init__(
        self, federation: Federation, roles: Roles, context: Context, number: int, statistic: Callable[[Examples], Any]
    ) -> None:
        self._federation, self._roles, self._context, self._number = federation, roles, context, number
        self._statistic, self._users = statistic, roles.cohorts(number)
        self._pipeline = Pipeline(roles.cohorts.options, ghost_clipping=False)
        # The statistic of no examples gives the shape, without a look at anyone's data.
        self._shape = torch.as_tensor(statistic(federation.train([]))).shape
        zeros = torch.zeros(self._shape.numel())
        self._server = StepContext(1, "", zeros, context.seed, federation.kind, federation.classes)
        self.usage = UsageCounts(len(federation))

    def total(self, budget: Budget | None) -> Tensor:
        """Return the sum over the users of all sites, with noise if there is a `budget`."""
        own = self._of_this_site(budget)
        return torch.as_tensor(self._roles.others.total(f"sum {self._number}", own.numpy(), bool(budget))).to(own)

    def _of_this_site(self, budget: Budget | None) -> Tensor:
        cohorts = self._roles.cohorts
        parts = self._secure_sum() if cohorts.options.secure else self._singles()
        if budget is None:
            return sum((part for part, _ in parts), self._server.start).reshape(self._shape)
        random = cohorts.generators("sum noise", self._number)
        noisy = NoisyMean(budget.share.multiplier, lambda _: cohorts.options.clip or 0, 1, lambda _: random)
        return noisy.aggregate(parts, self._server)[0].reshape(self._shape)

    def _sent(self, secure: SecureRound | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each user who is drawn, with what they send."""
        federation, canaries = self._federation, self._roles.observer.canaries
        title, delay = (
            (self._context.name, 0) if self._number == 1 else (f"{self._context.name}: sum {self._number}", 2)
        )
        with progress(title, len(self._users), "users", may_stop=True, delay=delay) as advance:
            for user, name in zip(self._users, federation.names(self._users), strict=True):
                own = canaries[user](1) if user in canaries else self._statistic(federation.train([user]))
                value = torch.as_tensor(own, dtype=torch.float32).cpu()
                where = replace(self._server, user=name, masking=secure.request(user) if secure else None)
                sent = self._pipeline.on_client(value.flatten(), where)
                if sent is None or value.shape != self._shape:
                    raise MethodError(
                        f"the statistic of user {name!r} must be finite, of the shape {tuple(self._shape)}"
                    )
                self.usage.add(user, len(sent) if isinstance(sent, bytes) else sent.nbytes, 0)
                yield user, sent
                advance(1)

    def _singles(self) -> Iterator[Weighted]:
        """Yield each user's statistic, clipped on the server."""
        observer, start = self._roles.observer, self._server.start
        for user, sent in self._sent():
            update = self._pipeline.decoded(sent, start)
            if observer.wants(1, user):
                observer.receive(Received(user, start, update))
            yield self._pipeline.on_server(update, self._server), 1

    def _secure_sum(self) -> Iterator[Weighted]:
        """Yield the sum of the statistics, if anyone sent one."""
        cohorts, observer, observed = self._roles.cohorts, self._roles.observer, {}
        if len(self._users) == 1 and not cohorts.options.private:  # under DP, a failure would tell how many were drawn
            raise MethodError("one user was drawn, so secure aggregation would hide nothing; raise cohort")
        sizes = dict(zip(self._users, self._federation.train_sizes[self._users].tolist(), strict=True))
        secure = SecureRound(cohorts, self._context.seed, self._number, sizes, self._pipeline.bound(1), weighted=False)
        secure.is_masked = bool(observer.wanted)
        self.usage.add_keys(secure)
        for user, masked in self._sent(secure):
            secure.add(user, masked)
            if observer.wants(1, user):
                observed[user] = masked
        if unmasked := secure.unmask():
            total, cut = unmasked
            if cut:
                raise MethodError(
                    f"the statistics of {cut:,} users have values beyond "
                    f"secure_range={cohorts.options.largest_value:g} "
                    "times their number of examples; raise it"
                )
            for user, masked in observed.items():
                observer.receive(Received(user, self._server.start, total, secure.sum_without(user, masked)))
            yield total, 1
