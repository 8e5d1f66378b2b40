"""Settling a verdict: the later looks of `run`, cross-validation, further seeds, and `decide`."""

import json
import re
import shutil
import sys
from itertools import count

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks.runner import scoring
from leaf_data.access import Access
from reports.store.run_folder import RunFolder
from silo_core.privacy import Ledger
from silo_core.seeds import generator
from tests.support import reviews, tweets

METHODS = ["majority", "user-majority", "fed-ridge"]


@pytest.fixture
def run(tmp_path, tiny_encoder):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=12))
    options = {"fed-ridge": {"model": tiny_encoder, "penalty": 0.01}}
    return lambda out="run", **given: benchmarks.run(
        "sent140", **{"data": path, "methods": METHODS, "options": options, "out": out} | given
    )


@pytest.fixture
def decide(cli, monkeypatch):
    monkeypatch.setattr("reports.render.page.write_report", lambda *_, **__: None)

    def call(*words):
        status, out, errors = cli("decide", *words, "--json")
        assert status == 0, errors
        return json.loads(out)

    return call


def _right_by_chance(given):
    """Is right on a share of the test examples, which depends on the seed if `spread` is set."""
    options, federation = given.options, given.access._federation
    if options.federates:
        given.access.federate(private=False)
    given.access.ledger.is_random = options.spread > 0
    share = options.share + options.spread * (given.context.seed % 3 - 1)
    tests = federation.test(given.access.scored)
    draws = [generator(0, "right", example).random() for example in tests.ids]
    made = [label if draw < share else "" for label, draw in zip(tests.labels, draws, strict=True)]
    # A later look scales this cost. A user's own method need not have it.
    costs = {"inference_flops": [1e6] * len(given.access.scored)} if options.federates else {}
    return benchmarks.Outcome(made, user_costs=costs)


class ChanceOptions(benchmarks.Options):
    share: float = 0.7
    spread: float = 0
    federates: bool = False


CHANCE = benchmarks.Method("chance", "Right by chance", ["text class"], _right_by_chance, ChanceOptions)


def by_chance(count, each, shares, spread=0, **given):
    """A run of methods with these accuracies. Those whose names begin with f are federated."""
    frame = pd.DataFrame({"user": np.repeat(range(count), each)})
    frame = frame.assign(
        text=[tweets.in_letters(str(n)) for n in frame.index], label=np.array(["a", "b"])[frame.index % 2]
    )
    options = {
        name: {
            "method": f"{__name__}:CHANCE",
            "share": share,
            "federates": name[0] == "f",
            "spread": spread * (name[0] == "f"),
        }
        for name, share in shares.items()
    }
    return benchmarks.run(frame, methods=list(shares), options=options, out="run", **given)


@pytest.mark.page
def test_run_goes_on_with_the_contenders_until_the_verdict_is_settled(cli):
    run = by_chance(3000, 2, {"poor": 0.4, "local": 0.7, "federated": 0.74}, users=100, looks=6)
    found, users = run.decision, run.predictions.groupby("method")["user"].nunique()
    assert found["decision"] == "federate" and 100 < found["users"] < 3000
    assert users.to_dict() == {"poor": 100, "local": found["users"], "federated": found["users"]}
    # The table, the stored results, the users and the page all have the verdict's numbers.
    table = run.table.set_index("method")["user_mean"]
    assert found["scores"] == pytest.approx(table[["local", "federated"]].to_dict())
    assert table.to_dict() == pytest.approx(run.user_scores.mean().to_dict()) and len(run.users) == found["users"]
    page = (run.folder / "report.html").read_text()
    assert f"On {found['users']:,} users" in page and 'data-label="examples" class="n">100<' in page
    assert cli("report", "run", "--examples")[0] == 0 and len(run.examples) == len(run.predictions)


@pytest.mark.page
def test_the_pages_commands_repeat_the_looks_that_decide_took(cli, monkeypatch):
    run = by_chance(3000, 2, {"local": 0.7, "federated": 0.72}, users=100)
    cli("decide", "run", "--examples", 300), cli("decide", "run", "--examples", 900)
    decided, page = benchmarks.Run("run").decision, (run.folder / "report.html").read_text()
    monkeypatch.chdir("run")
    for command in re.findall("<code>(.*?)</code>", page, re.DOTALL)[-1].splitlines():
        assert cli(*command.split()[1:])[0] == 0
    assert decided["look"] == "third" and benchmarks.Run("again-0").decision == decided


