"""Secure aggregation gives the plain mean, and the server nothing else."""

from math import comb

import numpy as np
import pytest
import torch

import benchmarks
from baselines_fl.config.job import Cohorts
from baselines_fl.steps import secure_aggregation
from baselines_fl.steps.secure_aggregation import SecureRound, masked_update
from baselines_fl.steps.step import UpdateStep
from silo_core.errors import InputError
from tests.support import training, tweets
from tests.support.training import on_points, trained

POINTS = [[(0.1 * n, -0.07 * k) for k in range(1 + n % 3)] for n in range(40)]


class OnServer(UpdateStep):
    def on_server(self, update, where):
        return update


def one_round(trainer, updates, clip=0.0):
    """Return a secure round of all users, with what each who answers sends."""
    cohorts = Cohorts(trainer.federation, trainer.job.options, 0)
    secure = SecureRound(cohorts, 0, 1, dict.fromkeys(range(len(updates)), 1), clip, weighted=False)
    sent = {}
    for user in cohorts.answering(1, list(range(len(updates)))):
        sent[user] = masked_update(updates[user], secure.request(user), is_honest=True)
        secure.add(user, sent[user])
    return secure, sent


@pytest.mark.parametrize("dropouts", [0, 0.3])
def test_it_ends_where_the_plain_mean_does(tmp_path, dropouts):
    """`test_engines.py` has the same on Ray."""
    federation = tweets.load(tweets.write(tmp_path / "a.csv", tweets.rows(16, lambda user: 2 + user)))
    options = {"rounds": 2, "cohort": 16, "learning_rate": 0.5, "dropouts": dropouts, "hidden": 8}
    plain = training.trainer_for(federation, **options)
    start, expected = plain.learner.flat(), trained(plain).weights
    result = trained(training.trainer_for(federation, secure=True, **options))
    # In each round, each user's rounding moves the mean by at most about 8 / 2³¹. The rest is float32's.
    torch.testing.assert_close(result.weights, expected, atol=5e-7, rtol=0)
    assert (expected - start).abs().max() > 1e-2 and (result.usage.dropouts > 0) == (dropouts > 0)


@pytest.mark.parametrize("dropouts", [0, 0.3, 0.8])
def test_the_masks_cancel_exactly_and_hide_each_update(tmp_path, dropouts):
    trainer = on_points(tmp_path, POINTS, secure=True, dropouts=dropouts)
    updates = torch.randn(40, 40_000, generator=torch.Generator().manual_seed(0))
    secure, sent = one_round(trainer, updates)
    unit, (total, cut) = secure.request(next(iter(sent))).unit, secure.unmask()
    integers = (updates[list(sent)].double().numpy() * (1 / unit)).astype(np.int64).sum(axis=0)
    assert cut == 0 and np.array_equal(total.numpy(), (integers * unit).astype(np.float32))
    for user, masked in sent.items():
        assert abs(np.corrcoef(masked[:-1].double(), updates[user])[0, 1]) < 0.03
        assert masked.double().std() == pytest.approx(2**32 / 12**0.5, rel=0.02)
    torch.testing.assert_close(secure.sum_without(user, masked), total - updates[user], atol=1e-5, rtol=0)


def test_a_round_that_lost_too_many_shares_begins_again_and_is_billed_twice(tmp_path, monkeypatch):
    expected = trained(on_points(tmp_path, POINTS, "LongPoint", dropouts=0.5))
    monkeypatch.setattr(secure_aggregation, "graph_for", lambda *given: (4, 4))
    result = trained(on_points(tmp_path, POINTS, "LongPoint", dropouts=0.5, secure=True))
    torch.testing.assert_close(result.weights, expected.weights, atol=1e-6, rtol=0)
    answered = result.usage.uploads > 0
    assert result.usage.upload_bytes[answered] == pytest.approx(2 * expected.usage.upload_bytes[answered], rel=0.01)


