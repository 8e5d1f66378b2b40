"""Scores that would mislead give no verdict, and the reason is named."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks import Method, Outcome
from benchmarks.runner import execution
from tests.support import reviews, tweets

SUBJECTS = "apple brick cloud drum eagle flute grape house igloo jelly kettle lemon".split()


def memorise(given):
    given.access.federate(private=False)
    known = given.access._federation.train(range(len(given.access._federation)))
    labels = {text.split()[0].lower(): label for text, label in zip(known.texts, known.labels, strict=True)}
    return Outcome([labels.get(text.split()[0].lower(), "no") for text in given.access.test_inputs().texts])


MEMORISE = Method("memorise", "Knows the label of each first word", {"text class"}, memorise)
METHODS = ["user-majority", f"{__name__}:MEMORISE"]


def forms(ending, rows=720):
    """Twelve sentences, each with its own label, from 40 users."""
    drawn = np.random.default_rng(0).integers(len(SUBJECTS), size=rows)
    texts = [ending(f"{SUBJECTS[subject]} is late", number) for number, subject in enumerate(drawn)]
    return pd.DataFrame({"user": np.arange(rows) % 40, "text": texts, "label": np.array(["no", "yes"])[drawn % 2]})


def said(cli, run):
    return " ".join(cli("report", run.folder, "--out", "table.md")[1].split())


@pytest.fixture
def run(tmp_path, tiny_encoder):
    """Runs on tweets, on which `fed-ridge` clearly beats `user-majority`."""
    tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=12))

    def call(*methods, users=40, **options):
        if "fed-ridge" in methods:
            options = {"fed-ridge": {"model": tiny_encoder, "penalty": 0.01}} | options
        return benchmarks.run("sent140", data="a.csv", methods=methods, options=options, users=users, out="run")

    return call


@pytest.mark.parametrize(
    "ending",
    [
        lambda text, n: f"{text} (ref {1000 + 7 * n})",
        lambda text, n: f"{text} #{n:x}-A{n}",
        lambda text, n: text.upper() + " " * (n % 5) if n % 2 else text.replace(" ", " " * (1 + n % 40)),
    ],
)
def test_copies_of_a_text_are_seen_whatever_their_numbers_case_and_spaces(ending):
    found = benchmarks.run(forms(ending), methods=METHODS)
    assert found.predictions["seen"].all()
    assert (found.decision["decision"], found.decision["obstacle"]) == ("undecided", "seen")


def test_a_few_unseen_inputs_decide_nothing_unless_repeats_are_legitimate(cli):
    data = forms(lambda text, n: f"{text} {SUBJECTS[n // 20 % 12]} {SUBJECTS[n // 240]}" if n % 20 == 7 else text)
    found = benchmarks.run(data, methods=METHODS, out="run")
    unseen = (~found.predictions["seen"]).sum() // 2
    assert 0 < unseen < 20 and (found.decision["obstacle"], found.decision["more_users"]) == ("seen", None)
    assert f"All but {unseen} of the 200 test inputs" in said(cli, found) and "more users" not in said(cli, found)
    assert "Federate: use memorise" in cli("decide", "run", "--repeats", "legitimate")[1]
    assert benchmarks.Run("run").decision["inputs"] == "all"


def test_a_later_look_with_enough_unseen_inputs_decides_on_those(cli):
    data = forms(lambda text, n: f"{text} {tweets.in_letters(str(n))}" if n % 7 < 2 else text, rows=2400)
    found = benchmarks.run(data, methods=METHODS, users=4, out="run")
    assert found.decision["obstacle"] == "seen" and "silobench decide run" in said(cli, found)
    cli("decide", "run")
    decision, second = benchmarks.Run("run").decision, benchmarks.Run("run").predictions
    assert (decision["decision"], decision["inputs"]) == ("federate", "unseen")
    assert decision["test_examples"] == (~second["seen"]).sum() / 2


def test_a_failure_stays_and_no_verdict_goes_against_its_side(run, cli, tiny_encoder):
    failed = run("user-majority", "local-ridge", "fed-ridge", **{"local-ridge": {"model": "./later"}})
    assert (failed.decision["decision"], failed.decision["obstacle"]) == ("undecided", "failed")
    assert failed.decision["interval"][0] > 0.02 and "Not decided yet. local-ridge failed" in said(cli, failed)
    assert list(run("majority").failures) == ["local-ridge"]

    shutil.copytree(tiny_encoder, "later")
    mended = benchmarks.run(config="run/run.toml", out="run")
    assert not mended.failures and "local-ridge" in set(mended.table["method"]) and not mended.decision["obstacle"]


def test_a_failure_of_the_winning_side_or_of_neither_changes_nothing(run):
    missing = {"model": "./missing"}
    found = run("user-majority", "fed-ridge", "fedavg-frozen", "central", **{"fedavg-frozen": missing}, central=missing)
    assert len(found.failures) == 2 and found.decision["decision"] == "federate"


def test_an_unfinished_run_is_to_be_resumed(run, cli, monkeypatch):
    def stop_at_the_third(outcome, ledger, sample, done=[]):  # noqa: B006
        done.append(outcome)
        if len(done) == 3:
            raise KeyboardInterrupt
        return outcome

    monkeypatch.setattr(execution, "with_ledger", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        run("user-majority", "fed-ridge", "majority")
    assert benchmarks.Run("run").decision["obstacle"] == "unfinished"
    errors = cli("decide", "run")[2]
    assert "has not finished 'majority'" in errors and "run --config run/run.toml --out run" in errors


def test_synthetic_data_decides_nothing_and_its_models_say_so(cli, tiny_encoder, capsys):
    options = {"fed-ridge": {"model": tiny_encoder}}
    demo = benchmarks.run("sent140", methods=["user-majority", "fed-ridge"], options=options, users=40)
    assert (demo.decision["decision"], demo.decision["obstacle"]) == ("undecided", "synthetic")
    assert "A demonstration on synthetic data, which decides nothing." in said(cli, demo)
    for name in ("user-majority", "fed-ridge"):
        benchmarks.Model(demo.folder / "models" / name)
        assert "a demonstration on synthetic data" in capsys.readouterr().err


@pytest.mark.parametrize("population", ["sampled", "fixed"])
def test_one_user_is_no_federation(cli, population):
    found = benchmarks.run(reviews.frame(1, 400), methods=METHODS, population=population, repeats="legitimate")
    assert found.decision["decision"] == "undecided"
    assert "one user is no federation" in said(cli, found) and "federating gains" not in said(cli, found)


def test_a_later_look_is_only_of_the_result_that_was_stored(tmp_path, tiny_encoder, cli):
    tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=12))
    Path("out.txt").write_text("user00\n")
    head = {"model": tiny_encoder, "rounds": 3, "curve_points": 1, "without": "out.txt"}
    settings = {"methods": ["user-majority", "fedavg-frozen"], "options": {"fedavg-frozen": head}, "users": 3}
    benchmarks.run("sent140", data="a.csv", **settings, out="run")
    Path("out.txt").write_text("".join(f"user{number:02}\n" for number in range(43)))
    assert "has changed since its result was made" in cli("decide", "run")[2]
    assert benchmarks.Run("run").decision["decision"] == "undecided"
    renewed = benchmarks.run(config="run/run.toml", out="run")
    assert not renewed.failures and (renewed.decision["look"], renewed.decision["users"]) == ("second", 45)


@pytest.mark.parametrize("together", [True, False])
def test_decide_finds_data_that_has_moved(cli, together):
    Path("old/data").mkdir(parents=True)
    forms(lambda text, n: text).to_csv("old/data/a.csv", index=False)
    Path("old/classes.toml").write_text('yes = "agreed"\n')
    flags = {"classes": "old/classes.toml", "users": 3, "repeats": "legitimate"}
    benchmarks.run("old/data/a.csv", methods=METHODS, **flags, out="old/runs/first")
    Path("old").rename("new")
    where = [] if together else ["--data", Path("new/data/a.csv").rename("b.csv")]
    status, _, errors = cli("decide", "new/runs/first", *where)
    assert status == 0, errors
    assert benchmarks.Run("new/runs/first").decision["users"] == 40


def test_a_perfect_score_and_a_tie_have_intervals_of_some_width():
    data = pd.DataFrame({"user": np.arange(128) // 4, "text": "a", "label": np.arange(128) // 4 % 2})
    twin = {"twin": {"method": "user-majority"}}
    first, second = benchmarks.run(data, methods=["user-majority", "twin"], options=twin).results["methods"]
    # For 32 of 32, Clopper and Pearson's exact interval starts at 0.8911.
    assert first["ci95"] == first["score_ci95"] == pytest.approx([0.8844, 1], abs=1e-4)
    assert second["difference"]["ci95"] == pytest.approx([-0.1156, 0.1156], abs=1e-4)


def test_the_default_number_of_users_is_not_mentioned(capsys):
    benchmarks.run(reviews.frame(), methods=["majority"])
    assert "Scoring all" not in capsys.readouterr().err
    benchmarks.run(reviews.frame(), methods=["majority"], users=50)
    assert "Scoring all 6 users with 1 or more test examples, not 50." in capsys.readouterr().err
