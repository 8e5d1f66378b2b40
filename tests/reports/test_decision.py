"""Seeded simulations of the decision with a known gain, and what the verdict says."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from reports.analysis.comparison import Comparison, Entry, Trial
from reports.analysis.decision import Decision, Look, best_minus_best
from reports.analysis.verdict import verdict_of
from reports.costs.bill import DEVICES
from reports.statistics.scores import Estimate
from reports.store.results import MethodResult
from reports.store.run import results_of
from reports.wording.decision import sentences
from silo_core.metrics.metrics import METRICS
from tests.support import runs

MARGIN = 0.02


def decided(random, gain, users, each, rivals=0, fixed=False, same_users=False, metric="accuracy"):
    """The choice after a first look and, if that is undecided, a second one on three times as many examples."""
    names = [f"{side}{number}" for side in ("local", "federated") for number in range(1 + rivals)]
    means = {name: gain * name.startswith("f") - 0.01 * int(name[-1]) for name in names}

    def draw_users(count):
        level, spreads = random.uniform(0.6, 0.8, count), random.normal(0, 0.05, (len(names), count))
        spreads -= fixed * spreads.mean(axis=1, keepdims=True)  # a fixed population has exactly that gain
        return {name: level + means[name] + spread for name, spread in zip(names, spreads, strict=True)}

    def look(chances, each, among):
        owners = np.repeat(np.arange(len(chances[among[0]])), each)
        labels, luck = random.choice(["a", "b"], len(owners), p=[0.8, 0.2]), random.random(len(owners))
        frames = []
        for name in among:
            # Methods mostly get the same examples right.
            right = np.where(random.random(len(luck)) < 0.7, luck, random.random(len(luck))) < chances[name][owners]
            guesses = np.where(right == (labels == "a"), "a", "b")
            columns = {"example": np.arange(len(luck)), "label": labels, "prediction": guesses, "score": 1.0 * right}
            frames.append(pd.DataFrame({"user": owners, **columns}))
        estimates = Estimate.of_each(frames, METRICS[metric], float(fixed))
        entries = [
            Entry(MethodResult.model_construct(name=name), [Trial(None, 0, rows, None)], estimate)
            for name, rows, estimate in zip(among, frames, estimates, strict=True)
        ]
        half = len(among) // 2
        return Look.of(
            SimpleNamespace(metric=METRICS[metric]), best_minus_best(entries[:half], entries[half:], METRICS[metric])
        )

    chances = draw_users(users)
    first = look(chances, each, names)
    if first.choice(MARGIN) != "undecided":
        return first.choice(MARGIN)
    finalists = [first.local.name, first.federated.name]
    again = (chances, 3 * each) if fixed or same_users else (draw_users(3 * users), each)
    return Decision(first, look(*again, finalists), MARGIN).choice


@pytest.mark.parametrize(
    "setting",
    [
        {"gain": 0.018, "users": 50, "each": 8},
        {"gain": 0.022, "users": 50, "each": 8},
        {"gain": 0.022, "users": 20, "each": 1},
        {"gain": 0.018, "users": 20, "each": 20, "rivals": 2, "same_users": True},
        {"gain": 0.022, "users": 40, "each": 10, "rivals": 1, "metric": "balanced-accuracy"},
        {"gain": 0.018, "users": 4, "each": 12, "fixed": True},
    ],
    ids=str,
)
def test_the_decision_is_wrong_at_most_one_time_in_twenty(setting):
    random, wrong = np.random.default_rng(0), "local" if setting["gain"] > MARGIN else "federate"
    assert np.mean([decided(random, **setting) == wrong for _ in range(300)]) <= 0.05


@pytest.mark.parametrize(("gain", "right"), [(-0.03, "local"), (0.07, "federate")])
def test_a_clear_gain_is_decided(gain, right):
    random = np.random.default_rng(0)
    assert np.mean([decided(random, gain, 100, 8) == right for _ in range(40)]) >= 0.9


def test_a_fixed_population_has_only_the_error_within_users():
    # Two users who always win and two who always lose differ a lot, but none of them varies.
    # What is left is the rate of exceptions that 400 examples cannot rule out.
    rows = pd.DataFrame(
        {"user": np.repeat(range(4), 100), "example": range(400), "score": np.repeat([1.0, 1, 0, 0], 100)}
    )
    sampled, fixed = (Estimate.of_each([rows], METRICS["accuracy"], share)[0].user_mean.interval() for share in (0, 1))
    assert sampled == (0, 1) and fixed == pytest.approx((0.5 - 3.7 / 400, 0.5 + 3.7 / 400))
    # With 400 fair coins the half-width is 1.96 * 0.5 / 20.
    low, high = Estimate.of_each([rows.assign(score=[0.0, 1] * 200)], METRICS["accuracy"], 1)[0].user_mean.interval()
    assert (high - low) / 2 == pytest.approx(0.049, abs=0.004)


def words(run, **data):
    vars(results_of(run).data).update(data)
    comparison = Comparison([run])
    return " ".join(sentences(comparison, verdict_of(comparison), DEVICES["phone"], ["my run"]))


def test_the_verdict_gives_the_next_command_and_warns_of_seen_texts(tmp_path):
    run = runs.write(tmp_path, {"icl": ("few-shot", "local", 0.7), "fl": ("fedavg", "federated", 0.62)}, 60)
    said = words(run, unused_users=600, unused_examples=3000, seen_test_examples=90)
    # 600 users' 1e11 FLOPs each, at 8e10 a second.
    assert "silobench decide 'my run'" in said
    assert "30% of the test inputs were seen in training" in said and "icl sends nothing" in said
    assert "seen in training" not in words(run, seen_test_examples=9)


@pytest.mark.parametrize(("chance", "too_few"), [(0.6, True), (0.8, False)])
def test_the_verdict_says_what_dp_costs(tmp_path, chance, too_few):
    methods = {"icl": ("few-shot", "local", 0.7), "fl": ("fedavg", "federated", 0.8)}
    run = runs.write(tmp_path, methods | {"dp": ("fedavg", "federated-dp", chance)}, 400)
    results_of(run).methods[2].options["secret_seed"] = False
    said, cost = words(run), 100 * abs(run.table["user_mean"][1] - run.table["user_mean"][2])
    assert f"{cost:.1f} points" in said and "than without" in said and "only simulated" in said
    assert ("400 users are too few for it" in said) == too_few


def test_the_verdict_says_when_the_mean_over_users_and_the_pooled_score_disagree(tmp_path):
    run = runs.write(tmp_path, {"icl": ("few-shot", "local", 0.7), "fl": ("fedavg", "federated", 0.8)}, 200)
    assert "disagree" not in words(run)
    comparison = Comparison([run])
    federated = comparison.entries["fl"]
    federated.estimate = Estimate(
        federated.estimate.by_user, federated.estimate.user_mean, comparison.entries["icl"].estimate.score
    )
    said = " ".join(sentences(comparison, verdict_of(comparison), DEVICES["phone"], ["."]))
    assert "counting every example alike, not every user, the gain is +0.0" in said
