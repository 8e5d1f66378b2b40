"""What a user trains on their device: their side of a round (McMahan et al. 2017), and the final fine-tuning.

The fine-tuning is saved with the model, so a device can do it later. On Flower's nodes, `app` trains the users.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from pydantic import BaseModel
from torch import Tensor

from baselines_fl.client import optimisation
from baselines_fl.config import federated_options
from baselines_fl.config.federated_options import DeploymentOptions
from baselines_fl.config.job import Job
from baselines_fl.config.options import PERSONAL_RATE, FedAvgOptions, TrainingOptions
from baselines_fl.models.learner import Classifier, Learner, ModelSpec, Weights
from baselines_fl.models.networks.head import Head, HeadsForRates
from baselines_fl.steps.differential_privacy import clip_bound
from baselines_fl.steps.pipeline import Pipeline
from baselines_fl.steps.step import MaskingRequest, StepContext
from foundation_models.finetune import seeded
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap, Federation
from silo_core.errors import InputError, MethodError, first_line
from silo_core.runtime.ray_session import unreadable
from silo_core.seeds import generator

_TRACE_MEMORY = 3
"""How many times more memory an example takes in a pass that keeps every layer's inputs and gradients."""
_KEEPS_STATISTICS = ("fedavg", "fedprox", "median", "trimmed-mean", "krum", "decentralised")
"""The strategies under which batch normalisation may update its running statistics."""


@dataclass
class Turn:
    """One user's local training in one round: their model, batches and state."""

    model: Learner
    """A PyTorch module with the server's weights. Its weights at the end of the turn give the user's update."""
    user: str
    round: int
    learning_rate: float
    state: dict[str, Tensor]
    """Tensors that this user keeps from round to round. The strategy never sees them."""
    scored: bool
    """Whether this user's predictions are evaluated. State that only serves predictions can be skipped otherwise."""
    config: Mapping[str, Any]
    """The settings that the strategy sent with the weights."""
    _examples: Examples = field(repr=False)
    _options: TrainingOptions = field(repr=False)
    _random: np.random.Generator = field(repr=False)
    examples_seen: int = 0

    def batches(self) -> Iterator[Examples]:
        """Yield this turn's batches, for all its epochs."""
        for batch in optimisation.batches(self._examples, self._options.batch_size, self._options.epochs, self._random):
            self.examples_seen += len(batch)
            yield batch

    def loss(self, batch: Examples) -> Tensor:
        """Return the model's mean loss on a batch."""
        return self.model.losses(batch).mean()

    def fit(self, pull: float | None = None, towards: Iterable[Tensor] | None = None) -> None:
        """Run the usual local training, with a penalty of pull/2 times the squared distance from `towards`.

        `towards` lists parameters in the model's order, by default the present ones. `pull` is by default FedProx's mu,
        or 0 with another strategy.
        """
        if pull is None:
            pull = float(self.config.get("proximal-mu", 0))
        if pull and not towards:
            towards = [value.detach().clone() for value in self.model.parameters()]
        steps = ((batch, self.learning_rate) for batch in self.batches())
        optimisation.take_steps(self.model, steps, self._options.optimizer, pull, towards or ())


@dataclass(frozen=True)
class TrainRequest:
    """The server's training request to one client: weights, round and settings."""

    user: int
    round: int
    start: Tensor
    """The model's weights at the start of the round, in one vector."""
    config: Mapping[str, Any] = field(default_factory=dict)
    wants_loss: bool = False
    scored: bool = False
    """Whether this user's predictions will be evaluated after the training."""
    attack_scale: float | None = None
    """How much a simulated attacker scales their update. None for an honest user."""
    state: Weights = field(default_factory=dict)
    """What the client kept from its last round."""
    masking: MaskingRequest | None = None
    forged: Tensor | None = None
    """In an audit, what a canary sends in place of training."""


@dataclass(frozen=True)
class ClientUpdate:
    """A client's reply to a `TrainRequest`."""

    update: Tensor | bytes | None = None
    """The change of the weights; bytes if compressed; integers if masked; None if it is not finite."""
    examples_seen: int = 0
    loss: float | None = None
    """The loss of the server's weights on the user's examples, if the request asked for it."""
    state: Weights = field(default_factory=dict)


