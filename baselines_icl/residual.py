"""The residual: each user fits a ridge regression to what the shared model gets wrong on their own examples.

With f the shared model's probabilities, Z the user's embeddings and Y their labels, the regression is of Y - f(Z) on Z,
with a shrunken intercept. The user predicts f plus that. Without examples it is the shared model.

The best penalties depend on how much a user differs from the others. So each user averages the fits of several, and
weighs each by how likely it makes their own examples (the marginal likelihood of Bayesian linear regression).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from baselines_icl.options import LocalRidgeOptions, ResidualOptions
from foundation_models.encoders.encoder import Vectors
from leaf_data.personalising import OwnData, Predict
from leaf_data.targets import LEAST_PROBABILITY
from silo_core.metrics.metrics import Floats
from table_models.ridge import RidgeFits

# These were chosen on held-out training examples and on --split-seed 1.
PENALTIES = (0.1, 0.3, 1, 3, 10, 30, 100)
INTERCEPT_PENALTIES = (2, 8, 32)
"""Each is the number of examples with which a user's intercept goes half of the way to their mean residual."""
FOR_RATINGS = (0.1, 0.3, 1, 3)
"""The same for ratings, since people differ much in how they use a scale."""
_TINY = 1e-9


def with_residual(history: OwnData, options: ResidualOptions) -> Predict:
    """Correct the shared model's probabilities by the user's own regression."""
    if not len(history):
        return lambda inputs: inputs.scores
    return _corrected(history, lambda data: data.scores, options.class_weights == "balanced")


def with_ridge(history: OwnData, descriptions: Vectors, options: LocalRidgeOptions) -> Predict:
    """Return the logits of `local-ridge`: the residual, with the class descriptions in place of a shared model.

    With a `penalty` it is one plain ridge regression, pulled towards the descriptions as they are.
    """
    targets, is_balanced = history.targets, options.class_weights == "balanced"
    if options.penalty is not None:
        residuals, roots = history.classes - history.vectors @ descriptions.T, _root_weights(history, is_balanced)
        intercept_penalty = np.inf if targets.kind.has_plain_labels else _TINY
        weights, intercept = regression(history.vectors, residuals, roots, [options.penalty], [intercept_penalty])
        return lambda inputs: targets.regression_logits(intercept + inputs.vectors @ (descriptions.T + weights))

    start = targets.public_weights(descriptions)
    predict = _corrected(history, lambda data: targets.public_scores(data.vectors @ start), is_balanced)
    if targets.kind.target == "multi-label":
        return lambda inputs: targets.regression_logits(np.exp(predict(inputs)))
    return predict


def _corrected(history: OwnData, shared: Predict, is_balanced: bool) -> Predict:
    """Return a function that gives the log-probabilities of `shared`, after the user's correction."""
    target = history.targets.kind.target

    def probabilities(data: OwnData) -> Floats:
        return np.asarray(np.exp(shared(data)) if target == "multi-label" else softmax(shared(data), axis=1))

    residuals, intercept_penalties = history.classes - probabilities(history), list[float](INTERCEPT_PENALTIES)
    if target == "ordinal":  # the chance of "at most this rating" is used, so that near ratings count as similar
        residuals, intercept_penalties = residuals.cumsum(axis=1), list(FOR_RATINGS)
    roots = _root_weights(history, is_balanced)
    weights, intercept = regression(history.vectors, residuals, roots, PENALTIES, intercept_penalties)

    def predict(inputs: OwnData) -> Floats:
        outputs, correction = probabilities(inputs), intercept + inputs.vectors @ weights
        if target == "ordinal":
            at_most = np.maximum.accumulate((outputs.cumsum(axis=1) + correction).clip(0, 1), axis=1)
            outputs = np.diff(at_most, axis=1, prepend=0)
        else:
            outputs = outputs + correction
        return np.asarray(np.log(outputs.clip(LEAST_PROBABILITY, 1 if target == "multi-label" else None)))

    return predict


def _root_weights(history: OwnData, is_balanced: bool) -> Floats:
    """Return the root of each example's weight. If `is_balanced`, every class that the user has weighs the same."""
    if not (is_balanced and len(history)):
        return np.ones(len(history))
    counts = history.classes.sum(axis=0)
    return np.asarray(np.sqrt(len(history) / np.count_nonzero(counts) / (history.classes @ counts)))


def regression(
    vectors: Vectors, outputs: Floats, roots: Floats, penalties: Sequence[float], intercept_penalties: Sequence[float]
) -> tuple[Floats, Floats]:
    """Return the weights and the intercept of a ridge regression, averaged over every pair of the two penalties.

    `roots` has the root of each example's weight. One singular value decomposition serves all the fits.
    """
    if not len(vectors):
        return np.zeros((vectors.shape[1], outputs.shape[1])), np.zeros(outputs.shape[1])
    left, values, right = np.linalg.svd(roots[:, None] * vectors, full_matrices=False)
    outputs, scales = roots[:, None] * outputs, values[:, None]
    rotated, constant = scales * (left.T @ outputs), scales * (roots @ left)[:, None]
    fits = RidgeFits(scales**2, rotated, constant, roots @ roots, roots @ outputs, penalties, intercept_penalties)
    errors = ((outputs**2).sum() - fits.explained).clip(min=_TINY)
    weights, intercept = fits.averaged(fits.complexity[:, 0] + len(vectors) * np.log(errors))
    return right.T @ weights, intercept
