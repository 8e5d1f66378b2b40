"""The measured epsilon stays below a true claim, and exposes a false one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmarks
from baselines_fl.steps.differential_privacy import NoisyMean
from privacy_audit.attacks.canaries import from_scores, lower_bound
from tests.support.command_line import output_of

pytestmark = pytest.mark.xdist_group("canaries")
METHODS = ["rounds", "sampled", "secure", "ridge", "class-sums"]


@pytest.mark.parametrize(
    ("canaries", "guesses", "right", "delta", "expected"),
    [(100, 100, 75, 0, 0.702), (1000, 100, 75, 1e-4, 0.673), (100, 100, 100, 0, 3.493), (100, 100, 50, 0, 0)],
)
def test_the_known_answers(canaries, guesses, right, delta, expected):
    assert lower_bound(canaries, guesses, right, delta) == pytest.approx(expected, abs=5e-4)


def test_it_seldom_exceeds_the_epsilon_of_randomised_response_and_comes_near_it():
    random, bounds = np.random.default_rng(0), []
    for _ in range(40):
        included = random.random(400) < 0.5
        told = included ^ (random.random(400) < 1 / (1 + np.e))
        bounds.append(from_scores(told + random.random(400) / 2, included, 0).epsilon)
    assert np.mean(np.array(bounds) > 1) <= 0.05 and np.median(bounds) > 0.55


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("private")
    rows = [(f"u{n // 2}", f"day {n}", f"c{n // 2 % 10}", ("train", "test")[n % 2]) for n in range(600)]
    pd.DataFrame(rows, columns=["user", "text", "label", "split"]).to_csv(folder / "a.csv", index=False)
    private = {"model": str(tiny_encoder), "epsilon": 1, "class_weights": "none"}
    head = private | {"method": "fedavg-frozen", "rounds": 2, "cohort": 300, "learning_rate": 0.01}
    options = {"rounds": head, "sampled": head | {"cohort": 150}, "secure": head | {"secure": True}}
    options["ridge"] = private | {"method": "fed-ridge", "secure": False}
    options["class-sums"] = private | {"method": "fed-ridge", "statistic": "class-sums"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.runner.execution._write_page", lambda run: None)
        return benchmarks.run(folder / "a.csv", methods=METHODS, options=options, users=5, out=folder / "run")


def measured(run, methods):
    printed = output_of("audit", run.folder, "--canaries", "--methods", ",".join(methods), "--out", "audit")
    return json.loads(Path("audit/audit.json").read_text())["canaries"], printed


def test_our_mechanisms_stay_below_their_claims(run):
    found, printed = measured(run, METHODS)
    assert all("class_selection_noise" in result["details"] for result in run.results["methods"])
    claims = {result["name"]: result["epsilon"] for result in run.results["methods"]}
    for name in METHODS:
        assert found[name]["lower_bound"] < found[name]["claimed"] == claims[name] < found[name]["highest_possible"]
    assert "No measured ε exceeds its claim." in printed


def test_without_the_noise_it_exceeds_the_claim(run, monkeypatch):
    real = NoisyMean.aggregate

    def silent(self, updates, where):
        self.multiplier = 0
        return real(self, updates, where)

    monkeypatch.setattr(NoisyMean, "aggregate", silent)
    found, printed = measured(run, METHODS)
    assert all(found[name]["lower_bound"] > 1.5 for name in METHODS) and "do not rely on that guarantee" in printed


def test_without_the_clip_it_exceeds_the_claim(run, monkeypatch):
    monkeypatch.setattr("baselines_fl.steps.pipeline.clipped", lambda update, bound: update)
    found, _ = measured(run, ["rounds", "sampled", "ridge"])
    assert all(one["lower_bound"] > 1.5 for one in found.values()) and len(found) == 3


def test_it_says_when_too_few_canaries_were_drawn_to_refute_the_claim(run, tmp_path):
    options = {"ridge": {"cohort": 6}}
    seldom = benchmarks.run(config=run.folder / "run.toml", methods=["ridge"], options=options, out=tmp_path / "few")
    found, printed = measured(seldom, ["ridge"])
    assert found["ridge"]["highest_possible"] < 1 and "too few canaries were drawn" in " ".join(printed.split())
