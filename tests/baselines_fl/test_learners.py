import pyarrow as pa
import pytest
import torch

import benchmarks
from baselines_fl.config.options import ModelOptions
from baselines_fl.models.learner import ModelSpec
from baselines_fl.models.networks.lstm import NextWordLstm, public_words
from leaf_data.examples import Examples
from leaf_data.kinds import Kind
from tests.support import data
from tests.support.training import trained, trainer_for


@pytest.mark.parametrize(("task", "model"), [("reddit", "lstm"), ("mrqa", "cnn"), ("celeba", "cnn")])
def test_the_fused_pass_equals_the_loop_over_users(task, model, tiny_lm):
    options = {"model": model, "rounds": 2, "cohort": 5, "round_examples": 8, "learning_rate": 0.1, "hidden": 16}
    federation = data.federation(task, data="demo")
    fused, looped = (trainer_for(federation, pretrained=tiny_lm, **options) for _ in "ab")
    start, looped.takes_one_step = fused.learner.flat(), lambda user: False
    first, second = trained(fused), trained(looped)
    assert (first.usage.fused, second.usage.fused) == (10, 0)
    torch.testing.assert_close(first.weights, second.weights, atol=1e-5, rtol=0)
    assert (first.weights - start).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("task", "options", "least"),
    [("mrqa", {"rounds": 60}, 0.5), ("reddit", {"rounds": 40}, 0.4), ("femnist", {"rounds": 30}, 0.3)],
)
@pytest.mark.slow
def test_models_from_scratch_learn_their_demo(task, options, least, real_model):
    real_model("all-MiniLM-L6-v2")
    methods = {"majority": {}, "fedavg": options | {"curve_points": 1}}
    majority, learnt = benchmarks.run(task, data="demo", methods=list(methods), options=methods).table["score"]
    assert learnt > least > majority


@pytest.mark.parametrize("task", ["20news-coarse", "mrqa", "cifar10"])
def test_pretrained_models_are_fine_tuned_and_never_fused(task, tiny_encoder, tiny_resnet):
    federation, folder = data.federation(task, data="demo"), tiny_resnet if task == "cifar10" else tiny_encoder
    options = {"model": str(folder), "rounds": 8, "cohort": 2, "learning_rate": 0.02, "max_tokens": 256}
    trainer = trainer_for(federation, pretrained=folder, image_size=32, **options)
    examples = federation.train(range(8))

    @torch.no_grad()
    def loss():
        torch.manual_seed(0)  # the same dropout both times
        return trainer.learner.train().losses(examples).mean()

    before = loss()
    trainer.learner.load_flat(trained(trainer).weights)
    assert not trainer.takes_one_step(0) and loss() < before


def test_a_long_text_is_learnt_in_windows_that_share_no_target(monkeypatch):
    def loss(*texts):
        return learner.losses(Examples(pa.table({"whole": texts}))).tolist()

    monkeypatch.setattr("baselines_fl.models.networks.lstm.public_words", lambda folder, count: list("abcdefg"))
    learner = NextWordLstm(ModelSpec(Kind.NEXT_WORD, [], ModelOptions(max_tokens=2, text_words=5, hidden=4), 0), None)
    assert loss("a b c d e f g", "a b") == pytest.approx([sum(loss("a b c", "c d e", "e f")), *loss("a b")])


def test_the_vocabulary_is_whole_public_words(real_model):
    words = public_words(real_model("all-MiniLM-L6-v2"), 5000)
    assert len(words) == 5000 and {"the", "a", "don't", "people"} <= set(words[:400])
    assert not [word for word in words if "#" in word or "unused" in word or word == "ing"]
