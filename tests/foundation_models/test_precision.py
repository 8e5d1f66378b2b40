from itertools import product

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import benchmarks
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.language.interface import Request
from foundation_models.language.local import LocalModel
from foundation_models.loading import free_models
from foundation_models.precision import attention, auto, w8a8
from reports.analysis.comparison import Comparison
from reports.render.plain import text as plain_text
from silo_core.errors import InputError
from tests.support import reviews, tiny_models

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="8-bit products need an x86 CPU with AVX2"
)
TEXTS = [f"{word} day, number {n}{'!' * (n % 4)}" for n in range(4) for word in ("lovely", "awful", "a long, dull")]


def quantised(layer, inputs):
    block = type("LlamaBlock", (nn.Module,), {})()
    block.layer = layer
    w8a8.quantise(nn.ModuleList([block]), lambda: layer(inputs))
    assert isinstance(block.layer, w8a8.W8A8Linear)
    return block.layer


@torch.no_grad()
def test_outliers_cost_no_precision_and_a_token_ignores_its_batch_mates():
    torch.manual_seed(0)
    plain, sizes = nn.Linear(256, 64), torch.ones(256).index_fill(0, torch.tensor([3, 99]), 300)
    plain.weight /= sizes
    public, inputs = (torch.randn(2, 100, 256) + 2) * sizes
    layer = quantised(plain, public)
    assert (layer(inputs) - plain(inputs)).norm() < 0.015 * plain(inputs).norm()
    assert layer(torch.cat([1e4 * public, inputs]))[100:].equal(layer(inputs))


@torch.no_grad()
def test_the_largest_codes_do_not_overflow():
    plain = nn.Linear(256, 8, bias=False)
    plain.weight.fill_(1)
    # The rotation turns one channel into a block of equal values, so weights and activations are all at their largest.
    inputs = torch.zeros(1, 256).index_fill(1, torch.arange(0, 256, 32), 1)
    plain.weight *= inputs
    layer = quantised(plain, torch.cat([torch.eye(256), -torch.eye(256)]))
    torch.testing.assert_close(layer(inputs), plain(inputs), rtol=0.02, atol=0)


def test_a_real_language_model_agrees_with_float32_and_ignores_other_prompts(real_model):
    folder = real_model("SmolLM2-135M-Instruct")
    plain, fast = LocalModel(folder, "cpu"), LocalModel(folder, "cpu", "auto")
    requests = [Request(f"Text: {text}\nSentiment:", (" positive", " very negative")) for text in TEXTS]
    together = np.array(fast.score(requests))
    assert fast.facts()["precision"] == "w8a8" and fast.identity != plain.identity
    assert 1e-3 < np.abs(together - plain.score(requests)).mean() < 0.15
    np.testing.assert_allclose([fast.score([one])[0] for one in requests[::3]], together[::3], atol=1e-4, rtol=0)


def test_a_real_encoder_agrees_with_float32_and_ignores_other_texts(real_model):
    encoder = TextNetwork(real_model("sentence-transformers/all-MiniLM-L6-v2"), 128, "cpu")
    plain = encoder.texts(TEXTS)[0]
    assert encoder.try_w8a8() and encoder.saved_bytes == 3 * 6 * 12 * 384**2
    together = encoder.texts(TEXTS)[0]
    assert 0.998 < (plain * together).sum(axis=1).min() < 1 - 1e-6
    np.testing.assert_allclose([encoder.texts([text])[0][0] for text in TEXTS], together, atol=1e-6, rtol=0)


