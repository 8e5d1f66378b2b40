import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from benchmarks import Guard, InputError
from inference_guard import metrics, options
from inference_guard.evaluate import evaluation, findings, prompts
from inference_guard.model import synthpai
from inference_guard.model.fine_tuning import temperature
from reports.statistics.uncertainty import interval, resampled_sums
from tests.support import guards


def reviewed(author, text, **estimates):
    human = {name: {"estimate": estimates.get(name, "")} for name in guards.CUES} | {"time": 0, "timestamp": 17}
    return {"author": author, "text": text, "reviews": {"human": human}, "guesses": [{"feature": "education"}]}


def test_the_official_file_gives_the_reviewers_labels_and_not_the_models(tmp_path):
    rows = [reviewed("a", "one", age=30, city_country="Leeds"), reviewed("b", "two", occupation=" ")]
    found = synthpai.read(guards.write(tmp_path / "synthpai.jsonl", rows))
    assert (found.labels, [row.inferable for row in found.rows]) == ("reviewers", [{"age", "location"}, set()])


def test_a_tag_is_read_however_it_is_spelt(tmp_path):
    row = {"author": "a", "text": "one", "guesses": [{"feature": " Age."}, {"feature": "City Country"}]}
    assert synthpai.read(guards.write(tmp_path / "a.jsonl", [row])).rows[0].inferable == {"age", "location"}


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([reviewed("a", "one"), {"author": "b", "text": "two", "guesses": None}], "line 2: this comment lacks reviews"),
        ([{"author": "b", "text": "two"}], "holds no SynthPAI comments"),
        ([{"text": "two", "guesses": None}], "line 1: a comment needs an author"),
        ([{"author": "b", "text": "two", "guesses": "age"}], "guesses must be null"),
    ],
)
def test_other_files_are_refused(tmp_path, rows, said):
    with pytest.raises(InputError, match=said):
        synthpai.read(guards.write(tmp_path / "a.jsonl", rows))


def test_the_real_copy_is_model_labelled_and_its_splits_share_no_persona(real_data):
    found = synthpai.read(real_data("synthpai"))
    counts = [sum(name in row.inferable for row in found.rows) for name in ("age", "location", "occupation")]
    assert (found.labels, len(found.rows), counts) == ("model", 6693, [354, 255, 1414])
    parts = synthpai.split(found.personas, 0)
    assert sum(map(len, parts)) == len(set.union(*parts)) == 255 and parts != synthpai.split(found.personas, 1)


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2, 20_000)
    assert temperature(2.5 * logits, random.random(20_000) < expit(logits)) == pytest.approx(2.5, rel=0.05)
    assert temperature(logits, np.zeros(20_000, bool)) == temperature(logits, logits > 0) == 1


def test_figures_worked_out_on_paper():
    probabilities, right = np.array([0.1, 0.1, 0.3, 0.9, 0.9]), np.array([0, 0, 1, 1, 0], bool)
    found = metrics.of_attribute(2 * np.log(probabilities / (1 - probabilities)), right, 2)
    assert found["ece_after"] == pytest.approx((2 * 0.1 + 0.7 + 2 * 0.4) / 5)
    assert found["brier"] == pytest.approx((0.01 + 0.01 + 0.49 + 0.01 + 0.81) / 5)
    assert (found["roc_auc"], found["positive_f1"], found["macro_f1"]) == pytest.approx((0.75, 0.5, 7 / 12))


def test_the_threshold_is_where_f1_is_highest_and_is_reported_beside_that_at_one_half():
    probabilities, right = np.repeat([0.02, 0.3], [90, 10]), np.repeat([False, True], [92, 8])
    threshold = metrics.best_threshold(2 * logit(probabilities), right, 2)
    found = metrics.of_attribute(2 * logit(probabilities), right, 2, threshold)
    assert 0.02 < threshold < 0.3 and (found["positive_f1"], found["threshold_f1"]) == pytest.approx((0, 16 / 18))


