import numpy as np
import pandas as pd
import pytest

from reports.scores import by_user, difference
from reports.statistics import mean_interval
from silo_core.metrics import METRICS


def test_one_user_has_no_interval():
    assert mean_interval(np.array([0.5])) is None


@pytest.mark.parametrize("users", [30, 100])
def test_intervals_cover_the_truth_when_examples_cluster_by_user(users):
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        sizes = random.integers(1, 20, users)
        low, high = mean_interval(random.binomial(sizes, random.beta(1.4, 0.6, users)) / sizes)
        covered += low <= 0.7 <= high
    assert 0.92 <= covered / 300 <= 0.98


def test_differences_are_paired():
    spread = np.linspace(0, 0.9, 50)
    gap = difference(pd.DataFrame({"a": spread + 0.05, "b": spread}), "a", "b")
    assert (gap.user_mean, *gap.ci95) == pytest.approx((0.05, 0.05, 0.05))


def test_each_user_counts_once():
    rows = pd.DataFrame({"method": "m", "user": list("baaa"), "label": "x", "prediction": list("yxxx")})
    scores = by_user(rows.assign(score=[0.0, 1, 1, 1]), METRICS["accuracy"], ["m"])
    assert scores["m"].to_dict() == {"a": 1, "b": 0}