def test_a_clear_case_stops_at_the_first_look_and_decide_then_does_nothing(cli):
    run = by_chance(3000, 2, {"local": 0.5, "federated": 0.9}, users=100, looks=4)
    assert (run.decision["decision"], run.decision["look"], run.decision["users"]) == ("federate", "first", 100)
    (run.folder / "report.html").touch()
    before = {file: file.stat().st_mtime_ns for file in run.folder.rglob("*")}
    status, out, errors = cli("decide", "run")
    assert status == 0 and "nothing more to score" in errors and "silobench predict run" in out
    assert before == {file: file.stat().st_mtime_ns for file in run.folder.rglob("*")}
    # Another margin opens the verdict, and the planned looks go on.
    again = benchmarks.decide(run, margin=30).decision
    assert again["decision"] == "federate" and again["users"] > 100 and again["margin"] == 30


def test_a_given_number_of_users_is_kept_and_decide_takes_one_look_at_a_time(decide):
    run = by_chance(3000, 2, {"local": 0.7, "federated": 0.72}, users=50)
    assert (run.decision["decision"], run.decision["users"]) == ("undecided", 50)
    assert [decide("run", "--examples", count)["users"] for count in (1, 300, "all")] == [100, 400, 3000]
    assert decide("run")["folds"] == 4


def test_small_data_is_cross_validated_so_every_example_is_tested_once():
    run = by_chance(200, np.arange(200) % 6 + 1, {"local": 0.7, "federated": 0.72})
    rows = run.predictions.query("method == 'local'")
    assert run.decision["folds"] == 4 and len(rows) == rows["example"].nunique() == run.users["examples"].sum() == 696
    assert run.decision["users"] == 200 and run.decision["by_history"]["without"]["users"] == 34
    assert run.decision["decision"] == "undecided" and run.decision["more_users"] > 0


def test_with_held_out_users_each_fold_holds_out_others():
    run = by_chance(200, 4, {"local": 0.7, "federated": 0.72}, holdout_users=0.25)
    rows = run.predictions.query("method == 'local'")
    assert rows.groupby("fold")["user"].nunique().tolist() == [50] * 4 and len(rows) == rows["user"].nunique() == 200
    assert run.decision["narrowed"] == "who take no part in training" and run.decision["more_users"]


def test_each_fold_is_predicted_by_a_model_that_never_saw_it(tiny_encoder):
    """The labels are random, and the model has room to learn them by heart."""
    frame = pd.DataFrame({"user": np.arange(40) % 4, "text": [tweets.in_letters(str(7919 * n)) for n in range(40)]})
    frame["label"] = np.random.default_rng(0).choice(["a", "b"], 40)
    options = {name: {"model": tiny_encoder, "penalty": 1e-9} for name in ("local-ridge", "fed-ridge")}
    run = benchmarks.run(
        frame,
        methods=["local-ridge", "residual"],
        options=options | {"residual": {"encoder": tiny_encoder}},
        no_cache=True,
    )
    assert not run.failures and run.decision["folds"] == 4 and run.table["score"].max() < 0.75
    assert sorted(path.name for path in (run.folder / "models").iterdir()) == ["local-ridge", "residual"]


def test_a_random_finalist_gets_further_seeds_only_if_they_matter():
    clear = by_chance(500, 4, {"local": 0.5, "federated": 0.9}, spread=0.001, users=500)
    assert clear.decision["decision"] == "federate" and not (clear.folder / "refits").exists()
    shutil.rmtree("run")
    steady = by_chance(2000, 4, {"local": 0.7, "federated": 0.75}, spread=0.001, users=2000, refits=0)
    assert steady.decision["decision"] == "undecided"
    steady = benchmarks.decide(steady, refits=2)
    assert steady.decision["decision"] == "federate" and len(list(steady.folder.glob("refits/seed-*"))) == 2
    assert steady.table["user_mean"][1] == pytest.approx(steady.decision["scores"]["federated"])
    assert not list(steady.folder.glob("refits/*/models"))
    # The seed of the run is the lucky one. The seeds of the earlier result do not count for this one.
    shutil.copytree("run/refits", "kept")
    shutil.rmtree("run")
    lucky = by_chance(2000, 4, {"local": 0.7, "federated": 0.72}, spread=0.04, users=2000, seed=2, refits=0)
    shutil.copytree("kept", "run/refits")
    assert benchmarks.Run("run").decision["difference"] == lucky.decision["difference"] > 0.05
    assert benchmarks.decide(lucky, refits=2).decision["decision"] == "undecided"


