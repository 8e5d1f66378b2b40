"""The ways in which a device personalises a shared model with its user's own labelled examples.

Each is a `for_user` of `leaf_data/personalising.py`, as is the regression in `residual.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, logit, softmax

from baselines_icl.options import AdaptedOptions, PrototypeOptions, WrapperOptions
from baselines_icl.similarity import COSINE_SCALE
from foundation_models.encoders.encoder import Encoder, Vectors, unit
from foundation_models.hub import full_name
from leaf_data.access import Access
from leaf_data.personalising import OwnData, Predict, each_user, encoder_costs
from leaf_data.targets import Targets
from silo_core.context import Context
from silo_core.costs import added, larger
from silo_core.errors import MethodError
from silo_core.metrics.metrics import Floats
from silo_core.outcome import Outcome

IMPOSSIBLE = -3.0
"""Lower than any similarity, also after centring."""
_KERNEL_SCALE = 10.0
"""A neighbour's vote grows with the exponential of this times its cosine similarity."""
_HALF_WEIGHT_EXAMPLES = 10
"""A user with this many examples gives the vote half of `neighbour_weight`."""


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


def with_prototypes(history: OwnData, descriptions: Vectors, options: PrototypeOptions) -> Predict:
    """Score each class by its prototype: the weighted sum of its description and examples (Snell et al. 2017)."""
    labels, weighted = history.classes.argmax(axis=1).tolist(), options.description_weight * descriptions
    centre = history.targets.kind.inputs == "image"
    return lambda inputs: (
        COSINE_SCALE * similarities(inputs.vectors, history.vectors, labels, weighted, centre).astype(float)
    )


def similarities(tests: Vectors, examples: Vectors, labels: list[int], descriptions: Vectors, centre: bool) -> Vectors:
    """Return the similarity of each of one user's `tests` to each class's prototype.

    A class with neither a description nor an example cannot win. With `centre`, the examples' mean is subtracted from
    the examples and tests, and the descriptions' mean from the descriptions.
    """
    possible = descriptions.any(axis=1) | np.isin(np.arange(len(descriptions)), labels)
    # CLIP embeds images and texts in separate regions, so without centring any image is nearer than any description.
    if centre and len(labels) > 1:
        middle = examples.mean(axis=0)
        tests, examples, descriptions = tests - middle, examples - middle, descriptions - descriptions.mean(axis=0)
    sums = descriptions.copy()
    np.add.at(sums, np.array(labels, np.intp), examples)
    return np.where(possible, tests @ unit(sums).T, IMPOSSIBLE)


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
    embed = encoder.embed if encoder else None
    by_user = each_user(
        access,
        lambda history: for_user(history, options),
        options.max_examples,
        context,
        embed=embed,
        score=score,
        prior=prior,
    )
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
