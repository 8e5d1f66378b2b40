"""The method `fed-ridge`: ridge regression on frozen embeddings, in one round (Fed3R; Fanì et al. 2024).

With z an embedding and y its one-hot label, each user sends their sums of z zᵀ and z yᵀ. The server adds them up to A
and B, and solves (A + penalty I) W = B. That is ridge regression on all the examples of the drawn cohort.

Under DP the head starts from the public one, which the class descriptions give, and users count equally. What they send
depends on how many they are, since the noise on the large matrix A hides its signal unless they are many:

- Many users send means instead of sums. Since z has length 1, a user then changes A and B by at most 1 each, in the
  Frobenius norm. With several labels a user's B can be larger, and the statistic is then clipped to that bound.
- Few users send only class sums. Those move the public head as far as their signal stands out from the noise.

If DP protects records, users send the plain sums, which one record changes by as much as a user changes the means.
"""

import math

import numpy as np
import torch
from scipy.linalg.blas import ssyrk
from scipy.linalg.lapack import strttp

from baselines_fl.config.options import COUNTS_WEIGHT, RidgeOptions
from baselines_fl.models.networks.head import SCALE
from baselines_fl.models.public_model import PublicModel
from baselines_fl.sites import Sites
from baselines_fl.trained_model import TrainedModel
from foundation_models.encoders.encoder import Vectors, unit
from leaf_data.examples import Examples
from leaf_data.targets import Targets
from silo_core.metrics import Floats

# These were chosen on held-out training examples and on --split-seed 1.
_USERS_FOR_THE_MATRIX = 1 / 64
"""A is sent from this many users on, times the classes, the noise multiplier and the width to the power 1.5."""
_SUMS_WEIGHT, _WITHOUT_DESCRIPTIONS = 4.0, 2.0
"""The length of a class's sum without noise, beside a description of length 1 or of length 0."""


class ClassSums:
    """What one of few users sends under DP: for each class, the sum of its embeddings minus those of the mean class."""

    def __init__(self, width: int, targets: Targets, norm: float) -> None:
        self._shape, self._norm = (width, len(targets.classes)), norm
        self._is_multi_label = targets.kind.target == "multi-label"

    def __len__(self) -> int:
        return math.prod(self._shape)

    def of(self, vectors: Vectors, classes: Floats) -> Vectors:
        """Return the statistic, scaled to the largest norm that is allowed. Without examples it is zero."""
        # What a user's embeddings share says nothing about a class. With one example, half of it is left.
        centred = vectors - vectors.sum(axis=0) / (len(vectors) + 1)
        sums = centred.T @ (classes if self._is_multi_label else classes - 1 / self._shape[1])
        return np.asarray(self._norm * unit(sums.reshape(1, -1))[0], np.float32)

    def parts(self, statistic: Floats) -> tuple[Floats, Floats]:
        """Return a matrix that extends only in the directions of the sums, as A does, and the sums."""
        sums = statistic.reshape(self._shape)
        return sums @ sums.T, sums

    def solve(self, total: Floats, start: Floats, noise: float) -> Floats:
        """Return the public head `start`, moved towards the sums by the share of their variance that is no noise."""
        signal = max(0.0, 1 - noise**2 / float(np.mean(total**2)))
        length = signal * (_SUMS_WEIGHT if start.any() else _WITHOUT_DESCRIPTIONS)
        weights = start + length * unit(total.reshape(self._shape).T).T
        return weights / (1 + length) if self._is_multi_label else weights  # its outputs are read as probabilities