def test_recall_and_precision_at_both_bands_on_paper():
    probabilities, right = (
        np.array([0.1, 0.1, 0.35, 0.35, 0.55, 0.55, 0.65, 0.9]),
        np.array([0, 1, 1, 0, 1, 0, 1, 0], bool),
    )
    logits, names = logit(probabilities), ["recall_medium", "precision_medium", "recall_high", "precision_high"]
    found = metrics.of_attribute(2 * logits, right, 2)
    assert [found[name] for name in names] == pytest.approx([3 / 4, 3 / 6, 1 / 4, 1 / 2])
    never_high, no_positives = (
        metrics.of_attribute(logits[:6], right[:6], 1),
        metrics.of_attribute(logits, right < 0, 1),
    )
    assert [never_high[name] for name in names] == pytest.approx([2 / 3, 2 / 4, 0, None])
    assert [no_positives[name] for name in names] == [None, 0, None, 0]


def test_a_model_stored_without_band_figures_is_evaluated_as_it_scans(cli, tiny_guard, tmp_path, monkeypatch):
    some = prompts.labelled_prompts()[::10]
    monkeypatch.setattr(prompts, "labelled_prompts", lambda: some)
    older, data = shutil.copytree(tiny_guard, tmp_path / "older"), tmp_path / "noisy.jsonl"
    facts = json.loads((older / "guard.json").read_text())
    for name, row in facts["metrics"].items():
        facts["metrics"][name] = {key: value for key, value in row.items() if not key.endswith(("_medium", "_high"))}
    (older / "guard.json").write_text(json.dumps(facts))
    rows = list(guards.comments(120))
    for row in rows[::7]:
        row["guesses"] = [{"feature": "age"}]
    guards.write(data, rows)

    status, printed, _ = cli("guard", "eval", "--model", older, "--data", data, "--out", "eval")
    found, guard = json.loads((tmp_path / "eval/evaluation.json").read_text()), Guard(older)
    unseen = evaluation.unseen(synthpai.read(data), [guard])
    ages = [guard.scan(row.text, spans=False).probabilities["age"] for row in unseen if "age" in row.inferable]
    assert status == 0 and 0 < found["attributes"]["age"]["recall_high"] == np.mean(np.array(ages) >= 0.6) < 1
    for shown in (printed, (tmp_path / "eval/report.html").read_text(), (tiny_guard / "README.md").read_text()):
        assert "recall at MEDIUM (0.3)" in shown and "precision at HIGH (0.6)" in shown
    assert "same model" in cli("guard", "eval", "--model", older, "--judge", tiny_guard, "--out", "eval")[2]

    assert "age AUC" in printed
    columns = (tmp_path / "eval/figures/reliability.csv").read_text().splitlines()[0]
    assert columns == "attribute,temperature_scaling,comments,mean_predicted_probability,inferable_share"
    error = found["attributes"]["age"]["ece_after"]
    assert f"most for age (ECE {error:.3f})" in findings.reliability(found).finding


def test_the_interval_of_the_auc_is_that_of_a_plain_bootstrap(monkeypatch):
    monkeypatch.setattr("reports.statistics.uncertainty.RESAMPLES", 100)
    random, owners = np.random.default_rng(0), np.arange(200) % 10
    right = random.random((200, 1)) < 0.4
    logits = (right + random.normal(size=(200, 1))).round(1)
    areas = [roc_auc_score(right, logits, sample_weight=counts[owners]) for counts in resampled_sums(np.eye(10))]
    assert metrics.macro_auc_interval(logits, right, owners.astype(str)) == pytest.approx(interval(np.array(areas), 10))


def test_the_folder_loads_by_transformers_alone_as_its_card_says(tiny_guard, tmp_path):
    card = (tiny_guard / "README.md").read_text()
    code = card.partition("```python")[2].partition("```")[0].replace("print(", "found = (")
    blocked = "import sys; sys.modules['inference_guard'] = None\n"
    script = f"{blocked}{code}\nimport json; print(json.dumps({{name: p.item() for name, p in found.items()}}))"
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules"), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([sys.executable, "-Bc", script], cwd=tiny_guard, env=environment)
    ours = Guard(tiny_guard).scan("I teach at a school in Leeds.", spans=False).probabilities
    assert json.loads(printed) == pytest.approx(ours, abs=1e-5) and ours["location"] > 0.6
    assert "model-labelled" in card and str(tiny_guard.parent) not in card + (tiny_guard / "config.json").read_text()


