"""User-level differential privacy: the budget, the sampling and the noise that is really added."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import benchmarks
from baselines_fl.config.job import Cohorts
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.sites import Sites
from baselines_fl.steps import accounting
from leaf_data.access import Access
from silo_core.context import Context
from tests.support import data, tweets
from tests.support.training import on_points, trained, trainer_for

PRV = """
import json, sys
from opacus.accountants import PRVAccountant
for *history, delta in json.loads(sys.argv[1]):
    accountant = PRVAccountant()
    accountant.history = [tuple(history)]
    print(accountant.get_epsilon(delta))
"""


def test_epsilon_agrees_with_opacus():
    if not os.environ.get("OPACUS_FOLDER"):
        pytest.skip("needs Opacus in the folder that OPACUS_FOLDER names, as tox sets it up")
    cases, spent = [], []
    for epsilon, users, cohort, rounds in [(1, 68_000, 500, 100), (8, 68_000, 100, 1000), (3, 100, 20, 50)]:
        budget = accounting.budget(FedAvgOptions(epsilon=epsilon, cohort=cohort, rounds=rounds), users)
        cases.append((budget.multiplier, cohort / users, rounds, budget.delta))
        spent.append(budget.spent(rounds))
        assert 0.99 * epsilon < spent[-1] <= epsilon and budget.delta < 1 / users
    command = [sys.executable, "-c", PRV, json.dumps(cases)]
    independent = subprocess.check_output(command, cwd=os.environ["OPACUS_FOLDER"], text=True).split()
    print(spent, independent)
    assert list(map(float, independent)) == pytest.approx(spent, rel=0.05)


def test_each_user_is_drawn_by_a_coin_of_their_own(tmp_path):
    trainer = on_points(tmp_path, [[(0, 0)]] * 20, cohort=5, epsilon=1)
    cohorts = Cohorts(trainer.federation, trainer.job.options, 0)
    drawn = np.array([np.isin(range(20), cohorts(number)) for number in range(4000)])
    assert np.abs(drawn.mean(axis=0) - 0.25).max() < 0.03
    assert drawn.sum(axis=1).var() == pytest.approx(20 * 0.25 * 0.75, rel=0.1)


def test_the_accounted_noise_is_added_in_every_round_even_an_empty_one(tmp_path):
    options = {"epsilon": 2, "cohort": 2, "rounds": 24, "clip": 3}
    trainer, seen = on_points(tmp_path, [[(1, 1)]] * 30, "LongPoint", **options), [(None, torch.zeros(20_002))]
    result = trained(trainer, lambda number, cohort, weights: seen.append((len(cohort), weights)))
    deviation = accounting.budget(trainer.job.options, 30).multiplier * 3 / 2
    steps = torch.stack([weights for _, weights in seen]).diff(dim=0)[:, 2:]
    assert {0, 1, 2, 3} <= {size for size, _ in seen} and result.usage.noisy_rounds == 24
    assert steps.std(dim=1).tolist() == pytest.approx([deviation] * 24, rel=0.02)
    assert steps.sum(dim=0).std() == pytest.approx(deviation * 24**0.5, rel=0.02)


@pytest.mark.parametrize("more", [{}, {"bits": 2}])
def test_one_user_moves_the_model_by_at_most_the_clip(tmp_path, more):
    def result(first):
        return trained(on_points(tmp_path, [first, *[[(1, 0)]] * 3], epsilon=4, clip=2, **more)).weights

    # A user at 0 sends nothing, as if absent. Many examples give no more weight.
    absent = result([(0, 0)])
    assert (result([(3e6, 4e6)] * 30) - absent).norm() == pytest.approx(2 / 4, rel=1e-4)
    assert (result([(0, 1)] * 30) - absent).tolist() == pytest.approx([0, 1 / 4], abs=1e-5)


def test_class_counts_are_noisy_bounded_and_paid_for(tmp_path):
    options = FedAvgOptions(epsilon=1, rounds=20, class_weights="balanced")
    plain, counted = (accounting.budget(own, 4) for own in (FedAvgOptions(epsilon=1, rounds=20), options))
    assert counted.multiplier > plain.multiplier and counted.spent(20) <= 1
    rows = [(0, "many", f"text {n}") for n in range(60)] + [(4, f"u{n // 2}", f"text {n}") for n in range(6)]
    federation = tweets.load(tweets.write(tmp_path / "a.csv", rows))
    # The user with 30 examples counts as 1, beside 3 others.
    sites = Sites(Access(federation, federation.population), options, Context())
    noisy, sites.budget = sites.label_counts(), replace(sites.budget, counts_noise=1e-6)
    assert sites.label_counts() == pytest.approx([1, 3], rel=1e-4) and noisy != pytest.approx([1, 3], rel=1e-2)


def test_running_statistics_stay_public(tiny_resnet):
    options = {"model": str(tiny_resnet), "image_size": 32, "rounds": 1, "cohort": 3, "epsilon": 8}
    trainer = trainer_for(data.federation("cifar10", data="demo"), pretrained=tiny_resnet, **options)
    before = {name: value.clone() for name, value in trainer.learner.named_buffers()}
    assert trained(trainer).usage.uploads.any() and before
    torch.testing.assert_close(dict(trainer.learner.named_buffers()), before, atol=0, rtol=0)


def test_a_secret_seed_is_new_each_time_and_kept_nowhere(tweet_file, tmp_path, monkeypatch, empty_cache):
    secrets = iter([2**100 + 12345, 2**100 + 54321])

    def model(out, secret):
        options = {"fedavg": {"epsilon": 4, "rounds": 2, "cohort": 4, "hidden": 2, "secret_seed": secret}}
        value = next(secrets) if secret else 0
        with monkeypatch.context() as patch:
            patch.setattr("secrets.randbits", lambda bits: value)
            run = benchmarks.run("sent140", data=tweet_file, methods=["fedavg"], options=options, out=out)
        (method,) = json.loads((run.folder / "results.json").read_text())["methods"]
        assert method["privacy"] == "federated-dp" and 3.9 < method["epsilon"] <= 4
        # Real counts would tell who was drawn.
        assert (run.users["fedavg.upload_bytes"].nunique() == 1) == secret
        return (run.folder / "models/fedavg/model.safetensors").read_bytes()

    assert model("a", False) == model("b", False) != model("c", True) != model("d", True)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if str(2**100 + 12345).encode() in file.read_bytes()]


def test_with_one_metric_the_defaults_under_privacy_ignore_users_examples(tmp_path, tiny_encoder):
    def options(rare):
        rows = [f"u{user},text {user} {n},{'y' if n < rare else 'x'}" for user in range(6) for n in range(20)]
        (tmp_path / f"{rare}.csv").write_text("\n".join(["user,text,label", *rows]))
        given = {"fedavg-frozen": {"model": tiny_encoder, "epsilon": 4, "rounds": 2}}
        return benchmarks.run(tmp_path / f"{rare}.csv", methods=list(given), options=given, metric="accuracy").results

    even, skewed = options(10), options(1)
    assert even["methods"][0]["options"] == skewed["methods"][0]["options"]


def test_no_buffer_carries_one_users_data_to_the_next(tmp_path):
    trainer = on_points(tmp_path, [[(1, 1)]] * 4, "Remembering", epsilon=8)
    trainer.learner.load_flat(trained(trainer).weights)
    assert trainer.learner.met_before == [0] * 4 and trainer.learner.met == 0
