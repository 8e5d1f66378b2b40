"""`decide`: a second look at the two finalists, on test examples that the run did not use."""

import json
import shutil

import pytest

import benchmarks
from benchmarks.runner import scoring
from leaf_data.access import Access
from silo_core.privacy import Ledger
from tests.support import reviews, tweets

METHODS = ["majority", "user-majority", "fed-ridge"]


@pytest.fixture
def run(tmp_path, tiny_encoder):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=12))
    options = {"fed-ridge": {"model": tiny_encoder, "penalty": 0.01}}
    return lambda out="run", **given: benchmarks.run(
        "sent140", data=path, methods=METHODS, options=options, out=out, **given
    )


@pytest.fixture
def decide(cli, monkeypatch):
    monkeypatch.setattr("reports.render.page.write_report", lambda *_, **__: None)

    def call(*words):
        status, out, errors = cli("decide", *words, "--json")
        assert status == 0, errors
        return json.loads(out)

    return call


def test_only_the_finalists_are_scored_on_other_users_and_the_report_is_updated(run, cli):
    first = run(users=3)
    assert "silobench decide run" in cli("report", "run", "--out", "table.md")[1]
    status, out, _ = cli("decide", "run", "--json")
    found, second = json.loads(out), benchmarks.Run("run/second-look")
    assert status == 0 and list(second.table["method"]) == list(found["finalists"].values()) == METHODS[1:]
    assert len(second.users) == 42 and not set(second.users["user"]) & set(first.users["user"])
    local, federated = second.table["user_mean"]
    assert found["difference"] == pytest.approx(federated - local)
    assert (found["decision"], found["look"]) == ("federate", "second") and found["interval"][0] > 0.02
    assert "<h2>Federate: use fed-ridge</h2>" in (first.folder / "report.html").read_text()
    assert benchmarks.Run("run").predictions.equals(first.predictions)


def test_without_other_users_the_same_users_other_examples_are_scored(run, decide):
    first = run(max_test_examples=2)
    assert decide("run")["test_examples"] == 45 * 4
    assert not set(benchmarks.Run("run/second-look").predictions["example"]) & set(first.predictions["example"])


def test_the_largest_users_alone_get_no_second_look_and_the_verdict_offers_all_examples(run, decide, cli, tmp_path):
    tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=lambda user: 40 if user < 20 else 10))
    first = run(max_test_examples=5)
    gain = 100 * (first.table["user_mean"][2] - first.table["user_mean"][1])
    assert decide("run", "--margin", round(gain))["look"] == "first" and not (first.folder / "second-look").exists()
    command = cli("report", "run", "--out", "table.md")[1].partition("silobench ")[2].splitlines()[0]
    assert cli(*command.split(), "--out=all")[0] == 0
    assert benchmarks.Run("all").results["data"]["test_examples"] == 20 * 20 + 25 * 5
    assert benchmarks.Run("all").results["margin"] == round(gain)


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
        frame, methods=["user-majority", "it"], options=options, users=4, metric="accuracy", out="run"
    )
    assert first.failures == {} and (first.folder / "unreleased/it").is_dir()

    for reaching in ("federate", "pooled_federation"):
        monkeypatch.setattr(Access, reaching, lambda *given, **more: pytest.fail("it reached other users"))
    monkeypatch.setattr(Ledger, "account", lambda *given: pytest.fail("it spent ε"))
    decided, second = benchmarks.decide(first, margin=3), benchmarks.Run("run/second-look")
    assert decided.decision["margin"] == 3 and len(second.users) == 36
    assert 3.9 < second.results["methods"][1]["epsilon"] == first.results["methods"][1]["epsilon"] <= 4


def test_the_second_look_has_the_predictions_of_a_run_on_those_users(run, decide):
    run(users=3), decide("run")
    second, whole = (
        one.predictions.set_index(["method", "example"]) for one in (benchmarks.Run("run/second-look"), run("all"))
    )
    assert second["prediction"].equals(whole.loc[second.index, "prediction"])


def test_a_finalist_whose_model_is_gone_is_not_fitted_again(run, cli):
    shutil.rmtree(run(users=3).folder / "models/fed-ridge")
    status, _, errors = cli("decide", "run")
    assert status == 3 and "did not store what it learnt" in errors


def test_a_second_look_keeps_its_size(run, decide, cli):
    run(users=3)
    assert decide("run", "--examples", 84)["test_examples"] == decide("run")["test_examples"] == 84
    assert "was made with --examples 84" in cli("decide", "run", "--examples", 100)[2]


def test_with_nothing_left_it_says_how_many_more_users_and_keeps_the_margin(run, decide, cli):
    first = run()
    gain = 100 * (first.table["user_mean"][2] - first.table["user_mean"][1])
    found = decide("run", "--margin", round(gain - 4))
    assert found["decision"] == "undecided" and 45 < found["more_users"] < 2000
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


def test_a_second_look_at_other_finalists_is_not_used(run, decide, cli, tmp_path):
    run(users=3), decide("run")
    options = {"fed-ridge": benchmarks.Run("run").results["methods"][2]["options"] | {"penalty": 0.02}}
    benchmarks.run(config="run/run.toml", methods=["fed-ridge"], options=options, out="run")
    assert "fresh examples" not in cli("report", "run", "--out", "table.md")[1]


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


def test_a_second_look_counts_the_cut_inputs_of_its_own_examples(tmp_path, tiny_encoder, decide):
    options = {name: {"model": tiny_encoder, "max_tokens": 4} for name in ("similarity", "fed-ridge")}
    path = tweets.write(tmp_path / "a.csv", tweets.rows(users=45, each=12))
    first = benchmarks.run("sent140", data=path, methods=list(options), options=options, users=3, out="run").results
    decide("run")
    second = benchmarks.Run("run/second-look").results
    for results in (first, second):
        assert results["methods"][0]["details"]["truncated_inputs"] == results["data"]["test_examples"]
    assert first["data"]["test_examples"] < second["data"]["test_examples"]
    assert "truncated_inputs" not in second["methods"][1]["details"]
