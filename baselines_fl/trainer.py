"""A user's local training (McMahan et al. 2017), on one model that serves every user in turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.job import Job
from baselines_fl.learners.choice import build
from baselines_fl.learners.learner import Weights
from baselines_fl.randomness import seeded
from leaf_data.examples import Examples
from leaf_data.grouping import Indices
from silo_core.errors import MethodError, first_line
from silo_core.seeds import generator


class Trainer:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.federation = job.open_federation()
        self.learner = build(job, self.federation)
        self._stock = self.federation.train_sizes
        most = job.options.round_examples
        self.sizes = self._stock if most == "all" else np.minimum(self._stock, most)
        """How many examples each user trains on in a round, and so their weight."""
        self._separable = not any(map(_mixes_or_draws, self.learner.modules()))

    def train(self, user: int, round_number: int, start: Weights) -> Weights:
        """The user's weights after a round. They are the model's own, valid until its next use."""
        options, context = self.job.options, self.job.context
        (name,) = self.federation.names([user])
        step = self._optimiser(self.job.learning_rate(round_number))
        self.learner.train().load(start)
        with _blaming(name, round_number), seeded(context.device, context.seed, "dropout", round_number, name):
            for rows in self._epochs(user, round_number):
                for batch in self.federation.examples.take(rows).chunks(options.batch_size):
                    self._backward(batch, 1 / len(batch))
                    step()
            weights = self.learner.weights()
            if not finite(weights):
                raise ArithmeticError("the update is not finite; lower learning_rate")
        return weights

    def fuses(self, user: int) -> bool:
        """Whether the user's whole round is one plain gradient step, which `fused_sum` gives exactly."""
        options = self.job.options
        plain = self._separable and options.optimizer == "sgd"
        return plain and options.epochs == 1 and self.sizes[user] <= options.batch_size

    def fused_sum(self, users: Sequence[int], round_number: int, start: Weights) -> Weights:
        """The sum of these users' updates, each times its number of examples, from one backward pass."""
        drawn = [user for user in users if self.sizes[user] < self._stock[user]]
        rows = [self.federation.train_rows(sorted(set(users) - set(drawn)))]
        rows += [next(self._epochs(user, round_number)) for user in drawn]
        self.learner.train().load(start)
        self._backward(self.federation.examples.take(np.concatenate(rows)), -self.job.learning_rate(round_number))
        total = {name: value.grad for name, value in self.learner.named_parameters() if value.grad is not None}
        self.learner.zero_grad()
        return total

    def _epochs(self, user: int, round_number: int) -> Iterator[Indices]:
        """For each epoch, the rows of the round's examples in a new order."""
        random = generator(self.job.context.seed, "batches", round_number, *self.federation.names([user]))
        rows = random.permutation(self.federation.train_rows([user]))[: self.sizes[user]]
        for _ in range(self.job.options.epochs):
            yield rows
            rows = random.permutation(rows)

    def _backward(self, examples: Examples, scale: float) -> None:
        self.learner.zero_grad()
        for part in examples.chunks(self.learner.examples_at_once):
            (self.learner.losses(part).sum() * scale).backward()

    def _optimiser(self, rate: float) -> Callable[[], object]:
        if self.job.options.optimizer == "adamw":
            return torch.optim.AdamW(self.learner.parameters(), rate, fused=True).step

        # torch.optim.SGD does the same, but takes longer to make than a small user takes to train.
        @torch.no_grad()
        def step() -> None:
            for parameter in self.learner.parameters():
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=rate)

        return step


def finite(weights: dict[str, Tensor]) -> bool:
    return bool(torch.stack([value.sum() for value in weights.values()]).isfinite().all())


def _mixes_or_draws(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) or (isinstance(module, nn.Dropout) and module.p > 0)


@contextmanager
def _blaming(user: str, round_number: int) -> Iterator[None]:
    """Flower would log a failed client and go on without them."""
    try:
        yield
    except Exception as error:
        raise MethodError(f"user {user!r} failed in round {round_number}: {first_line(error)}") from error
