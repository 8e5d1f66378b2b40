"""Causal models and encoder-decoders as classifiers, as span readers and as frozen encoders."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import benchmarks
from baselines_fl.config.options import ModelOptions
from baselines_fl.models.learner import ModelSpec
from baselines_fl.models.networks.transformer import TransformerClassifier, TransformerSpans
from foundation_models.encoders.text_network import TextNetwork
from leaf_data.examples import Examples
from leaf_data.kinds import Kind
from silo_core.errors import MethodError
from tests.support import tiny_models, tweets
from tests.support.training import trained, trainer_for

TEXTS = ["Is this day good", "Is this bad", "Is"]


def with_tokenizer(folder, **settings):
    tokenizer = AutoTokenizer.from_pretrained(folder, **settings)
    tokenizer.save_pretrained(folder)
    return folder


MODELS = {
    "llama": tiny_models.language_model,
    "bloom": lambda folder: tiny_models.language_model(folder, "bloom"),
    "no padding token": lambda folder: with_tokenizer(tiny_models.language_model(folder, "gpt2"), pad_token=None),
    "left padding": lambda folder: with_tokenizer(tiny_models.language_model(folder, "gpt2"), padding_side="left"),
    "gemma3": tiny_models.multimodal_model,
    "t5": tiny_models.encoder_decoder,
    "pegasus": lambda folder: tiny_models.encoder_decoder(folder, "pegasus"),
    "bart": lambda folder: tiny_models.encoder_decoder(folder, "bart"),
    "bert": tiny_models.encoder,
}


def spec(max_tokens=32, **options):
    return ModelSpec(Kind.TEXT_CLASS, ["a", "b"], ModelOptions(max_tokens=max_tokens, **options), 0)


def examples(texts, **columns):
    return Examples(pa.table({"text": texts, **columns}))


def states(folder, text):
    """Of one text alone, from a plain pass."""
    model, ids = (
        AutoModel.from_pretrained(folder),
        torch.tensor([AutoTokenizer.from_pretrained(folder)(text).input_ids]),
    )
    network = model.get_encoder() if model.config.model_type in {"t5", "pegasus"} else model
    return network(input_ids=ids).last_hidden_state[0]


@torch.no_grad()
@pytest.mark.parametrize("kind", MODELS)
def test_a_classifier_reads_the_whole_text_whatever_its_batch(tmp_path, kind):
    folder = MODELS[kind](tmp_path)
    learner, alone = TransformerClassifier(spec(), folder).eval(), [states(folder, t) for t in TEXTS]
    if kind in {"bert", "bart"}:
        pooled = [rows[0] for rows in alone]
    elif kind in {"t5", "pegasus"}:
        pooled = [rows.mean(dim=0) for rows in alone]
    else:
        pooled = [rows[-1] for rows in alone]
    logits = learner.logits(examples(TEXTS))
    torch.testing.assert_close(logits, learner.head(torch.stack(pooled)), atol=1e-4, rtol=0)
    assert (logits[0] - logits[1]).abs().max() > 1e-3
    torch.testing.assert_close(learner.logits(examples([""]))[0], learner.logits(examples(["", "Is this"]))[0])


@pytest.mark.parametrize(("kind", "pooling"), [("bert", "first"), ("llama", "last")])
def test_the_pooling_is_the_same_from_random_weights(tmp_path, kind, pooling):
    assert TransformerClassifier(spec(start="random"), MODELS[kind](tmp_path)).pooling == pooling


@torch.no_grad()
@pytest.mark.parametrize("kind", ["no padding token", "left padding", "t5"])
def test_a_span_reader_scores_a_passage_the_same_in_any_batch(tmp_path, kind):
    folder = MODELS[kind](tmp_path)
    learner = TransformerSpans(spec(64), folder).eval()
    both = examples(["Is this?", "Is this text good or bad?"], context=[" good day", " a bad day in the middle east"])
    expected = learner.head(states(folder, "Is this? good day"))[-2:]
    logits, places = learner.span_logits(both)
    torch.testing.assert_close(logits[0, places[0, :, 0] >= 0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["no padding token", "left padding"])
def test_a_frozen_causal_model_embeds_a_text_the_same_in_any_batch(tmp_path, kind):
    folder = MODELS[kind](tmp_path)
    encoder = TextNetwork(folder, 32, "cpu")
    with torch.no_grad():
        expected = np.stack([states(folder, text).mean(dim=0) for text in TEXTS])
    np.testing.assert_allclose(encoder.texts(TEXTS)[0], expected, atol=1e-4)
    assert np.isfinite(encoder.texts([""])[0]).all()


def test_a_frozen_chat_models_template_counts_towards_max_tokens(tmp_path):
    template = "{% for turn in messages %}good good good good good good:{{ turn.content }}{% endfor %}"
    folder = with_tokenizer(tiny_models.language_model(tmp_path), chat_template=template)
    assert TextNetwork(folder, 12, "cpu").texts(["Is", "Is this day good or bad"])[1].tolist() == [False, True]
    with pytest.raises(MethodError, match="Raise max_tokens"):
        TextNetwork(folder, 6, "cpu")


def test_a_causal_classifier_learns_and_a_saved_one_keeps_its_pooling(tiny_lm, tweet_file):
    options = {"model": tiny_lm, "max_tokens": 64, "learning_rate": 0.01, "least_steps": 40}
    run = benchmarks.run("sent140", data=tweet_file, methods=["central"], options={"central": options})
    folder, texts = run.folder / "models/central", ["day 1 2 good", "day 1 2 bad"]
    assert run.table["score"][0] > 0.9 and benchmarks.Model(folder).predict(texts) == ["positive", "negative"]
    # A model.json that names no pooling is that of a model that was trained on its first token.
    facts = json.loads((folder / "model.json").read_text())
    del facts["pooling"]
    (folder / "model.json").write_text(json.dumps(facts))
    np.testing.assert_allclose(*benchmarks.Model(folder).predict_proba(texts), atol=1e-6)


def test_a_model_with_dropout_but_no_layer_for_it_trains_the_same_from_one_seed(tmp_path, tweet_file):
    folder, federation = MODELS["bart"](tmp_path / "bart"), tweets.load(tweet_file)
    options = {"model": str(folder), "rounds": 1, "cohort": 2, "learning_rate": 0.01}
    first, second = (trained(trainer_for(federation, pretrained=folder, **options)) for _ in range(2))
    assert torch.equal(first.weights, second.weights)
