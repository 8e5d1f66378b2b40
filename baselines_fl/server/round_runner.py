"""Run one round of training, or one sum of a statistic, with every update going through the pipeline.

An audit sees what the server receives through a `ServerObserver`.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from torch import Tensor

from baselines_fl.client.trainer import (
    ALL_WEIGHTS,
    ClientUpdate,
    Trainer,
    TrainRequest,
    client_failure,
    to_flat,
    to_record,
)
from baselines_fl.config.federated_options import MEAN_STRATEGIES
from baselines_fl.config.job import Cohorts
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.costs import UsageCounts
from baselines_fl.models.learner import finite
from baselines_fl.serialisation import ClientStates
from baselines_fl.steps import attacks
from baselines_fl.steps.accounting import Budget
from baselines_fl.steps.differential_privacy import NoisyMean, clip_bound
from baselines_fl.steps.pipeline import Pipeline
from baselines_fl.steps.secure_aggregation import SecureRound
from baselines_fl.steps.step import Aggregator, StepContext, Weighted
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from silo_core.context import Context
from silo_core.errors import MethodError, first_line
from silo_core.other_sites import ALONE, OtherSites
from silo_core.plugins import is_import_path
from silo_core.runtime.progress import progress

Engine = Callable[[Iterable[TrainRequest]], Iterator[ClientUpdate]]
"""Has clients train. It yields an update for each request, in order, with few of either in memory at a time."""
_RANDOM_UPDATE_SCALE = 10.0
_LARGEST_UPDATE = 1000
"""At a real site, training has diverged once a weight changes by so much in a round."""


@dataclass(frozen=True)
class Received:
    """What the server has of one user's update, before it clips or adds noise."""

    user: int
    start: Tensor
    """The weights that the user was sent."""
    update: Tensor
    """The user's update. With secure aggregation, the sum of the round's updates; in training, scaled to their mean."""
    without_user: Tensor | None = None
    """With secure aggregation, the same sum without this user. No server has it: it serves as a control."""


@dataclass(frozen=True)
class ServerObserver:
    """What an audit sees of a training, and the canaries that it plants."""

    wanted: Mapping[int, Collection[int]] = field(default_factory=dict)
    """The users whose updates go to `receive`, by round."""
    receive: Callable[[Received], None] = lambda received: None
    after_round: Callable[[int, Tensor], None] = lambda number, weights: None
    canaries: Mapping[int, Callable[[int], Tensor]] = field(default_factory=dict)
    """Users who send what their function gives for a round's number, in place of their update."""

    def wants(self, round_number: int, user: int) -> bool:
        """Return whether this update is observed."""
        return user in self.wanted.get(round_number, ())


class Diverged(MethodError):
    """Training diverged: an honest user's update, or the model, is not finite."""


@dataclass
class Roles:
    """Which users train in each round, which are evaluated, and which attack."""

    cohorts: Cohorts
    scored: Indices
    attackers: Indices
    observer: ServerObserver = field(default_factory=ServerObserver)
    """Sees some of the updates, in an audit."""
    others: OtherSites = ALONE
    """The real sites, whose users train in the same rounds."""
    site_weight: float = 1.0
    """A real site's share of a cohort is rounded up to whole users. This is the factor that makes up for it."""


def assign_roles(federation: Federation, options: FedAvgOptions, scored: Indices, seed: int) -> Roles:
    """Return which users train in each round, which are evaluated, and which attack."""
    cohorts = Cohorts(federation, options, seed)
    return Roles(cohorts, scored, attacks.choose(federation, cohorts.population, scored, options.attackers, seed))


def _reply(to: Message, weights: Mapping[str, Tensor], examples: int, loss: float | None = None) -> Message:
    """Return a client's reply, under the names that Flower's strategies expect."""
    metrics = MetricRecord({"num-examples": examples, **({} if loss is None else {"train_loss": loss})})
    return Message(RecordDict({"arrays": to_record(weights), "metrics": metrics}), reply_to=to)


