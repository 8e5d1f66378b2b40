"""The loop of gradient descent behind all training, and ghost clipping (Goodfellow 2015; Li et al. 2022)."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines_fl.config.job import decay
from baselines_fl.config.options import TrainingOptions
from baselines_fl.models.learner import Classifier, LayerTrace, Learner, balancing
from baselines_fl.serialisation import deserialise, serialise
from foundation_models.finetune import random_state, set_random_state
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from silo_core.storage.checkpoints import Checkpoint

_NO_CHECKPOINT = Checkpoint(None, "")


def batches(examples: Examples, size: int, epochs: int, random: np.random.Generator) -> Iterator[Examples]:
    """Yield the batches of all epochs. The first epoch keeps the examples' order, and each later one reshuffles."""
    for epoch in range(epochs):
        if epoch > 0:
            examples = examples.take(random.permutation(len(examples)))
        yield from examples.chunks(size)


def backward(learner: Learner, examples: Examples, scale: float) -> None:
    """Set the learner's gradients to those of the summed loss, times `scale`."""
    learner.zero_grad()
    for part in examples.chunks(learner.examples_at_once):
        (learner.losses(part).sum() * scale).backward()


def take_steps(
    learner: Learner,
    steps: Iterable[tuple[Examples, float]],
    optimizer: str,
    pull: float = 0.0,
    anchor: Iterable[torch.Tensor] = (),
    checkpoint: Checkpoint = _NO_CHECKPOINT,
) -> None:
    """Take one optimiser step for each pair of a batch and a learning rate.

    `pull` adds pull/2 times the squared distance from `anchor` to the loss. Training resumes after the steps that the
    checkpoint holds.
    """
    parameters = [value for value in learner.parameters() if value.requires_grad]
    adam = torch.optim.AdamW(parameters, fused=True) if optimizer == "adamw" else None
    anchored, done = list(zip(learner.parameters(), anchor, strict=True)) if pull else [], 0
    if stored := checkpoint.load():
        done, weights, moments, random = deserialise(stored)
        learner.load_state_dict(weights)
        set_random_state(learner.device, random)
        if adam:
            adam.load_state_dict(moments)

    def state() -> Any:
        return serialise([done, dict(learner.state_dict()), adam and adam.state_dict(), random_state(learner.device)])

    for batch, rate in islice(steps, done, None):
        backward(learner, batch, 1 / len(batch))
        with torch.no_grad():
            for parameter, towards in anchored:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter - towards, alpha=pull)
            if adam:
                adam.param_groups[0]["lr"] = rate
                adam.step()
            else:  # torch.optim.SGD does the same, but creating one takes longer than training a small user
                for parameter in parameters:
                    if parameter.grad is not None:
                        parameter.sub_(parameter.grad, alpha=rate)
        done += 1
        checkpoint.offer(state)
    checkpoint.offer(state, last=True)


def train_in_one_place(
    learner: Learner,
    examples: Examples,
    options: TrainingOptions,
    random: np.random.Generator,
    after_step: Callable[[int], None] = lambda done: None,
    checkpoint: Checkpoint = _NO_CHECKPOINT,
) -> None:
    """Train on examples in random order, with one optimiser and a falling rate. `after_step` gets the steps done."""
    if isinstance(learner, Classifier) and options.class_weights == "balanced":
        learner.class_weights = balancing(learner.targets.counts(examples.labels))
    total = options.epochs * math.ceil(len(examples) / options.batch_size)

    def steps() -> Iterator[tuple[Examples, float]]:
        for done, batch in enumerate(batches(examples, options.batch_size, options.epochs, random)):
            yield batch, options.learning_rate * decay(options, done, total)
            after_step(done + 1)

    take_steps(learner.train(), steps(), options.optimizer, checkpoint=checkpoint)


_ROUNDING = 1e-6
"""A safety margin on squared norms, relative to their terms, so that rounding cannot make a norm too small."""


def add_clipped(
    total: Tensor, learner: Learner, examples: Examples, sizes: Indices, weights: Indices, rate: float, bound: float
) -> None:
    """Add each user's clipped gradient step, times their weight, to `total`, from one backward pass.

    A linear layer's gradient is a sum of outer products of its inputs and its output gradients. So each user's norm,
    and the sum of the clipped steps, follow from those two without building any single step.
    `examples` are grouped by user, and `sizes` says how many each user has. Users sorted by size are the fastest.
    """
    device = learner.device
    owners = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes)).to(device)
    losses, traces = learner.traced(examples)
    scales = torch.tensor(-rate / sizes, dtype=torch.float32, device=device)
    output_gradients = torch.autograd.grad(losses @ scales[owners], [trace.outputs for trace in traces])
    with torch.no_grad():
        by_layer = [
            _embedding_squared_norms(trace, gradient, owners, len(sizes))
            if trace.is_embedding
            else _linear_squared_norms(trace, gradient, sizes)
            for trace, gradient in zip(traces, output_gradients, strict=True)
        ]
        squares = torch.stack(by_layer).sum(0)
        if not squares.isfinite().all():
            raise FloatingPointError("an update is not finite")
        factors = (bound / squares.sqrt()).clamp(max=1) * torch.tensor(weights, dtype=torch.float32, device=device)
        named = learner.named(total)
        for trace, gradient in zip(traces, output_gradients, strict=True):
            gradient = (gradient * factors[owners, None, None]).flatten(0, 1)
            for name, inputs in trace.inputs.items():
                if trace.is_embedding:
                    named[name].index_add_(0, inputs.flatten(), gradient * (inputs.reshape(-1, 1) != 0))
                else:
                    named[name].addmm_(gradient.T, inputs.flatten(0, 1))
            for name in trace.biases:
                named[name].add_(gradient.sum(0))


def _linear_squared_norms(trace: LayerTrace, gradient: Tensor, sizes: np.ndarray) -> Tensor:
    """Return each user's squared gradient norm in a linear layer."""
    inputs = torch.cat([*trace.inputs.values(), gradient.new_ones(*gradient.shape[:2], len(trace.biases))], dim=2)
    squares, done = [], 0
    for same_size in np.split(sizes, np.flatnonzero(np.diff(sizes)) + 1):
        rows = slice(done, done + same_size.sum())
        done = rows.stop
        x, dy = (part[rows].reshape(len(same_size), -1, part.shape[2]) for part in (inputs, gradient))
        # The norm follows from two Gram matrices or from the weight's gradient itself. Take the cheaper way.
        if x.shape[1] * (x.shape[2] + dy.shape[2]) < x.shape[2] * dy.shape[2]:
            terms = (x @ x.mT) * (dy @ dy.mT)
            squares.append(terms.sum((1, 2)) + _ROUNDING * terms.abs().sum((1, 2)))
        else:
            squares.append((dy.mT @ x).square().sum((1, 2)))
    return torch.cat(squares)


def _embedding_squared_norms(trace: LayerTrace, gradient: Tensor, owners: Tensor, users: int) -> Tensor:
    """Return each user's squared gradient norm in an embedding. A word that they use twice has one row."""
    (ids,) = trace.inputs.values()
    real = ids != 0
    pairs, pair_numbers = (ids * users + owners[:, None])[real].unique(return_inverse=True)
    rows = gradient.new_zeros(len(pairs), gradient.shape[2]).index_add_(0, pair_numbers, gradient[real])
    return gradient.new_zeros(users).index_add_(0, pairs % users, rows.square().sum(1))
