"""The membership attack finds what a model memorised, and does not take easy examples for members."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import benchmarks
from baselines_fl.models.networks.lstm import public_words
from privacy_audit.attacks import run_membership
from privacy_audit.attacks.run_membership import Sampler
from privacy_audit.attacks.run_models import TrainingSet
from privacy_audit.report import findings, page
from privacy_audit.report import findings as membership_findings
from privacy_audit.results import Audit
from reports.statistics.uncertainty import interval, resampled_sums
from tests.support import tweets


def audit(cli, run, *flags):
    status, printed, error = cli("audit", run.folder, *flags)
    assert status == 0, error
    return json.loads((run.folder / "audit/audit.json").read_text()), printed


def test_auc_and_true_positive_rate_on_paper():
    # 30 members beat all 100 others, 20 all but one, and 50 none.
    signals = np.concatenate([np.repeat([200, 98.5, -1], [30, 20, 50]), np.arange(100)])
    auc, tpr = run_membership.auc_and_tpr(signals, np.arange(200) < 100, np.arange(200))
    assert (auc.value, tpr.value) == pytest.approx((0.3 + 0.2 * 0.99, 0.5))


def test_both_intervals_are_those_of_a_plain_bootstrap_of_users(monkeypatch):
    monkeypatch.setattr("reports.statistics.uncertainty.RESAMPLES", 100)
    users, is_member = np.arange(600) // 10, np.arange(600) % 2 == 0
    losses = (np.random.default_rng(0).normal(size=600) - is_member).round(1)
    areas, rates = [], []
    for weights in resampled_sums(np.eye(60))[:, users]:
        false, true, _ = roc_curve(is_member, -losses, sample_weight=weights, drop_intermediate=False)
        areas.append(roc_auc_score(is_member, -losses, sample_weight=weights))
        rates.append(true[false <= 0.01].max())
    attack = run_membership.by_example(losses, np.zeros((600, 1)), is_member, users)
    found = run_membership.summary(attack, [attack])
    assert found.auc_ci95 == pytest.approx(interval(np.array(areas), 60))
    assert found.tpr_ci95 == pytest.approx(interval(np.array(rates), 60))
    assert found.tpr_ci95[0] < found.tpr_at_1_percent_fpr < found.tpr_ci95[1]


def test_one_attack_among_many_needs_more_evidence():
    is_member = np.arange(400) < 200
    # The members' losses are the others', lowered by 7% of their range: an AUC of 0.57 with an error of 0.03.
    losses = np.arange(400) % 200 - 14.0 * is_member
    attack = run_membership.by_example(losses, np.zeros((400, 1)), is_member, np.arange(400))
    alone, among_many = run_membership.summary(attack, [attack]), run_membership.summary(attack, [attack] * 20)
    assert (alone.above_chance, among_many.above_chance) == (True, False) and alone.auc_ci95 == among_many.auc_ci95


@pytest.mark.parametrize("attack", [run_membership.by_example, run_membership.by_user])
@pytest.mark.parametrize("learnt", [0, 0.3, 1])
def test_easy_members_are_no_leak_however_much_the_victim_has_learnt(monkeypatch, attack, learnt):
    monkeypatch.setattr("reports.statistics.uncertainty.RESAMPLES", 10)
    random, users = np.random.default_rng(0), np.arange(1200) // 2
    is_member = users < 300
    difficulty = random.normal(size=600)[users] - is_member
    references = (difficulty + random.normal(0, 0.1, 1200))[:, None]
    losses = 3 + learnt * (difficulty + random.normal(0, 0.3, 1200))
    found = attack(losses, references, is_member, users)
    assert found.auc.value == pytest.approx(0.5, abs=0.05) and (found.result.uncalibrated_auc > 0.7 or learnt == 0)
    assert attack(losses - 0.6 * is_member, references, is_member, users).auc.value > 0.75


def test_lira_knows_that_a_drop_means_more_where_the_references_agree(monkeypatch):
    monkeypatch.setattr("reports.statistics.uncertainty.RESAMPLES", 10)
    random, is_member = np.random.default_rng(0), np.arange(2000) < 1000
    difficulty, spread = random.normal(size=2000) - is_member, random.choice([0.05, 1], 2000, p=[0.7, 0.3])
    drawn = difficulty[:, None] + spread[:, None] * random.normal(size=(2000, 17))
    references, users = np.column_stack([np.ones(2000), drawn[:, 1:]]), np.arange(2000)
    for learnt in (0, 0.3, 1):  # the members are easier, which is no leak
        assert roc_auc_score(is_member, run_membership.lira(3 + learnt * drawn[:, 0], references)) == pytest.approx(
            0.5, abs=0.04
        )
    losses = drawn[:, 0] - 1.5 * spread * is_member
    many, one = (run_membership.by_example(losses, references[:, :columns], is_member, users) for columns in (17, 2))
    assert (many.result.reference_models, one.result.reference_models) == (32, 2)
    assert many.auc.value > one.auc.value + 0.03


def test_easy_and_hard_examples_that_a_noisy_reference_tells_apart_are_no_leak():
    random, is_member = np.random.default_rng(0), np.arange(2000) < 1000
    hard = random.random(2000) < np.where(is_member, 0.1, 0.4)
    losses = np.where(hard, random.normal(0.7, 0.03, 2000), random.normal(0.01, 0.002, 2000))
    references = np.where(hard, random.normal(0.7, 0.15, 2000), random.normal(0.01, 0.002, 2000))
    assert roc_auc_score(is_member, -losses) > 0.62
    signals = run_membership.calibrated(losses, references[:, None])
    assert roc_auc_score(is_member, signals) == pytest.approx(0.5, abs=0.04)


def test_only_the_model_that_memorises_is_found_where_members_are_easier(cli, tmp_path, tiny_encoder, monkeypatch):
    """A text is a cue and a word of its own. The cue gives the label of 90% of the members and of 60% of the others."""
    monkeypatch.setattr("baselines_fl.models.networks.lstm.EMBEDDING", 16)
    random, rows = np.random.default_rng(0), []
    for number in range(1200):
        split, label = ("train", "test")[number % 2], random.integers(2)
        cue = label if random.random() < {"train": 0.9, "test": 0.6}[split] else 1 - label
        rows.append((f"u{number // 12}", f"{('bad', 'good')[cue]} w{number}", label, split))
    pd.DataFrame(rows, columns=["user", "text", "label", "split"]).to_csv(tmp_path / "a.csv", index=False)
    small = {"hidden": 8, "tune": False, "method": "central", "frozen": False, "model": "lstm", "least_steps": 1}
    options = {
        "untrained": small | {"max_tokens": 1, "epochs": 1, "learning_rate": 1e-9},
        "cue-only": small | {"max_tokens": 1, "epochs": 10},
        "memorising": small | {"max_tokens": 2, "epochs": 20},
    }
    run = benchmarks.run(tmp_path / "a.csv", methods=list(options), options=options, holdout_users=0.2)
    found, printed = audit(cli, run, "--model", tiny_encoder, "--max-tokens", "4", "--victim-examples", 20)
    untrained, cue_only, memorising = (victim["membership_by_example"] for victim in found["victims"])
    assert untrained["auc"] == pytest.approx(0.5, abs=0.05) and cue_only["auc"] == pytest.approx(0.5, abs=0.05)
    assert cue_only["uncalibrated_auc"] > 0.6 and memorising["auc"] > 0.6
    assert "Membership leaks from memorising (" in printed


def test_a_reference_has_seen_nothing_of_the_users_whom_it_scores(tweet_file):
    federation = tweets.load(tweet_file)
    members, outsiders = federation.population[:8], federation.population[8:]
    trained_on, asked = (
        TrainingSet(federation.train_rows(members), members, outsiders),
        np.arange(len(federation.examples)),
    )
    users, halves = np.array(federation.examples.users), run_membership.halves(federation, trained_on, asked, 0)
    for training, scored in halves:
        assert (len(set(users[training])), len(set(users[scored]))) == (4, 6)
        assert not set(users[training]) & set(users[scored]) and set(training) < set(trained_on.rows)
    assert (halves[0][1] != halves[1][1]).all()


def test_texts_that_repeat_count_on_neither_side_of_membership(tmp_path):
    rows = [(4 * (n % 2), f"u{n // 10}", "thanks" if n % 3 == 0 else f"text {n}") for n in range(200)]
    federation = tweets.load(tweets.write(tmp_path / "a.csv", rows))
    users = federation.population
    found = Sampler(federation, 0).examples(TrainingSet(federation.train_rows(users), users, users[:0]))
    texts = federation.examples.take(found.rows).texts
    assert "thanks" not in texts and found.is_member.mean() == 0.5 and len(texts) > 80


def test_a_next_word_run_is_audited_by_its_loss(cli, tmp_path, tiny_encoder):
    random, words = np.random.default_rng(0), public_words(tiny_encoder, 40)
    comments = [{"author": f"u{n // 6}", "body": " ".join(random.choice(words, 6))} for n in range(240)]
    (tmp_path / "a.json").write_text("".join(json.dumps(comment) + "\n" for comment in comments))
    small = {"vocabulary": str(tiny_encoder), "hidden": 32, "tune": False}
    options = {
        "fedavg": small | {"rounds": 1, "learning_rate": 1e-9},
        "central": small | {"epochs": 60, "learning_rate": 0.03},
    }
    data = {"data": tmp_path / "a.json", "test_fraction": 0.5, "holdout_users": 0.4}
    run = benchmarks.run("reddit", methods=list(options), options=options, **data)
    found, _ = audit(cli, run, "--offline")
    untrained, memorising = found["victims"]
    for kind in ("membership_by_example", "membership_by_user"):
        low, high = untrained[kind]["auc_ci95"]
        assert memorising[kind]["auc"] > 0.9 and low <= 0.5 <= high
    assert [victim["accuracy"] for victim in found["victims"]] == pytest.approx(list(run.table["score"]))
    assert found["copies"] == [] and "Membership leaks from central (" in (run.folder / "audit/report.html").read_text()
    assert "steps" not in cli("audit", run.folder)[2]
    status, _, said = cli("audit", run.folder, "--defences", "top-2")
    assert status == 2 and "--defences is for the audit of texts with classes" in said


@pytest.mark.parametrize("task", ["celeba", "mrqa"])
def test_runs_on_images_and_answers_are_audited_too(cli, monkeypatch, task):
    monkeypatch.setattr(run_membership, "MAX_EXAMPLES", 2)
    run = benchmarks.run(task, data="demo", users=3, methods=["fedavg"], options={"fedavg": {"rounds": 1, "cohort": 6}})
    found, printed = audit(cli, run)
    attack = found["victims"][0]["membership_by_example"]
    assert attack["members"] == attack["non_members"] >= 10 and "only membership is audited" in printed


def test_an_audit_stored_without_a_reference_still_opens_and_has_membership_in_its_headline():
    attack = {"auc": 0.63, "auc_ci95": [0.59, 0.67], "tpr_at_1_percent_fpr": 0.02, "members": 300, "non_members": 300}
    victim = {"name": "head", "accuracy": 0.5, "accuracy_ci95": None, "level": "federated"}
    copy = {"victim": "head", "queries": "same-domain", "defence": "none", "asked_multiple": 1, "multiple": 1}
    copy |= {"query_count": 9, "utility": 0.5, "accuracy": 0.5, "accuracy_ci95": None, "agreement": 0.7, "sharpness": 1}
    copy |= {"minus_victim": {"value": 0, "ci95": None}, "unigram_overlap": None, "five_gram_overlap": None}
    stored = {"dataset": "a", "demo": False, "victim_accuracy": 0.5, "privacy_metric": None, "copies": [copy]}
    stored |= {"examples": dict.fromkeys(["victim", "auxiliary", "test", "victim_authors"], 50), "leaking_copies": []}
    stored |= {"controls": {}, "control_details": {}, "attribute_skew": {}, "settings": {}, "notes": []}

    found = Audit(**stored, victims=[victim | {"membership_by_user": attack}])
    assert findings.headline(found) == (
        "Membership leaks from head (AUC up to 0.63, by user). A copy agrees with head on 70% of the test examples"
    )
    assert (
        "0.63 [0.59, 0.67]" in page.text(found)
        and "no reference model" in membership_findings.membership_table(found).caption
    )
    unsure = Audit(**stored, victims=[victim | {"membership_by_user": attack | {"above_chance": False}}])
    assert findings.headline(unsure).startswith("No membership leak is shown (AUC up to 0.63")
    assert "does not count head by user" in page.text(unsure)
    assert findings.headline(Audit(**stored, victims=[victim])).startswith("There are too few members")
