"""From predictions to scores: over all examples, for each user, and against a baseline."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from reports.results import Difference, MethodResult
from reports.statistics import mean_interval
from silo_core.metrics import Floats, Metric


def tallies(rows: pd.DataFrame, metric: Metric) -> tuple[pd.Index, Floats]:
    """One method's users, in the order of their ids, and the metric's sums for each."""
    groups, users = pd.factorize(rows["user"], sort=True)
    return users, metric.tally(rows["label"].tolist(), rows["prediction"].tolist(), rows["score"].to_numpy(), groups)


def by_user(predictions: pd.DataFrame, metric: Metric, methods: Sequence[str]) -> pd.DataFrame:
    """A row for each user and a column for each method."""
    columns = {}
    for name in methods:
        users, sums = tallies(predictions[predictions["method"] == name], metric)
        columns[name] = pd.Series(metric.score(sums), users)
    return pd.DataFrame(columns).rename_axis("user")


def default_baseline(methods: Sequence[MethodResult]) -> str | None:
    """FedAvg, else the first method that is federated."""
    federated = [method.name for method in methods if method.privacy.startswith("federated")]
    return "fedavg" if "fedavg" in federated else next(iter(federated), None)


def difference(scores: pd.DataFrame, name: str, baseline: str) -> Difference:
    gaps = (scores[name] - scores[baseline]).to_numpy()
    return Difference(baseline=baseline, user_mean=float(np.mean(gaps)), ci95=mean_interval(gaps))