class RoundRunner:
    """Carries out each round: sends the strategy's requests to the clients, and returns their aggregated updates."""

    def __init__(self, trainer: Trainer, engine: Engine, roles: Roles, budget: Budget | None) -> None:
        self._trainer, self._engine, self._cohorts, self._budget = trainer, engine, roles.cohorts, budget
        self._scored, self._attackers = set(roles.scored.tolist()), set(roles.attackers.tolist())
        self._observer, self._others, self._site_weight = roles.observer, roles.others, roles.site_weight
        self._options = options = trainer.job.options
        self.states = ClientStates(trainer.learner.device, trainer.job.checkpoints)
        self.usage, self.pipeline, self.warnings = UsageCounts(len(trainer.federation)), Pipeline(options), list[str]()
        self._aggregator = Aggregator()
        if budget:
            bound, noise = partial(clip_bound, options), partial(roles.cohorts.generators, "noise")
            records = trainer.sizes[roles.cohorts.population].mean() if budget.protects_records else 1
            self._aggregator = NoisyMean(budget.share.multiplier, bound, roles.cohorts.size * float(records), noise)
        can_clip = trainer.ghost_clipping or not self.pipeline.clips_updates
        self._may_fuse = trainer.job.context.engine == "local" and self.pipeline.fusable and can_clip
        self._cached: tuple[ArrayRecord | None, Tensor] = (None, torch.empty(0))

    def __call__(self, number: int, messages: dict[int, Message], arrays: ArrayRecord) -> list[Message]:
        """Run a round and return the strategy's replies. A strategy that needs only the mean gets it as one reply."""
        cohort = list(messages)
        users = self._cohorts.answering(number, cohort)
        self.usage.downloads[cohort] += 1
        self.usage.dropouts += len(cohort) - len(users)
        if self._options.strategy not in MEAN_STRATEGIES:
            return self._single_replies(number, users, messages)
        where = self._trainer.step_context(number, "", self.flat(arrays))
        mean = self._secure_mean if self._options.secure else self._mean
        mean = self._mean_of_sites if self._others.count > 1 else mean
        result, start = mean(users, messages, where), where.start
        if result is None:
            return []
        self.usage.noisy_rounds += bool(self._budget)
        weights = {ALL_WEIGHTS: start + self.pipeline.on_aggregate(result[0], where)}
        # Flower needs a message to reply to. It is made up, since under DP even a round without users gives a reply.
        return [_reply(Message(RecordDict(), 0, "train"), weights, result[1])]

    def _mean(self, users: list[int], messages: dict[int, Message], where: StepContext) -> Weighted | None:
        """Return the mean of these users' updates, with noise under DP."""
        number, sizes = where.round, self._trainer.sizes
        fused, alone = self._fused(number, users, where.start)
        # A real server would get the single updates that a shared pass never computes.
        for user in self._observer.wanted.get(number, ()):
            if user in users and user not in alone:
                update = self._trainer.train_client(self._request(number, user, messages[user].content, None)).update
                assert isinstance(update, Tensor)
                self._observer.receive(Received(user, where.start, update))
        if fused and not alone and not self._budget:
            return fused[0]  # the shared pass already gave the mean
        updates = ((update, int(sizes[request.user])) for request, update, _ in self._updates(number, alone, messages))
        return self._aggregator.aggregate(chain(fused, updates), where)

    def _mean_of_sites(self, users: list[int], messages: dict[int, Message], where: StepContext) -> Weighted | None:
        """Return what `_mean` does, for the users of all real sites. If one site diverges, all do."""
        own = np.zeros(len(where.start) + 2)
        own[-1] = 1
        with suppress(Diverged):
            mean, examples = self._mean(users, messages, where) or (torch.zeros_like(where.start), 0)
            weight = counted = self._site_weight * examples
            if isinstance(self._aggregator, NoisyMean):  # its users are drawn at the exact rate
                weight, counted = self._aggregator.divisor, self._site_weight * self._aggregator.divisor
            if mean.abs().max() < _LARGEST_UPDATE:
                own[:-2], own[-2:] = weight * mean.cpu().double().numpy(), (counted, 0)
        total = self._others.total("the update of the model", own, has_noise=bool(self._budget))
        if total[-1]:
            raise Diverged(f"an update is too large in round {where.round}; lower learning_rate")
        return (torch.from_numpy(total[:-2] / total[-2]).to(where.start), math.ceil(total[-2])) if total[-2] else None

    def _secure_mean(self, users: list[int], messages: dict[int, Message], where: StepContext) -> Weighted | None:
        """Return what `_mean` does, from a secure sum."""
        number, trainer = where.round, self._trainer
        sizes, clip = {user: int(trainer.sizes[user]) for user in messages}, self.pipeline.bound(number)
        secure = SecureRound(self._cohorts, where.seed, number, sizes, clip, weighted=not self._budget)
        self.usage.add_keys(secure)
        senders, observed = [], {}
        for request, masked, _ in self._sent(number, users, messages, secure):
            assert isinstance(masked, Tensor)
            secure.add(request.user, masked)
            senders.append(request.user)
            if secure.restarted:
                self.usage.upload_bytes[request.user] += masked.nbytes
            if self._observer.wants(number, request.user):
                observed[request.user] = masked
        if (unmasked := secure.unmask()) is None:
            return self._aggregator.aggregate([], where)
        total, examples = unmasked[0].to(where.start.device), sum(sizes[user] for user in senders)
        self.usage.cut_updates += unmasked[1]
        divisor = len(senders) if self._budget else examples
        for user, masked in observed.items():
            without_user = secure.sum_without(user, masked).to(total.device)
            self._observer.receive(Received(user, where.start, total / divisor, without_user / divisor))
        return self._aggregator.aggregate([(total, 1)], where) if self._budget else (total / examples, examples)

    def _single_replies(self, number: int, users: list[int], messages: dict[int, Message]) -> list[Message]:
        """Return one reply for each client, with its whole model."""
        trainer, replies = self._trainer, []
        # Flower's Krum gets distances from the squared norms of whole models, which float32 cannot tell apart.
        precision = torch.float64 if self._options.strategy == "krum" else torch.float32
        for request, update, loss in self._updates(number, users, messages):
            weights = trainer.learner.named((request.start + update).cpu().to(precision))
            replies.append(_reply(messages[request.user], weights, int(trainer.sizes[request.user]), loss))
        return replies

    def _fused(self, number: int, users: list[int], start: Tensor) -> tuple[list[Weighted], list[int]]:
        """Train the users who can share a backward pass, and return the result with the users who must train alone.

        The result is `[(mean update, examples)]`, or `[]` if nobody shared. Under DP it has the sum of the updates, and
        the aggregator ignores the examples.
        """
        trainer = self._trainer
        real = [user for user in users if user not in self._observer.canaries] if self._may_fuse else []
        sharing = [user for user in real if trainer.takes_one_step(user)]
        if not sharing:
            return [], users
        examples = int(trainer.sizes[sharing].sum())
        try:
            if self.pipeline.clips_updates:
                update = trainer.clipped_sum(sharing, number, start, self.pipeline.bound(number))
                update /= 1 if self._budget else examples
            else:
                update = trainer.fused_mean(sharing, number, start)
        except FloatingPointError:  # the loop over single users finds whose update is not finite
            return [], users
        except Exception as error:  # if a user is at fault, that loop fails too and names them
            self._may_fuse = False
            self.warnings.append(
                f"the shared backward pass failed ({type(error).__name__}: {first_line(error)}), so users trained one "
                "by one, which is slower and gives the same model"
            )
            return [], users
        if not finite(update):
            return [], users
        self.usage.add(sharing, update.nbytes, trainer.sizes[sharing])
        self.usage.fused += len(sharing)
        return [(update, examples)], sorted(set(users) - set(sharing))

    def _updates(
        self, number: int, users: list[int], messages: dict[int, Message]
    ) -> Iterator[tuple[TrainRequest, Tensor, float | None]]:
        """Yield each user's request, decoded and clipped update, and loss."""
        for request, sent, loss in self._sent(number, users, messages):
            (name,), update = self._trainer.federation.names([request.user]), self.pipeline.decoded(sent, request.start)
            if self._observer.wants(number, request.user):
                self._observer.receive(Received(request.user, request.start, update))
            where = self._trainer.step_context(number, name, request.start)
            yield request, self.pipeline.on_server(update, where), loss

    def _sent(
        self, number: int, users: list[int], messages: dict[int, Message], secure: SecureRound | None = None
    ) -> Iterator[tuple[TrainRequest, Tensor | bytes, float | None]]:
        """Have the users train, and yield each one's request, what they sent, and their loss."""
        trainer, waiting = self._trainer, list[TrainRequest]()
        scale = self._options.attack_scale or (_RANDOM_UPDATE_SCALE if self._options.attack == "random-update" else 1.0)
        attacking = np.array([user in self._attackers for user in users], bool)
        if self._options.attack == "model-replacement" and not self._options.attack_scale and attacking.any():
            # This makes the round's mean the attackers' own update plus the honest users' share.
            weights = np.ones(len(users)) if self._options.private else trainer.sizes[users]
            scale = float(weights.sum()) / float(weights @ attacking)

        def requests() -> Iterator[TrainRequest]:
            for user in users:
                request = self._request(number, user, messages[user].content, scale)
                waiting.append(replace(request, masking=secure.request(user)) if secure else request)
                yield waiting[-1]

        for reply in self._engine(requests()):
            request, update = waiting.pop(0), reply.update
            if update is None:
                if request.user in self._attackers:
                    continue  # a real server would discard it too
                (name,) = trainer.federation.names([request.user])
                raise Diverged(str(client_failure(name, number, "the update is not finite; lower learning_rate")))
            size = len(update) if isinstance(update, bytes) else update.nbytes
            self.usage.add(request.user, size, reply.examples_seen)
            self.usage.attacks += request.user in self._attackers
            self.states.put(request.user, number, reply.state)
            yield request, update, reply.loss

    def _request(self, number: int, user: int, content: RecordDict, scale: float | None) -> TrainRequest:
        return TrainRequest(
            user,
            number,
            self.flat(next(iter(content.array_records.values()))),
            dict(next(iter(content.config_records.values()), {})),
            wants_loss=self._options.strategy == "qfedavg" or is_import_path(self._options.strategy),
            scored=user in self._scored,
            attack_scale=scale if user in self._attackers else None,
            state=self.states.get(user),
            forged=self._observer.canaries[user](number) if user in self._observer.canaries else None,
        )

    def flat(self, arrays: ArrayRecord, may_have_changed: bool = False) -> Tensor:
        """Return a record as one vector. The last one is cached, since most strategies send all users the same."""
        if may_have_changed or arrays is not self._cached[0]:
            self._cached = arrays, to_flat(arrays, self._trainer.learner)
        return self._cached[1]


