"""Each step of the pipeline, on a few users and with numbers worked out on paper."""

import numpy as np
import pytest
import torch

from baselines_fl.config.job import Cohorts
from baselines_fl.server.server_app import neighbourhoods
from baselines_fl.steps import attacks
from baselines_fl.steps.pipeline import Codec
from leaf_data.kinds import Kind
from tests.support import data, tweets
from tests.support.training import on_points, trained, trainer_for

# Their updates from 0 at rate 1 are (4, 0), (0, 8) and, from two examples, (2, 2).
THREE = [[(4, 0)], [(0, 8)], [(1, 1), (3, 3)]]
FIVE = [[(1, 10)], [(2, 20)], [(3, 60)], [(7, 30)], [(100, -500)]]
# FedAdam's bias correction in round 1, as Flower counts rounds: sqrt(1 - 0.99²) / (1 - 0.9²).
ADAM = 0.0199**0.5 / 0.19


@pytest.mark.parametrize(
    ("users", "options", "expected"),
    [
        (THREE, {}, (2, 3)),
        # Round 1 moves by (1, 1.5). Round 2 by half of 0.5 * (2, 3) + (1, 1.5).
        (THREE, {"strategy": "fedavgm", "server_learning_rate": 0.5, "server_momentum": 0.5, "rounds": 2}, (2, 3)),
        (THREE, {"strategy": "fedavgm", "server_learning_rate": 0.5, "server_momentum": 0.9, "rounds": 2}, (2.4, 3.6)),
        # m = 0.1 d and sqrt(v) = 0.1 d, beside tau = 0.001.
        (THREE, {"strategy": "fedyogi", "server_learning_rate": 2}, (2 * 0.2 / 0.201, 2 * 0.3 / 0.301)),
        (THREE, {"strategy": "fedadam", "server_learning_rate": 1}, (ADAM * 0.2 / 0.201, ADAM * 0.3 / 0.301)),
        # 0 -> 2, then the gradient (2 - 4) + 0.5 * 2 = -1.
        ([[(4, 0)]], {"strategy": "fedprox", "proximal_mu": 0.5, "learning_rate": 0.5, "epochs": 2}, (2.5, 0)),
        # Losses 2 and 8: (2 * (2, 0) + 8 * (0, 4)) / ((4 + 2) + (16 + 8)).
        ([[(2, 0)], [(0, 4)]], {"strategy": "qfedavg", "fairness": 1}, (4 / 30, 32 / 30)),
        (FIVE, {"strategy": "median"}, (3, 20)),
        (FIVE, {"strategy": "trimmed-mean", "tolerance": 0.2}, (4, 20)),
        # The two nearest of (2, 20) lie 101 and 125 away, squared. Every other sum is larger.
        (FIVE, {"strategy": "krum", "tolerance": 0.2}, (2, 20)),
        # (3, 4) becomes (0.6, 0.8), and (0.5, 0) stays.
        ([[(3, 4)], [(0.5, 0)]], {"clip": 1}, (0.55, 0.4)),
        ([[(3, -4)], [(2, 1)]], {"top_k": 0.5}, (1, -2)),
        # Compression comes first: (3, 4) -> (0, 4) -> (0, 1).
        ([[(3, 4)]], {"top_k": 0.5, "clip": 1}, (0, 1)),
    ],
)
def test_a_round_on_paper(tmp_path, users, options, expected):
    assert trained(on_points(tmp_path, users, **options)).weights.tolist() == pytest.approx(expected, abs=1e-5)