def chance_among_neighbours(clients, marked, neighbours, counts):
    """Return the chance that a client's number of marked neighbours is in `counts`, from whole numbers."""
    ways = sum(comb(marked, count) * comb(clients - 1 - marked, neighbours - count) for count in counts)
    return ways / comb(clients - 1, neighbours)


@pytest.mark.parametrize(
    ("clients", "corrupt", "dropped", "bits"),
    [(1000, 100, 0, 40), (1000, 100, 300, 40), (200, 60, 20, 20), (10_000, 500, 3000, 60)],
)
def test_the_graph_is_the_smallest_that_withstands_colluders_and_dropouts(clients, corrupt, dropped, bits):
    def is_good(count, threshold):
        rebuilt = chance_among_neighbours(clients, corrupt, count, range(threshold, count + 1))
        cut = ((corrupt + dropped) / clients) ** (count / 2)
        stuck = chance_among_neighbours(clients, dropped, count, range(count - threshold + 1, count + 1))
        return clients * (rebuilt + cut) < 2**-bits and clients * stuck < 2**-30

    count, threshold = secure_aggregation.graph_for(clients, corrupt / clients, dropped / clients, bits)
    assert is_good(count, threshold) and not is_good(count, threshold - 1)
    assert not any(is_good(count - 2, other) for other in range(1, count - 1))


def test_in_a_small_cohort_all_are_neighbours_and_the_colluders_are_too_few():
    graphs = [secure_aggregation.graph_for(clients, 0.1, 0, 40) for clients in (0, 1, 2, 4, 20)]
    assert graphs == [(0, 0), (0, 0), (1, 1), (3, 2), (19, 3)]


@pytest.mark.parametrize(("options", "neighbours"), [({}, 28), ({"secure_corrupt": 0.05, "secure_bits": 10}, 8)])
def test_keys_and_shares_are_in_the_costs(tmp_path, options, neighbours):
    usage = trained(on_points(tmp_path, POINTS, secure=True, **options)).usage
    # Sent: two values and a flag, two keys, and for each neighbour sealed shares and one open share.
    assert set(usage.upload_bytes[:40]) == {12 + 64 + neighbours * (100 + 36)}
    assert set(usage.key_downloads[:40]) == {neighbours * (68 + 100 + 4)}


@pytest.mark.parametrize("options", [{"clip": 0.5}, {"epsilon": 2, "clip": 0.5, "cohort": 2, "rounds": 12}])
def test_clients_clip_and_dp_adds_the_same_noise(tmp_path, options):
    plain, secure = (trained(on_points(tmp_path, POINTS, secure=on, **options)) for on in (False, True))
    torch.testing.assert_close(secure.weights, plain.weights, atol=1e-6, rtol=0)
    assert secure.usage.noisy_rounds == plain.usage.noisy_rounds


def test_under_dp_rounding_never_lengthens_an_update_and_does_not_depend_on_the_cohort(tmp_path):
    trainer = on_points(tmp_path, POINTS, secure=True, epsilon=1, clip=1)
    updates = torch.randn(40, 1000, generator=torch.Generator().manual_seed(0))
    (alone, _), (many, sent) = one_round(trainer, updates[:1], clip=1.0), one_round(trainer, updates, clip=1.0)
    own = alone.unmask()[0]
    assert 0.9999 < own.double().norm() <= 1
    torch.testing.assert_close(many.unmask()[0] - many.sum_without(0, sent[0]), own, atol=1e-7, rtol=0)
    assert many.request(0).unit == alone.request(0).unit


def test_nobody_clips_an_attacker(tmp_path):
    attack = {"attack": "random-update", "attackers": 0.025, "attack_scale": 5, "clip": 0.5}
    plain, secure = (trained(on_points(tmp_path, [[(1, 0)]] * 40, secure=on, **attack)) for on in (False, True))
    honest = torch.tensor([39 * 0.5 / 40, 0])
    assert [float((one.weights - honest).norm()) for one in (plain, secure)] == pytest.approx([0.5 / 40, 5 / 40], 1e-3)


