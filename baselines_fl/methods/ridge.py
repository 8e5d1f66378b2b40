"""The method `fed-ridge`: ridge regression on frozen embeddings, in one round (Fed3R; Fanì et al. 2024).

With z an embedding and y its one-hot label, each user sends their sums of z zᵀ and z yᵀ. The server adds them up to A
and B, and solves (A + penalty I) W = B. That is ridge regression on all the examples of the drawn cohort.

Under DP each user sends means instead of sums. Since z has length 1, a user then changes A and B by at most 1 each, in
the Frobenius norm. Users, and not examples, then count equally. With several labels a user's B can be larger, and the
statistic is then clipped to that bound.
"""

import numpy as np
import torch

from baselines_fl.config.options import COUNTS_WEIGHT, RidgeOptions
from baselines_fl.models.networks.head import SCALE
from baselines_fl.models.public_model import PublicModel
from baselines_fl.sites import Sites
from baselines_fl.trained_model import TrainedModel
from foundation_models.encoders.encoder import Vectors
from leaf_data.examples import Examples
from silo_core.metrics.metrics import Floats


class Statistic:
    """What one user sends, as one vector: the upper triangle of z zᵀ, then z yᵀ, then the class counts if wanted."""

    def __init__(self, width: int, classes: int, with_counts: bool) -> None:
        self._width, self._classes, self._with_counts = width, classes, with_counts
        rows, columns = np.triu_indices(width)
        self._cells = rows * width + columns
        # A cell off the diagonal stands for two. So scaled, the triangle has the norm of the whole matrix.
        self._scales = np.where(rows == columns, 1, np.sqrt(2)).astype(np.float32)

    def __len__(self) -> int:
        return len(self._cells) + (self._width + self._with_counts) * self._classes

    def of(self, vectors: Vectors, classes: Floats) -> Vectors:
        """Return the statistic, summed over these examples. `classes` has their labels as rows of 0 and 1."""
        targets = classes.astype(np.float32)
        parts = [(vectors.T @ vectors).ravel()[self._cells] * self._scales, (vectors.T @ targets).ravel()]
        if self._with_counts:
            parts.append(COUNTS_WEIGHT * targets.sum(axis=0))
        return np.concatenate(parts)

    def parts(self, statistic: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the sums of z zᵀ and of z yᵀ as matrices, and the scaled class counts."""
        triangle, moments, counts = np.split(statistic, np.cumsum([len(self._cells), self._width * self._classes]))
        gram = np.zeros((self._width, self._width))
        gram.flat[self._cells] = triangle / self._scales
        return gram + np.triu(gram, 1).T, moments.reshape(self._width, -1), counts

    def solve(self, total: Floats, penalty: float, noise: float) -> Floats:
        """Return the coefficients W, given the statistics' sum and the deviation of the noise in each of its values."""
        gram, moments, counts = self.parts(total)
        values, directions = np.linalg.eigh(gram, UPLO="U")
        # Noise can make eigenvalues negative, and moves them by about its deviation times the root of the width.
        values = values.clip(min=0) + penalty + noise * np.sqrt(self._width)
        weights = directions @ (directions.T @ moments / values[:, None])
        if self._with_counts:
            counts = np.maximum(counts, max(noise, COUNTS_WEIGHT))  # a count below the noise says nothing
            weights *= counts.mean() / counts
        return np.asarray(weights)


def fit(sites: Sites, options: RidgeOptions, public: PublicModel) -> TrainedModel:
    """Sum the users' statistics, and solve for a linear head."""
    targets, width, is_private = sites.targets, sites.vectors.width, options.epsilon is not None
    statistic = Statistic(width, len(targets.classes), options.class_weights == "balanced")

    def of_user(examples: Examples) -> Vectors:
        summed = statistic.of(sites.vectors(examples), targets.matrix(examples.labels))
        return summed / np.float32(max(1, len(examples))) if is_private else summed

    total, record = sites.sum(of_user, flops=2 * width * (width + len(targets.classes)))
    noise = sites.budget.multiplier * (options.of_the_sum().clip or 0) if sites.budget else 0
    weights = statistic.solve(total.double().numpy(), options.penalty, noise)
    is_regression = not targets.kind.has_plain_labels
    if not is_regression:
        weights = weights * targets.regression_scale
    head = public.learner(width, is_regression)
    head.weights()["linear.weight"].copy_(torch.from_numpy(weights.T / SCALE))  # a head multiplies its inputs by SCALE
    if options.simulated_users:
        record.remarks.append(f"as if the data had only {record.details['train_users']:,} users who can train")
    return TrainedModel(public, head, training=record, label_prior=record.details.get("label_prior"))