def client_failure(user: str, round_number: int, reason: str) -> MethodError:
    """Return the error that stops training when a client fails. Flower alone would log it and go on."""
    return MethodError(f"user {user!r} failed in round {round_number}: {reason}")


def round_sizes(federation: Federation, options: FedAvgOptions) -> Indices:
    """Return how many examples each user trains on in a round. That is also their weight in the mean."""
    return federation.capped(train=options.round_examples).train_sizes


def drawn_rows(
    federation: Federation, seed: int, user: int, name: str, round_number: int, size: int
) -> tuple[Indices, np.random.Generator]:
    """Return the shuffled rows of a user's examples in a round, and the generator for later epochs."""
    random = generator(seed, "batches", round_number, name)
    return random.permutation(federation.train_rows([user]))[:size], random


class Trainer:
    """Trains the clients of one job: one by one, or many in a shared ("fused") backward pass."""

    def __init__(self, job: Job) -> None:
        self.job, options = job, job.options
        self.federation = federation = job.open_federation()
        # Batch normalisation keeps its initial statistics wherever noise, rounding or a server's momentum could make
        # a running variance negative.
        alters_updates = options.private or options.compressed or bool(options.steps)
        fixed_statistics = alters_updates or options.strategy not in _KEEPS_STATISTICS
        task: dict[str, Any] = {"template": job.template, "encoding": job.encoding}
        self.spec = ModelSpec(federation.kind, federation.classes, options, job.context.seed, fixed_statistics, **task)
        self.learner = self.spec.build(job.pretrained, job.context.device, job.class_weights)
        if job.rate_factors and isinstance(self.learner, Head):
            self.learner = HeadsForRates(self.learner, job.rate_factors)
        self.client = federated_options.client(options)
        self.thread_safe = self.learner.thread_safe and not self.client and not options.steps
        """Whether users may train in several threads."""
        self.ghost_clipping = self.spec.family.ghost_clipping
        self.pipeline = Pipeline(options)
        self._all_sizes, self.sizes = federation.train_sizes, round_sizes(federation, options)
        one_sgd_epoch = options.optimizer == "sgd" and options.epochs == 1
        self._plain_sgd = one_sgd_epoch and self.learner.separable and not (self.client or options.protects_records)

    def train_client(self, request: TrainRequest) -> ClientUpdate:
        """Train one client and return its update. Any error is raised again with the user and the round."""
        (name,), context = self.federation.names([request.user]), self.job.context
        dropout = (context.device, context.seed, "dropout", request.round, name)
        try:  # a thread-safe model draws nothing at random, and its threads would share the generator
            with nullcontext() if self.thread_safe else seeded(*dropout):
                return self._train_client(request, name)
        except Exception as error:
            raise client_failure(name, request.round, first_line(error)) from error

    def step_context(self, round_number: int, user: str, start: Tensor, **on_client: Any) -> StepContext:
        """Return what the update steps are told of this round and user."""
        task = self.federation
        return StepContext(round_number, user, start, self.job.context.seed, task.kind, task.classes, **on_client)

    def client_context(self, request: TrainRequest, name: str) -> StepContext:
        """Return what the update steps are told on the client that got this request."""
        own = {"state": dict(request.state), "attack_scale": request.attack_scale, "masking": request.masking}
        return self.step_context(request.round, name, request.start, **own)

    def _train_client(self, request: TrainRequest, name: str) -> ClientUpdate:
        where, options, number = self.client_context(request, name), self.job.options, request.round
        if request.forged is not None:
            return ClientUpdate(self.pipeline.on_client(request.forged.to(request.start), where))
        rows, random = self.draw_rows(request.user, name, number)
        examples = self.pipeline.on_examples(self.federation.examples.take(rows), where)
        model, rate, loss = self.learner, self.job.learning_rate(number), None
        model.load_flat(request.start)
        if options.protects_records:  # the sum of a clipped gradient step for each example: DP-SGD (Abadi et al. 2016)
            total = torch.zeros_like(request.start)
            for part in examples.chunks(model.examples_at_once // _TRACE_MEMORY):
                ones = np.ones(len(part), np.intp)
                optimisation.add_clipped(total, model.train(), part, ones, ones, rate, clip_bound(options, number))
            return ClientUpdate(self.pipeline.on_client(total, where), len(examples))
        if request.wants_loss:
            with torch.no_grad():
                parts = examples.chunks(model.eval().examples_at_once)
                loss = sum(float(model.losses(part).sum()) for part in parts) / len(examples)
        model.train()
        turn = Turn(model, name, number, rate, where.state, request.scored, request.config, examples, options, random)
        (self.client.train if self.client else Turn.fit)(turn)
        # A custom client may have replaced `turn.state` with another dictionary.
        update = self.pipeline.on_client(model.flat().sub_(request.start), replace(where, state=turn.state))
        return ClientUpdate(update, turn.examples_seen, loss, turn.state)

    def takes_one_step(self, user: int) -> bool:
        """Return whether the user's whole round is one plain gradient step, which `fused_mean` gives exactly."""
        return self._plain_sgd and self.sizes[user] <= self.job.options.batch_size

    def fused_mean(self, users: Sequence[int], round_number: int, start: Tensor) -> Tensor:
        """Return the mean of these one-step users' updates, weighted by examples, from one backward pass."""
        _, examples = self._round_examples(users, round_number)
        self.learner.train().load_flat(start)
        optimisation.backward(self.learner, examples, -self.job.learning_rate(round_number) / len(examples))
        return self.learner.flat_gradient()

    def clipped_sum(self, users: Sequence[int], round_number: int, start: Tensor, bound: float) -> Tensor:
        """Return the sum of these one-step users' clipped updates, weighted by examples, or equally under DP."""
        self.learner.train().load_flat(start)
        total, rate = torch.zeros_like(start), self.job.learning_rate(round_number)
        by_size = np.array(sorted(users, key=self.sizes.__getitem__), np.intp)
        # Number the users by the backward pass that they go into, so that each pass fits in memory.
        passes = self.sizes[by_size].cumsum() // (self.learner.examples_at_once // _TRACE_MEMORY)
        for part in np.split(by_size, np.flatnonzero(np.diff(passes)) + 1):
            ordered, examples = self._round_examples(part.tolist(), round_number)
            sizes = self.sizes[ordered]
            weights = np.ones_like(sizes) if self.job.options.private else sizes
            optimisation.add_clipped(total, self.learner, examples, sizes, weights, rate, bound)
        return total

    def _round_examples(self, users: Sequence[int], round_number: int) -> tuple[list[int], Examples]:
        """Return the users, reordered, and their examples of this round in that order."""
        sampled = [user for user in users if self.sizes[user] < self._all_sizes[user]]
        whole = [user for user in users if self.sizes[user] == self._all_sizes[user]]
        parts = [self.federation.train_rows(whole)]
        for user, name in zip(sampled, self.federation.names(sampled), strict=True):
            parts.append(self.draw_rows(user, name, round_number)[0])
        return whole + sampled, self.federation.examples.take(np.concatenate(parts))

    def draw_rows(self, user: int, name: str, round_number: int) -> tuple[Indices, np.random.Generator]:
        """Return `drawn_rows` for a user in this round."""
        return drawn_rows(self.federation, self.job.context.seed, user, name, round_number, self.sizes[user])


class FineTuning(BaseModel):
    """How each user turns the shared model into their personal one. It holds no user's data."""

    epochs: int
    learning_rate: float
    optimizer: str
    batch_size: int
    max_examples: Cap
    class_weights: list[float] | None
    round: int
    seed: int
    client: str | None
    client_options: dict[str, Any]

    @classmethod
    def of(cls, options: FedAvgOptions, class_weights: list[float] | None, seed: int) -> Self | None:
        """Return the fine-tuning that a training's options ask for, or None if users keep the shared model."""
        epochs, share = getattr(options, "personal_epochs", 0), getattr(options, "personal_rate", PERSONAL_RATE)
        if not epochs and not hasattr(federated_options.client(options), "personalise"):
            return None
        return cls(
            epochs=epochs or options.epochs,
            learning_rate=share * options.learning_rate,
            class_weights=class_weights,
            round=options.rounds + 1,
            seed=seed,
            **options.model_dump(include={"optimizer", "batch_size", "max_examples", "client", "client_options"}),
        )

    def train(self, learner: Learner, user: str, examples: Examples, state: Weights) -> int:
        """Fine-tune the learner in place, and return the number of examples trained on."""
        if isinstance(learner, Classifier):
            learner.class_weights = self.class_weights
        random = generator(self.seed, "personal batches", user)
        options = TrainingOptions(**self.model_dump(include={"optimizer", "batch_size", "epochs"}))
        shuffled = examples.take(random.permutation(len(examples)))
        turn = Turn(learner.train(), user, self.round, self.learning_rate, state, True, {}, shuffled, options, random)
        with seeded(str(learner.device), self.seed, "personal dropout", user):
            getattr(self._client, "personalise", Turn.fit)(turn)
        return turn.examples_seen

    @cached_property
    def _client(self) -> Any:
        return federated_options.client(DeploymentOptions(client=self.client, client_options=self.client_options))


ALL_WEIGHTS = "all weights"
"""The name of a single array with all weights. It saves copies for strategies that treat each weight alike."""
app = ClientApp()


def to_record(weights: Mapping[str, Tensor]) -> ArrayRecord:
    """Return named tensors as a Flower record."""
    return ArrayRecord({name: Array(value.detach().cpu().numpy()) for name, value in weights.items()})


def to_flat(record: ArrayRecord, learner: Learner) -> Tensor:
    """Return a record as one float32 vector in the learner's order. A strategy may change the order or the type."""
    with np.errstate(over="ignore"):
        if ALL_WEIGHTS in record:
            return torch.from_numpy(record[ALL_WEIGHTS].numpy().astype(np.float32, copy=False)).to(learner.device)
        flat = np.concatenate([record[name].numpy().ravel() for name in learner.weights()], dtype=np.float32)
    return torch.from_numpy(flat).to(learner.device)


def to_content(sent: TrainRequest | ClientUpdate) -> RecordDict:
    """Return a request or an update as the content of a message. Fields that are None are left out."""
    fields, request = vars(sent).items(), sent if isinstance(sent, TrainRequest) else None
    records: dict[str, Any] = {
        "tensors": to_record({name: value for name, value in fields if isinstance(value, Tensor)}),
        "scalars": ConfigRecord({name: value for name, value in fields if isinstance(value, bytes | int | float)}),
        "state": to_record(sent.state),
        "config": ConfigRecord(dict(request.config) if request else {}),
        "masking": ConfigRecord(asdict(request.masking) if request and request.masking else {}),
    }
    return RecordDict(records)


def fields_of(content: Any, device: torch.device) -> dict[str, Any]:
    """Return the fields that `to_content` encoded, apart from a request's `config` and `masking`."""
    tensors, state = (
        {name: torch.from_numpy(array.numpy()).to(device) for name, array in content[record].items()}
        for record in ("tensors", "state")
    )
    return {**content["scalars"], **tensors, "state": state}


@lru_cache(maxsize=1)
def _trainer(job: str) -> Trainer:
    return Trainer(Job.model_validate_json(job))


@app.train()
def train(message: Message, context: Context) -> Message:
    """Train the user whom the message names, and reply with their update or with the error."""
    settings: Any = message.content.config_records
    try:
        trainer = _trainer(settings["job"]["job"])
        fields = fields_of(message.content, trainer.learner.device)
        masking = MaskingRequest(**settings["masking"]) if settings["masking"] else None
        update = trainer.train_client(TrainRequest(**fields, config=dict(settings["config"]), masking=masking))
    except FileNotFoundError as error:
        return Message(Error(code=0, reason=unreadable(error)), reply_to=message)
    except (MethodError, InputError) as error:
        return Message(Error(code=0, reason=str(error)), reply_to=message)
    return Message(to_content(update), reply_to=message)
