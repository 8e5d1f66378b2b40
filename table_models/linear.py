"""Linear and logistic regression by Newton's method, from sums over rows.

Nothing is tuned on held-out rows. Each step averages the solutions for many ridge penalties, and weighs each by how
likely it makes the rows (the marginal likelihood, in Laplace's approximation).
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

import numpy as np
from pydantic import BaseModel
from scipy.special import softmax

from silo_core.metrics import Floats
from table_models.encoding import Numbers
from table_models.losses import HUBER, Loss
from table_models.options import PRIVATE_SUMS


class RidgeFits:
    """The fits for every pair of a penalty on the weights and one on the intercept.

    With X the inputs and Y the outputs, `values` are the eigenvalues of XᵀX. `rotated` is XᵀY and `constant` is Xᵀ1,
    both in the basis of its eigenvectors. `examples` is 1ᵀ1 and `sums` is 1ᵀY. The last axis of each is for the
    outputs, and has length 1 where they all share the array.
    """

    def __init__(
        self,
        values: Floats,
        rotated: Floats,
        constant: Floats,
        examples: Floats,
        sums: Floats,
        penalties: Iterable[float],
        intercept_penalties: Iterable[float],
    ) -> None:
        penalty, intercept_penalty = np.array(list(product(penalties, intercept_penalties)), float).T[:, :, None]
        # From here on, the first axis is for the pairs of penalties.
        self._gains, self._rotated, self._constant = 1 / (values + penalty[:, None]), rotated, constant
        # The intercept is fitted to what the weights leave unexplained.
        examples = (examples - self._weighed(constant**2)).clip(min=0)
        sums = sums - self._weighed(constant * rotated)
        self._intercepts = sums / (examples + intercept_penalty)
        self.explained: Floats = (self._weighed(rotated**2) + self._intercepts * sums).sum(axis=1)
        """By how much each fit lowers the penalised sum of squares."""
        of_weights = np.log1p(values / penalty[:, None]).sum(axis=1)
        self.complexity: Floats = np.log1p(examples / intercept_penalty) + of_weights
        """For each fit and output, the log-determinant in its marginal likelihood."""

    def _weighed(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("pe...,e...->p...", self._gains, values))

    def averaged(self, deviance: Floats) -> tuple[Floats, Floats]:
        """Return the mean weights, in the eigenvectors' basis, and intercepts. Fits count by exp(-deviance / 2)."""
        shares = softmax(-deviance / 2)
        gains = shares[:, None, None] * self._gains
        through_intercepts = np.einsum("pe...,p...->e...", gains, self._intercepts)
        return gains.sum(axis=0) * self._rotated - self._constant * through_intercepts, shares @ self._intercepts


Problem = tuple[Floats, Floats, Floats]
"""One user's matrix of inputs, their wanted values, and the outputs to which the linear model is added."""
Statistic = Callable[[Problem], Floats]
SumOver = Callable[[Statistic], Floats]
"""Sums a statistic over the users whose rows a model may learn from."""

# These were chosen on held-out training examples and on --split-seed 1.
_PENALTIES, _INTERCEPT_PENALTIES = np.logspace(-2, 4, 13), (0.1, 1, 10, 100)
_PENALTIES_OF_A_CORRECTION = np.logspace(1, 4.5, 8)
"""Most users differ little from a shared model, and a few rows cannot show whether one does."""
SOFTMAX_COMPLEXITY = 0.4
"""The logits of a softmax are stepped one by one. The sum of their complexities overstates that of the model."""
MOST_STEPS, TOLERANCE, NOISE_TOLERANCE = 30, 1e-3, 0.26
"""The steps end once the outputs' mean squared change, and the change in the noise's logarithm, are below these."""
WITH_CURVATURE = (0, 1, 2, 3, 5, 8, 13, 21)
"""The steps in which the Hessian is summed again. It costs far more than the gradient."""


class Linear(BaseModel):
    """A fitted linear model."""

    weights: Numbers
    """A row for each output. The last column has the intercepts."""
    noise: float
    """For numbers and ratings, the mean absolute error on the training rows. It is 1 for classes."""
    own_penalty: float | None = None
    """If each user has an intercept of their own as well, the penalty on that. It is low if they differ much."""

    def own_intercept(self, wanted: Floats, outputs: Floats, loss: Loss) -> Floats:
        """Return the shrunken intercept with which these outputs fit one user's rows best, if users have one."""
        intercept = np.zeros(wanted.shape[1])
        if self.own_penalty is None or not len(wanted):
            return intercept
        if loss.is_numeric:
            intercept += np.median(wanted - outputs) * len(wanted) / (len(wanted) + self.own_penalty)
        for _ in range(6):
            pull, curvature = (part.sum(axis=0) for part in loss.derivatives(outputs + intercept, wanted, self.noise))
            intercept += (pull - self.own_penalty * intercept) / (curvature + self.own_penalty)
        return intercept