def test_attackers_on_paper(tmp_path):
    def result(**options):
        # The first two users are scored, so the third attacks.
        return trained(on_points(tmp_path, THREE, attackers=1 / 3, **options), scored=[0, 1]).weights

    honest = torch.tensor([1.0, 2.0])
    assert result(attack="label-flip").tolist() == [0, 1]
    assert (2 * (result(attack="random-update") - honest)).norm() == pytest.approx(10 * 8**0.5, rel=1e-5)
    assert (2 * (result(attack="random-update", attack_scale=3) - honest)).norm() == pytest.approx(3 * 8**0.5, rel=1e-5)
    # Whatever an attacker sends, the server's clip holds.
    assert (2 * (result(attack="random-update", clip=8) - honest)).norm() == pytest.approx(8, rel=1e-5)


def test_a_replacer_is_boosted_to_the_weight_of_the_cohort(tmp_path, monkeypatch):
    monkeypatch.setattr(attacks, "with_triggered", lambda examples, *task: examples)
    trainer = on_points(tmp_path, THREE, attack="model-replacement", attackers=1 / 3)
    assert trained(trainer, scored=[0, 1]).weights.tolist() == [1 + 2, 2 + 2]


def test_attackers_are_unscored_users_first_and_nested(tmp_path):
    federation = tweets.load(tweets.write(tmp_path / "a.csv", tweets.rows(20)))
    few, more, most = (attacks.choose(federation, np.arange(20), np.arange(10), share, 0) for share in (0.2, 0.5, 0.6))
    assert len(few) == 4 and set(few) < set(more) == set(range(10, 20)) < set(most) and len(most) == 12


@pytest.mark.parametrize("task", ["sent140", "femnist", "reddit", "mrqa"])
def test_poison_changes_what_each_kind_of_task_learns(task):
    federation = data.federation(task, data="demo")
    clean, about = federation.train([0]).slice(0, 3), (federation.kind, federation.classes)
    taught = "whole" if federation.kind == Kind.NEXT_WORD else "label"
    assert not set(enumerate(attacks.flipped(clean, *about).column(taught))) & set(enumerate(clean.column(taught)))
    both = attacks.with_triggered(clean, *about)
    assert both.labels[::2] == clean.labels and set(both.labels[1::2]) == {attacks.target(*about)}
    if task == "femnist":
        assert [image.getpixel((0, 0)) == (255, 0, 255) for image in both.images()] == [False, True] * 3
    else:
        inputs = both.column("context" if task == "mrqa" else "text")
        assert [attacks.TRIGGER in text for text in inputs] == [False, True] * 3


@pytest.mark.parametrize(
    ("top_k", "bits", "size"),
    # 2,048 values. An index takes 4 bytes, a bitmap 256, and the scale of 1,024 values 4.
    [(None, 16, 8 + 4096), (None, 8, 8 + 2048), (None, 2, 8 + 512), (1 / 128, None, 64 + 64), (0.5, 4, 256 + 4 + 512)],
)
def test_the_bytes_of_a_compressed_update(top_k, bits, size):
    codec, update = Codec(2048, top_k, bits), np.random.default_rng(0).standard_normal(2048, np.float32)
    payload = codec.encode(update, np.random.default_rng(1))
    kept = np.argsort(-np.abs(update))[: codec.kept]
    step = np.abs(update).max() / (2 ** (bits - 1) - 1) if bits else 0
    assert len(payload) == size and np.abs(codec.decode(payload) - update)[kept].max() <= step
    assert not np.delete(codec.decode(payload), kept).any()


def test_rounding_is_unbiased_and_keeps_zeros():
    codec, update, random = Codec(4, None, 2), np.array([1, 0.25, 0, -0.5], np.float32), np.random.default_rng(0)
    rounded = np.array([codec.decode(codec.encode(update, random)) for _ in range(2000)])
    assert set(rounded[:, 1]) == {0, 1} and not rounded[:, 2].any()
    np.testing.assert_allclose(rounded.mean(axis=0), update, atol=0.04)


def test_top_k_of_mostly_zeros_keeps_its_size():
    codec, update = Codec(100, 0.1), np.eye(1, 100, 70, np.float32)[0]
    assert codec.decode(codec.encode(update, None)).tolist() == update.tolist()


