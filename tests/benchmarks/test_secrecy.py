"""Perfect secrecy: under a `local` method, nothing of other users reaches a user, and nothing leaves."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import benchmarks
from tests.support import tables, tweets

ANN = tweets.rows(1, 12, seed=5, prefix="middle")


@pytest.fixture
def local_methods(tiny_lm, tiny_encoder):
    return {
        "user-majority": {},
        "similarity": {"model": tiny_encoder},
        "prototypes": {"model": tiny_encoder},
        "local-ridge": {"model": tiny_encoder},
        "local-only": {"hidden": 4, "epochs": 2},
        "own-head": {"method": "local-only", "frozen": True, "model": tiny_encoder},
        "zero-shot": {"model": tiny_lm},
        "few-shot": {"model": tiny_lm},
        "adapted": {},
        "voting": {"method": "adapted", "wraps": "local-ridge", "neighbours": 2, "encoder": tiny_encoder},
        "own-lora": {"method": "local-only", "model": tiny_lm, "lora_rank": 2, "epochs": 1},
        "calibrated": {"model": tiny_lm, "shots": 2, "select": "nearest", "encoder": tiny_encoder},
    }


def predictions_of(user, data, options, task="sent140"):
    settings = {"min_test_examples": 1, "no_cache": True, "keep_prompts": True}
    run = benchmarks.run(task, data=data, methods=list(options), options=options, **settings)
    assert not run.failures and set(run.table["privacy"]) == {"local"}
    own = run.predictions[run.predictions["user"] == user].reset_index(drop=True)
    return own.drop(columns=["seen", "weight", "group"], errors="ignore")  # facts about the data, which no method gives


def assert_same(first, second):
    assert len(first) and first.drop(columns="label_scores").equals(second.drop(columns="label_scores"))
    scores = [np.stack(table["label_scores"].dropna()) for table in (first, second)]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_changing_or_removing_all_others_changes_nothing(tmp_path, local_methods):
    others = tweets.rows(2, 8, prefix="a") + tweets.rows(2, 8, prefix="z")
    worlds = [others, [(4, user, f"other {text} words") for _, user, text in others[5:]], []]
    first, *rest = (
        predictions_of("middle00", tweets.write(tmp_path / f"{number}.csv", ANN + world), local_methods)
        for number, world in enumerate(worlds)
    )
    for other in rest:
        assert_same(first, other)


@pytest.mark.xdist_group("real models")
def test_nothing_changes_with_the_default_models_in_8_bits(tmp_path, real_model):
    language_model, encoder = map(real_model, ["SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"])
    models = {"zero-shot": language_model, "few-shot": language_model, "local-ridge": encoder}
    options = {name: {"model": model} for name, model in models.items()}
    worlds = [tweets.rows(2, 6, prefix="a") + tweets.rows(2, 6, prefix="z"), []]
    files = [tweets.write(tmp_path / f"{number}.csv", ANN + world) for number, world in enumerate(worlds)]
    assert_same(*(predictions_of("middle00", file, options) for file in files))


def test_own_demonstrations_stay_secret_under_calibrated_decomposition(tmp_path, tiny_lm):
    options, tables = {"decomposed": {"model": tiny_lm, "shots": 2, "group_size": 2, "calibrate": True}}, []
    for number, others in enumerate([["a", "z"], ["b"], []]):
        rows = [
            f"{user},{user} day {n} {number * (user != 'me')},{'wxyz'[n % 4]}"
            for user in ["me", *others]
            for n in range(12)
        ]
        (tmp_path / f"{number}.csv").write_text("\n".join(["user,text,label", *rows]))
        tables.append(predictions_of("me", None, options, task=tmp_path / f"{number}.csv"))
    assert tables[0].equals(tables[1]) and tables[0].equals(tables[2]) and len(tables[0]["other_prompts"][0]) == 11


def test_a_user_without_training_examples_borrows_nothing(tmp_path, local_methods):
    tables = []
    for label in (0, 1):
        for side, user, y in [("train", "other", label), ("test", "new", 1)]:
            data = {user: {"x": [[1, "d", "q", user, f"{side} day {n}"] for n in range(4)], "y": [y] * 4}}
            (tmp_path / f"{label}/{side}").mkdir(parents=True)
            (tmp_path / f"{label}/{side}/a.json").write_text(json.dumps({"user_data": data}))
        tables.append(predictions_of("new", tmp_path / str(label), local_methods))
    assert_same(*tables)


@pytest.mark.parametrize("kind", ["class", "number"])
def test_no_statistic_of_another_site_reaches_a_local_model_of_a_table(kind, tiny_encoder):
    table = tables.with_labels(tables.patients(600), kind).assign(note=["good day", "bad", ""] * 200)
    own, others = table[table["user"] == "site1"], table[table["user"] != "site1"]
    changed = others.assign(
        age="unknown age", dose=1e4 * others["dose"], ward="north", label=others["label"].to_numpy()[::-1]
    )
    estimator = f"sklearn.neighbors:KNeighbors{'Classifier' if kind == 'class' else 'Regressor'}"
    options = {name: {"encoder": tiny_encoder} for name in ("local-linear", "local-trees", "local-estimator")}
    options["local-estimator"]["estimator"] = estimator
    made = []
    for world in (others, changed, others[:0]):
        run = tables.run(
            pd.concat([world, own]), ["user-majority", *options], options=options, kind=kind, feature_columns="*"
        )
        assert set(run.table["privacy"]) == {"local"}
        made.append(
            run.predictions.query("user == 'site1'")
            .filter(["prediction", "label_scores"])
            .to_json(orient="values", double_precision=4)
        )
    assert len(set(made)) == 1


WATCHED_RUN = """
import sys
def refuse(event, arguments):
    if event in {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}:
        print("NETWORK", event, arguments, flush=True)
        raise OSError("no network in this test")
sys.addaudithook(refuse)
from benchmarks.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.xdist_group("real models")
def test_with_cached_models_local_methods_open_no_connection(tmp_path, real_model):
    real_model(encoder := "sentence-transformers/all-MiniLM-L6-v2"), real_model("SmolLM2-135M-Instruct")
    file = tweets.write(tmp_path / "a.csv", ANN[:4])
    command = [sys.executable, "-c", WATCHED_RUN, "run", "sent140", "--data", file, f"--set=similarity.model={encoder}"]
    command += ["--no-cache", "--methods", "user-majority,similarity,zero-shot,few-shot"]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_OFFLINE")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "NETWORK" not in done.stdout
