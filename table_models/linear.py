"""Linear and logistic regression by Newton's method, from sums over rows.

Nothing is tuned on held-out rows. Each step averages the solutions for many ridge penalties, and weighs each by how
likely it makes the rows (the marginal likelihood, in Laplace's approximation).
"""

from collections.abc import Callable

import numpy as np

from silo_core.metrics.metrics import Floats
from table_models.losses import HUBER, Loss
from table_models.options import PRIVATE_SUMS
from table_models.ridge import RidgeFits

Problem = tuple[Floats, Floats, Floats]
"""One user's matrix of inputs, their wanted values, and the outputs to which the linear model is added."""
Statistic = Callable[[Problem], Floats]
SumOver = Callable[[Statistic], Floats]
"""Sums a statistic over the users whose rows a model may learn from."""

# These were chosen on held-out training examples and on --split-seed 1.
_PENALTIES, _INTERCEPT_PENALTIES = np.logspace(-2, 4, 13), (0.1, 1, 10, 100)
_OWN_INTERCEPT_PENALTY = 1.0
_MOST_STEPS, _TOLERANCE = 30, 1e-3
_WITH_CURVATURE = (0, 1, 2, 3, 5, 8, 13, 21)
"""The steps in which the Hessian is summed again. It costs far more than the gradient."""


def own_intercept(wanted: Floats, outputs: Floats, loss: Loss, noise: float) -> Floats:
    """Return the shrunken intercept that makes these outputs fit one user's rows best."""
    intercept = np.zeros(wanted.shape[1])
    if loss.is_numeric and len(wanted):
        intercept += np.median(wanted - outputs) * len(wanted) / (len(wanted) + _OWN_INTERCEPT_PENALTY)
    for _ in range(6):
        pull, curvature = (part.sum(axis=0) for part in loss.derivatives(outputs + intercept, wanted, noise))
        intercept += (pull - _OWN_INTERCEPT_PENALTY * intercept) / (curvature + _OWN_INTERCEPT_PENALTY)
    return intercept


def fit(
    total: SumOver, shape: tuple[int, int], loss: Loss, noise: float, own_intercepts: bool = False
) -> tuple[Floats, float]:
    """Return weights of this shape, with a row for each output, and the noise that remains.

    With `own_intercepts`, each user fits an intercept of their own in every step, and keeps it. The weights then
    explain differences within users, and are not misled by those between them.
    """
    weights, hessians = np.zeros(shape), np.zeros((shape[0], shape[1], shape[1]))
    upper = np.triu_indices(shape[1])

    def statistic(problem: Problem) -> Floats:
        matrix, wanted, outputs = problem
        outputs = outputs + matrix @ weights.T
        intercept = own_intercept(wanted, outputs, loss, noise) if own_intercepts else np.zeros(shape[0])
        pulls, curvatures = loss.derivatives(outputs + intercept, wanted, noise)
        errors = abs(loss.errors(outputs + intercept, wanted)).clip(max=2 * HUBER * noise).sum()
        squares = (pulls**2).sum() + _OWN_INTERCEPT_PENALTY * intercept @ intercept
        parts = [np.array([len(matrix), errors / noise, squares / noise**2]), (pulls.T @ matrix).ravel() / noise]
        for curvature in curvatures.T if has_hessian else ():
            hessian = (matrix.T * curvature) @ matrix
            if own_intercepts:
                hessian -= np.outer(hessian[-1], hessian[-1]) / (hessian[-1, -1] + _OWN_INTERCEPT_PENALTY)
            parts.append(hessian[upper])
        return np.concatenate(parts)

    for step in range(_MOST_STEPS):
        has_hessian = step in _WITH_CURVATURE[: 1 if loss.is_numeric else None]
        (examples, errors, squares), pulls, triangles = np.split(total(statistic), [3, 3 + weights.size])
        if not examples:
            break
        if has_hessian:
            hessians[:, upper[0], upper[1]] = hessians[:, upper[1], upper[0]] = triangles.reshape(shape[0], -1)
            values, directions = np.linalg.eigh(hessians[:, :-1, :-1])
            constant = np.einsum("kde,kd->ek", directions, hessians[:, :-1, -1])
        pulls = noise * pulls.reshape(shape)
        moments = np.einsum("kde,ke->kd", hessians, weights) + pulls
        rotated = np.einsum("kde,kd->ek", directions, moments[:, :-1])
        fits = RidgeFits(
            values.T.clip(min=0),
            rotated,
            constant,
            hessians[:, -1, -1],
            moments[:, -1],
            _PENALTIES,
            _INTERCEPT_PENALTIES,
        )
        left = squares * noise**2 + (weights * (moments + pulls)).sum() - fits.explained
        misfit = examples * np.log(left.clip(min=1e-12 * noise**2)) if loss.is_numeric else -fits.explained
        slopes, intercepts = fits.averaged(misfit + fits.complexity.sum(axis=1))
        change = np.column_stack([np.einsum("kde,ek->kd", directions, slopes), intercepts]) - weights
        weights = weights + change
        moved = np.einsum("kd,kde,ke->", change, hessians, change) / noise**2
        if loss.is_numeric:
            before, noise = noise, noise * max(errors / examples, 0.1)
            moved += examples * (noise / before - 1) ** 2 / 100
        if moved < _TOLERANCE * np.trace(hessians, axis1=1, axis2=2).sum() / shape[1]:
            break
    return weights, noise


def fit_privately(
    total: SumOver, shape: tuple[int, int], loss: Loss, noise: float, length: float, dp_noise: float
) -> Floats:
    """Return weights from `PRIVATE_SUMS` sums, to each of which a row adds a norm of at most 1.

    The first is the Gram matrix, which bounds the Hessian (Böhning 1992). The others are gradients. A row that is
    longer than `length` counts for less. `dp_noise` is the deviation of the noise in each sum.
    """
    weights, upper = np.zeros(shape), np.triu_indices(shape[1])
    scales = np.where(upper[0] == upper[1], 1, np.sqrt(2))  # so the triangle has the norm of the whole matrix
    curvature = 1 if loss.is_numeric else (1 + loss.is_softmax) / 4
    largest = HUBER * noise if loss.is_numeric else np.sqrt(2 if loss.is_softmax else shape[0])
    largest *= 2 if loss.is_squared else 1

    def weighted(matrix: Floats) -> Floats:
        return np.asarray(matrix * length / np.maximum((matrix**2).sum(axis=1), length**2)[:, None])

    def gradient(problem: Problem) -> Floats:
        matrix, wanted, outputs = problem
        return (loss.errors(outputs + matrix @ weights.T, wanted) / largest).clip(-1, 1).T @ weighted(matrix)

    gram = np.zeros((shape[1], shape[1]))
    gram[upper] = total(lambda problem: (weighted(problem[0]).T @ problem[0])[upper] * scales / length) / scales
    values, directions = np.linalg.eigh(gram, UPLO="U")
    # Noise moves the eigenvalues by about its deviation times the root of the width.
    inverse = directions / (values.clip(min=0) + 2 * dp_noise * np.sqrt(shape[1])) @ directions.T
    for _ in range(PRIVATE_SUMS - 1):
        weights = weights + total(gradient) @ inverse * largest / (curvature * length)
    return weights
