"""Compare a method's predictions with the test labels, which only this module sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.kinds import KINDS, VALUE_METRICS
from leaf_data.examples import Examples
from leaf_data.federation import Federation
from leaf_data.grouping import Indices
from leaf_data.skew import label_entropies, training_labels
from reports.results import CurvePoint
from reports.scores import Estimate
from silo_core.errors import MethodError
from silo_core.metrics import METRICS, Floats, Metric
from silo_core.outcome import Outcome


@dataclass(frozen=True)
class Scored:
    predictions: pd.DataFrame
    figures: dict[str, Any]
    """Fields of a `MethodResult`."""
    details: dict[str, Any]


def describe_users(federation: Federation, scored: Indices) -> pd.DataFrame:
    train, test = federation.train_sizes[scored], federation.test_sizes[scored]
    return pd.DataFrame(
        {
            "user": federation.names(scored),
            "examples": train + test,
            "train_examples": train,
            "test_examples": test,
            "label_entropy": label_entropies(federation, scored),
        }
    )


def score(name: str, outcome: Outcome, federation: Federation, scored: Indices, metric: Metric) -> Scored:
    test = federation.test(scored)
    if len(outcome.predictions) != len(test):
        raise MethodError(f"it gave {len(outcome.predictions):,} predictions for {len(test):,} test examples")
    rows = pd.DataFrame({"method": name, "user": test.users, "example": test.ids, "label": test.labels})
    rows["prediction"], rows["score"] = outcome.predictions, _marks(test, outcome.predictions, metric)
    if outcome.label_scores is not None:
        rows["label_scores"] = list(outcome.label_scores.astype(np.float64))
    if outcome.prompts is not None:
        rows["prompt"] = [prompts[-1] for prompts in outcome.prompts]
        if any(len(prompts) > 1 for prompts in outcome.prompts):
            rows["other_prompts"] = [prompts[:-1] for prompts in outcome.prompts]
    estimate = Estimate.of(rows, metric)
    figures = {
        **estimate.figures(),
        "costs": {cost: float(np.mean(paid)) for cost, paid in outcome.user_costs.items()},
        "curve": [CurvePoint(round=n, score=_overall(test, seen, metric)) for n, seen in outcome.curve.items()],
        "warnings": _unlearnt(federation, test, outcome.predictions, metric) if outcome.curve else [],
    }
    usual = [other for other in KINDS[federation.kind].metrics if other not in VALUE_METRICS]
    others = {other: _overall(test, outcome.predictions, METRICS[other]) for other in usual}
    return Scored(rows, figures, {"metrics": others})


def _marks(test: Examples, predictions: Sequence[str], metric: Metric) -> Floats:
    return np.array(list(map(metric.mark, predictions, test.answers)), np.float64)


def _overall(test: Examples, predictions: Sequence[str], metric: Metric) -> float:
    return metric.overall(test.labels, predictions, _marks(test, predictions, metric))


def _unlearnt(federation: Federation, test: Examples, predictions: Sequence[str], metric: Metric) -> list[str]:
    """Federated baselines that stay at chance have been published before."""
    commonest = [label for label, _ in training_labels(federation).most_common(1)] or [""]
    if _overall(test, predictions, metric) > _overall(test, commonest * len(test), metric):
        return []
    return ["it ended no better than the commonest label, so try more rounds or another learning_rate"]
