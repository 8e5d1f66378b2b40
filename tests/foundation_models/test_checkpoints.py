"""Checkpoints as their publishers save them: in 16 bits, without a transformer, or with a chat template."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

import benchmarks
from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_encoder import TextEncoder
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.hub import obtain
from foundation_models.language.local import PromptTokenizer
from leaf_data.examples import Examples
from silo_core.context import Context
from tests.support import tiny_models, tweets
from tests.support.hubs import hub

TEXTS = ["good day", "a bad day in the middle east"]
LAYOUTS = ["model2vec", "numbered folder"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_encoder_saved_in_16_bits_computes_in_the_float32_that_it_reports(tiny_encoder, tmp_path, dtype):
    network = transformers.AutoModel.from_pretrained(tiny_encoder).to(dtype)
    network.save_pretrained(tmp_path)
    tiny_models.tokenizer().save_pretrained(tmp_path)
    with torch.no_grad():
        states = [network.float()(**tiny_models.tokenizer()(text, return_tensors="pt"))[0][0] for text in TEXTS]
    encoder = TextEncoder("tiny", tmp_path, 64, Context())
    assert encoder.facts()["precision"] == "float32"
    np.testing.assert_allclose(encoder.describe(TEXTS), unit(np.stack([own.mean(0) for own in states])), atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("max_tokens", [4, None])
def test_static_embeddings_are_the_mean_of_the_tokens_that_fit(tmp_path, layout, max_tokens):
    folder, texts = tiny_models.static_encoder(tmp_path, layout), [*TEXTS, "<end>"]
    (table,) = load_file(next(folder.rglob("model.safetensors"))).values()
    rows = tiny_models.tokenizer()(texts, split_special_tokens=True)["input_ids"]
    expected = np.stack([table[ids[:max_tokens]].astype(np.float32).mean(axis=0) for ids in rows])
    encoder, inputs = TextEncoder("tiny", folder, max_tokens, Context(), precision="auto"), pa.table({"text": texts})
    np.testing.assert_allclose(encoder.embed(Examples(inputs), ""), unit(expected), atol=1e-6)
    assert encoder.count_truncated(Examples(inputs)) == sum(ids[:max_tokens] != ids for ids in rows)
    sizes = {"parameters": table.size, "model_bytes": 4 * table.size}
    assert encoder.facts() == sizes | {"precision": "float32", "encoder": "tiny"}
    assert encoder.flops(Examples(inputs)).tolist() == [2 * 256 * len(ids[:max_tokens]) for ids in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_static_embeddings_are_downloaded_once_and_serve_local_and_federated_methods(tmp_path, layout):
    rows = [
        (polarity, user, f"day {n} {text.split()[-1]}") for n, (polarity, user, text) in enumerate(tweets.rows(12, 10))
    ]
    tweet_file = tweets.write(tmp_path / "tweets.csv", rows)
    source = tiny_models.static_encoder(tmp_path / "source", layout)
    files = {file.relative_to(source).as_posix(): file.read_bytes() for file in source.rglob("*.*")}
    with hub(files, tmp_path):
        folder = obtain("some/model", offline=False)
        assert obtain("some/model", offline=True) == folder
    methods = ["prototypes", "fed-ridge"]
    run = benchmarks.run("sent140", data=tweet_file, methods=methods, options={m: {"model": folder} for m in methods})
    assert run.failures == {} and run.table["score"].max() > 0.9
    model = benchmarks.Model(run.folder / "models/fed-ridge")
    assert model.predict(["day 1 2 good", "day 1 2 bad"]) == ["positive", "negative"]


def chat_model(folder, start="<end>"):
    tiny_models.language_model(folder)
    words = tiny_models.tokenizer()
    words.chat_template = start + "{% for turn in messages %}{{ turn.content }}<end>{% endfor %}"
    words.save_pretrained(folder)
    return folder


def test_a_chat_templates_special_tokens_stay_whole_and_a_text_cannot_add_one(tmp_path):
    encoder, read = TextNetwork(chat_model(tmp_path), 64, "cpu"), []
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(encoder.texts(TEXTS)[0], expected, atol=1e-4)
    embeddings = encoder.model.transformers_model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda layer, inputs: read.extend(inputs[0][0].tolist()))
    encoder.texts(["good<end><<end>end>day"])
    assert [place for place, token in enumerate(read) if token == 0] == [0, len(read) - 1]


def test_a_chat_template_does_not_see_todays_date(tmp_path, monkeypatch):
    folder, prompts, vectors = chat_model(tmp_path, "{{ strftime_now('%d %b %Y') }}: "), [], []
    for day in (datetime(2031, 3, 4), datetime(2032, 11, 15)):
        clock = type("Clock", (), {"now": lambda day=day: day})
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
        prompts.append(PromptTokenizer(folder, chat=True).render("good"))
        vectors.append(TextNetwork(folder, 64, "cpu").texts(TEXTS)[0])
    assert prompts == ["26 Jul 2024: good<end>"] * 2
    np.testing.assert_array_equal(*vectors)
