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
        return cls.of_each([rows], metric)[0]

    @classmethod
    def of_each(cls, methods: Sequence[pd.DataFrame], metric: Metric) -> list["Estimate"]:
        """For methods on the same users, who are resampled once for all."""
        tallies = [_tallies(rows, metric) for rows in methods]
        tables = [np.column_stack([metric.score(sums), sums]) for _, sums in tallies]
        ends = np.cumsum([table.shape[1] for table in tables])
        resamples = np.hsplit(resampled_sums(np.hstack(tables)), ends[:-1]) if tables else []
        return [
            cls(
                pd.Series(table[:, 0], users),
                float(metric.score(sums.sum(axis=0, keepdims=True))[0]),
                resampled[:, 0] / len(users),
                metric.score(resampled[:, 1:]),
            )
            for (users, sums), table, resampled in zip(tallies, tables, resamples, strict=True)
        ]

    @classmethod
    def mean(cls, seeds: Sequence["Estimate"]) -> "Estimate":
        """Each user counts once, with their mean over the seeds."""
        by_user, score, means, scores = (sum(parts) / len(seeds) for parts in zip(*map(_parts, seeds), strict=True))
        return cls(by_user, score, means, scores)  # type: ignore[arg-type]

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


def _parts(estimate: Estimate) -> list[Any]:
    return list(vars(estimate).values())


def _tallies(rows: pd.DataFrame, metric: Metric) -> tuple[pd.Index, Floats]:
    """One method's users, in the order of their ids, and the metric's sums for each."""
    groups, users = pd.factorize(rows["user"], sort=True)
    texts: list[list[str]] = [rows[name].tolist() if metric.by_class else [] for name in ("label", "prediction")]
    return users, metric.tally(texts[0], texts[1], rows["score"].to_numpy(), groups)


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
    methods = {str(name): rows for name, rows in predictions.groupby("method")}
    estimates = dict(zip(methods, Estimate.of_each(list(methods.values()), metric), strict=True))
    base = estimates.pop(baseline)
    return {name: Difference(baseline=baseline, **own.minus(base).figures()) for name, own in estimates.items()}
