"""The observer on the server finds what single updates give away, and its controls find nothing."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

import benchmarks
from baselines_fl.engines import on_engine
from baselines_fl.models.networks.lstm import public_words
from baselines_fl.server.round_runner import ServerObserver, assign_roles
from baselines_fl.server.server_app import serve
from privacy_audit.attacks import update_audit
from privacy_audit.attacks.update_audit import mean_share
from reports.store.audit import LeakPoint
from reports.wording.leaks import main_point
from tests.support import tiny_models
from tests.support.command_line import output_of
from tests.support.training import on_points, trained

MARKUP = "<b>=hush</b>"


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """A tiny encoder and a tiny language model that know 300 made-up words, and those words."""
    random = np.random.default_rng(0)
    made = sorted({"".join(random.choice(list("abcdefgh"), 4)) for _ in range(320)})[:300]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny_models, "_TEXT", [" ".join(["a", *made])] * 5)
        return (
            tiny_models.encoder(tmp_path_factory.mktemp("e")),
            tiny_models.language_model(tmp_path_factory.mktemp("m")),
            made,
        )


def table(path, made):
    """120 users with one training text, 30 with two and 10 with six, and 160 test texts."""
    random, rows = np.random.default_rng(1), []
    for user, size in enumerate([1] * 120 + [2] * 30 + [6] * 10):
        for split in ["train"] * size + ["test"]:
            text = " ".join([*random.choice(made, 3, replace=False), MARKUP])
            rows.append((f"u{user}", text, random.choice(["x", "y", "z"]), split))
    pd.DataFrame(rows, columns=["user", "text", "label", "split"]).to_csv(path, index=False)
    return path


def stored(run):
    return json.loads((run / "audit/audit.json").read_text())


def first(leaks, figure):
    point = leaks["curves"][figure][0]
    return point["found"]["value"], point["control"]["value"]


@pytest.fixture(scope="module")
def audited(tmp_path_factory, words):
    encoder, _, made = words
    folder = tmp_path_factory.mktemp("run")
    head = {"method": "fedavg-frozen", "model": str(encoder), "rounds": 3, "cohort": 80, "learning_rate": 0.01}
    lstm = {
        "method": "fedavg",
        "hidden": 8,
        "rounds": 2,
        "cohort": 40,
        "learning_rate": 0.1,
        "vocabulary": str(encoder),
    }
    ridge = {"method": "fed-ridge", "model": str(encoder)}
    options = {
        "head": head,
        "head-dp": head | {"epsilon": 4, "secret_seed": False},
        "head-secure": head | {"secure": True},
        "lstm": lstm,
        "lstm-adamw": lstm | {"optimizer": "adamw", "rounds": 1},
        "ridge": ridge,
        "ridge-secure": ridge | {"secure": True},
        "central": {"model": str(encoder), "frozen": True, "tune": False, "least_steps": 1},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.runner.execution._write_page", lambda run: None)
        data = table(folder / "a.csv", made)
        benchmarks.run(data, methods=["user-majority", *options], options=options, out=folder / "run")
    printed = output_of("audit", folder / "run", "--updates")
    return folder / "run", stored(folder / "run")["updates"], printed


@pytest.fixture
def copy(audited, tmp_path, monkeypatch):
    monkeypatch.setattr("privacy_audit.report.page.updates_blocks", lambda *arguments: [])
    monkeypatch.setattr("reports.render.page.write_page_of", lambda *given: None)
    return shutil.copytree(audited[0], tmp_path / "copy")


on_one_worker = pytest.mark.xdist_group("updates")


@on_one_worker
@pytest.mark.parametrize("name", ["head", "head-dp", "ridge"])
def test_a_single_update_identifies_the_text_and_the_label(audited, name):
    leaks = audited[1][name]
    (text, text_control), (label, label_control) = first(leaks, "text"), first(leaks, "label")
    assert leaks["text_retrieved"] == text == 1 and text_control < 0.05 and leaks["candidates"] >= 161
    assert leaks["label_found"] == label == 1 and label_control == pytest.approx(1 / 3, abs=0.15)
    assert [(point["least_examples"], point["most_examples"]) for point in leaks["curves"]["text"]] == [
        (1, 1),
        (2, 2),
        (6, 6),
    ]


@on_one_worker
@pytest.mark.parametrize("name", ["head-secure", "ridge-secure"])
def test_a_sum_of_many_users_hides_them(audited, name):
    leaks = audited[1][name]
    assert leaks["secure"] and leaks["text_retrieved"] < 0.1 and leaks["label_found"] < 0.6


@on_one_worker
@pytest.mark.parametrize("name", ["lstm", "lstm-adamw"])
def test_the_changed_embeddings_give_the_words(audited, name):
    leaks = audited[1][name]
    found, control = first(leaks, "words")
    assert found > 0.95 and control < 0.35 and first(leaks, "word_precision")[0] > 0.7  # every text has the word b
    assert leaks["text_retrieved"] is None and leaks["label_found"] == 1


@on_one_worker
def test_the_replay_ends_at_the_saved_model(audited):
    errors = {name: leaks["replay_error"] for name, leaks in audited[1].items() if "ridge" not in name}
    assert errors == pytest.approx(dict.fromkeys(["head", "head-dp", "head-secure", "lstm", "lstm-adamw"], 0), abs=1e-4)


@on_one_worker
def test_the_runs_report_has_the_figures_and_says_whom_each_result_trusts(audited):
    run, updates, printed = audited
    page = (run / "report.html").read_text()
    assert "secure aggregation the server identified" in page.partition('id="results"')[0]
    for words in ("input identified", "nobody", "the server with each round", "to clip and add the noise", "the pool"):
        assert words in page
    numbers = pd.read_csv(run / "figures/update-leaks.csv").query("method == 'ridge' and figure == 'text'")
    assert list(numbers["found"]) == [point["found"]["value"] for point in updates["ridge"]["curves"]["text"]]
    assert (
        "In ridge, without secure aggregation the server identified an input of 100% of 120 users with one" in printed
    )
    assert "sum without them), which shows no leak, but a stronger attack might" in " ".join(printed.split())
    assert "hush" not in page + printed + json.dumps(updates) + (run / "audit/report.html").read_text()


@on_one_worker
def test_texts_are_shown_only_on_request_and_other_findings_stay(copy, audited):
    printed = output_of("audit", copy, "--updates", "--examples", "--methods", "ridge")
    assert MARKUP in printed and "&lt;b&gt;=hush" in (copy / "audit/report.html").read_text()
    assert "This page contains users' texts" in (copy / "audit/report.html").read_text()
    assert (copy / "audit/audit.json").stat().st_mode & 0o077 == (copy / "audit").stat().st_mode & 0o077 == 0
    assert stored(copy)["updates"]["head"] == audited[1]["head"] and stored(copy)["updates"]["ridge"]["examples"]
    output_of("audit", copy, "--canaries")
    assert stored(copy)["updates"] == audited[1] and list(stored(copy)["canaries"]) == ["head-dp"]
    assert not re.search("hush|contains users' texts", (copy / "audit/report.html").read_text())


@on_one_worker
def test_a_replaced_result_loses_its_findings(copy):
    from reports.store.audit import findings_of

    options = {"ridge": {"penalty": 7}}
    run = benchmarks.run(config=copy / "run.toml", methods=["ridge"], options=options, out=copy)
    assert "ridge" not in findings_of(run).updates and "head" in findings_of(run).updates


@on_one_worker
def test_a_joint_report_gives_each_finding_to_its_own_method_and_to_a_wrapper(copy, tmp_path):
    from reports.analysis.comparison import Comparison

    config, methods = copy / "run.toml", ["ridge", "adapted"]
    other = benchmarks.run(config=config, methods=["ridge"], options={"ridge": {"penalty": 7}}, out=tmp_path / "b")
    run = benchmarks.run(config=config, methods=methods, options={"adapted": {"method": "ridge"}}, out=copy)
    comparison = Comparison([other, run])
    audited = {
        name: comparison.entries[name].result.all_options["penalty"]
        for name in comparison.audit.updates
        if name.startswith(("ridge ", "adapted"))
    }
    assert "ridge" not in comparison.audit.updates and list(audited.values()) == [3, 3]


@on_one_worker
def test_an_earlier_audit_of_the_models_is_never_lost(cli, copy, tmp_path):
    victim = {"name": "head", "accuracy": 0.5, "accuracy_ci95": None, "level": "federated"}
    sizes = dict.fromkeys(["victim", "auxiliary", "test", "victim_authors"], 50)
    first_release = json.dumps({"dataset": "a", "demo": False, "examples": sizes, "victims": [victim]})
    (copy / "audit/audit.json").write_text(first_release)
    printed = output_of("audit", copy, "--updates", "--methods", "ridge")
    assert stored(copy)["victims"][0]["accuracy"] == 0.5 and "may be of an earlier training" in printed
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/audit.json").write_text(first_release)
    assert "not known to be of this run" in cli("audit", copy, "--updates", "--out", "elsewhere")[2]


def test_a_curve_is_summed_up_by_its_first_point_with_enough_users():
    share = mean_share([1.0])
    points = [LeakPoint(least_examples=1, most_examples=1, users=n, found=share, control=share) for n in (2, 9, 25, 60)]
    assert (main_point(points).users, main_point(points[:2]).users) == (25, 9)


@on_one_worker
@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--updates", "--methods", "central"], "central sends no updates"),
        (["--canaries", "--methods", "head"], "head claims no ε"),
        (["--updates", "--defences", "top-2"], "--defences has no use with --updates"),
        (["--examples"], "--examples shows what --updates recovers"),
    ],
)
def test_what_cannot_be_audited_is_refused(cli, audited, flags, reason):
    status, _, said = cli("audit", audited[0], *flags)
    assert status == 2 and reason in said


@on_one_worker
def test_code_that_a_run_folder_names_needs_trust_and_a_damaged_audit_is_kept(cli, copy):
    results = json.loads((copy / "results.json").read_text())
    next(method for method in results["methods"] if method["name"] == "head")["options"]["steps"] = "mine:Step"
    (copy / "results.json").write_text(json.dumps(results))
    assert "would import and run mine:Step" in cli("audit", copy, "--updates")[2]
    (copy / "audit/audit.json").write_text("{")
    assert "is damaged" in cli("audit", copy, "--updates")[2] and (copy / "audit/audit.json").read_text() == "{"


def test_lora_and_a_next_word_model_give_away_words(tmp_path, words, monkeypatch):
    monkeypatch.setattr("privacy_audit.report.page.updates_blocks", lambda *arguments: [])
    monkeypatch.setattr("reports.render.page.write_page_of", lambda *given: None)
    encoder, language_model, made = words
    lora = {"model": str(language_model), "lora_rank": 32, "rounds": 3, "cohort": 12, "learning_rate": 0.01}
    run = benchmarks.run(table(tmp_path / "a.csv", made), methods=["fedavg"], options={"fedavg": lora}, users=3)
    output_of("audit", run.folder, "--updates")
    found, control = first(stored(run.folder)["updates"]["fedavg"], "words")
    assert found > 0.15 and control < 0.06

    random, known = np.random.default_rng(0), public_words(encoder, 300)
    comments = [{"author": f"u{n // 2}", "body": " ".join(random.choice(known, 6))} for n in range(40)]
    (tmp_path / "a.json").write_text("".join(json.dumps(comment) + "\n" for comment in comments))
    small = {"vocabulary": str(encoder), "hidden": 8, "rounds": 1}
    run = benchmarks.run(
        "reddit",
        data=tmp_path / "a.json",
        test_fraction=0.5,
        min_test_examples=1,
        methods=["fedavg"],
        options={"fedavg": small},
    )
    output_of("audit", run.folder, "--updates")
    leaks = stored(run.folder)["updates"]["fedavg"]
    assert first(leaks, "words")[0] == first(leaks, "word_precision")[0] == 1 and first(leaks, "words")[1] < 0.15


@pytest.mark.parametrize("options", [{}, {"clip": 0.1}, {"secure": True}])
def test_the_observer_gets_what_the_server_does_and_changes_nothing(tmp_path, options):
    points, seen = [[(1, 0)], [(0, 2)], [(3, 4)]], []
    trainer = on_points(tmp_path, points, **options)
    roles = assign_roles(trainer.federation, trainer.job.options, np.arange(0), 0)
    roles.observer = ServerObserver({1: [2]}, seen.append)
    weights = on_engine(trainer.job.context, lambda connect: serve(trainer, connect(trainer), roles, None)).weights
    assert torch.equal(weights, trained(on_points(tmp_path, points, **options)).weights)
    (received,) = seen
    if options.get("secure"):
        assert [*received.update, *received.without_user] == pytest.approx([4 / 3, 2, 1 / 3, 2 / 3], abs=1e-6)
    else:
        assert received.update.tolist() == [3, 4] and received.without_user is None


def test_each_user_is_observed_once_and_large_users_are_not_crowded_out():
    sizes = np.array([1] * 1000 + [40] * 3)
    senders = {1: list(range(1003)), 2: list(range(500, 1003))}
    chosen = update_audit.choose(senders, sizes, 0)
    assert len(chosen) == 303 and {1000, 1001, 1002} < chosen.keys()
    assert all(user in senders[number] for user, number in chosen.items()) and set(chosen.values()) == {1, 2}


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_the_interval_is_the_exact_binomial_one(hits):
    found = mean_share([1.0] * hits + [0.0] * (20 - hits))
    assert found.ci95 == pytest.approx(tuple(binomtest(hits, 20).proportion_ci()))
