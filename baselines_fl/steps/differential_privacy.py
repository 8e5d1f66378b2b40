"""The two steps of user-level DP (McMahan et al. 2018): clip each update, and add Gaussian noise to their sum."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from baselines_fl.config.job import decay
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.steps.step import Aggregator, StepContext, UpdateStep, Weighted

_HEAD_GRADIENT = 5
"""The rough norm of a linear head's gradient early in training, given that its inputs have the norm 10."""
_LORA_GRADIENT = 1 / 3
"""The same for LoRA adapters of rank 8 in SmolLM2-135M."""


class Clipping(UpdateStep):
    """Clips on the server, after decoding, so that neither an attacker nor rounding gets past the bound."""

    def __init__(self, options: FedAvgOptions, ghost_clipping: bool) -> None:
        self._options = options
        # With ghost clipping the shared backward pass clips each client itself, to `bound`.
        self.fusable = ghost_clipping

    def bound(self, round_number: int) -> float:
        """Return the longest allowed update in this round.

        It falls with the learning rate, as updates do. Otherwise the last private rounds would be all noise.
        """
        options, default = self._options, self._options.learning_rate
        if options.frozen:
            default *= _HEAD_GRADIENT
        elif options.lora_rank:
            default *= _LORA_GRADIENT
        return (options.clip or default) * decay(options, round_number - 1, options.rounds)

    def on_server(self, update: Tensor, where: StepContext) -> Tensor:
        """Return the update, clipped to the round's bound."""
        return clipped(update, self.bound(where.round))


def clipped(update: Tensor, bound: float) -> Tensor:
    """Return the update, scaled down to the L2 norm `bound` if it is longer."""
    # In float32 the norm of a huge update overflows, and that of a long one loses digits.
    # Of the accelerators only CUDA is sure to have float64: Apple's MPS lacks it.
    values = update if update.is_cuda else update.cpu()
    norm = float(torch.linalg.vector_norm(values, dtype=torch.float64))
    return update * (bound / norm) if norm > bound else update


@dataclass
class NoisyMean(Aggregator):
    """The sum of the updates plus Gaussian noise, divided by a public number."""

    multiplier: float
    """The noise's standard deviation, divided by the clipping bound."""
    bound: Callable[[int], float]
    """Gives a round's clipping bound."""
    divisor: float
    """The expected number of clients. The real number is private."""
    random: Callable[[int], np.random.Generator]
    """Gives a round's generator for the noise."""

    def aggregate(self, updates: Iterable[Weighted], where: StepContext) -> Weighted:
        """Return the noisy mean. Every user weighs the same, and a round without clients gets noise too."""
        noise = self.random(where.round).standard_normal(len(where.start), np.float32)
        total = torch.from_numpy(noise).to(where.start.device).mul_(self.multiplier * self.bound(where.round))
        for update, _ in updates:
            total.add_(update)
        return total.div_(self.divisor), 1