def test_a_method_that_is_added_later_catches_up():
    shares = {"local": 0.7, "federated": 0.74}
    first = by_chance(3000, 2, shares, users=100, looks=6).decision
    run = by_chance(3000, 2, {"better": 0.74}, users=100, looks=6)
    assert run.decision["finalists"]["local"] == "better" and run.decision["users"] >= first["users"] > 100


@pytest.mark.parametrize("writes", range(4))
def test_a_look_that_is_killed_between_two_files_loses_nothing(decide, cli, monkeypatch, writes):
    by_chance(3000, 2, {"local": 0.7, "federated": 0.76}, users=30)
    write, calls = RunFolder._write_results, count()
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "_write_results", lambda self: write(self) if next(calls) < writes else sys.exit(9))
        with pytest.raises(SystemExit):
            benchmarks.decide("run")
    assert benchmarks.Run("run").decision["obstacle"] == ("behind" if writes in {1, 2} else None)
    assert (decide("run")["decision"], decide("run")["look"]) == ("federate", "second")


def _commonest(given):
    classes = given.access.classes
    counts = given.federated_sum(lambda own: [own.labels.count(name) for name in classes], epsilon=4, clip=1)
    return benchmarks.Outcome([classes[int(counts.argmax())]] * len(given.access.test_inputs()))


COMMONEST = benchmarks.Method("commonest", "The commonest label, from one private sum", ["text class"], _commonest)


@pytest.mark.parametrize(
    "federated",
    [
        {"method": "fed-ridge", "epsilon": 4},
        {"method": "personalised", "frozen": True, "rounds": 3, "epsilon": 4, "curve_points": 1},
        {"method": "adapted", "wraps": "fed-ridge-dp"},
        {"method": "tests.benchmarks.test_decide:COMMONEST"},
    ],
    ids=lambda options: options["method"],
)
def test_it_fits_nothing_again_and_spends_no_epsilon(federated, tmp_path, tiny_encoder, monkeypatch):
    """One label is rare, so the model that was scored may not be given to others."""
    monkeypatch.setattr("reports.render.page.write_report", lambda *_, **__: None)
    frame = reviews.frame(users=40, each=8)
    frame.loc[frame.index[:3], "label"] = "rare"
    options = {"it": federated | ({"model": tiny_encoder} if "epsilon" in federated else {})}
    if "wraps" in federated:
        options["fed-ridge-dp"] = {"model": tiny_encoder}
    first = benchmarks.run(
        frame, methods=["user-majority", "it"], options=options, users=4, metric="accuracy", refits=0, out="run"
    )
    assert first.failures == {} and (first.folder / "unreleased/it").is_dir()

    for reaching in ("federate", "pooled_federation"):
        monkeypatch.setattr(Access, reaching, lambda *given, **more: pytest.fail("it reached other users"))
    monkeypatch.setattr(Ledger, "account", lambda *given: pytest.fail("it spent ε"))
    second = benchmarks.decide(first, margin=3)
    assert second.decision["margin"] == 3 and len(second.users) == 40
    assert 3.9 < second.results["methods"][1]["epsilon"] == first.results["methods"][1]["epsilon"] <= 4


