"""The mechanisms of DP: clip each update and add noise to their sum (McMahan et al. 2018), and select classes."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from baselines_fl.config.job import decay
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.steps.accounting import Budget
from baselines_fl.steps.step import Aggregator, StepContext, Weighted
from leaf_data.arrays import Indices
from leaf_data.federation.federation import Federation
from silo_core.metrics import names_in

_HEAD_GRADIENT = 5
"""The rough norm of a linear head's gradient early in training, given that its inputs have the norm 10."""
_LORA_GRADIENT = 1 / 3
"""The same for LoRA adapters of rank 8 in SmolLM2-135M."""


def clip_bound(options: FedAvgOptions, round_number: int) -> float:
    """Return the longest allowed update in this round.

    It falls with the learning rate, as updates do. Otherwise the last private rounds would be all noise.
    """
    gradient = _HEAD_GRADIENT if options.frozen else _LORA_GRADIENT if options.lora_rank else 1
    return (options.clip or options.learning_rate * gradient) * decay(options, round_number - 1, options.rounds)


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


MOST_LABELS = 10
"""A user counts for at most so many classes, their commonest."""


def selection_threshold(noise: float, risk: float) -> float:
    """Return the noisy count above which a class passes. Any class of a single user does with a chance of `risk`."""
    labels = np.arange(1, MOST_LABELS + 1)
    return float(np.max(labels**-0.5 - noise * ndtri(-np.expm1(np.log1p(-risk) / labels))))


def selected_classes(federation: Federation, users: Indices, budget: Budget, random: np.random.Generator) -> set[str]:
    """Return the classes that a released model may name, by a noisy count of the users who have each.

    A class list that is read from users' rows is private: a label that one user alone has proves that they took part.
    This is the weighted Gaussian mechanism of Gopi et al. (2020), "Differentially private set union".
    """
    assert budget.selection_noise
    counts = Counter[str]()
    labels, ends = federation.train_labels(users), np.cumsum(federation.train_sizes[users])
    if budget.protects_records:
        ends = np.arange(1, len(labels) + 1)
    for start, end in zip([0, *ends], ends, strict=False):
        own = labels[start:end]
        if federation.kind.target == "multi-label":
            own = [name for label in own for name in names_in(label)]
        commonest = Counter(sorted(own)).most_common(MOST_LABELS)
        counts.update({name: len(commonest) ** -0.5 for name, _ in commonest})  # so a user's norm is 1
    least = selection_threshold(budget.selection_noise, budget.selection_risk)
    return {name for name, count in counts.items() if count + random.normal(0, budget.selection_noise) > least}
