import copy

import pyarrow as pa
import pytest
import torch

import benchmarks
from baselines_fl.federated import train
from baselines_fl.job import Job
from baselines_fl.learners.next_word import NextWordLstm, public_words
from baselines_fl.options import FedAvgOptions
from baselines_fl.trainer import Trainer
from leaf_data.examples import Examples
from silo_core.context import Context
from tests.support import data


@pytest.mark.parametrize(("task", "model"), [("reddit", "lstm"), ("mrqa", "cnn"), ("celeba", "cnn")])
def test_the_fused_pass_equals_the_loop_over_users(task, model, tiny_lm):
    options = FedAvgOptions(model=model, rounds=2, cohort=5, round_examples=8, learning_rate=0.1, hidden=16)
    folder = data.federation(task, data="demo").folder
    fused, looped = (
        Trainer(Job(federation=folder, options=options, context=Context(), pretrained=tiny_lm)) for _ in "ab"
    )
    start, looped.fuses = copy.deepcopy(fused.learner.weights()), lambda user: False
    assert fused.fuses(0)
    first, second = (train(trainer, lambda *facts: None) for trainer in (fused, looped))
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)
    assert max((first[name] - start[name]).abs().max() for name in start) > 1e-4


@pytest.mark.parametrize(
    ("task", "options", "least"),
    [("mrqa", {"rounds": 60}, 0.5), ("reddit", {"rounds": 40}, 0.4), ("femnist", {"rounds": 30}, 0.3)],
)
def test_models_from_scratch_learn_their_demo(task, options, least, real_model):
    real_model("all-MiniLM-L6-v2")
    methods = {"majority": {}, "fedavg": options | {"curve_points": 1}}
    majority, learnt = benchmarks.run(task, data="demo", methods=list(methods), options=methods).table["score"]
    assert learnt > least > majority


@pytest.mark.parametrize("task", ["20news-coarse", "mrqa", "cifar10"])
def test_pretrained_models_are_fine_tuned_and_never_fused(task, tiny_encoder, tiny_resnet):
    federation, folder = data.federation(task, data="demo"), tiny_resnet if task == "cifar10" else tiny_encoder
    options = FedAvgOptions(model=str(folder), rounds=8, cohort=2, learning_rate=0.02, max_tokens=256, image_size=32)
    trainer = Trainer(Job(federation=federation.folder, options=options, context=Context(), pretrained=folder))
    examples = federation.train(range(8))
    with torch.no_grad():
        before = trainer.learner.train().losses(examples).mean()
    trainer.learner.load(train(trainer, lambda *facts: None))
    assert not trainer.fuses(0) and trainer.learner.train().losses(examples).mean() < before


def test_a_long_text_is_learnt_in_windows_that_share_no_target():
    def loss(*texts):
        return learner.losses(Examples(pa.table({"whole": texts}))).tolist()

    learner = NextWordLstm(list("abcdefg"), max_tokens=2, text_words=5, hidden=4)
    assert loss("a b c d e f g", "a b") == pytest.approx([sum(loss("a b c", "c d e", "e f")), *loss("a b")])


def test_the_vocabulary_is_whole_public_words(real_model):
    words = public_words(real_model("all-MiniLM-L6-v2"), 5000)
    assert len(words) == 5000 and {"the", "a", "don't", "people"} <= set(words[:400])
    assert not [word for word in words if "#" in word or "unused" in word or word == "ing"]
