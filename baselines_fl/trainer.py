"""A user's local training (McMahan et al. 2017), on one model that serves every user in turn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from baselines_fl.job import Job
from baselines_fl.learners.choice import build
from baselines_fl.learners.learner import Weights
from baselines_fl.randomness import seeded
from leaf_data.federation import Federation
from silo_core.errors import MethodError, first_line
from silo_core.seeds import generator


class Trainer:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.federation = Federation(job.federation)
        self.learner = build(job, self.federation)
        self.sizes = self.federation.train_sizes
        self._separable = not any(map(_mixes_or_draws, self.learner.modules()))

    def train(self, user: int, round_number: int, start: Weights) -> Weights:
        """The user's weights after a round. They are the model's own, valid until its next use."""
        options, context = self.job.options, self.job.context
        examples, (name,) = self.federation.train([user]), self.federation.names([user])
        random = generator(context.seed, "batches", round_number, name)
        rate = self.job.learning_rate(round_number)
        self.learner.train().load(start)
        with (
            _blaming(name, round_number),
            seeded(context.device, context.seed, "dropout", round_number, name),
        ):
            for _ in range(options.epochs):
                order = random.permutation(len(examples))
                for first in range(0, len(order), options.batch_size):
                    self.learner.zero_grad()
                    self.learner.losses(examples.take(order[first : first + options.batch_size])).mean().backward()
                    self._step(rate)
            weights = self.learner.weights()
            if not finite(weights):
                raise ArithmeticError("the update is not finite; lower learning_rate")
        return weights

    def fuses(self, user: int) -> bool:
        """Whether the user's whole round is one plain gradient step, which `fused_sum` gives exactly."""
        options = self.job.options
        return self._separable and options.epochs == 1 and self.sizes[user] <= options.batch_size

    def fused_sum(self, users: Sequence[int], round_number: int, start: Weights) -> Weights:
        """The sum of these users' updates, each times its number of examples, from one backward pass."""
        examples, step = self.federation.train(users), self.learner.examples_at_once
        self.learner.train().load(start)
        self.learner.zero_grad()
        for first in range(0, len(examples), step):
            self.learner.losses(examples.slice(first, first + step)).sum().backward()
        rate = self.job.learning_rate(round_number)
        gradients = {name: value.grad for name, value in self.learner.named_parameters() if value.grad is not None}
        self.learner.zero_grad()
        return {name: gradient.mul_(-rate) for name, gradient in gradients.items()}

    @torch.no_grad()
    def _step(self, rate: float) -> None:
        for parameter in self.learner.parameters():
            if parameter.grad is not None:
                parameter.sub_(parameter.grad, alpha=rate)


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