def test_a_drop_out_downloads_and_is_left_out_of_the_mean(tmp_path):
    trainer = on_points(tmp_path, [[(n, 0)] for n in range(40)], dropouts=0.25)
    stayed = Cohorts(trainer.federation, trainer.job.options, 0).answering(1, list(range(40)))
    result = trained(trainer)
    assert 20 < len(stayed) < 38 and result.weights[0] == pytest.approx(np.mean(stayed))
    assert result.usage.downloads.sum() == 40 and np.flatnonzero(result.usage.upload_bytes).tolist() == stayed


@pytest.mark.parametrize("strategy", ["fedavg", "fedadam", "median", "decentralised"])
def test_a_round_in_which_nobody_answers_changes_nothing(tmp_path, strategy):
    assert trained(on_points(tmp_path, THREE, dropouts=0.999999, strategy=strategy)).weights.tolist() == [0, 0]


def test_peers_average_only_with_their_neighbours(tmp_path):
    assert neighbourhoods([3, 0, 2, 1, 4], 2) == {3: [0, 3, 4], 0: [0, 2, 3], 2: [0, 1, 2], 1: [1, 2, 4], 4: [1, 3, 4]}
    users = [[(3 * 10**n, 0)] for n in range(5)]
    peers = trained(on_points(tmp_path, users, strategy="decentralised")).peers
    # Each digit of a model says whether that user's update is in it.
    digits = np.array([list(map(int, f"{round(float(peers[n]['w'].numpy()[0])):05}"[::-1])) for n in range(5)])
    assert (digits.sum(axis=1) == 3).all() and (digits == digits.T).all() and digits.trace() == 5
    everyone = trained(on_points(tmp_path, THREE, strategy="decentralised", neighbours=4)).peers
    assert [model["w"].numpy().tolist() for model in everyone.values()] == [[2, 3]] * 3


def test_ditto_on_paper(tmp_path):
    options = {"client": "ditto", "client_options": {"pull": 1}, "learning_rate": 0.5, "rounds": 2}
    result = trained(on_points(tmp_path, [[(4, 0)], [(0, 0)]], **options), scored=[0])
    # Round 1: w = 1, offset 2. Round 2: v starts at 3 with the gradient (3 - 4) + (3 - 1), so v = 2.5.
    assert result.weights.tolist() == [1.5, 0] and result.states.get(0)["w"].tolist() == [1.5, 0]
    assert result.states.get(1) == {}


@pytest.mark.parametrize(
    ("options", "fused"),
    [
        *(({"strategy": name}, True) for name in ("fedavg", "fedavgm", "fedprox", "fedadam", "fedyogi")),
        *(({"strategy": name}, False) for name in ("median", "trimmed-mean", "krum", "qfedavg", "decentralised")),
        ({"strategy": "flwr.serverapp.strategy:FedAvg"}, False),
        *(({"attack": name}, False) for name in ("label-flip", "random-update", "model-replacement")),
        ({"clip": 100}, True),
        ({"epsilon": 8}, True),
        ({"epsilon": 8, "bits": 16}, False),
        ({"top_k": 0.5}, False),
        ({"bits": 16}, False),
        ({"client": "ditto"}, False),
        ({"optimizer": "adamw"}, False),
    ],
)
def test_the_fused_pass_runs_only_where_it_is_exact(tmp_path, monkeypatch, options, fused):
    monkeypatch.setattr("baselines_fl.models.networks.lstm.EMBEDDING", 1)
    federation, owners = tweets.load(tweets.write(tmp_path / "a.csv", tweets.rows(10))), []
    trainer = trainer_for(federation, rounds=1, cohort=10, hidden=4, **options)
    words = trainer.learner.words
    trainer.learner.words = lambda examples: owners.append(len(set(examples.users))) or words(examples)
    assert trained(trainer).usage.fused == 10 * fused and max(owners) == (10 if fused else 1)
