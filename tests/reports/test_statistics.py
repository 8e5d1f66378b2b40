import numpy as np
import pandas as pd
import pytest

from reports.statistics.scores import Estimate, by_user
from silo_core.metrics import METRICS


def rows_of(marks, users, method="m"):
    return pd.DataFrame({"method": method, "user": users, "label": "x", "prediction": "x", "score": marks})


def test_one_user_has_no_interval():
    assert Estimate.of(rows_of([1.0, 0.0], "ann"), METRICS["accuracy"]).figures()["ci95"] is None


@pytest.mark.parametrize("users", [30, 100])
def test_intervals_cover_the_truth_when_examples_cluster_by_user(users):
    random, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(400):
        owners = np.repeat(np.arange(users), random.integers(1, 20, users))
        marks = random.random(len(owners)) < random.beta(1.4, 0.6, users)[owners]
        figures = Estimate.of(rows_of(marks.astype(float), owners), METRICS["accuracy"]).figures()
        covered += [figures[name][0] <= 0.7 <= figures[name][1] for name in ("ci95", "score_ci95")]
    assert covered / 400 == pytest.approx([0.95, 0.95], abs=0.03)


def test_differences_are_paired():
    spread = np.linspace(0, 0.9, 1000)
    better, worse = Estimate.of_each([rows_of(spread + gain, range(1000)) for gain in (0.05, 0)], METRICS["accuracy"])
    gap = better.minus(worse).figures()
    # Each score's own half-width is 0.016. That of the difference is only the least for 1,000 examples.
    expected = [0.05, 0.05 - 0.0037, 0.05 + 0.0037] * 2
    assert (gap["user_mean"], *gap["ci95"], gap["score"], *gap["score_ci95"]) == pytest.approx(expected, abs=1e-5)


def test_each_user_counts_once():
    rows = pd.DataFrame({"method": "m", "user": list("baaa"), "label": "x", "prediction": list("yxxx")})
    scores = by_user(rows.assign(score=[0.0, 1, 1, 1]), METRICS["accuracy"], ["m"])
    assert scores["m"].to_dict() == {"a": 1, "b": 0}
