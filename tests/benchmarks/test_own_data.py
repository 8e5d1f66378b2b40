import json
import random

import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import benchmarks
from benchmarks import catalog
from benchmarks.config.settings import resolve
from benchmarks.kind_defaults import RIDGE_METHODS
from tests.support import data


@pytest.fixture
def tickets(tmp_path):
    """Nine in ten are `fine`. Half of the texts that say `bad` are `urgent`."""
    draw, rows = random.Random(0), []
    for number in range(400):
        is_bad = draw.random() < 0.25
        label = "urgent" if is_bad and draw.random() < 0.4 else "fine"
        rows.append((f"u{number % 20}", "bad bad" if is_bad else "good day", label))
    pd.DataFrame(rows, columns=["customer", "message", "category"]).to_csv(tmp_path / "tickets.csv", index=False)
    return tmp_path / "tickets.csv"


def test_a_table_runs_with_defaults_that_suit_skewed_labels(cli, tickets, tiny_lm, tiny_encoder):
    models = dict.fromkeys(["zero-shot", "few-shot"], tiny_lm)
    models |= dict.fromkeys(["similarity", "prototypes", "fedavg-frozen", *RIDGE_METHODS], tiny_encoder)
    status, table, notices = cli("run", tickets, "--out", "out", *(f"--set={m}.model={f}" for m, f in models.items()))
    run = benchmarks.Run("out")
    assert status == 0 and "very skewed" in notices and "balanced accuracy" in table and "fedavg-frozen" in table
    scores = run.table.set_index("method")
    assert list(scores.index) == [
        "majority",
        "user-majority",
        "similarity",
        "prototypes",
        "zero-shot",
        "few-shot",
        "fedavg-frozen",
        "adapted",
        *RIDGE_METHODS,
    ]
    frozen = run.predictions[run.predictions["method"] == "fedavg-frozen"]
    assert scores["score"]["majority"] == 0.5
    assert scores["score"]["fedavg-frozen"] == pytest.approx(
        balanced_accuracy_score(frozen["label"], frozen["prediction"])
    )
    assert scores["difference"]["majority"] == pytest.approx(0.5 - scores["score"]["fedavg-frozen"])
    # Only class weights make `urgent` the better guess for `bad`.
    assert scores["score"]["fedavg-frozen"] > 0.85 and scores["score"]["fed-ridge"] > 0.85
    again = benchmarks.run(config="out/run.toml", out="again")
    pd.testing.assert_frame_equal(*(one.predictions.query("method != 'fed-ridge-dp'") for one in (again, run)))


def test_held_out_users_are_scored_and_never_trained_on(tickets):
    run = benchmarks.run(tickets, methods=["fedavg"], options={"fedavg": {"rounds": 3}}, holdout_users=0.25)
    assert len(run.users) == 5 and set(run.users["fedavg.upload_bytes"]) == {0}
    assert run.results["methods"][0]["client_updates"] == 3 * 15


@pytest.mark.parametrize(("kind", "metric"), [("answer", "f1"), ("next-word", "accuracy")])
def test_other_kinds_of_own_data_run(tickets, tiny_lm, kind, metric):
    options = {"few-shot": {"model": tiny_lm}, "fedavg": {"rounds": 2, "vocabulary": tiny_lm}}
    run = benchmarks.run(tickets, kind=kind, methods=["majority", *options], options=options, users=3)
    assert not run.failures and run.results["metric"] == metric and run.table["score"][0] > 0.5


def test_embeddings_are_computed_once_for_two_methods(tmp_path, tiny_resnet, empty_cache, monkeypatch):
    from foundation_models.encoders.images import ImageNetwork

    embedded, embed = [], ImageNetwork.images
    monkeypatch.setattr(ImageNetwork, "images", lambda self, some: embed(self, (embedded.append(1) or i for i in some)))
    options = dict.fromkeys(["prototypes", "fedavg-frozen"], {"model": tiny_resnet, "image_size": 32})  # noqa: RUF024
    run = benchmarks.run(data.picture_folder(tmp_path / "pictures"), methods=list(options), options=options)
    assert len(embedded) == 48 and run.table["privacy"].tolist() == ["local", "federated"]
    assert run.table["score"][0] == 1


def test_a_dry_run_estimates_each_method_and_stores_nothing(cli, tickets, tmp_path, tiny_lm, tiny_encoder):
    options = [f"--set=few-shot.model={tiny_lm}", f"--set=fedavg-frozen.model={tiny_encoder}"]
    options += ["--set=fedavg.rounds=100000000", "--methods=few-shot,fedavg-frozen,fedavg"]
    status, table, _ = cli("run", tickets, "--dry-run", "--out", "out", *options)
    units = {line.split()[0]: line.split()[-1] for line in table.splitlines() if line}
    assert status == 0 and {"few-shot", "fedavg-frozen"} <= units.keys() and units["fedavg"] == units["total"] == "days"
    assert list(tmp_path.iterdir()) == [tickets]


def test_a_runs_split_is_exported_and_described(cli, tickets, tmp_path):
    run = benchmarks.run(tickets, methods=["majority"], users=4, max_test_examples=2, split_seed=9)
    assert cli("data", "export", run.folder, "--out", "leaf")[0] == 0
    assert json.loads((tmp_path / "leaf/silobench.json").read_text())["scored_examples"] == list(
        run.predictions["example"]
    )
    facts = json.loads(cli("data", "info", "leaf", "--json")[1])
    assert (facts["users"], facts["train_examples"], facts["test_examples"]) == (20, 300, 100)
    assert facts["fingerprint"] == run.results["data"]["fingerprint"] and sum(facts["class_counts"].values()) == 400


@pytest.mark.parametrize("preset", ["quick", "paper"])
@pytest.mark.parametrize("task", catalog.tasks())
def test_every_preset_is_valid_and_compares_both_sides(task, preset):
    settings = resolve(task, methods=None, options={}, config=None, given={"preset": preset, "data": "demo"})
    settings.data_options()
    assert any(variant.method.fit or variant.name == "regex" for variant in settings.variants)
    assert {"similarity", "zero-shot", "few-shot"} & {variant.name for variant in settings.variants}