def _statistic(model: Linear, loss: Loss, has_hessian: bool, problem: Problem) -> Floats:
    """Return what one user adds to a step: five numbers, the negative gradient, and the Hessians' upper triangles."""
    matrix, wanted, outputs = problem
    outputs, noise, penalty = outputs + matrix @ model.weights.T, model.noise, model.own_penalty or np.inf
    outputs = outputs + (intercept := model.own_intercept(wanted, outputs, loss))
    pulls, curvatures = loss.derivatives(outputs, wanted, noise)
    errors = abs(loss.errors(outputs, wanted) / noise).clip(max=2 * HUBER).sum()
    learnt = (curvatures.sum(axis=0) / (curvatures.sum(axis=0) + penalty)).sum()
    numbers = [len(matrix), errors, ((pulls / noise) ** 2).sum(), ((intercept / noise) ** 2).sum(), learnt]
    parts = [np.array(numbers), (pulls.T @ matrix).ravel() / noise]
    for curvature in curvatures.T if has_hessian else ():
        hessian = (matrix.T * curvature) @ matrix
        hessian -= np.outer(hessian[-1], hessian[-1] / (hessian[-1, -1] + penalty))  # what the own intercept takes
        parts.append(hessian[np.triu_indices(len(hessian))])
    return np.concatenate(parts)


def penalties_for(shared: Linear | None) -> tuple[list[float], list[float]]:
    """Return the penalties on the weights and on the intercept, for a correction of `shared` or else a whole model."""
    of_intercepts = [shared.own_penalty] if shared and shared.own_penalty else list(_INTERCEPT_PENALTIES)
    return (_PENALTIES_OF_A_CORRECTION if shared else _PENALTIES).tolist(), of_intercepts


def fit(total: SumOver, model: Linear, loss: Loss, shared: Linear | None = None) -> Linear:
    """Return the fitted model. `model` is where the steps start, and `shared` a model that this one corrects.

    With an `own_penalty`, each user fits an intercept of their own in every step, and keeps it. The weights then
    explain differences within users, and are not misled by those between them.
    """
    outputs, width = model.weights.shape
    hessians, (above, beside) = np.zeros((outputs, width, width)), np.triu_indices(width)
    penalties, of_intercepts = penalties_for(shared)
    complexity = SOFTMAX_COMPLEXITY if loss.is_softmax else 1
    for step in range(MOST_STEPS):
        weights, noise, own_penalty = model.weights, model.noise, model.own_penalty
        has_hessian = step in WITH_CURVATURE[: 1 if loss.is_numeric and not own_penalty else None]
        sums = total(partial(_statistic, model, loss, has_hessian))
        (examples, errors, squares, own_squares, learnt), pulls, triangles = np.split(sums, [5, 5 + weights.size])
        if not examples:
            break
        if has_hessian:  # the axes are k for the outputs, d for the inputs and e for the eigenvectors
            hessians[:, above, beside] = hessians[:, beside, above] = triangles.reshape(outputs, -1)
            values, directions = np.linalg.eigh(hessians[:, :-1, :-1])
            constant = np.einsum("kde,kd->ek", directions, hessians[:, :-1, -1])
        pulls = noise * pulls.reshape(weights.shape)
        moments = np.einsum("kde,ke->kd", hessians, weights) + pulls
        rotated = np.einsum("kde,kd->ek", directions, moments[:, :-1])
        fits = RidgeFits(
            values.T.clip(min=0), rotated, constant, hessians[:, -1, -1], moments[:, -1], penalties, of_intercepts
        )
        # The penalised sum of squares that each fit would leave, in units of the noise.
        left = ((weights * (moments + pulls)).sum() - fits.explained) / noise**2
        left += squares + (own_penalty or 0) * own_squares
        misfit = examples * np.log(left.clip(min=1e-12)) if loss.is_numeric else left
        slopes, intercepts = fits.averaged(misfit + complexity * fits.complexity.sum(axis=1))
        slopes = np.einsum("kde,ek->kd", directions, slopes)
        model = model.model_copy(update={"weights": np.column_stack([slopes, intercepts])})
        change = (model.weights - weights) / noise
        moved = np.einsum("kd,kde,ke->", change, hessians, change) * width / np.einsum("kdd->", hessians)
        if loss.is_numeric:
            model.noise = noise * max(errors / examples, 0.1)
        if own_penalty:  # MacKay's update, as for the variance of a random effect
            variance = max(squares, 1e-9) / (examples - learnt) if loss.is_numeric else 1
            model.own_penalty = float(np.clip(variance * (learnt + 1) / (own_squares + variance), 1e-3, 1e3))
        if moved < TOLERANCE and abs(np.log(model.noise / noise)) < NOISE_TOLERANCE:
            break
    return model


def fit_privately(total: SumOver, model: Linear, loss: Loss, length: float, dp_noise: float) -> Linear:
    """Return the model from `PRIVATE_SUMS` sums, to each of which a row adds a norm of at most 1.

    The first is the Gram matrix, which bounds the Hessian (Böhning 1992). The others are gradients. A row that is
    longer than `length` counts for less. `dp_noise` is the deviation of the noise in each sum.
    """
    weights, shape, noise = model.weights, model.weights.shape, model.noise
    upper = np.triu_indices(shape[1])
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
    return Linear(weights=weights, noise=noise)
