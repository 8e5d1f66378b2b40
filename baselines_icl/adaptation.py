"""Personalise any method that gives label scores: each device adjusts those scores with the user's own examples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from baselines_icl.options import WrapperOptions
from baselines_icl.similarity import encoder_costs
from foundation_models.encoders.encoder import Encoder
from foundation_models.hub import full_name
from leaf_data.access import Access
from leaf_data.personalising import OwnData, Predict, each_user
from silo_core.context import Context
from silo_core.costs import added, larger
from silo_core.errors import MethodError
from silo_core.metrics.metrics import Floats
from silo_core.outcome import Outcome


def adapt(
    access: Access,
    shared: Callable[[Access | None], Outcome],
    for_user: Callable[[OwnData, Any], Predict],
    options: WrapperOptions,
    encoder: Encoder | None,
    context: Context,
) -> Outcome:
    """Return the outcome of the `shared` method, with the scores of each user's own model in place of its own."""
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

    uniform = np.full(classes, 1 / (classes + has_several))  # having no label is a choice too
    prior, embed = np.array(inner.details.get("label_prior") or uniform), encoder.embed if encoder else None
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


def _answered(outcome: Outcome) -> np.ndarray:
    return np.asarray(np.isfinite(np.asarray(outcome.label_scores)).any(axis=1))
