"""Data in memory and on the hub, seeds, sweeps, and the examples behind a run."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks import InputError, Run
from tests.support import hubs, reviews

MAJORITY = {"methods": ["user-majority"]}


def fingerprint(run):
    return run.results["data"]["fingerprint"]


@pytest.fixture
def ridge(tiny_encoder):
    options = {name: {"model": tiny_encoder} for name in ("local-ridge", "fed-ridge")}
    return {"methods": list(options), "options": options}


def test_a_frame_a_dataset_and_a_file_give_the_same_run():
    import datasets

    frame = reviews.frame()
    frame.to_csv("a.csv")
    mixed = frame.set_index("user").assign(odd=[1, "x", None, {}] * 24, label=frame["label"].astype("category").array)
    dataset = datasets.Dataset.from_pandas(frame).class_encode_column("label").shuffle(seed=0)
    assert len({fingerprint(benchmarks.run(one, **MAJORITY)) for one in ("a.csv", frame, mixed, dataset)}) == 1
    sides = datasets.DatasetDict(
        {side: dataset.filter(lambda row, s=side: row["side"] == s) for side in ("train", "test")}
    )
    assert fingerprint(benchmarks.run(sides, **MAJORITY)) == fingerprint(
        benchmarks.run(frame, split_column="side", **MAJORITY)
    )
    for wrong, message in [
        ([1, 2], "This is list"),
        (frame[["user", "text", "text"]], "several columns called 'text'"),
    ]:
        with pytest.raises(InputError, match=message):
            benchmarks.run(wrong)


def test_an_ordered_category_gives_its_order():
    frame = reviews.frame()
    frame["label"] = pd.Categorical(frame["label"], ["good", "fair", "bad"], ordered=True)
    assert benchmarks.run(frame, kind="ordinal", **MAJORITY).results["classes"] == ["good", "fair", "bad"]


def test_a_partitioner_makes_the_users(ridge):
    import datasets

    partitioner = pytest.importorskip("flwr_datasets.partitioner")
    frame = reviews.frame()
    dataset, skewed = datasets.Dataset.from_pandas(frame), partitioner.DirichletPartitioner(4, "label", 1.0, 5)
    run = benchmarks.run(dataset, partitioner=skewed, **MAJORITY)
    skewed.dataset = dataset  # the run left it without data
    assert run.users["examples"].tolist() == [len(skewed.load_partition(number)) for number in range(4)]
    assert fingerprint(benchmarks.run(skewed, **MAJORITY)) == fingerprint(run)
    own = run.examples.query("user == 'user-2'")["key"]
    assert len(own) and set(own) <= set(skewed.load_partition(2)["key"])
    natural = benchmarks.run(frame, partition=partitioner.NaturalIdPartitioner("user"), **MAJORITY)
    assert fingerprint(natural) == fingerprint(benchmarks.run(frame, **MAJORITY))
    private = benchmarks.run(skewed, methods=["fed-ridge-dp"], options={"fed-ridge-dp": ridge["options"]["fed-ridge"]})
    assert private.results["methods"][0]["details"]["protected_unit"] == "made user"


def test_hub_data_loads_through_datasets_and_again_offline(cli, tmp_path):
    frame, files = reviews.frame(), {"README.md": b"Reviews"}
    for side, rows in frame.groupby("side"):
        files[f"data/{side}.parquet"] = rows.to_parquet(index=False)
    flags = ["--methods", "user-majority", "--out"]
    with hubs.data_hub("someone/reviews", files, tmp_path) as asked:
        assert "Leave --offline out" in cli("run", "hf://datasets/someone/reviews", "--offline")[2] and not asked
        assert cli("run", "hf://datasets/someone/reviews", *flags, "first")[0] == 0
        assert "Cannot load hf://datasets/someone/absent" in cli("run", "hf://datasets/someone/absent")[2]
        asked.clear()
        assert cli("run", "--config", "first/run.toml", "--offline", "--out", "again")[0] == 0
        assert set(Run("again").examples["side"]) == {"test"} and not asked
    assert Run("first").results["task"] == "someone/reviews"
    assert fingerprint(Run("first")) == fingerprint(benchmarks.run(frame, split_column="side", **MAJORITY))
    assert "is not hf://datasets/OWNER/NAME" in cli("run", "hf://reviews")[2]


def test_seeds_give_one_run_with_their_means(ridge, monkeypatch):
    monkeypatch.setattr("reports.render.page.write_report", lambda *_, **__: None)
    ridge["options"]["fed-ridge"] |= {"epsilon": 1}
    frame = reviews.frame().replace({"good": "<b>$good$"})
    run = benchmarks.run(frame, seeds=range(2), **ridge)
    for opened in (run, Run(run.folder)):
        means = np.mean([seed.table["score"] for seed in opened.seeds.values()], axis=0)
        assert list(opened.seeds) == [0, 1] and opened.table["score"].tolist() == pytest.approx(means)
        assert len(opened.examples) == 2 * len(opened.seeds[0].predictions) and set(opened.examples["seed"]) == {0, 1}
        assert opened.user_scores.shape == (6, 2) and len(opened.users) == 6
    noisy = [seed.predictions.query("method == 'fed-ridge'")["label_scores"] for seed in run.seeds.values()]
    assert not np.allclose(np.stack(noisy[0]), np.stack(noisy[1]))
    shown = run._repr_html_()
    assert "local-ridge" in shown.partition("</h3>")[0] and f"{100 * means[0]:.1f}" in shown and "<b>$" not in shown
    assert run.decision["finalists"] == {"local": "local-ridge", "federated": "fed-ridge"}
    with pytest.raises(InputError, match="seeds must list"):
        benchmarks.run(frame, seeds=3)


def test_a_sweep_makes_variants_repeats_and_is_plotted(cli, tiny_encoder):
    reviews.frame().to_csv("a.csv")
    flags = ["--methods", "majority,local-ridge", "--set", f"local-ridge.model={tiny_encoder}", "--out", "run"]
    assert cli("run", "a.csv", *flags, "--sweep", "local-ridge.penalty=100,0.01")[0] == 0
    assert cli("run", "a.csv", *flags, "--sweep", "local-ridge.penalty=1,100")[0] == 0
    assert cli("run", "--config", "run/run.toml", "--out", "again")[0] == cli("report", "run")[0] == 0
    methods = {method["name"]: method for method in Run("run").results["methods"]}
    assert list(Run("again").table["method"]) == list(methods) and "local-ridge" not in methods
    plotted = pd.read_csv("run/figures/sweep-local-ridge-penalty.csv")
    assert plotted["value"].tolist() == [0.01, 1, 100]
    assert plotted["value"].tolist() == [methods[name]["options"]["penalty"] for name in plotted["method"]]
    assert plotted["user_mean_accuracy"].tolist() == pytest.approx([methods[n]["user_mean"] for n in plotted["method"]])
    assert "Unknown option" in cli("run", "a.csv", "--sweep", "local-ridge.penalti=1,2")[2]
    assert "is not METHOD.OPTION=A,B,C" in cli("run", "a.csv", "--sweep", "penalty=1,2")[2]


def test_examples_join_the_sources_rows_from_a_frame_or_a_file(ridge, empty_cache):
    frame = reviews.frame().set_axis(range(1000, 1096)).rename(columns={"user": "writer", "key": "score"})
    run = benchmarks.run(frame, **ridge)
    frame.loc[:, "stars"] = 0
    shutil.rmtree(empty_cache)
    rows = run.examples
    assert rows["text"].tolist() == frame.loc[rows["index"], "text"].tolist() and (rows["user"] == rows["writer"]).all()
    assert rows["score_source"].str.startswith("r").all() and rows["stars"].min() > 0 and "label_source" not in rows
    wide = rows.pivot(index="example", columns="method", values="prediction")
    assert set(run.disagreements()["example"]) == set(wide.index[wide["local-ridge"] != wide["fed-ridge"]]) != set()

    lines = reviews.frame().assign(zip="007").to_csv(index=False, sep=";").splitlines()
    Path("a.csv").write_text("\n".join(["Reviews", "", *lines[:9], lines[0], "r;u1;;bad;1;[];x;007", *lines[9:]]))
    run = benchmarks.run("a.csv", id_column="key", **MAJORITY)
    rows = Run(run.folder).examples
    assert (rows["example"] == rows["key"]).all() and set(rows["zip"]) == {"007"} and rows["stars"].dtype == int
    Path("a.csv").rename("moved.csv")
    with pytest.raises(InputError, match=r"cannot be read again.*data="):
        _ = Run(run.folder).examples
    assert Run(run.folder, data="moved.csv").examples.equals(rows)
    with pytest.raises(InputError, match="no longer that of"):
        _ = Run(run.folder, data=reviews.frame()[1:]).examples


@pytest.mark.xdist_group("real models")
def test_the_notebook_runs(real_model, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    real_model("sentence-transformers/all-MiniLM-L6-v2")
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    text = (Path(__file__).parents[2] / "docs/notebook.ipynb").read_text(encoding="utf-8")
    notebook = nbclient.NotebookClient(nbformat.read(io.StringIO(text), 4), timeout=600).execute()
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]
    assert any("<h3>Federate: use fed-ridge" in one.get("text/html", "") for one in shown)
    assert any("local-ridge" in one.get("text/html", "") and "message" in one["text/html"] for one in shown[2:])
    assert shown[-1]["text/plain"] == "['billing', 'login']"
    assert not [cell for cell in json.loads(text)["cells"] if cell.get("outputs")]
