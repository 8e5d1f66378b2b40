"""`TableModel`, how one user fits it alone or as a correction of a shared one, and each scored user's predictions."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from pydantic import BaseModel

from foundation_models.encoders.encoder import Encoder
from leaf_data.access import Access
from leaf_data.personalising import OwnData, each_user, encoder_costs
from silo_core.context import Context
from silo_core.metrics import Floats
from silo_core.outcome import COSTS, Outcome, added, user_costs
from table_models import encoding, linear
from table_models.encoding import Encoding, Rows
from table_models.linear import Linear
from table_models.losses import Loss
from table_models.options import LinearOptions
from table_models.trees import Boosting, Trees


class TableModel(BaseModel):
    """A linear model on encoded rows, and perhaps boosted trees that are added to it."""

    encoding: Encoding
    linear: Linear
    trees: Trees | None = None

    def outputs(self, rows: Rows) -> Floats:
        """Return the logits or the number for each row."""
        return np.asarray(self.encoding.start + self.added(self.encoding.matrix(rows)))

    def added(self, matrix: Floats) -> Floats:
        """Return what the weights and the trees add to the outputs for encoded rows."""
        weights = self.linear.weights
        return matrix @ weights.T + (self.trees.outputs(matrix, len(weights)) if self.trees else 0)

    @property
    def parameters(self) -> int:
        """The number of values that it stores."""
        nodes = len(self.trees.value) if self.trees else 0
        return self.linear.weights.size + 4 * len(self.encoding.columns) + 5 * nodes

    @property
    def flops(self) -> int:
        """The operations of one prediction."""
        return 2 * self.linear.weights.size + (len(self.trees.roots) * (self.trees.depth + 1) if self.trees else 0)


class OwnModel:
    """One user's model of their own rows. With a `shared` model, it is fitted to what that one gets wrong."""

    def __init__(self, rows: Rows, loss: Loss, with_trees: bool, shared: TableModel | None = None) -> None:
        self._shared, self._encoding = shared, encoding.fit_to(rows, loss)
        self._centre = shared.outputs(rows).sum(axis=0) / max(1, len(rows)) if shared else 0
        (matrix, start), self.training_flops = self._inputs(rows), 0
        # With fewer rows than columns, as with texts, only the directions of the rows can be learnt.
        basis = np.linalg.qr(matrix[:, :-1].T)[0] if len(matrix) < matrix.shape[1] - 1 else None
        inputs = matrix if basis is None else np.column_stack([matrix[:, :-1] @ basis, matrix[:, -1]])

        def total(statistic: linear.Statistic) -> Floats:
            self.training_flops += 2 * len(inputs) * len(sums := statistic((inputs, rows.wanted, start)))
            return sums

        noise = (shared.linear if shared else self._encoding).noise
        untrained = Linear(weights=np.zeros((rows.wanted.shape[1], inputs.shape[1])), noise=noise)
        fitted = linear.fit(total, untrained, loss, shared.linear if shared else None)
        if basis is not None:
            fitted.weights = np.column_stack([fitted.weights[:, :-1] @ basis.T, fitted.weights[:, -1]])
        boosting = Boosting((matrix, rows.wanted, start + matrix @ fitted.weights.T), loss, fitted.noise)
        self.model = TableModel(encoding=self._encoding, linear=fitted, trees=boosting.fit() if with_trees else None)
        self.training_flops += boosting.flops
        self.memory_bytes = matrix.nbytes

    def outputs(self, rows: Rows) -> Floats:
        """Return the logits or the number for each row."""
        matrix, start = self._inputs(rows)
        return start + self.model.added(matrix)

    def _inputs(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return the encoded rows, and the outputs to which the model is added."""
        matrix = self._encoding.matrix(rows)
        if self._shared is None:
            return matrix, np.tile(self._encoding.start, (len(rows), 1))
        start = self._shared.outputs(rows)
        # Its outputs are inputs too, so that a user can trust it more or less.
        return np.hstack([(start - self._centre) / self._shared.linear.noise, matrix]), start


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