class Statistic:
    """What one user sends, as one vector: the upper triangle of z zᵀ, then z yᵀ, then the class counts if wanted."""

    def __init__(self, width: int, classes: int, with_counts: bool, as_means: bool = False) -> None:
        self._width, self._classes, self._with_counts, self._as_means = width, classes, with_counts, as_means
        rows, columns = np.triu_indices(width)
        self._cells = rows * width + columns
        # A cell off the diagonal stands for two. So scaled, the triangle has the norm of the whole matrix.
        self._scales = np.where(rows == columns, 1, np.sqrt(2)).astype(np.float32)

    def __len__(self) -> int:
        return len(self._cells) + (self._width + self._with_counts) * self._classes

    def of(self, vectors: Vectors, classes: Floats) -> Vectors:
        """Return the statistic of these examples. `classes` has their labels as rows of 0 and 1."""
        targets = classes.astype(np.float32)
        weight = 1 / max(1, len(vectors)) if self._as_means else 1
        # The lower triangle, column by column, is the upper one row by row.
        triangle = strttp(ssyrk(weight, vectors.T, lower=True), "L")[0] if len(vectors) else 0
        parts = [triangle * self._scales, weight * (vectors.T @ targets).ravel()]
        if self._with_counts:
            parts.append(weight * COUNTS_WEIGHT * targets.sum(axis=0))
        return np.concatenate(parts)

    def parts(self, statistic: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the sums of z zᵀ and of z yᵀ as matrices, and the scaled class counts."""
        triangle, moments, counts = np.split(statistic, np.cumsum([len(self._cells), self._width * self._classes]))
        gram = np.zeros((self._width, self._width))
        gram.flat[self._cells] = triangle / self._scales
        return gram + np.triu(gram, 1).T, moments.reshape(self._width, -1), counts

    def solve(self, total: Floats, penalty: float, noise: float, start: Floats | float = 0.0) -> Floats:
        """Return the coefficients W, pulled towards `start`. `noise` is the deviation of the noise in each value."""
        gram, moments, counts = self.parts(total)
        values, directions = np.linalg.eigh(gram, UPLO="U")
        # Noise can make eigenvalues negative, and moves them by about its deviation times the root of the width.
        penalty += noise * np.sqrt(self._width)
        if self._with_counts:
            counts = np.maximum(counts, max(noise, COUNTS_WEIGHT))  # a count below the noise says nothing
            moments = moments * counts.mean() / counts
        rotated = directions.T @ (moments + penalty * start)
        return np.asarray(directions @ (rotated / (values.clip(min=0) + penalty)[:, None]))


def statistic_for(sites: Sites, options: RidgeOptions, width: int) -> Statistic | ClassSums:
    """Return what each user sends. That follows from public numbers alone."""
    classes, choice = len(sites.targets.classes), options.statistic
    is_for_users = bool(sites.budget) and options.unit == "user"
    if sites.budget and is_for_users and choice == "auto":
        needed = _USERS_FOR_THE_MATRIX * classes * sites.budget.total_multiplier * width**1.5
        choice = "full" if sites.cohort_size >= needed else "class-sums"
    if choice == "class-sums":
        return ClassSums(width, sites.targets, options.of_the_sum().clip or 1)
    return Statistic(width, classes, options.class_weights == "balanced", as_means=is_for_users)


def fit(sites: Sites, options: RidgeOptions, public: PublicModel, descriptions: Vectors | None = None) -> TrainedModel:
    """Sum the users' statistics, and solve for a linear head. `descriptions` has an embedding for each class."""
    targets, width = sites.targets, sites.vectors.width
    statistic = statistic_for(sites, options, width)

    def of_a_user(examples: Examples) -> Vectors:
        vectors, classes = sites.vectors(examples), targets.matrix(examples.labels)
        if sites.budget and options.unit == "record":  # one with several labels counts for less, to keep to the bound
            shares = classes.sum(axis=1, keepdims=True).clip(min=1) ** -0.25
            vectors, classes = (shares * vectors).astype(np.float32), shares * classes
        return statistic.of(vectors, classes)

    total, record = sites.sum(of_a_user, flops=2 * len(statistic))
    noise = sites.budget.total_multiplier * (options.of_the_sum().clip or 0) if sites.budget else 0
    start = targets.public_weights(np.zeros((len(targets.classes), width)) if descriptions is None else descriptions)
    if isinstance(statistic, ClassSums):
        is_regression = targets.kind.target == "multi-label"
        weights = statistic.solve(total.double().numpy(), start, noise)
        record.remarks.append("users send only class sums")
    else:
        # A regression's outputs are probabilities, which those of `start` are not.
        is_regression = not targets.kind.has_plain_labels
        weights = statistic.solve(total.double().numpy(), options.penalty, noise, 0 if is_regression else start)
    if not is_regression:
        weights = weights * targets.regression_scale
    head = public.learner(width, is_regression)
    head.weights()["linear.weight"].copy_(torch.from_numpy(weights.T / SCALE))  # a head multiplies its inputs by SCALE
    if options.simulated_users:
        record.remarks.append(f"as if the data had only {record.details['train_users']:,} users who can train")
    return TrainedModel(public, head, training=record, label_prior=record.details.get("label_prior"))