def test_short_texts_get_the_same_embedding_from_mpnet_alone_and_in_a_batch(tmp_path):
    words = tiny_models.tokenizer()
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "num_hidden_layers": 3}
    config = transformers.MPNetConfig(
        vocab_size=len(words), max_position_embeddings=514, initializer_range=0.05, **sizes
    )
    transformers.MPNetModel(config).save_pretrained(tmp_path)
    words.model_max_length = 512
    words.save_pretrained(tmp_path)
    encoder = TextNetwork(tmp_path, 128, "cpu")
    assert encoder.try_w8a8() and encoder.saved_bytes
    texts = [" ".join(three) for three in product(["good", "bad", "day", "a", "the", "so"], repeat=3)]
    np.testing.assert_allclose(
        [encoder.texts([text])[0][0] for text in texts], encoder.texts(texts)[0], atol=1e-6, rtol=0
    )


def test_a_product_that_depends_on_its_rows_is_found_and_tiled(tiny_lm, monkeypatch):
    def uneven(rows):
        return 2 * rows + 1e-5 * (len(rows) < 5)

    assert attention.needs_tiles(uneven, 4, 16) and not attention.needs_tiles(uneven, 4, 16, fewest=5)
    assert not attention.needs_tiles(lambda rows: attention.in_tiles(uneven, rows, 16), 4, 16)
    monkeypatch.setattr(auto, "LEAST_WIDTH", 1)
    monkeypatch.setattr(auto, "MOST_DIVERGENCE", 1)
    monkeypatch.setattr(attention, "needs_tiles", lambda *given, **more: True)
    tiled = LocalModel(tiny_lm, "cpu", "auto")
    assert tiled.facts()["precision"] == "w8a8" and isinstance(
        tiled.network.model.layers[0].mlp.down_proj, attention.TiledLayer
    )


def run_both(tiny_lm, tiny_encoder, precision, out):
    free_models()
    options = {"zero-shot": {"model": tiny_lm}, "local-ridge": {"model": tiny_encoder}}
    options = {name: own | {"precision": precision} for name, own in options.items()}
    run = benchmarks.run(reviews.frame(2, 8), methods=list(options), options=options, out=out)
    facts = {(method["details"]["precision"], method["cached"]) for method in run.results["methods"]}
    return run, facts, np.stack(run.predictions["label_scores"])


def test_the_result_and_the_cache_follow_the_precision_that_is_used(tiny_lm, tiny_encoder, monkeypatch, capsys):
    def run(precision, out, cache):
        monkeypatch.setenv("SILOBENCH_CACHE", cache)
        return run_both(tiny_lm, tiny_encoder, precision, out)

    _, facts, plain = run("float32", "plain", "one")
    assert facts == {("float32", False)}
    assert run("auto", "too narrow", "one")[1] == {("float32", True)}

    monkeypatch.setattr(auto, "LEAST_WIDTH", 1)
    for limit in ("MOST_DIVERGENCE", "MOST_COSINE_DISTANCE"):
        monkeypatch.setattr(auto, limit, -1)
    _, facts, scores = run("auto", "failed", "two")
    assert facts == {("float32", False)} and np.array_equal(scores, plain)
    assert capsys.readouterr().err.count("precision=auto takes float32") == 2

    for limit in ("MOST_DIVERGENCE", "MOST_COSINE_DISTANCE"):
        monkeypatch.setattr(auto, limit, 1)
    run("float32", "filling", "three")
    passed, facts, scores = run("auto", "passed", "three")
    assert facts == {("w8a8", False)} and (scores != plain).all()
    assert "precision w8a8" in plain_text(Comparison([passed]))


def test_a_model_whose_answers_depend_on_the_batch_fails_the_check(capsys):
    def outputs(texts):
        return [torch.ones(1, 4) + 0.01 * len(texts)] * len(texts)

    assert auto.try_w8a8(nn.Identity(), print, auto.Check(outputs, auto.cosine_distance, 1)) is None
    assert "in a batch with others" in capsys.readouterr().err


def test_a_model_that_trains_refuses_it():
    with pytest.raises(InputError, match="precision=auto is for a frozen model"):
        benchmarks.run(reviews.frame(), methods=["fedavg"], options={"fedavg": {"precision": "auto"}})
