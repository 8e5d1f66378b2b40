"""From predictions to scores: over all examples, for each user, and against a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from reports.results import Difference, MethodResult
from reports.statistics import interval, resampled_sums
from silo_core.metrics import Floats, Metric


@dataclass(frozen=True)
class Estimate:
    """A method's scores, and what they come to in each resample of its users."""

    by_user: pd.Series
    score: float
    resampled_means: Floats
    resampled_scores: Floats

    @classmethod
    def of(cls, rows: pd.DataFrame, metric: Metric) -> "Estimate":
        users, sums = _tallies(rows, metric)
        by_user = metric.score(sums)
        resampled = resampled_sums(np.column_stack([by_user, sums]))
        score = float(metric.score(sums.sum(axis=0, keepdims=True))[0])
        return cls(pd.Series(by_user, users), score, resampled[:, 0] / len(users), metric.score(resampled[:, 1:]))

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.by_user - other.by_user,
            self.score - other.score,
            self.resampled_means - other.resampled_means,
            self.resampled_scores - other.resampled_scores,
        )

    def figures(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "score_ci95": interval(self.resampled_scores, len(self.by_user)),
            "user_mean": float(self.by_user.mean()),
            "ci95": interval(self.resampled_means, len(self.by_user)),
        }


def _tallies(rows: pd.DataFrame, metric: Metric) -> tuple[pd.Index, Floats]:
    """One method's users, in the order of their ids, and the metric's sums for each."""
    groups, users = pd.factorize(rows["user"], sort=True)
    return users, metric.tally(rows["label"].tolist(), rows["prediction"].tolist(), rows["score"].to_numpy(), groups)


def by_user(predictions: pd.DataFrame, metric: Metric, methods: Sequence[str]) -> pd.DataFrame:
    """A row for each user and a column for each method."""
    columns = {}
    for name in methods:
        users, sums = _tallies(predictions[predictions["method"] == name], metric)
        columns[name] = pd.Series(metric.score(sums), users)
    return pd.DataFrame(columns).rename_axis("user")


def default_baseline(methods: Sequence[MethodResult]) -> str | None:
    """FedAvg, else the first method that is federated, else the first of all."""
    federated = [method.name for method in methods if method.privacy.startswith("federated")]
    return "fedavg" if "fedavg" in federated else next(iter(federated + [method.name for method in methods]), None)


def differences(predictions: pd.DataFrame, metric: Metric, baseline: str) -> dict[str, Difference]:
    """Each other method against the baseline."""
    estimates = {str(name): Estimate.of(rows, metric) for name, rows in predictions.groupby("method")}
    base = estimates.pop(baseline)
    return {name: Difference(baseline=baseline, **own.minus(base).figures()) for name, own in estimates.items()}
