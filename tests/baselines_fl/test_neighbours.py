"""What removing one user changes for the others, and whether the accountant assumes that much."""

import dp_accounting
import pytest
from dp_accounting.pld import PLDAccountant

import benchmarks
from baselines_fl.config.job import population, training_view
from baselines_fl.config.options import FedAvgOptions
from tests.support import data

PRIVATE = {"epsilon": 4, "rounds": 3, "cohort": 4, "hidden": 2, "curve_points": 1}
EVERYONE = PRIVATE | {"cohort": 1000}  # without sampling, the noise is calibrated far sooner
USERS = [f"u{number:02}" for number in range(11)]


def table(path, users):
    rows = [f"{user},{user} text {n},{'ab'[n % 2]}" for user in users for n in range(4)]
    return data.write(path, "\n".join(["user,text,label", *rows]))


def training_data(path, options, **data_options):
    """For each user who may be drawn, the texts that they train on."""
    options = FedAvgOptions(**PRIVATE | options)
    federation = training_view(data.federation(path, **data_options), options)
    users = population(federation, options, 0)
    return {(name, *federation.train([user]).texts) for user, name in zip(users, federation.names(users), strict=True)}


@pytest.mark.parametrize(
    ("options", "data_options", "replaced"),
    [
        ({}, {}, False),
        ({"train_users": 6}, {}, True),
        ({"train_users": 50}, {}, False),
        ({}, {"holdout_users": 0.2}, True),
        ({}, {"holdout_users": 0.2, "validation": True}, True),
        ({"train_users": 6}, {"holdout_users": 0.2}, True),
    ],
)
def test_epsilon_holds_for_what_removing_a_user_really_changes(tmp_path, options, data_options, replaced):
    path = table(tmp_path / "all.csv", USERS)
    everyone, newcomers = training_data(path, options, **data_options), []
    for removed in USERS:
        rest = table(tmp_path / f"{removed}.csv", [user for user in USERS if user != removed])
        neighbour = training_data(rest, options, **data_options)
        assert len(everyone - neighbour) <= 1
        newcomers.append(len(neighbour - everyone))
    assert max(newcomers) == replaced

    run = benchmarks.run(path, methods=["fedavg"], options={"fedavg": PRIVATE | options}, **data_options)
    (result,) = run.results["methods"]
    facts, relations = result["details"], dp_accounting.NeighboringRelation
    noise = dp_accounting.GaussianDpEvent(facts["noise_multiplier"])
    accountant = PLDAccountant(relations.REPLACE_ONE if replaced else relations.ADD_OR_REMOVE_ONE, 1e-3)
    accountant.compose(dp_accounting.PoissonSampledDpEvent(facts["sampling_rate"], noise), PRIVATE["rounds"])
    for name in facts.keys() & {"class_counts_noise", "class_selection_noise"}:
        accountant.compose(dp_accounting.GaussianDpEvent(facts[name]))
    # A tenth of delta is the chance that a single user's class is selected.
    assert accountant.get_epsilon(0.9 * facts["delta"]) == pytest.approx(result["epsilon"], abs=0.02)
    assert 3.9 < result["epsilon"] <= 4 and facts["protected_unit"] == "user"


@pytest.mark.parametrize("partition", ["iid:5", "dirichlet:5:1", "classes:5:1", "shards:2"])
def test_privacy_is_refused_where_people_are_dealt_out_to_made_users(tmp_path, partition):
    path = table(tmp_path / "all.csv", USERS)
    rest = table(tmp_path / "rest.csv", USERS[1:])
    assert len(training_data(path, {}, partition=partition) - training_data(rest, {}, partition=partition)) > 1
    with pytest.raises(benchmarks.InputError, match=r"epsilon cannot go with --partition.*data export"):
        benchmarks.run(path, methods=["fedavg"], options={"fedavg": PRIVATE}, partition=partition)


def test_a_benchmark_of_made_users_says_whom_epsilon_protects(cli):
    settings = [word for name, value in EVERYONE.items() for word in ("--set", f"fedavg.{name}={value}")]
    status, out, _ = cli("run", "20news-coarse", "--data", "demo", "--methods", "fedavg", *settings)
    assert status == 0 and "ε protects one user that --partition made, not a person" in out


def test_an_export_remembers_that_its_users_were_made(cli, tmp_path):
    assert cli("data", "export", table(tmp_path / "a.csv", USERS), "--partition", "iid:5", "--out", "made")[0] == 0
    run = benchmarks.run("made", methods=["fedavg"], options={"fedavg": EVERYONE})
    assert run.results["methods"][0]["details"]["protected_unit"] == "made user"


def test_a_question_on_anothers_test_passage_stays_with_its_user(tmp_path):
    ann = ["ann,who?,Tom ran,Tom,train", "ann,what?,Eve sat,sat,train", "ann,when?,At noon,noon,test"]
    bob = ["bob,how?,Tom ran,ran,test", "bob,why?,For fun,fun,train", "bob,who ran?,Tom ran,Tom,train"]
    header = "user,question,context,answer,split"
    both = data.federation(data.write(tmp_path / "both.csv", "\n".join([header, *ann, *bob])), kind="answer")
    alone = data.federation(data.write(tmp_path / "ann.csv", "\n".join([header, *ann])), kind="answer")
    assert both.train([0]).texts == alone.train([0]).texts == ["what?", "who?"]
    assert both.train([1]).texts == ["why?"]
    for cap in ("all", 1):
        shared = training_view(both, FedAvgOptions(max_examples=cap))
        assert shared.train([0, 1]).texts == ["what?", "why?"] and shared.train_sizes.tolist() == [1, 1]
    assert training_view(both, FedAvgOptions(epsilon=1)).train([0]).texts == ["what?", "who?"]
