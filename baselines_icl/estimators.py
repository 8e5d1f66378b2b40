"""A local method from any estimator with scikit-learn's interface, which each user fits to their own rows."""

from typing import Any

import numpy as np

from baselines_icl.options import EstimatorOptions
from foundation_models.encoders.encoder import Encoder
from leaf_data.access import Access
from leaf_data.targets import LEAST_PROBABILITY
from silo_core.context import Context
from silo_core.errors import InputError, first_line
from silo_core.metrics import Floats
from silo_core.outcome import Outcome
from silo_core.plugins import imported
from table_models import encoding
from table_models.encoding import Rows
from table_models.losses import Loss
from table_models.predicting import Answer, by_each_user


def new_estimator(options: EstimatorOptions, seed: int = 0) -> Any:
    """Return the estimator, not yet fitted. If it has a `random_state` that is not set, it gets the seed."""
    from sklearn.base import clone

    found = imported(options.estimator)
    try:
        if isinstance(found, type) or not hasattr(found, "fit"):
            estimator = found(**options.estimator_options)
        else:
            estimator = clone(found).set_params(**options.estimator_options)
    except Exception as error:  # the user's code
        raise InputError(f"Cannot make {options.estimator}: {first_line(error)}. Check estimator_options.") from error
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise InputError(f"{options.estimator} is no estimator: it needs the methods fit and predict.")
    if getattr(estimator, "random_state", 0) is None:
        estimator.random_state = seed % 2**32
    return estimator


def gives_numbers(estimator: Any) -> bool:
    """Return whether the estimator is a regressor. One without scikit-learn's tags is, unless it has probabilities."""
    from sklearn.base import is_regressor

    is_tagged = hasattr(estimator, "__sklearn_tags__")
    return bool(is_regressor(estimator)) if is_tagged else not hasattr(estimator, "predict_proba")


def predict(access: Access, context: Context, encoder: Encoder | None, options: EstimatorOptions) -> Outcome:
    """Return each user's predictions. The estimator gets numbers that are standardised, and categories one-hot."""
    loss, targets = Loss(access.targets), access.targets
    is_regression = loss.is_numeric and (not targets.classes or gives_numbers(new_estimator(options)))

    def answer(history: Rows, inputs: Rows) -> Answer:
        own = encoding.fit_to(history, loss)
        known, asked = (own.matrix(rows)[:, : max(1, own.width - 1)] for rows in (history, inputs))

        def probabilities(classes: np.ndarray, count: int) -> Floats:
            """Return a column for each of `count` classes. With fewer than two of them, there is nothing to fit."""
            present, found = np.unique(classes), np.zeros((len(asked), count))
            if len(present) < 2:
                found[:, present if len(present) else 0] = 1
            elif hasattr(estimator := new_estimator(options, context.seed), "predict_proba"):
                estimator.fit(known, np.searchsorted(present, classes))
                found[:, present] = estimator.predict_proba(asked)
            else:
                estimator.fit(known, np.searchsorted(present, classes))
                found[np.arange(len(asked)), present[np.asarray(estimator.predict(asked), int)]] = 1
            return found.clip(min=LEAST_PROBABILITY)

        if is_regression:
            outputs = np.tile(own.start, (len(asked), 1))
            if len(np.unique(history.wanted)) > 1:
                (estimator := new_estimator(options, context.seed)).fit(known, history.wanted[:, 0])
                outputs = np.asarray(estimator.predict(asked), float).reshape(-1, 1)
            predictions, scores = loss.answers(outputs, own.noise)
            return {"predictions": predictions, "scores": scores}
        if targets.kind.target == "multi-label":
            found = np.column_stack([probabilities(marks.astype(int), 2)[:, 1] for marks in history.wanted.T])
        elif loss.is_softmax:
            found = probabilities(history.wanted.argmax(axis=1), len(targets.classes))
        else:
            levels = loss.levels if loss.is_numeric else [0, 1]
            found = probabilities(np.searchsorted(levels, history.wanted[:, 0]), len(targets.classes))
        if options.class_weights == "balanced":
            found = found / np.exp(np.append(np.zeros(0 if loss.is_softmax else 1), own.start))
            found /= found.sum(axis=1, keepdims=True)
        return {"predictions": targets.choose(np.log(found)), "scores": np.log(found)}

    outcome = by_each_user(access, context, encoder, answer)
    outcome.user_costs.clear()  # what an estimator costs is not known
    return outcome
