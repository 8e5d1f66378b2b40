"""Ridge regression with a shrunken intercept, for many penalties at once, as Bayesian model averaging needs it."""

from collections.abc import Iterable
from itertools import product

import numpy as np
from scipy.special import softmax

from silo_core.metrics.metrics import Floats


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