class FederatedSum:
    """One sum of `statistic(examples)`. Every client runs in this process. `number` seeds its cohort and its noise."""

    def __init__(
        self, federation: Federation, roles: Roles, context: Context, number: int, statistic: Callable[[Examples], Any]
    ) -> None:
        self._federation, self._roles, self._context, self._number = federation, roles, context, number
        self._statistic, self._users = statistic, roles.cohorts(number)
        self._pipeline = Pipeline(roles.cohorts.options)
        # The statistic of no examples gives the shape, without a look at anyone's data.
        self._shape = torch.as_tensor(statistic(federation.train([]))).shape
        zeros = torch.zeros(self._shape.numel())
        self._server = StepContext(1, "", zeros, context.seed, federation.kind, federation.classes)
        self.usage = UsageCounts(len(federation))

    def total(self, budget: Budget | None) -> Tensor:
        """Return the sum over the users of all sites, with noise if there is a `budget`."""
        cohorts = self._roles.cohorts
        parts = self._secure_sum() if cohorts.options.secure else self._singles()
        if budget:
            random = cohorts.generators("sum noise", self._number)
            noisy = NoisyMean(budget.share.multiplier, lambda _: cohorts.options.clip or 0, 1, lambda _: random)
            own = noisy.aggregate(parts, self._server)[0].reshape(self._shape)
        else:
            own = sum((part for part, _ in parts), self._server.start).reshape(self._shape)
        return torch.as_tensor(self._roles.others.total(f"sum {self._number}", own.numpy(), bool(budget))).to(own)

    def _sent(self, secure: SecureRound | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each user who is drawn, with what they send."""
        federation, canaries = self._federation, self._roles.observer.canaries
        part, delay = ("", 0) if self._number == 1 else (f": sum {self._number}", 2)
        with progress(self._context.name + part, len(self._users), "users", may_stop=True, delay=delay) as advance:
            for user, name in zip(self._users, federation.names(self._users), strict=True):
                own = canaries[user](1) if user in canaries else self._statistic(federation.train([user]))
                value = torch.as_tensor(own, dtype=torch.float32).cpu()
                where = replace(self._server, user=name, masking=secure.request(user) if secure else None)
                sent = self._pipeline.on_client(value.flatten(), where)
                if sent is None or value.shape != self._shape:
                    raise MethodError(f"the statistic of user {name!r} must be finite, of shape {tuple(self._shape)}")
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
                limit = f"secure_range={cohorts.options.largest_value:g} times their number of examples"
                raise MethodError(f"the statistics of {cut:,} users have values beyond {limit}; raise it")
            for user, masked in observed.items():
                observer.receive(Received(user, self._server.start, total, secure.sum_without(user, masked)))
            yield total, 1