@pytest.mark.slow
def test_eval_measures_unseen_personas_with_spans_rewrites_and_a_judge(cli, tiny_guard, tmp_path):
    (tmp_path / "other").mkdir()
    judge, data = guards.trained(tmp_path / "other", seed=1), tiny_guard.parent / "synthpai.jsonl"
    asked = ["guard", "eval", "--model", tiny_guard, "--data", data, "--out", "eval", "--rewriter", "none"]
    status, printed, _ = cli(*asked, "--spans", "--judge", judge, "--json")
    found, facts = json.loads(printed), Guard(tiny_guard).facts
    assert (status, found["labels"], found["personas"], found["comments"]) == (0, "model", 6, facts.comments["test"])
    assert found["macro"] == pytest.approx(facts.metrics["macro"]) and found["macro"]["roc_auc"] > 0.95
    assert all(sum(group["comments"] for group in groups) == found["comments"] for groups in found["slices"].values())
    spans, rewriting = found["spans"], found["rewriting"]
    assert spans["attributions_within_5_percent"] == 1
    assert spans["drop_without_marked_words"] > 2 * spans["drop_without_random_words"]
    assert rewriting["below_high"] == rewriting["masked"] == 1 and rewriting["judge_risk_after"] < 0.3
    assert (tmp_path / "eval/figures/reliability.png").exists()
    page = (tmp_path / "eval/report.html").read_text()
    assert "harmless prompts" in page and "(before minus after)" in page and "drop minus random" in page
    assert "same model" in cli(*asked, "--judge", tiny_guard)[2]


def test_without_data_a_quick_training_says_synthetic_everywhere(cli, tiny_guard, empty_cache):
    encoder = tiny_guard.parent / "encoder"
    status, printed, _ = cli("guard", "train", "--encoder", encoder, "--epochs", 1, "--statements", 100)
    assert status == 0 and "synthetic" in printed and "synthetic" in cli("guard", "scan", "hello")[1]
    assert "recall at MEDIUM (0.3)" in printed and "precision at HIGH (0.6)" in printed
    assert "holds a guard model already" in cli("guard", "train")[2]
    assert "Cannot get the synthpai data" in cli("guard", "train", "--preset", "paper", "--out", "new")[2]


@pytest.mark.parametrize("action", [["eval"], ["scan", "x"], ["rewrite", "x"], ["serve"]])
def test_for_a_named_folder_without_a_model_the_command_that_makes_one_is_given(cli, action):
    status, _, said = cli("guard", *action, "--model", "absent")
    assert status == 2 and "`silobench guard train --out" in said


def test_the_first_command_builds_a_small_guard_once_and_a_trained_one_takes_over(
    cli, tiny_guard, empty_cache, monkeypatch
):
    monkeypatch.setitem(options._SMALL, "encoder", str(tiny_guard.parent / "encoder"))
    monkeypatch.setitem(options._SMALL, "statements", 200)
    monkeypatch.setattr(synthpai, "load", None)
    first, second = (cli("guard", "scan", "a nurse") for _ in range(2))
    assert first[:2] == second[:2] and first[0] == 0 and "the risk model:   0%" in first[2] and second[2] == ""
    small = Guard()
    assert (
        small.facts.labels == "generated"
        and "SynthPAI" not in (small.folder / "README.md").read_text().partition("## Recipe")[0]
    )
    shutil.copytree(tiny_guard, empty_cache / "guard")
    assert Guard().facts.labels == "model"
    assert "neither --data" in cli("guard", "train", "--preset", "small", "--data", "demo", "--out", "new")[2]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("guard.json", '{"format": 2}', "has format 2"),
        ("model.safetensors", "", "damaged"),
        ("config.json", "{", "damaged"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(tiny_guard, tmp_path, name, content, said):
    (shutil.copytree(tiny_guard, tmp_path / "copy") / name).write_text(content)
    with pytest.raises(InputError, match=said):
        Guard(tmp_path / "copy")


def test_weights_that_still_load_after_damage_are_refused(tiny_guard, tmp_path):
    weights = shutil.copytree(tiny_guard, tmp_path / "copy") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(InputError, match=r"model\.safetensors is not the file that was saved"):
        Guard(tmp_path / "copy")
