"""The ways in which a device personalises a shared model with its user's own labelled examples: a prior or a residual.

Each is a `for_user` of `leaf_data/personalising.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import log_softmax, logit, softmax

from baselines_icl.options import AdaptedOptions, ResidualOptions, WrapperOptions
from foundation_models.encoders.encoder import Encoder, Vectors
from foundation_models.hub import full_name
from leaf_data.access import Access
from leaf_data.personalising import OwnData, Predict, each_user, encoder_costs
from leaf_data.targets import LEAST_PROBABILITY, Targets
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.metrics import Floats
from silo_core.outcome import Outcome, added, larger
from table_models.linear import RidgeFits

_KERNEL_SCALE = 10.0
"""A neighbour's vote grows with the exponential of this times its cosine similarity."""
_HALF_WEIGHT_EXAMPLES = 10
"""A user with this many examples gives the vote half of `neighbour_weight`."""
# The residual's penalties were chosen on held-out training examples and on --split-seed 1.
PENALTIES = (0.1, 0.3, 1, 3, 10, 30, 100)
INTERCEPT_PENALTIES = (2, 8, 32)
"""Each is the number of examples with which a user's intercept goes half of the way to their mean residual."""
FOR_RATINGS = (0.1, 0.3, 1, 3)
"""The same for ratings, since people differ much in how they use a scale."""
TINY = 1e-9


def with_prior(history: OwnData, options: AdaptedOptions) -> Predict:
    """Put the user's label prior in place of the shared model's. Then their nearest examples vote, if asked."""
    targets, assumed = history.targets, np.asarray(history.prior)
    counts = targets.counts(history.examples.labels) + options.prior_weight * assumed
    own = counts / (len(history) + options.prior_weight)

    def predict(inputs: OwnData) -> Floats:
        if targets.kind.target == "multi-label":
            logits = logit(np.exp(inputs.scores).clip(max=1 - 1e-9)) + (logit(own) - logit(assumed))
        else:
            logits = inputs.scores + np.log(own / assumed)
        scores = targets.log_probabilities(logits)
        if options.neighbours and len(history):
            return with_votes(scores, inputs.vectors @ history.vectors.T, history.classes, options)
        return scores

    return predict


def with_votes(scores: Floats, cosines: np.ndarray, classes: Floats, options: AdaptedOptions) -> Floats:
    """Mix log-probabilities with the vote of each input's nearest examples (kNN-Per; Marfoq et al. 2022)."""
    nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : options.neighbours]
    weights = softmax(_KERNEL_SCALE * np.take_along_axis(cosines, nearest, axis=1), axis=1)
    votes = np.einsum("tn,tnc->tc", weights, classes[nearest])
    share = options.neighbour_weight * len(classes) / (len(classes) + _HALF_WEIGHT_EXAMPLES)
    with np.errstate(divide="ignore"):
        return np.asarray(np.logaddexp(scores + np.log(1 - share), np.log(share * votes)))


def adapt(
    access: Access,
    shared: Callable[[Access | None], Outcome],
    for_user: Callable[[OwnData, Any], Predict],
    options: WrapperOptions,
    encoder: Encoder | None,
    context: Context,
) -> Outcome:
    """Return the outcome of the `shared` method, with the scores of each user's own model in place of its own.

    `shared` gives that method's outcome for the inputs of an `Access`, and with None for the usual test inputs.
    """
    inner, has_several = shared(None), access.kind.target == "multi-label"
    if inner.label_scores is None:
        raise MethodError(
            f"{options.wraps} gives no label scores to adapt. Set wraps to one that does, such as zero-shot"
        )
    costs, classes = dict(inner.user_costs), len(access.classes)

    def score(asked: Access | None) -> Floats:
        outcome = inner if asked is None else shared(asked)
        if asked is not None and "training_flops" in costs:  # a device scores its history once, which is training
            flops = np.zeros(len(access.scored))
            flops[np.isin(access.scored, asked.scored)] = outcome.user_costs["inference_flops"]
            costs["training_flops"] = (flops + costs["training_flops"]).tolist()
        return np.where(_answered(outcome)[:, None], np.asarray(outcome.label_scores), 0)

    prior = assumed_prior(access.targets, inner.details.get("label_prior"))
    embed, own_model = encoder.embed if encoder else None, lambda history: for_user(history, options)
    by_user = each_user(access, own_model, options.max_examples, context, embed=embed, score=score, prior=prior)
    if [np.shape(own) for own in by_user] != [(size, classes) for size in access.test_sizes]:
        raise MethodError("its predict must return a row for each input and a column for each class")
    scores = np.concatenate(by_user) if has_several else log_softmax(np.concatenate(by_user), axis=1)
    if encoder:
        is_same = full_name(inner.details.get("encoder", "")) == full_name(encoder.facts()["encoder"])
        costs |= (larger if is_same else added)(costs, encoder_costs(access, encoder, options.max_examples))
    # An input that got no answer, such as one that the guard blocked, gets none here either.
    answered = _answered(inner)
    return replace(
        inner,
        predictions=np.where(answered, np.array(access.targets.choose(scores), object), "").tolist(),
        label_scores=np.where(answered[:, None], scores, -np.inf),
        before=inner.predictions,
        triggered=None,
        user_costs=costs,
        remarks=[*options.remarks(), *inner.remarks],
    )