@pytest.mark.parametrize(
    "federated",
    [
        {"method": "fed-ridge", "personalise": True},
        {"method": "adapted", "wraps": "fed-ridge"},
        {"method": "personalised", "frozen": True, "rounds": 5, "client": "ditto", "curve_points": 1},
    ],
    ids=lambda options: options["method"],
)
def test_a_later_look_has_the_predictions_and_costs_of_a_run_on_those_users(run, tiny_encoder, federated):
    options = {
        "fed-ridge": {"model": tiny_encoder},
        "it": federated | ({} if "wraps" in federated else {"model": tiny_encoder}),
    }
    given = {"methods": ["user-majority", "fed-ridge", "it"], "options": options, "refits": 0}
    later, whole = run(users=3, test_budget=3, looks=5, margin=100 / 3, **given), run("all", users="all", **given)
    own, expected = (
        one.predictions.query("method == 'it'").set_index("example")["label_scores"] for one in (later, whole)
    )
    assert len(own) > 12
    np.testing.assert_allclose(np.stack(own), np.stack(expected[own.index]), atol=1e-4)
    flops = [
        one.results["methods"][2]["costs"]["inference_flops"] / one.users["test_examples"].mean()
        for one in (later, whole)
    ]
    assert flops[0] == pytest.approx(flops[1], rel=0.3)


def test_a_finalist_whose_model_is_gone_is_not_fitted_again(run, cli):
    shutil.rmtree(run(users=3).folder / "models/fed-ridge")
    status, _, errors = cli("decide", "run")
    assert status == 3 and "did not store what it learnt" in errors
    assert "fed-ridge" in set(benchmarks.Run("run").table["method"])


def test_with_nothing_left_it_says_how_many_more_users_and_keeps_the_margin(run, decide, cli):
    first = benchmarks.decide(run(), margin=25)
    gain = 100 * (first.table["user_mean"][2] - first.table["user_mean"][1])
    found = decide("run", "--margin", round(gain - 4))
    assert found["decision"] == "undecided" and 45 < found["more_users"] < 10_000
    assert f"about {found['more_users']:,} more users would" in cli("report", "run", "--out", "table.md")[1]
    assert decide("run", "--margin", 90)["decision"] == "local"
    assert (
        decide("run", "--population", "fixed")["population"] == benchmarks.Run("run").results["population"] == "fixed"
    )


def test_it_resumes_and_joins_seeds(run, decide, cli, monkeypatch):
    for seed in (0, 1):
        run(f"seeds/seed-{seed}", users=3, seed=seed)
    score, started = scoring.score, []

    def stop_once(name, *more):
        started.append("federated" if name == "fed-ridge" else "local")
        if len(started) == 2:
            raise KeyboardInterrupt
        return score(name, *more)

    monkeypatch.setattr(scoring, "score", stop_once)
    assert cli("decide", "seeds")[0] == 130
    assert decide("seeds")["look"] == "second"
    assert started == ["local", "federated", "federated", "local", "federated"]


def test_it_refuses_changed_data_and_a_run_with_one_side(run, cli, tmp_path):
    run(users=3)
    benchmarks.run(config="run/run.toml", methods=["user-majority"], out="one")
    assert "compares a local method with a federated one" in cli("decide", "one")[2]
    tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=12, seed=1))
    status, _, errors = cli("decide", "run")
    assert status == 2 and "no longer that of run" in errors


def test_a_frozen_model_that_changed_since_the_run_is_refused(tweet_file, tiny_encoder, cli, tmp_path):
    copy = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    options = {"similarity": {"model": copy}, "fed-ridge": {"model": tiny_encoder}}
    benchmarks.run(
        "sent140", data=tweet_file, methods=list(options), options=options, users=2, test_budget=2, out="run"
    )
    (copy / "config.json").write_text((copy / "config.json").read_text() + " ")
    status, _, errors = cli("decide", "run")
    assert status == 3 and "is not the version that the run used" in errors


def test_a_later_look_counts_the_cut_inputs_of_its_own_examples(tmp_path, tiny_encoder, decide):
    options = {name: {"model": tiny_encoder, "max_tokens": 16} for name in ("similarity", "fed-ridge")}
    rows = [(label, user, text + " and so on" * 9) for label, user, text in tweets.rows(users=45, each=12)]
    path = tweets.write(tmp_path / "a.csv", rows)
    first = benchmarks.run("sent140", data=path, methods=list(options), options=options, users=3, out="run").results
    decide("run")
    for results, examples in [(first, 18), (benchmarks.Run("run").results, 270)]:
        assert {one["details"]["truncated_inputs"] for one in results["methods"]} == {examples}
