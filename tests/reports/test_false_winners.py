"""Seeded simulations: between equally good methods, the verdict names a winner at most 7% of the time."""

import numpy as np
import pandas as pd
import pytest

from reports.analysis.comparison import Trial
from reports.analysis.gaps import best_minus_best
from reports.statistics.scores import Estimate
from reports.store.results import DataFacts, Results
from silo_core.metrics import METRICS
from tests.reports import simulation


def winner(random, users, each, seeds=1, seed_deviation=(0, 0), rare=0, metric="accuracy", locals_=1, lead=0):
    """1 or -1 if a side wins. Users differ in difficulty and in which method suits them, but not on average."""
    owners, labels = np.repeat(np.arange(users), each), np.full(users * each, "a")
    labels[random.choice(len(labels), rare, replace=False)] = "b"
    difficulty = np.where(labels == "b", 0.5, random.uniform(0.6, 0.85, users)[owners])

    def method(name, deviation, lead=0):
        chances, luck = difficulty + random.normal(lead, 0.05, users)[owners], random.random(len(labels))
        frames = []
        for shift in random.normal(0, deviation, seeds):
            right = luck < chances + shift
            guesses = np.where(right == (labels == "a"), "a", "b")
            frames.append(pd.DataFrame({"user": owners, "label": labels, "prediction": guesses, "score": 1.0 * right}))
        return [Trial(simulation.result(name), seed, rows) for seed, rows in enumerate(frames)]

    trials = {f"local-{number}": method("local", seed_deviation[0]) for number in range(locals_)}
    trials["federated"] = method("federated", seed_deviation[1], lead)
    # For made users the interval is at its narrowest.
    results = Results.model_construct(metric=metric, classes=[], data=DataFacts.model_construct(made_users=True))
    *local, federated = (comparison := simulation.compared(results, trials)).entries.values()
    return best_minus_best(comparison, local, [federated]).sign


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        {"users": 100, "each": 8},
        {"users": 20, "each": 8},
        {"users": 20, "each": 1},
        {"users": 20, "each": 8, "locals_": 3},
        {"users": 50, "each": 40, "seeds": 3, "seed_deviation": (0.02, 0.02)},
        {"users": 50, "each": 40, "seeds": 3, "seed_deviation": (0, 0.04)},
        {"users": 50, "each": 40, "seeds": 2, "seed_deviation": (0.04, 0.04)},
        {"users": 50, "each": 10, "rare": 2, "metric": "balanced-accuracy"},
        {"users": 50, "each": 10, "rare": 5, "metric": "balanced-accuracy"},
        {"users": 20, "each": 25, "rare": 20, "metric": "balanced-accuracy"},
        {"users": 50, "each": 10, "rare": 2, "metric": "macro-f1"},
    ],
    ids=str,
)
def test_equal_methods_seldom_get_a_winner(setting):
    random = np.random.default_rng(0)
    # Plain accuracy is meant to have 5%, and 400 trials could not tell that from 7%. The others are slower, and lower.
    trials = 2000 if setting.keys() == {"users", "each"} else 400
    assert np.mean([winner(random, **setting) != 0 for _ in range(trials)]) <= 0.07


@pytest.mark.parametrize(
    "setting",
    [
        {"users": 50, "each": 40, "seeds": 3, "seed_deviation": (0.02, 0.02)},
        {"users": 50, "each": 20, "rare": 300, "metric": "balanced-accuracy"},
    ],
    ids=str,
)
def test_a_real_lead_is_still_found(setting):
    random = np.random.default_rng(0)
    assert np.mean([winner(random, lead=0.12, **setting) == -1 for _ in range(50)]) >= 0.9


@pytest.mark.parametrize("rare", [1, 2])
@pytest.mark.slow
def test_one_tiny_class_among_many_widens_a_difference_by_about_its_own_share(rare):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=2000)
    labels[: 10 * rare : 10] = 10

    def estimate(chance):
        right = random.random(2000) < chance
        guesses = np.where(right, labels, (labels + 1) % 10)
        rows = {"user": np.arange(2000) // 10, "label": labels.astype(str), "prediction": guesses.astype(str)}
        return Estimate.of(pd.DataFrame(rows | {"score": 1.0 * right}), METRICS["balanced-accuracy"])

    low, high = estimate(0.9).minus(estimate(0.6)).score.interval()
    assert low > 0 and 1 / 11 < (high - low) / 2 < 1.5 / 11
