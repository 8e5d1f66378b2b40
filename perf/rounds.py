"""A federated workload as plain tensors for the peers, and the same workload on our engine."""

import tempfile
import time
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.client.trainer import Trainer
from baselines_fl.config.job import Job
from baselines_fl.engines import on_engine
from baselines_fl.models.networks.lstm import LstmClassifier
from baselines_fl.server.round_runner import assign_roles
from baselines_fl.server.server_app import serve
from baselines_fl.steps import accounting
from benchmarks.runner.plan import Plan
from silo_core.context import Context
from silo_core.seeds import generator

WARM_UP = 2
"""How many first rounds are left out of every timing. They include starting up, and pfl's evaluation."""


class Plain(nn.Module):
    """One of our models as an ordinary module, with the same weights under the same names."""

    def __init__(self, learner: nn.Module) -> None:
        super().__init__()
        for name, layer in learner.named_children():
            self.add_module(name, deepcopy(layer))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits for a batch of images, which are floats, or of token ids."""
        if inputs.is_floating_point():
            return self.layers(inputs)
        return self.head(self.lstm(self.embedding(inputs))[0][:, -1])

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the mean cross-entropy of a batch."""
        return nn.functional.cross_entropy(self(inputs), targets)


@dataclass
class Workload:
    """A model and every round's examples, ready for a peer to train on.

    Decoding images is timed for nobody. Tokenising and shuffling are timed for our engine, but not for the peers.
    """

    model: Plain
    rounds: list[list[tuple[Tensor, Tensor]]]
    """Each round's users, each with inputs and targets."""
    learning_rate: float
    batch_size: int


@dataclass
class Timing:
    """The times and the weights of one training run."""

    ends: list[float]
    """The clock's reading at the end of each round."""
    weights: dict[int, Tensor]
    """The flattened weights after some of the rounds, by the round's number."""

    def seconds(self, updates: list[int]) -> float:
        """Return the mean seconds for one client update, given the number of updates in each round."""
        return (self.ends[-1] - self.ends[WARM_UP - 1]) / sum(updates[WARM_UP : len(self.ends)])


def trainer_of(plan: Plan) -> Trainer:
    """Return a trainer for the plan's method `fedavg`."""
    return Trainer(
        Job(federation=plan.sample.federation.folder, options=plan.methods["fedavg"].options, context=Context("fedavg"))
    )


def workload(trainer: Trainer) -> Workload:
    """Return the trainer's model, cohorts and order of examples as a workload for the peers."""
    job, rounds = trainer.job, []
    federation, learner = trainer.federation, trainer.learner
    cohorts = assign_roles(federation, job.options, np.arange(0), 0).cohorts
    for number in range(1, job.options.rounds + 1):
        rounds.append([])
        for user in cohorts(number):
            own = federation.train([user])
            own = own.take(generator(0, "batches", number, own.users[0]).permutation(len(own)))
            inputs = learner.words(own) if isinstance(learner, LstmClassifier) else learner.inputs(own)
            rounds[-1].append((inputs, torch.tensor(list(map(federation.classes.index, own.labels)))))
    return Workload(Plain(learner), rounds, job.options.learning_rate, job.options.batch_size)


def ours(trainer: Trainer, kept: tuple[int, ...] = ()) -> Timing:
    """Train on our engine, with checkpoints as in a run. Return the times, and the weights after the `kept` rounds."""
    timing, job = Timing([], {}), trainer.job

    def observe(number: int, cohort: list[int], weights: Tensor) -> None:
        if number in kept:
            timing.weights[number] = weights.clone()
        timing.ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        trainer.job = job.model_copy(update={"context": replace(job.context, checkpoints=folder)})
        roles = assign_roles(trainer.federation, job.options, np.arange(0), 0)
        budget = accounting.budget(job.options, len(roles.cohorts.population))
        on_engine(job.context, lambda connect: serve(trainer, connect(trainer), roles, budget, observe))
    return timing


def floor(work: Workload) -> Timing:
    """Time one forward and backward pass over each round's examples: a lower bound for any engine."""
    model, timing = deepcopy(work.model), Timing([], {})
    for inputs, targets in [[torch.cat(part) for part in zip(*users, strict=True)] for users in work.rounds]:
        model.zero_grad()
        model.loss(inputs, targets).backward()
        timing.ends.append(time.perf_counter())
    return timing


def flat(model: nn.Module) -> Tensor:
    """Return all the model's weights as one vector."""
    return torch.cat([value.detach().reshape(-1) for value in model.state_dict().values()])


def convolutions(work: Workload) -> float:
    """Return the seconds for one client update of the CNN's convolutions alone, forward and backward.

    They run on one thread, and the time is divided by the number of threads: no engine can share them out better.
    """
    threads, users = torch.get_num_threads(), [inputs for own in work.rounds for inputs, _ in own]
    first, second = (layer for layer in work.model.modules() if isinstance(layer, nn.Conv2d))
    pooled = nn.functional.max_pool2d(first(users[0][:1].repeat(work.batch_size, 1, 1, 1)), 2).detach()
    pooled = pooled.contiguous(memory_format=torch.channels_last)
    torch.set_num_threads(1)
    start = time.perf_counter()
    for batch in (batch for inputs in users for batch in inputs.split(work.batch_size)):
        for outputs in (first(batch), second(pooled[: len(batch)].requires_grad_())):
            outputs.backward(outputs.detach())
    seconds = time.perf_counter() - start
    torch.set_num_threads(threads)
    return seconds / threads / len(users)
