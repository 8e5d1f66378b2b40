"""What leaves a site, what it refuses, and how it resumes. The sites run in threads here, without Flower."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import silobench
from benchmarks.sites.journal import secret_of
from benchmarks.sites.link.messages import INTEGER
from benchmarks.sites.secure_sums import UNIT, Masks, fingerprint
from silo_core.errors import InputError, MethodError
from tests.support import sites
from tests.support.command_line import output_of

CLASSES = ["--classes", "ill,well"]
SMALL = [*CLASSES, "--methods", "local-linear,fed-linear", "--looks", "1"]
PRIVATE = [*CLASSES, "--methods", "local-linear,fed-linear-dp"]


def agreed_masks():
    masks = {name: Masks(name, name.encode()) for name in sites.NAMES}
    for own in masks.values():
        own.agree({name: other.public_key for name, other in masks.items()})
    for name, own in masks.items():
        for other, sealed in own.sealed(b"text").items():
            assert masks[other].opened(name, sealed) == b"text"
    return masks


def test_only_the_sites_can_read_a_total_and_nobody_a_part():
    masks, values = agreed_masks(), np.random.default_rng(0).normal(0, 1000, (3, 500))
    parts = np.array(
        [np.frombuffer(own.masked(row, 7), INTEGER) for own, row in zip(masks.values(), values, strict=True)]
    )
    assert masks["a"].unmasked(parts.sum(0).tobytes(), 7) == pytest.approx(values.sum(0), abs=2 * UNIT)
    as_numbers = [integers.view("<i8") * UNIT for integers in (*parts, parts.sum(0))]
    assert all(np.median(abs(numbers)) > 1e9 for numbers in as_numbers)
    # A coordinator that is also the site a knows every site's own mask, but not the one between b and c.
    without_c = parts[0] + parts[1] + np.frombuffer(masks["a"].masked(0 * values[0], 7), INTEGER)
    assert np.median(abs(masks["a"].unmasked(without_c.tobytes(), 7))) > 1e9
    assert masks["a"].masked(values[0], 8) != masks["a"].masked(values[0], 7)
    with pytest.raises(MethodError, match="too large"):
        masks["a"].masked(np.array([1e12]), 9)


def test_each_site_adds_noise_that_is_enough_without_any_one_site(monkeypatch):
    sites.write_files(sites.patients())
    sites.init(*PRIVATE)
    sent, masked = {}, Masks.masked

    def record(self, values, number):
        sent.setdefault(self._name, []).append(values)
        return masked(self, values, number)

    monkeypatch.setattr(Masks, "masked", record)
    sites.finish_in_threads()
    run = silobench.Run("real")
    multiplier = run.results["methods"][1]["details"]["noise_multiplier"]
    # The longest sum counts the codes of categories, nearly all of which no row has.
    noise = np.array([max(own, key=len)[-8000:-1] for own in sent.values()])
    assert np.median(abs(noise[0] + noise[1])) / 0.6745 == pytest.approx(multiplier, rel=0.06)
    assert abs(np.corrcoef(noise.clip(-5, 5))[0, 1]) < 0.05
    # With only private methods, nothing is fitted twice.
    assert run.decision["folds"] == 1 and sites.log_of("study/a")[-1]["epsilon"] == pytest.approx(4, abs=0.02)


def test_stopping_at_any_exchange_gives_the_same_result_and_sends_no_sum_anew():
    sites.write_files(sites.patients())
    sites.init(*PRIVATE)
    for name in sites.NAMES:
        secret_of(Path("study", name))
    shutil.copytree("study", "unbroken")
    sites.finish_in_threads("unbroken", "expected")
    last, bodies = len(sites.log_of("unbroken/a")) - 1, {}
    stops = [("b", 1), ("a", 4), ("c", 9), ("b", 10), ("c", last)]

    def on_reply(name, envelope):
        assert bodies.setdefault((name, envelope.number), envelope.body) == envelope.body
        if stops and (name, envelope.number) == stops[0]:
            stops.pop(0)
            raise sites.Killed

    while stops:
        assert "The same commands resume" in str(sites.run_in_threads(on_reply=on_reply)["coordinator"])
        # This site was killed just before it stored its last answer, so it is behind the others.
        if len(stops) == 2:
            Path("study/a/state/8.answer").unlink()
            Path("study/a/state/9.sum").unlink(missing_ok=True)
    sites.finish_in_threads(on_reply=on_reply)
    assert silobench.Run("real").decision == silobench.Run("expected").decision
    assert [entry.get("epsilon") for entry in sites.log_of("study/b")] == [
        entry.get("epsilon") for entry in sites.log_of("unbroken/b")
    ]
    assert sites.run_in_threads(on_reply=lambda name, envelope: pytest.fail("a study that has ended sent again")) == {}
    pd.read_csv("a.csv")[1:].to_csv("a.csv", index=False)
    shutil.rmtree("study/b/state")
    errors = sites.run_in_threads()
    assert "other data" in str(errors["a"]) and "state/ is gone" in str(errors["b"])


@pytest.mark.page
def test_the_run_folders_serve_report_decide_and_predict(cli):
    sites.write_files(table := sites.patients())
    sites.init(*SMALL)
    sites.finish_in_threads()
    assert "Only this site knows its own gain" in Path("study/b/run/report.html").read_text()
    assert (
        "at the sites a, b, c" in output_of("report", "real")
        and "Only this site" not in Path("real/report.html").read_text()
    )
    assert json.loads(output_of("decide", "real", "--json", "--margin", "50"))["decision"] == "local"
    table[:40].drop(columns=["site", "label"]).to_csv("new.csv", index=False)
    for name in "ab":
        output_of("predict", f"study/{name}/run/models/fed-linear", "new.csv", "--out", f"{name}-made.csv")
    made = pd.read_csv("a-made.csv")
    assert made.equals(pd.read_csv("b-made.csv")) and (made["prediction"] == table["label"][:40]).mean() > 0.7
    output_of("predict", "study/a/run", "new.csv", "--history", "a.csv", "--out", "own.csv")
    assert (pd.read_csv("own.csv")["prediction"] == table["label"][:40]).mean() > 0.7
    assert "are at its sites" in cli("predict", "real", "new.csv")[2]
    for command in (
        ["report", "real", "--examples"],
        ["check", "real", "--against", "x.json", "--update"],
        ["audit", "real"],
    ):
        status, _, errors = cli(*command)
        assert status == 2 and "only totals" in errors, errors


def test_rare_classes_and_categories_are_withheld():
    table = sites.patients()
    table.loc[[3, 200], "label"], table.loc[[5, 6, 7], "ward"] = "odd", "isolation"
    table["mark"] = table.index.isin([8, 9]) * 1
    sites.write_files(table)
    sites.init(*SMALL, "--classes", "ill,odd,well")
    sites.finish_in_threads()
    results = silobench.Run("real").results
    assert (
        results["classes"] == ["ill", "well"]
        and "fewer than 10 training examples of 'odd'" in results["data"]["notes"][0]
    )
    encoding = json.loads(Path("study/c/run/models/fed-linear/table-model.json").read_text())["model"]["encoding"]
    assert len(encoding["category_codes"]) == 3 and len(encoding["columns"]) == 6


def test_files_may_differ_in_order_spelling_and_empty_or_id_columns():
    table = sites.patients()
    table.loc[table["site"] == "b", "lab2"] = None
    sites.write_files(table)
    sites.init(*SMALL)
    shutil.copytree("study", "untidy")
    sites.finish_in_threads()
    own = pd.read_csv("a.csv")
    own.assign(label=own["label"].str.upper(), record_id=own.index + 500).rename(columns={"lab1": "Lab1"}).iloc[
        ::-1, ::-1
    ].to_csv("a.csv", index=False, sep=";", decimal=",")
    sites.finish_in_threads("untidy", "again")
    assert silobench.Run("again").decision == silobench.Run("real").decision


def test_a_site_whose_columns_differ_is_named_and_can_join_once_that_is_mended():
    sites.write_files(table := sites.patients())
    sites.init(*SMALL)
    pd.read_csv("b.csv").rename(columns={"lab3": "secretname"}).to_csv("b.csv", index=False)
    errors = {name: str(error) for name, error in sites.run_in_threads().items()}
    assert len(errors) == 4 and all("The feature columns at 'b' differ" in error for error in errors.values())
    assert "'b' has no column 'lab3'" in errors["a"] and "has no column 'secretname'" in errors["b"]
    assert "secretname" not in errors["a"] + errors["coordinator"]
    sites.write_files(table)
    sites.finish_in_threads()
    assert silobench.Run("real").decision["users"] == 3


def test_a_column_of_users_at_one_site_only_must_be_named():
    sites.write_files(sites.patients())
    sites.init(*SMALL)
    pd.read_csv("c.csv").assign(patient_id=np.arange(200) // 4).to_csv("c.csv", index=False)
    assert "'c' is the exception" in str(sites.run_in_threads()["coordinator"])


def test_the_text_of_an_error_stays_at_its_site(monkeypatch):
    sites.write_files(sites.patients())
    sites.init(*SMALL)

    def fail(access, *arguments):
        if len(access.test_inputs()) == 30:
            raise ValueError("MARKED row")
        return predict(access, *arguments)

    from table_models.predicting import predict

    monkeypatch.setattr("table_models.predicting.predict", fail)
    bodies = []
    errors = sites.run_in_threads(on_reply=lambda name, envelope: bodies.append(envelope.body))
    assert "MARKED" in str(errors.pop("b")) and not any(b"MARKED" in body for body in bodies)
    assert len(errors) == 3 and all("an error at 'b'" in str(error) for error in errors.values())
    assert isinstance(errors["coordinator"], MethodError)


def test_a_site_sends_only_its_public_key_if_the_others_are_not_the_expected_ones():
    sites.write_files(sites.patients())
    sites.init(*SMALL)
    keys = [fingerprint(Masks(name, secret_of(Path("study", name))).public_key) for name in "bc"]
    errors = sites.run_in_threads(peers={"a": [keys[0], "0" * 24]})
    assert isinstance(errors["a"], InputError) and "--peers" in str(errors["a"]) and len(sites.log_of("study/a")) == 1
    sites.finish_in_threads(peers={"a": keys})
    assert silobench.Run("real").decision["users"] == 3


def test_a_preview_shows_the_first_sums_that_the_study_then_sends(monkeypatch):
    sites.write_files(sites.patients())
    sites.init(*SMALL)
    printed = output_of("sites", "join", "study/a", "--data", "a.csv", "--preview")
    assert "Nothing was sent" in printed and not Path("study/a/sent.jsonl").exists()
    sent, masked = [], Masks.masked
    monkeypatch.setattr(Masks, "masked", lambda own, *both: sent.append((own._name, both[0])) or masked(own, *both))
    sites.finish_in_threads()
    shown = [one["masked"] for one in json.loads(Path("study/a/preview.json").read_text()) if "masked" in one]
    logged = [entry["contents"] for entry in sites.log_of("study/a") if entry["kind"] == "sum"]
    own = [values[:-1].tolist() for name, values in sent if name == "a"]
    for number in (0, 1, 2, 4):  # the other has a running time, and later ones depend on the totals
        assert np.concatenate(list(shown[number].values())).tolist() == own[number]
    assert list(shown[4]) == ["fed-linear: fold 1: sum 1"]
    for what in {part["what"] for entry in logged for part in entry}:
        assert re.sub(r": fold \d+|(?<=sum) \d+", "", what) in printed


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda own: own.replace("ill", "unwell"), "has the label 'unwell'"),
        (lambda own: own[:20], "A site needs 10 of each"),
        (lambda own: own.drop(columns="label"), "label"),
    ],
)
def test_a_file_that_does_not_suit_the_study_is_refused_before_connecting(cli, change, cause):
    change(sites.patients().drop(columns="site")).to_csv("a.csv", index=False)
    sites.init(*SMALL)
    status, _, errors = cli("sites", "join", "study/a", "--data", "a.csv", "--wait", "0")
    assert status == 2 and cause in errors


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--names", "a"], "two or more different names"),
        (["--names", "a,../b"], "two or more different names"),
        (["--address", "example"], "is not HOST:PORT"),
        (["--address", "0.0.0.0:9"], "--listen"),
        (["--classes", "ill,ILL"], "Name each class once"),
        (["--kind", "number"], "Numbers have no classes"),
        (["--kind", "answer"], "Real sites predict classes"),
        (["--methods", "majority"], "needs all data in one place"),
        (["--methods", "central"], "needs all data in one place"),
        (["--set", "few-shot.demos=pooled"], "needs all data in one place"),
        (["--methods", "fed-trees"], "cannot boost trees"),
        (["--methods", "fedavg", "--set", "fedavg.strategy=median"], "needs single updates"),
        (["--set", "fed-linear.secure=false"], "always use secure aggregation"),
        (["--set", "fed-linear.epsilon=many"], "epsilon"),
        (["--set", "zero-shot.base_url=http://127.0.0.1:9/v1"], "to a server"),
        (["--methods", "mine:METHOD"], "is an import path"),
    ],
)
def test_init_refuses_a_study_that_could_not_run(cli, flags, cause):
    status, _, errors = cli("sites", "init", "study", "--names", "a,b", "--address", "127.0.0.1:9", *CLASSES, *flags)
    assert status == 2 and cause in errors and not Path("study").exists()


@pytest.mark.parametrize(
    "table",
    [
        'fedavg]\nclient = "planted:Client"',
        'adapted.method_options]\nwraps = "planted:X"',
        'x]\nmethod = "planted:X"',
        '"planted:X"]\nmethod = "fed-linear"',
    ],
)
def test_a_site_imports_nothing_that_its_study_names(cli, table):
    sites.write_files(sites.patients())
    file = sites.init(*CLASSES) / "a/study.toml"
    file.write_text(f"{file.read_text()}\n[options.{table}\n")
    Path("planted.py").write_text("open('ran', 'w').close()")
    status, _, errors = cli("sites", "join", "study/a", "--data", "a.csv", "--preview")
    assert status == 2 and re.search("import path|method_options", errors) and not Path("ran").exists()
