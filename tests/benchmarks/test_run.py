import json
import os
import random
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import benchmarks
from tests.support import tweets

FEW_ROUNDS = {"fedavg": {"rounds": 4}}


def tiny_models(tiny_lm, tiny_encoder):
    models = {"similarity": tiny_encoder, "zero-shot": tiny_lm, "few-shot": tiny_lm, "fedavg-frozen": tiny_encoder}
    models |= {"fedavg-lm": tiny_lm, "fed-ridge": tiny_encoder, "fed-ridge-dp": tiny_encoder}
    models |= {"local-ridge": tiny_encoder, "fed-ridge-personal": tiny_encoder}
    models["few-shot-calibrated"] = tiny_lm
    return [word for name, folder in models.items() for word in ("--set", f"{name}.model={folder}")]


@pytest.mark.page
def test_the_main_job_writes_a_folder_whose_figures_can_be_recomputed(cli, tweet_file, tmp_path, tiny_lm, tiny_encoder):
    models = tiny_models(tiny_lm, tiny_encoder)
    status, table, _ = cli(
        "run",
        "sent140",
        "--data",
        tweet_file,
        "--out",
        "out",
        *models,
        "--set",
        "fedavg.rounds=4",
        "--looks",
        1,
        "--refits",
        0,
    )
    out = tmp_path / "out"
    results, predictions = (
        json.loads((out / "results.json").read_text()),
        pd.read_parquet(out / "predictions.parquet"),
    )
    assert status == 0 and table.count("[95% CI]") == 1
    levels = ["pooled", *["local"] * 4, *["federated"] * 2, *["local"] * 2, *["federated"] * 2]
    levels += ["local", "federated", "federated", "federated-dp"]
    assert [method["privacy"] for method in results["methods"]] == levels
    assert "prompt" not in predictions and "day z " not in (out / "report.html").read_text()
    right = (predictions["label"] == predictions["prediction"]).groupby([predictions["method"], predictions["user"]])
    for method in results["methods"]:
        own, rows = right.mean()[method["name"]], predictions[predictions["method"] == method["name"]]
        assert rows["example"].is_unique and len(rows) == results["data"]["test_examples"] == 60
        assert (method["score"], method["user_mean"]) == pytest.approx((rows["score"].mean(), own.mean()))
        assert method["ci95"][0] < own.mean() < method["ci95"][1]
        if method["name"] != "fedavg":
            assert method["difference"]["user_mean"] == pytest.approx((own - right.mean()["fedavg"]).mean())
    fedavg = results["methods"][5]
    assert fedavg["client_updates"] == 4 * 12 and fedavg["curve"][-1] == {
        "round": 4,
        "score": fedavg["score"],
    }
    assert set(pd.read_parquet(out / "users.parquet")["fedavg.upload_bytes"]) == {
        4 * 4 * fedavg["details"]["parameters"]
    }
    assert {f"{plot}.{kind}" for plot in ("users", "learning") for kind in ("pdf", "png", "csv")} <= {
        file.name for file in (out / "figures").iterdir()
    }


@pytest.mark.slow
def test_one_seed_gives_one_result_in_any_process_and_order(tmp_path, tiny_lm, tiny_encoder):
    rows, tables = tweets.rows(each=10), []
    for number, methods in enumerate(["similarity,few-shot,fedavg", "fedavg,few-shot,similarity"]):
        path = tweets.write(tmp_path / f"{number}.csv", random.Random(number).sample(rows, len(rows)))
        options = [
            f"similarity.model={tiny_encoder}",
            f"few-shot.model={tiny_lm}",
            "fedavg.rounds=4",
            "fedavg.cohort=3",
        ]
        command = [sys.executable, "-m", "benchmarks", "run", "sent140", "--data", path, "--methods", methods]
        command += ["--no-cache", "--out", f"out{number}", *(f"--set={option}" for option in options)]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PYTHONHASHSEED": str(number)})
        tables.append(benchmarks.Run(f"out{number}").predictions.sort_values(["method", "example"], ignore_index=True))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_fedavg_learns_and_says_when_it_does_not(tmp_path):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(20, 10))
    learnt, stuck = (
        benchmarks.run("sent140", data=path, methods=["fedavg"], options={"fedavg": options}).results["methods"][0]
        for options in [{"rounds": 80, "max_tokens": 4}, {"rounds": 3, "max_tokens": 1}]
    )
    assert learnt["score"] > 0.95 and not learnt["warnings"]
    assert "no better than the commonest label" in stuck["warnings"][0]


def test_a_folder_is_extended_and_its_settings_repeat_it(tweet_file):
    first = benchmarks.run("sent140", data=tweet_file, methods=["fedavg"], options=FEW_ROUNDS, out="a", seed=2)
    both = benchmarks.run(
        "sent140", data=tweet_file, methods=["majority", "fedavg"], options=FEW_ROUNDS, out="a", seed=2
    )
    assert both.results["methods"][0] == first.results["methods"][0]
    assert both.table["method"].tolist() == ["fedavg", "majority"]
    pd.testing.assert_frame_equal(benchmarks.run(config="a/run.toml", out="b").predictions, both.predictions)


def test_changed_options_are_run_again_and_the_old_result_is_kept(tweet_file):
    for rounds in (2, 3):
        run = benchmarks.run(
            "sent140", data=tweet_file, methods=["fedavg"], options={"fedavg": {"rounds": rounds}}, out="a"
        )
    (old,) = map(benchmarks.Run, (run.folder / "replaced").iterdir())
    assert [each.results["methods"][0]["client_updates"] for each in (old, run)] == [24, 36]
    assert len(old.predictions) == len(run.predictions) == 60


def test_a_file_can_name_variants_and_seeds_stay_paired(cli, tweet_file, tmp_path):
    variants = "".join(f'[methods.r{rounds}]\nmethod = "fedavg"\nrounds = {rounds}\n' for rounds in (1, 2))
    (tmp_path / "a.toml").write_text(f'task = "sent140"\n[data]\ndata = "tweets.csv"\n{variants}', "utf-8-sig")
    assert cli("run", "--config", "a.toml", "--seeds", "0,1", "--out", "out", "--users", 5)[0] == 0
    first, second = (benchmarks.Run(f"out/seed-{seed}").predictions for seed in (0, 1))
    assert set(first["method"]) == {"r1", "r2"} and first["example"].equals(second["example"])
    assert first["label_scores"][0].tolist() != second["label_scores"][0].tolist()


def test_a_finished_result_outlives_its_model(tweet_file, tiny_encoder, tmp_path):
    model = shutil.copytree(tiny_encoder, tmp_path / "model")
    settings = {"data": tweet_file, "methods": ["similarity"], "options": {"similarity": {"model": model}}, "out": "a"}
    first = benchmarks.run("sent140", **settings)
    shutil.rmtree(model)
    assert benchmarks.run("sent140", **settings).results == first.results
