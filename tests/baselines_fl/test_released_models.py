"""A saved model that claims differential privacy gives away neither its noise nor a rare label."""

import json
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.stats import norm

import benchmarks
from baselines_fl.steps.differential_privacy import selection_threshold
from tests.support import reviews

RARE = "zz-only-mine"


def table(users=80):
    rows = reviews.frame(users, 6).drop(columns="side")
    # The rare labels are in every row of one user, and so in their training examples.
    return rows.assign(
        label=rows["label"].mask(rows["user"] == "u3", RARE),
        stars=(1 + 2 * (rows["stars"] > 3)).mask(rows["user"] == "u3", 2),
        tags=[[*tags, RARE] if user == "u3" else tags for user, tags in zip(rows["user"], rows["tags"], strict=True)],
    )


def saved(run, name):
    return run.folder / "models" / name


def weights(run, name):
    return np.concatenate([value.ravel() for value in load_file(saved(run, name) / "model.safetensors").values()])


def texts_in(folder):
    return " ".join(file.read_text() for file in folder.rglob("*.json"))


@pytest.fixture
def options(tiny_encoder):
    head = {"method": "fedavg-frozen", "model": tiny_encoder, "epsilon": 4, "rounds": 2, "curve_points": 1}
    head["cohort"] = 80  # without sampling, the noise is calibrated far sooner
    return {"fed-ridge-dp": {"model": tiny_encoder}, "head": head}


def test_by_default_no_two_runs_save_the_same_noise(options):
    data = reviews.frame(80, 6)
    first = benchmarks.run(data, methods=list(options), options=options, out="first")
    again = benchmarks.run(config="first/run.toml", out="again")
    for name in options:
        assert np.abs(weights(first, name) - weights(again, name)).max() > 1e-4
        assert 3.9 < json.loads((saved(first, name) / "method.json").read_text())["epsilon"] <= 4


def test_seeded_noise_is_saved_only_on_request_and_claims_no_privacy(options, capsys):
    seeded = {"fed-ridge-dp": options["fed-ridge-dp"] | {"secret_seed": False}}
    first, again = (benchmarks.run(reviews.frame(), methods=list(seeded), options=seeded, out=out) for out in "ab")
    assert np.array_equal(weights(first, "fed-ridge-dp"), weights(again, "fed-ridge-dp"))
    assert json.loads((saved(first, "fed-ridge-dp") / "method.json").read_text())["epsilon"] is None
    capsys.readouterr()
    benchmarks.Model(saved(first, "fed-ridge-dp"))
    assert "is not differentially private" in capsys.readouterr().err


def test_adding_epsilon_to_stored_settings_gives_secret_noise(tiny_encoder):
    benchmarks.run(reviews.frame(), methods=["fed-ridge"], options={"fed-ridge": {"model": tiny_encoder}}, out="plain")
    private = benchmarks.run(config="plain/run.toml", options={"fed-ridge": {"epsilon": 4}}, out="private")
    assert private.results["methods"][0]["options"]["secret_seed"] is True


def test_check_does_not_compare_a_score_with_secret_noise(options, cli):
    for out in "ab":
        benchmarks.run(reviews.frame(), methods=["majority", "head"], options={"head": options["head"]}, out=out)
    cli("check", "a", "--against", "expected.json", "--update")
    status, printed, _ = cli("check", "b", "--against", "expected.json")
    assert status == 0 and "not compared" in printed and "secret_seed=false makes it repeat" in printed


def test_the_cache_does_not_tell_who_was_drawn(options, empty_cache):
    few = {"fed-ridge-dp": options["fed-ridge-dp"] | {"cohort": 10, "personalise": False}}
    run = benchmarks.run(reviews.frame(40, 6), methods=list(few), options=few)
    stores = [sqlite3.connect(file) for file in empty_cache.glob("results/*.sqlite")]
    assert (
        sum(store.execute("SELECT count(*) FROM answers").fetchone()[0] for store in stores) == len(run.predictions) + 2
    )


@pytest.mark.parametrize(
    ("kind", "public"), [("class", ["bad", "good"]), ("ordinal", ["1", "3"]), ("multi-label", ["fun", "tired"])]
)
def test_a_label_of_one_user_is_in_no_private_model(options, kind, public):
    options["wrapper"] = {"method": "adapted", "wraps": "fed-ridge-dp"}
    run = benchmarks.run(table(), methods=list(options), options=options, **reviews.KINDS[kind])
    assert not run.failures and len(run.results["classes"]) == 3
    for result in run.results["methods"]:
        model = benchmarks.Model(saved(run, result["name"]))
        assert model.classes == public and RARE not in texts_in(saved(run, result["name"]))
        assert model.predict_proba(["good fun"]).shape == (1, 2) and 3.9 < result["epsilon"] <= 4
    # The wrapper holds the same model, so the budget is spent once.
    assert np.array_equal(weights(run, "fed-ridge-dp"), weights(run, "wrapper/parts/inner"))


def test_declared_classes_stay_and_too_few_users_save_nothing(options):
    ridge = {"fed-ridge-dp": options["fed-ridge-dp"]}
    few = benchmarks.run(table(5), methods=list(ridge), options=ridge)
    assert not saved(few, "fed-ridge-dp").exists() and "--classes" in few.results["methods"][0]["remarks"][-1]
    Path("classes.toml").write_text('good = "good"\nbad = "bad"\n')
    declared = benchmarks.run(table(5), methods=list(ridge), options=ridge, classes="classes.toml")
    assert benchmarks.Model(saved(declared, "fed-ridge-dp")).classes == ["bad", "good"]


@pytest.mark.parametrize("noise", [0.3, 2.0, 20.0])
def test_the_classes_of_one_user_pass_with_the_accounted_chance(noise):
    least = selection_threshold(noise, 1e-6)
    chances = [1 - norm.cdf(least, labels**-0.5, noise) ** labels for labels in range(1, 11)]
    assert max(chances) == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize(("share", "expected"), [(0.4, "none"), (0.05, "balanced")])
def test_a_private_method_and_its_comparator_weigh_classes_alike(tiny_encoder, share, expected):
    data = reviews.frame(20)
    data["label"] = pd.Series(np.random.default_rng(0).random(len(data)) < share).map({True: "rare", False: "usual"})
    options = {name: {"model": tiny_encoder} for name in ("fed-ridge", "fed-ridge-dp")}
    run = benchmarks.run(data, methods=list(options), options=options)
    assert [result["options"]["class_weights"] for result in run.results["methods"]] == [expected, expected]


@pytest.mark.parametrize("method", ["fed-ridge", "fedavg-frozen"])
def test_a_training_can_be_audited_though_its_saved_model_lacks_a_class(cli, tiny_encoder, method):
    table().to_csv("a.csv", index=False)
    options = {"model": str(tiny_encoder), "epsilon": 4, "cohort": 80} | ({} if "ridge" in method else {"rounds": 2})
    benchmarks.run("a.csv", label_column="label", methods=[method], options={method: options}, out="run")
    status, _, said = cli("audit", "run", "--updates", "--canaries")
    assert status == 0, said
    found = json.loads(Path("run/audit/audit.json").read_text())
    assert list(found["updates"]) == [method] and found["canaries"][method]["claimed"] == pytest.approx(4, abs=0.1)