def assumed_prior(targets: Targets, stated: list[float] | None) -> Floats:
    """Return the classes' shares that a shared model's scores assume: those that it states, or else equal ones."""
    choices = len(targets.classes) + (targets.kind.target == "multi-label")  # having no label is a choice too
    return np.array(stated or [1 / choices] * len(targets.classes))


def _answered(outcome: Outcome) -> np.ndarray:
    return np.asarray(np.isfinite(np.asarray(outcome.label_scores)).any(axis=1))


def with_residual(history: OwnData, options: ResidualOptions) -> Predict:
    """Correct the shared model's probabilities by the user's own regression."""
    shared: Predict = attrgetter("scores")
    return corrected(history, shared, options.class_weights) if len(history) else shared


def corrected(history: OwnData, shared: Predict, class_weights: str) -> Predict:
    """Return a function that gives the log-probabilities of `shared`, after a regression on its errors.

    With f the shared model's probabilities, Z the user's embeddings and Y their labels, the regression is of Y - f(Z)
    on Z, with a shrunken intercept. The user predicts f plus that.
    """
    target = history.targets.kind.target

    def probabilities(data: OwnData) -> Floats:
        return np.asarray(np.exp(shared(data)) if target == "multi-label" else softmax(shared(data), axis=1))

    residuals, intercept_penalties = history.classes - probabilities(history), list[float](INTERCEPT_PENALTIES)
    if target == "ordinal":  # the chance of "at most this rating" is used, so that near ratings count as similar
        residuals, intercept_penalties = residuals.cumsum(axis=1), list(FOR_RATINGS)
    roots = root_weights(history, class_weights)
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


def root_weights(history: OwnData, class_weights: str) -> Floats:
    """Return the root of each example's weight. With `balanced`, every class that the user has weighs the same."""
    if class_weights != "balanced" or not len(history):
        return np.ones(len(history))
    counts = history.classes.sum(axis=0)
    return np.asarray(np.sqrt(len(history) / np.count_nonzero(counts) / (history.classes @ counts)))


def regression(
    vectors: Vectors, outputs: Floats, roots: Floats, penalties: Sequence[float], intercept_penalties: Sequence[float]
) -> tuple[Floats, Floats]:
    """Return the weights and the intercept of a ridge regression, averaged over every pair of the two penalties.

    The best penalties depend on how much a user differs from the others. So each fit weighs by how likely it makes the
    user's own examples (the marginal likelihood of Bayesian linear regression).
    `roots` has the root of each example's weight. One singular value decomposition serves all the fits.
    """
    if not len(vectors):
        return np.zeros((vectors.shape[1], outputs.shape[1])), np.zeros(outputs.shape[1])
    left, values, right = np.linalg.svd(roots[:, None] * vectors, full_matrices=False)
    outputs, scales = roots[:, None] * outputs, values[:, None]
    rotated, constant = scales * (left.T @ outputs), scales * (roots @ left)[:, None]
    fits = RidgeFits(scales**2, rotated, constant, roots @ roots, roots @ outputs, penalties, intercept_penalties)
    errors = ((outputs**2).sum() - fits.explained).clip(min=TINY)
    weights, intercept = fits.averaged(fits.complexity[:, 0] + len(vectors) * np.log(errors))
    return right.T @ weights, intercept
