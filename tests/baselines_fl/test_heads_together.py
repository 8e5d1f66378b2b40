from functools import partial

import numpy as np
import pytest
import torch

import benchmarks
from baselines_fl import engines, sites
from baselines_fl.client.trainer import Trainer
from baselines_fl.config.job import Job
from baselines_fl.config.options import FrozenOptions
from baselines_fl.engines import on_engine
from baselines_fl.models.networks.head import write_embeddings
from foundation_models.encoders.encoder import unit
from silo_core.context import Context
from tests.support import data, reviews
from tests.support.training import served, trained


def uneven_reviews():
    """Users have from 4 to 16 examples."""
    frame = reviews.frame()
    return frame[frame.index // 6 < 4 + 12 * (frame.index % 6) / 5].drop(columns="side")


def head_trainer(folder, kind="class", class_weights=None, **options):
    uneven_reviews().to_csv(folder / "a.csv")
    federation = data.federation(folder / "a.csv", **reviews.KINDS[kind])
    rows = federation.examples.table["row"].to_numpy()
    write_embeddings([(rows, unit(np.random.default_rng(0).normal(size=(len(rows), 9)).astype("f4")))], folder)
    options = FrozenOptions(**{"rounds": 3, "cohort": 5, "batch_size": 4, "learning_rate": 0.05} | options)
    job = Job(federation=federation.folder, options=options, context=Context(), pretrained=folder)
    return Trainer(job.model_copy(update={"class_weights": class_weights}))


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 3, "class_weights": [0.5, 2.0]},
        {"kind": "multi-label", "round_examples": 7},
        {"kind": "ordinal", "strategy": "fedprox", "proximal_mu": 2.0},
        {"prompted": True, "batch_size": 100, "epochs": 2},
        {"epsilon": 8, "secret_seed": False, "dropouts": 0.3},
        {"top_k": 0.5, "attack": "label-flip", "attackers": 0.3},
        {"strategy": "decentralised"},
    ],
    ids=str,
)
def test_users_who_train_together_end_where_they_do_alone(tmp_path, monkeypatch, options):
    trainer, groups, descend = head_trainer(tmp_path, **options), [], engines._descend
    monkeypatch.setattr(engines, "_descend", lambda *given: groups.append(len(given[1])) or descend(*given))
    start, together = trainer.learner.flat(), trained(trainer)
    trainer.learner.load_flat(start)
    one_by_one, trainer.takes_one_step = partial(map, trainer.train_client), lambda user: False
    alone = on_engine(Context(), lambda _: served(trainer, lambda _: one_by_one))
    assert max(groups) > 1 and alone.weights.abs().max() > 0.01
    torch.testing.assert_close(together.weights, alone.weights, atol=1e-5, rtol=1e-4)
    for count in ("examples", "upload_bytes"):
        np.testing.assert_array_equal(getattr(together.usage, count), getattr(alone.usage, count))


def test_a_cohort_that_is_too_large_for_memory_trains_in_groups(tmp_path, monkeypatch):
    whole = trained(head_trainer(tmp_path, epochs=2)).weights
    monkeypatch.setattr(engines, "_MOST_VALUES", 165)  # two small users, and not the largest
    torch.testing.assert_close(trained(head_trainer(tmp_path, epochs=2)).weights, whole)


@pytest.mark.parametrize("strategy", ["fedavg", "fedadam"])
def test_each_head_of_one_pass_is_that_of_its_own_rate(tmp_path, strategy):
    job, factors = head_trainer(tmp_path, strategy=strategy).job, (1.0, 0.1, 3.0)
    stacked = Trainer(job.model_copy(update={"rate_factors": factors}))
    result = trained(stacked)
    assert 0 < result.usage.fused < result.usage.uploads.sum()  # both ways of sharing a pass are used
    for factor, weights in zip(factors, stacked.learner.copies(result.weights), strict=True):
        alone = trained(Trainer(job.changed(learning_rate=0.05 * factor))).weights
        torch.testing.assert_close(weights, alone, atol=1e-5, rtol=1e-3)


def test_tuning_in_one_pass_chooses_and_costs_the_same(tiny_encoder, monkeypatch, capsys):
    def run(out):
        options = {"fedavg-frozen": {"model": tiny_encoder, "rounds": 4, "batch_size": 4}}
        return benchmarks.run(uneven_reviews(), methods=list(options), options=options, out=out)

    fast = run("fast")
    assert "trials 1 to 5 of 5" in capsys.readouterr().err
    monkeypatch.setattr(sites, "has_one_pass", lambda options: False)
    slow = run("slow")
    assert "trial 5 of 5" in capsys.readouterr().err and fast.users.equals(slow.users)
    assert fast.results["methods"][0]["details"] == slow.results["methods"][0]["details"]
