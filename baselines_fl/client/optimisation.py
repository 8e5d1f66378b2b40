"""Gradient descent on batches of examples: the one loop behind every method that trains."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from baselines_fl.models.learner import Learner
from baselines_fl.serialisation import deserialise, serialise
from foundation_models.finetune import random_state, set_random_state
from leaf_data.examples import Examples
from silo_core.storage.checkpoints import Checkpoint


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
    checkpoint: Checkpoint | None = None,
) -> None:
    """Take one optimiser step for each pair of a batch and a learning rate.

    `pull` adds pull/2 times the squared distance from `anchor` to the loss. With a checkpoint, training resumes after
    the steps that it holds.
    """
    parameters = [value for value in learner.parameters() if value.requires_grad]
    adam = torch.optim.AdamW(parameters, fused=True) if optimizer == "adamw" else None
    anchored = list(zip(learner.parameters(), anchor, strict=True)) if pull else []
    if checkpoint:
        steps = _with_checkpoints(steps, learner, adam, checkpoint)
    for batch, rate in steps:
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


def _with_checkpoints(
    steps: Iterable[tuple[Examples, float]],
    learner: Learner,
    adam: torch.optim.Optimizer | None,
    checkpoint: Checkpoint,
) -> Iterator[tuple[Examples, float]]:
    """Restore the checkpoint, yield the remaining steps, and save now and then between them."""
    done = 0
    if stored := checkpoint.load():
        done, weights, moments, random = deserialise(stored)
        learner.load_state_dict(weights)
        set_random_state(learner.device, random)
        if adam:
            adam.load_state_dict(moments)

    def state() -> Any:
        return serialise([done, dict(learner.state_dict()), adam and adam.state_dict(), random_state(learner.device)])

    for step in islice(steps, done, None):
        yield step
        done += 1
        checkpoint.offer(state)
    checkpoint.offer(state, last=True)
