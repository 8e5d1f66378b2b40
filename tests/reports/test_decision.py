"""Seeded simulations of the decision with a known gain, and what the verdict says."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import decision_of, verdict_of
from reports.costs.bill import DEVICES
from reports.statistics.scores import Estimate
from reports.store.results import Look
from reports.store.run import results_of
from reports.wording.decision import headline, sentences
from silo_core.metrics import METRICS
from tests.reports import simulation
from tests.support import runs


@pytest.mark.parametrize("runs", [30, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", simulation.CASES)
def test_the_decision_is_wrong_at_most_one_time_in_twenty(case, runs):
    assert simulation.rates(simulation.CASES[case], runs)[0] <= 0.05 + (0.05 * 0.95 / runs) ** 0.5


@pytest.mark.parametrize("case", ["control, below the margin", "control, above the margin"])
def test_a_clear_gain_is_decided_early(case):
    _, right, used = simulation.rates(simulation.clear(simulation.CASES[case]), 30)
    assert right >= 0.9 and used < 0.5


@pytest.mark.parametrize("planned", [1, 2, 4, 8])
def test_all_looks_together_spend_less_than_one_in_twenty(planned):
    tails = [Look(number=number, planned=planned).tail for number in range(1, 40)]
    assert sum(tails[:planned]) == pytest.approx(0.025) and sum(tails) == pytest.approx(0.045)


def test_weights_make_the_mean_stand_for_all_users():
    rows = pd.DataFrame({"user": [0, 1, 2, 2], "example": range(4), "score": [1.0, 1, 0, 0], "weight": [9.0, 9, 2, 2]})
    estimate = Estimate.of(rows, METRICS["accuracy"])
    assert (estimate.user_mean.value, estimate.score.value) == pytest.approx((18 / 20, 18 / 22))


def test_shared_texts_and_folds_widen_the_interval_as_their_formulas_say():
    def half_width(rows):
        return np.diff(Estimate.of_each([rows], METRICS["accuracy"], 1)[0].user_mean.interval())[0] / 2

    # 20 users get the same half of 200 texts right. That tells as much as 200 coins, and not 4,000.
    texts = np.tile(np.arange(200), 20)
    rows = pd.DataFrame({"user": np.repeat(range(20), 200), "example": range(4000), "score": texts % 2 * 1.0})
    assert half_width(rows.assign(group=texts)) == pytest.approx(1.97 * 0.5 / 200**0.5, rel=0.06)
    assert half_width(rows.assign(fold=texts % 4)) / half_width(rows) == pytest.approx((1 + 4 / 3) ** 0.5, rel=0.02)


def test_among_methods_that_tie_the_most_private_is_chosen_and_then_the_cheapest(tmp_path):
    def choice(folder, **gains):
        """Every federated method is right on the same examples, and on so many points more."""
        place, privacy = np.arange(5000) * 7 % 1000 / 1000, {"dp": "federated-dp"}
        methods = {
            name: ("fedavg", privacy.get(name, "federated"), place < 0.8 + gain / 100) for name, gain in gains.items()
        }
        comparison = Comparison([runs.write(tmp_path / folder, {"icl": ("few-shot", "local", 0.6)} | methods, 1000)])
        return comparison, verdict_of(comparison)

    # A method that is written later costs more.
    assert choice("a", cheap=0, best=0.5)[1].decision.recommended.name == "cheap"
    assert choice("b", cheap=0, best=1.5)[1].decision.recommended.name == "best"
    comparison, verdict = choice("c", cheap=0.2, best=0.5, dp=0)
    found, said = verdict.decision.as_json(), " ".join(sentences(comparison, verdict, DEVICES["phone"], ["."]))
    assert headline(verdict) == "Federate: use dp" and "dp scores 80.0%. Of the methods that tie" in said
    assert found["scores"]["federated"] == pytest.approx(0.805) == found["scores"]["local"] + found["difference"]
    comparison.entries["dp"].result.details["saved_classes"] = ["no"]
    assert decision_of(comparison).recommended.name == "cheap"
    comparison.entries["best"].result.details["secure_aggregation"] = True
    assert decision_of(comparison).recommended.name == "best"
    assert "With dp, the server sees" in said and (found["finalists"]["federated"], found["recommended"]) == (
        "best",
        "dp",
    )


def test_the_gain_is_given_apart_for_users_without_and_with_a_history(tmp_path):
    has_none = np.repeat(np.arange(1000) < 700, 5)
    methods = {"icl": ("few-shot", "local", np.where(has_none, 0.6, 0.9)), "fl": ("fedavg", "federated", 0.8)}
    run = runs.write(tmp_path, methods, 1000)
    run.users.loc[:699, "train_examples"] = 0
    parts, said = decision_of(Comparison([run])).as_json()["by_history"], words(run)
    assert [(part["decision"], part["users"]) for part in parts.values()] == [("federate", 700), ("local", 300)]
    assert [part["difference"] for part in parts.values()] == pytest.approx([0.2, -0.1], abs=0.03)
    assert (
        "For the 70% of users with no labelled example" in said
        and "with labelled examples the answer differs: stay local" in said
    )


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
    said = words(run, unused_examples=3000, seen_test_examples=90)
    assert "silobench decide 'my run'" in said
    assert "30% of the test inputs were seen in training" in said and "icl sends nothing" in said
    assert "seen in training" not in words(run, seen_test_examples=9)


@pytest.mark.parametrize(("chance", "too_few"), [(0.6, True), (0.8, False)])
def test_the_verdict_says_what_dp_costs(tmp_path, chance, too_few):
    methods = {"icl": ("few-shot", "local", 0.7), "fl": ("fedavg", "federated", 0.8)}
    run = runs.write(tmp_path, methods | {"dp": ("fedavg", "federated-dp", chance)}, 400)
    results_of(run).methods[2].options["secret_seed"] = False
    said, cost = words(run), 100 * abs(run.table["user_mean"][1] - run.table["user_mean"][2])
    assert f"{cost:.1f} points" in said and "than fl." in said and "only simulated" in said
    assert ("400 users are too few for it" in said) == too_few


def test_the_verdict_says_when_the_mean_over_users_and_the_pooled_score_disagree(tmp_path):
    run = runs.write(tmp_path, {"icl": ("few-shot", "local", 0.7), "fl": ("fedavg", "federated", 0.8)}, 200)
    assert "disagree" not in words(run)
    comparison = Comparison([run])
    federated = comparison.entries["fl"]
    for entry in comparison.entries.values():
        entry._pairs.clear()
    federated.estimate = replace(federated.estimate, score=comparison.entries["icl"].estimate.score)
    said = " ".join(sentences(comparison, verdict_of(comparison), DEVICES["phone"], ["."]))
    assert "counting every example alike, not every user, the gain is +0.0" in said
