"""Let each scored user predict for their rows, with a model of their own, a shared one, or both."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from foundation_models.encoders.encoder import Encoder
from leaf_data.access import Access
from leaf_data.personalising import OwnData, each_user, encoder_costs
from silo_core.context import Context
from silo_core.costs import COSTS, added, user_costs
from silo_core.outcome import Outcome
from table_models.encoding import Rows
from table_models.losses import Loss
from table_models.model import OwnModel, TableModel
from table_models.options import LinearOptions

Answer = dict[str, Any]
"""One user's `predictions` and `scores`, perhaps those `before` they personalised, and any of their `COSTS`."""


def by_each_user(
    access: Access, context: Context, encoder: Encoder | None, answer: Callable[[Rows, Rows], Answer]
) -> Outcome:
    """Return the outcome of `answer(history, inputs)` for every scored user."""
    loss = Loss(access.targets)

    def rows(data: OwnData) -> Rows:
        return Rows.of(data.examples, loss, data.vectors if encoder else None)

    def for_user(history: OwnData) -> Callable[[OwnData], Answer]:
        return lambda inputs: answer(rows(history), rows(inputs))

    answers = each_user(access, for_user, "all", context, embed=encoder.embed if encoder else None)
    predictions, before = (list(chain(*(one.get(name, ()) for one in answers))) for name in ("predictions", "before"))
    has_scores = all(one["scores"] is not None for one in answers)
    scores = np.concatenate([one["scores"] for one in answers]) if has_scores else None
    costs = user_costs(len(answers), **{name: [one.get(name, 0) for one in answers] for name in COSTS})
    outcome = Outcome(predictions, scores, before=before or None, user_costs=costs)
    if encoder is None:
        return outcome
    tests = access.test_inputs()
    counts = {"truncated_inputs": encoder.count_truncated(tests), "unreadable_inputs": encoder.count_unreadable(tests)}
    costs = added(costs, encoder_costs(access, encoder, "all"))
    return replace(outcome, user_costs=costs, details=encoder.facts() | counts, cached=encoder.result_cache.served)


def predict(
    access: Access,
    context: Context,
    encoder: Encoder | None,
    options: LinearOptions,
    shared: TableModel | None = None,
    personalises: bool = True,
) -> Outcome:
    """Return the outcome of the `shared` model, of each user's correction of it, or without one of their own model."""
    loss = Loss(access.targets, options.loss == "squared")

    def answer(history: Rows, inputs: Rows) -> Answer:
        own = OwnModel(history, loss, options.trees, shared) if personalises else None
        models = [model for model in (shared, own and own.model) if model]
        prior = models[0].encoding.start if options.class_weights == "balanced" else 0
        made = [loss.answers(shared.outputs(inputs) - prior, shared.linear.noise)] if shared else []
        made += [loss.answers(own.outputs(inputs) - prior, own.model.linear.noise)] if own else []
        size = 4 * sum(model.parameters for model in models)
        return {
            "predictions": made[-1][0],
            "scores": made[-1][1],
            "before": made[0][0] if len(made) > 1 else [],
            "download_bytes": 4 * shared.parameters if shared else 0,
            "training_flops": own.training_flops if own else 0,
            "inference_flops": len(inputs) * sum(model.flops for model in models),
            "storage_bytes": size,
            "memory_bytes": size + (own.memory_bytes if own else 0),
        }

    return by_each_user(access, context, encoder, answer)
