"""Each kind of model on a GPU, against the CPU."""

import numpy as np
import pytest
import torch

import benchmarks
from tests.support import data, guards

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
FEW = {"rounds": 3, "cohort": 5, "learning_rate": 0.1}
SEEDED_DP = FEW | {"epsilon": 4, "secret_seed": False}


def both(task, method, options, **more):
    runs = [
        benchmarks.run(task, methods=[method], options={method: options}, device=device, out=device, **more)
        for device in ("cpu", "auto")
    ]
    assert not runs[1].failures and runs[1].results["methods"][0]["details"]["device"] == "cuda"
    return [run.predictions for run in runs]


def assert_close(cpu, cuda):
    assert np.stack(cuda["label_scores"]) == pytest.approx(np.stack(cpu["label_scores"]), abs=5e-3)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fedavg", FEW),
        ("fedavg", SEEDED_DP),
        ("fedavg", FEW | {"strategy": "median", "attack": "random-update", "attackers": 0.2}),
        ("fedavg", FEW | {"strategy": "fedadam", "top_k": 0.5, "batch_size": 2}),
        ("personalised", FEW | {"client": "ditto"}),
        ("central", {"least_steps": 5, "optimizer": "sgd"}),
        ("local-only", {"epochs": 1, "optimizer": "sgd"}),
    ],
)
def test_training(tweet_file, method, options):
    assert_close(*both("sent140", method, options, data=tweet_file))


@pytest.mark.parametrize(("method", "options"), [("similarity", {}), ("fedavg-frozen", SEEDED_DP)])
def test_encoders(tweet_file, tiny_encoder, method, options):
    assert_close(*both("sent140", method, options | {"model": str(tiny_encoder)}, data=tweet_file))


def test_a_causal_classifier(tweet_file, tiny_lm):
    assert_close(*both("sent140", "fedavg", FEW | {"model": str(tiny_lm), "learning_rate": 0.01}, data=tweet_file))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_prompting(tweet_file, tiny_lm, precision):
    assert_close(*both("sent140", "few-shot", {"model": str(tiny_lm), "precision": precision}, data=tweet_file))


def test_images(tmp_path):
    assert_close(*both(data.picture_folder(tmp_path / "pictures"), "fedavg", FEW | {"model": "cnn", "tune": False}))


def test_generation(tiny_lm):
    cpu, cuda = both("reddit", "zero-shot", {"model": str(tiny_lm)}, data="demo", users=5)
    assert cpu["prediction"].equals(cuda["prediction"])


def test_the_guard(tmp_path):
    model = guards.trained(tmp_path, device="cuda")
    cpu, cuda = (benchmarks.Guard(model, device).scan("I was a nurse") for device in ("cpu", "cuda"))
    assert cuda.band == "HIGH" and cuda.spans == cpu.spans and cuda.risk == pytest.approx(cpu.risk, abs=1e-3)