def test_values_beyond_the_range_are_cut_and_never_overflow(tmp_path):
    result = trained(on_points(tmp_path, [[(100, -100)]] * 5, secure=True))
    assert result.weights.tolist() == pytest.approx([8, -8]) and result.usage.cut_updates == 5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"strategy": "median"}, "looks at single ones"),
        ({"strategy": "decentralised"}, "looks at single ones"),
        ({"epsilon": 4, "attack": "label-flip"}, "cannot clip their updates"),
        ({"bits": 8}, "32 random bits"),
        ({"steps": f"{__name__}:OnServer"}, "on_server needs single updates"),
        ({"cohort": 1}, "at least 2 users"),
        ({"secure": False, "secure_range": 2}, "needs secure=true"),
        ({"secure": False, "secure_corrupt": 0}, "need secure=true"),
    ],
)
def test_what_needs_single_updates_is_refused(tweet_file, options, reason):
    with pytest.raises(InputError, match=reason):
        benchmarks.run("sent140", data=tweet_file, methods=["fedavg"], options={"fedavg": {"secure": True} | options})


def test_a_run_stores_it_bills_it_and_warns(tweet_file, tiny_encoder):
    ridge = {"method": "fed-ridge", "model": str(tiny_encoder)}
    head = {"method": "fedavg-frozen", "model": str(tiny_encoder), "rounds": 5}
    options = {"ridge": ridge, "head": head, "dp": ridge | {"epsilon": 4, "secret_seed": False, "secure": False}}
    options |= {f"{name}-secure": own | {"secure": True} for name, own in options.items()}
    options |= {"narrow": head | {"secure": True, "secure_range": 1e-4, "cohort": 2, "dropouts": 0.5}}
    options |= {"adapted": {"method": "head-secure"}}
    run = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options)
    results = {result["name"]: result for result in run.results["methods"]}
    scores = {name: np.stack(rows["label_scores"]) for name, rows in run.predictions.groupby("method")}
    for name in ("ridge", "head", "dp"):
        plain, secure = results[name], results[f"{name}-secure"]
        np.testing.assert_allclose(scores[f"{name}-secure"], scores[name], atol=1e-4)
        assert secure["details"]["secure_aggregation"] and "secure_aggregation" not in plain["details"]
        assert plain["options"]["secure"] is False and secure["epsilon"] == plain["epsilon"]
        assert all(secure["costs"][cost] > plain["costs"][cost] + 500 for cost in ("upload_bytes", "download_bytes"))
    assert results["adapted"]["details"]["secure_aggregation"]
    warnings = " ".join(results["narrow"]["warnings"])
    assert "beyond secure_range=0.0001" in warnings and "probability of 0.5 only one user answers" in warnings


def test_it_raises_a_default_cohort_but_not_the_users(tweet_file, tiny_encoder):
    head = {"model": str(tiny_encoder), "rounds": 1, "secure": True}
    options = {"fedavg-frozen": head, "fedavg-lm": head, "fed-ridge": {"model": str(tiny_encoder), "secure": True}}
    options |= {"chosen": head | {"method": "fedavg-frozen", "cohort": 5}}
    options |= {"plain": head | {"method": "fedavg-frozen", "secure": False}}
    results = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options).results["methods"]
    assert [result["options"]["cohort"] for result in results] == [200, 200, 6000, 5, 20]
    assert results[0]["client_updates"] == results[0]["details"]["train_users"] == 12


def test_without_masks_the_sum_is_the_same_to_the_last_bit(tmp_path, monkeypatch):
    trainer = training.trainer_for(
        tweets.load(tweets.write(tmp_path / "a.csv", tweets.rows(8, 4))), secure=True, cohort=8
    )
    updates, rounds = torch.randn(8, 50), []
    for is_masked in (True, False):
        monkeypatch.setattr(SecureRound, "is_masked", is_masked)
        secure, sent = one_round(trainer, updates, clip=1.0)
        rounds.append((secure.unmask()[0], sent[0]))
    assert rounds[0][0].equal(rounds[1][0]) and not rounds[0][1].equal(rounds[1][1])
