"""Federated learning as it is deployed, from the command line and from Python."""

import sys

import numpy as np
import pytest

import benchmarks
from leaf_data.federation.building import validation_of
from tests.support import data, tweets

SMALL = {"rounds": 3, "cohort": 4, "hidden": 4, "curve_points": 1}
OWN_CODE = """
import torch
from flwr.serverapp.strategy import FedAvg
import benchmarks

SEEN, VISITS = [], {}

class Watching(FedAvg):
    def __init__(self, tag=""):
        super().__init__(fraction_train=0.5, min_available_nodes=1000)
        self.tag = tag

    def aggregate_train(self, number, replies):
        SEEN.append((self.tag, [(r.metadata.src_node_id, r.content["metrics"]["num-examples"]) for r in replies]))
        return super().aggregate_train(number, replies)

class Counting:
    def train(self, turn):
        turn.state["visits"] = turn.state.get("visits", torch.tensor(0)) + 1
        VISITS[turn.user] = int(turn.state["visits"])
        optimiser = torch.optim.SGD(turn.model.parameters(), turn.learning_rate)
        for batch in turn.batches():
            optimiser.zero_grad()
            turn.loss(batch).backward()
            optimiser.step()

class Words(torch.nn.Module):
    WORDS = ["bad", "sad", "awful", "tired", "good", "glad", "lovely", "fun", "purple"]

    def __init__(self, classes):
        super().__init__()
        self.linear = torch.nn.Linear(len(self.WORDS), len(classes), bias=False)

    def forward(self, texts):
        return self.linear(torch.tensor([[float(word in text) for word in self.WORDS] for text in texts]))

class Overflowing(Words):
    # Huge weights give logits that are no numbers, on every processor. An LSTM's gates may just saturate.
    def forward(self, texts):
        return super().forward(texts) * self.linear.weight.square().sum()

def last_label(given):
    return benchmarks.Outcome([silo.train.labels[-1] for silo in given.access.silos() for _ in silo.test.texts])

def peeking(given):
    return benchmarks.Outcome(given.access.pool().labels[:1] * len(given.access.test_inputs()))

LAST = benchmarks.Method("last-label", "The user's last label", ["text class"], last_label)
PEEK = benchmarks.Method("peek", "Somebody's label", ["text class"], peeking)
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "mine.py"
    sys.modules.pop("mine", None)


def methods_of(tweet_file, out=None, **variants):
    run = benchmarks.run(
        "sent140", data=tweet_file, methods=list(variants), options=variants, out=out, looks=1, refits=0
    )
    assert not run.failures
    return run, {method["name"]: method for method in run.results["methods"]}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("epsilon=2 strategy=krum", "epsilon cannot go with strategy=krum"),
        ("epsilon=2 strategy=mine:Watching", "looks at single ones"),
        ("epsilon=2 tune=true", "nothing accounts for"),
        ("epsilon=0", "greater than or equal to 0.01"),
        ("attack=label-flip attackers=1.5", "more attackers than there are users"),
        ("attack=label-flip attackers=0.01", "of 12 users is nobody"),
        ("epsilon=2 delta=0.1", "delta must be below 1/12"),
        ('client=ditto client_options={"pull":null}', "without null"),
        ("attackers=0.2", "need an attack"),
        ("secret_seed=true", "need epsilon"),
        ("proximal_mu=1", "no use with strategy=fedavg"),
        ("strategy=fedadm", "Did you mean 'fedadam'"),
        ("strategy=krum cohort=2", "krum needs 3 users"),
        ("strategy=decentralised top_k=0.1", "whole models"),
        ("bits=3", "2, 4, 8 or 16"),
        ("strategy=absent:Thing", "Cannot import absent:Thing"),
        ("strategy=mine:Counting", "not a strategy of Flower's"),
        ('strategy=mine:Watching strategy_options={"x":1}', "Check strategy_options"),
        ("client=ditto client_options={pull}", "should be JSON"),
        ("model=mine:Counting", "from the list of classes"),
        ("without=absent.txt", "is not a file"),
    ],
)
def test_senseless_settings_exit_2_before_training(cli, tweet_file, tmp_path, own_code, settings, reason):
    flags = [f"--set=fedavg.{setting}" for setting in settings.split()]
    status, _, error = cli("run", "sent140", "--data", tweet_file, "--methods", "fedavg", "--out", "out", *flags)
    assert status == 2 and reason in error and not (tmp_path / "out").exists()


def test_own_strategy_client_and_model_plug_in_together(tweet_file, own_code):
    own = {"strategy": "mine:Watching", "strategy_options": '{"tag": "t"}', "client": "mine:Counting"}
    options = own | {"model": "mine:Words", "rounds": 12, "cohort": 8}
    run, methods = methods_of(tweet_file, fedavg=options)
    seen, visits = sys.modules["mine"].SEEN, sys.modules["mine"].VISITS
    assert methods["fedavg"]["score"] == 1 and sum(visits.values()) == 48 and max(visits.values()) > 2
    assert len(seen) == 12 and all(
        tag == "t" and len(set(replies)) == 4 and replies[0][1] == 5 for tag, replies in seen
    )
    # The strategy samples with the global generator, and that too follows the seed.
    benchmarks.run(config=run.folder / "run.toml", out="again")
    assert seen[12:] == seen[:12]
    with pytest.raises(benchmarks.InputError, match="would import and run mine:Words"):
        benchmarks.Model(run.folder / "models/fedavg")
    assert (
        benchmarks.Model(run.folder / "models/fedavg", trust_code=True).predict(["sad", "fun"])
        == run.results["classes"]
    )


def test_an_own_method_gets_its_level_from_what_it_reads_and_reruns_when_edited(cli, tweet_file, own_code):
    command = ["run", "sent140", "--data", tweet_file, "--methods", "mine:LAST,mine:PEEK", "--out", "out"]
    assert cli(*command)[0] == 0
    table = benchmarks.Run("out").table
    assert dict(zip(table["method"], table["privacy"], strict=True)) == {"last-label": "local", "peek": "pooled"}
    assert "peek: already in" in cli("run", "--config", "out/run.toml", "--out", "out")[2]
    own_code.write_text(OWN_CODE + "# edited\n")
    assert "peek had other settings" in cli(*command)[2]


def test_a_planted_behaviour_is_measured_and_a_destroyed_model_is_a_result(tweet_file, own_code):
    usual = {"method": "fedavg", "model": "mine:Words", "rounds": 20, "cohort": 12, "attack": "model-replacement"}
    wrecking = SMALL | {"method": "fedavg", "attack": "random-update", "attackers": 0.5, "attack_scale": 1e30}
    _, methods = methods_of(
        tweet_file,
        clean=usual | {"attackers": 0},
        planted=usual | {"attackers": 0.25},
        wreck=wrecking | {"rounds": 9, "model": "mine:Overflowing"},
    )
    assert methods["clean"]["details"]["attack_success"] == 0 and methods["planted"]["details"]["attack_success"] == 1
    assert methods["planted"]["score"] == 1
    assert "was destroyed in round" in methods["wreck"]["warnings"][0] and methods["wreck"]["score"] < 0.8


def test_the_bounds_and_the_share_made_worse(tmp_path, own_code):
    # One user in four means the opposite by the same words.
    rows = [(4 - label if int(user[-2:]) % 4 == 0 else label, user, text) for label, user, text in tweets.rows(8, 80)]
    model, file = {"model": "mine:Words"}, tweets.write(tmp_path / "mixed.csv", rows)
    run, methods = methods_of(
        file,
        personalised=model | {"rounds": 10, "personal_rate": 2},
        ditto=model | {"method": "fedavg", "rounds": 10, "client": "ditto"},
        central=model | {"learning_rate": 0.1},
        **{"local-only": model | {"learning_rate": 0.3}},
    )
    assert run.table["privacy"].tolist() == ["federated", "federated", "pooled", "local"]
    assert run.table["score"].tolist() == [1, pytest.approx(0.95, abs=0.05), 0.75, 1]
    facts = methods["personalised"]["details"]
    assert (facts["shared_score"], facts["users_better"], facts["users_worse"]) == (0.75, 0.25, 0)


def test_tuning_mends_a_bad_rate_without_a_test_label(tmp_path, own_code):
    rows = tweets.rows(10, 20)
    bad = {"method": "fedavg", "model": "mine:Words", "rounds": 6, "learning_rate": 0.3}
    _, methods = methods_of(tweets.write(tmp_path / "a.csv", rows), plain=bad, tuned=bad | {"tune": True})
    facts = methods["tuned"]["details"]
    assert [trial["learning_rate"] for trial in facts["tuning"]] == [0.03, 0.1, 0.3, 0.9, 3]
    assert facts["tuned_learning_rate"] > 0.3 and methods["tuned"]["score"] == 1 > methods["plain"]["score"]
    assert facts["tuning_updates"] == 5 * methods["tuned"]["client_updates"]
    assert methods["tuned"]["costs"]["upload_bytes"] == 6 * methods["plain"]["costs"]["upload_bytes"]
    federation = tweets.load(tmp_path / "a.csv")
    validation, users = validation_of(federation), range(10)
    assert validation.test_sizes.tolist() == [2] * 10
    assert sorted(validation.train(users).ids + validation.test(users).ids) == sorted(federation.train(users).ids)


def test_users_can_opt_out(tweet_file, tmp_path, cli):
    (tmp_path / "out.txt").write_bytes("\ufeffuser00\r\n user03 \r\n\r\n".encode())
    run, methods = methods_of(tweet_file, fedavg=SMALL | {"cohort": 12, "without": "out.txt"})
    assert run.users["user"][run.users["fedavg.upload_bytes"] == 0].tolist() == ["user00", "user03"]
    assert methods["fedavg"]["details"]["train_users"] == 10


@pytest.mark.parametrize("task", ["sent140", "reddit", "mrqa", "femnist", "20news-coarse", "cifar10"])
def test_steps_combine_on_every_kind_and_the_saved_model_predicts_the_same(
    task, tiny_lm, tiny_encoder, tiny_resnet, tmp_path
):
    steps = {"epsilon": 50, "strategy": "fedavgm", "attack": "model-replacement", "attackers": 0.3, "top_k": 0.5}
    frozen = {"20news-coarse": {"model": tiny_encoder}, "cifar10": {"model": tiny_resnet, "image_size": 32}}
    options = SMALL | steps | {"bits": 8, "dropouts": 0.1, "vocabulary": tiny_lm, "rounds": 2, **frozen.get(task, {})}
    name, scope = "fedavg-frozen" if task in frozen else "fedavg", {"data": "demo", "users": 3}
    run = benchmarks.run(task, methods=[name], options={name: options}, max_test_examples=2, **scope)
    assert not run.failures
    (method,) = run.results["methods"]
    assert method["details"]["saved_bytes"] > 4 * method["details"]["uploaded_bytes"] and method["epsilon"] <= 50
    everything = data.federation(task, **scope).examples
    tests = everything.take([everything.ids.index(example) for example in run.predictions["example"]])
    inputs = tests.texts
    if task in {"femnist", "cifar10"}:
        inputs = [tmp_path / f"{number}.png" for number in range(len(tests))]
        for path, content in zip(inputs, tests.image_bytes(), strict=True):
            path.write_bytes(content)
    model = benchmarks.Model(run.folder / "models" / name)
    assert (
        model.predict(inputs, tests.column("context") if task == "mrqa" else None)
        == run.predictions["prediction"].tolist()
    )
    if model.classes:
        np.testing.assert_allclose(
            model.predict_proba(inputs), np.exp(np.stack(run.predictions["label_scores"])), atol=1e-4
        )


def test_a_replaced_result_keeps_its_model(tweet_file):
    first = (methods_of(tweet_file, "out", fedavg=SMALL)[0].folder / "models/fedavg/model.safetensors").read_bytes()
    folder = methods_of(tweet_file, "out", fedavg=SMALL | {"rounds": 4})[0].folder
    (kept,) = folder.glob("replaced/*/models/fedavg/model.safetensors")
    assert kept.read_bytes() == first != (folder / "models/fedavg/model.safetensors").read_bytes()
