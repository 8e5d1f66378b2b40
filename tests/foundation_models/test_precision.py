"""`precision=auto`: converted models agree with PyTorch, ignore other texts, and fall back when they must."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import benchmarks
from benchmarks.config.config_file import read_config
from benchmarks.config.settings import resolve
from foundation_models.converted import conversion, graphs
from foundation_models.encoders import text_network
from foundation_models.encoders.text_encoder import TextEncoder
from foundation_models.language import on_onnx
from foundation_models.language.interface import Completion, Request
from foundation_models.language.local import LocalModel
from foundation_models.loading import free_models
from reports.analysis.comparison import Comparison
from reports.render.plain import text as plain_text
from silo_core.context import Context
from tests.support import reviews, tiny_models

TEXTS = [f"{word} day, number {n}{'!' * (n % 4)}" for n in range(4) for word in ("lovely", "awful", "a long, dull")]
LABELS = (" positive", " very negative", " very", " very negative indeed")
SHOWN = ["", "Text: what a day it was\nSentiment: positive\n\n", "Text: bad\nSentiment: very\n\n" * 3]
REQUESTS = [
    Request(f"Is it good?\n\n{shown}Text: {text}\nSentiment:", LABELS) for shown in SHOWN for text in ["", *TEXTS]
]
REQUESTS += [Request("a", LABELS), Request("no instruction, and no blank line", LABELS[:1])]


@pytest.fixture
def converts(monkeypatch, empty_cache):
    """Tiny models count as worth converting, and may differ from PyTorch by so much in 8 bits."""

    def allow(limit):
        free_models()
        monkeypatch.setattr(conversion, "LEAST_WEIGHTS", 1)
        monkeypatch.setattr(on_onnx, "MOST_DIVERGENCE", limit)
        monkeypatch.setattr(text_network, "MOST_COSINE_DISTANCE", limit)

    yield allow
    free_models()


@torch.no_grad()
def test_outliers_cost_no_precision_and_a_token_ignores_its_batch_mates(tmp_path):
    torch.manual_seed(0)
    plain, sizes = nn.Linear(256, 64), torch.ones(256).index_fill(0, torch.tensor([3, 99]), 300)
    plain.weight /= sizes
    public, inputs = (torch.randn(2, 1, 100, 256) + 2) * sizes
    graphs.write(*graphs.trace(plain, {"x": public}, ["y"]), tmp_path / "w8a8.onnx", ["y"], linear=True, tables=True)
    graph = conversion.Converted(tmp_path, {}, {}).graph("w8a8")
    alone, together = (graph(x=x.numpy())[0] for x in (inputs, torch.cat([1e4 * public, inputs], 1)))
    assert np.linalg.norm(alone - plain(inputs).numpy()) < 0.015 * plain(inputs).norm()
    assert np.array_equal(together[:, 100:], alone)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_in_float32_the_pieces_of_a_prompt_give_pytorchs_scores_and_states(architecture, converts, tmp_path, capsys):
    converts(-1)
    folder = tiny_models.language_model(tmp_path / "model", architecture)
    plain, fast = LocalModel(folder, "cpu"), LocalModel(folder, "cpu", "auto")
    assert "takes float32, since in 8 bits it differs" in capsys.readouterr().err
    for expected, found in zip(plain.score_with_states(REQUESTS), fast.score_with_states(REQUESTS), strict=True):
        np.testing.assert_allclose([*found.scores, *found.state], [*expected.scores, *expected.state], atol=1e-3)
    assert "network" not in vars(fast)
    assert fast.generate([Completion("a good", 3, "$^")]) == plain.generate([Completion("a good", 3, "$^")])


@pytest.mark.parametrize("architecture", ["mistral", "gpt_neo", "bloom"])
def test_a_model_that_does_not_convert_runs_on_pytorch(architecture, converts, tmp_path):
    converts(1)
    folder = tiny_models.language_model(tmp_path / "model", architecture)
    plain, auto = LocalModel(folder, "cpu"), LocalModel(folder, "cpu", "auto")
    assert auto.identity == plain.identity and auto.score(REQUESTS[:3]) == plain.score(REQUESTS[:3])


def test_a_real_language_model_agrees_with_float32_and_ignores_other_prompts(real_model):
    folder = real_model("SmolLM2-135M-Instruct")
    plain, fast = LocalModel(folder, "cpu"), LocalModel(folder, "cpu", "auto")
    together = np.array(fast.score(asked := REQUESTS[:-1]))
    assert fast.facts()["precision"] == "w8a8" and fast.identity != plain.identity
    assert 1e-3 < np.abs(together - plain.score(asked)).mean() < 0.1
    np.testing.assert_allclose([fast.score([one])[0] for one in asked[::4]], together[::4], atol=1e-4, rtol=0)


def test_a_real_encoder_agrees_with_float32_and_ignores_other_texts(real_model):
    folder, texts = real_model("all-MiniLM-L6-v2"), [*TEXTS, "", " Caf\xe9 [SEP]\n", "too long " * 20]
    plain, fast = (TextEncoder("MiniLM", folder, 24, Context(), precision=name) for name in ("float32", "auto"))
    (expected, is_cut), (together, found_cut) = plain._network().texts(texts), fast._network().texts(texts, "w8a8")
    assert fast.precision == "w8a8" and fast.facts()["model_bytes"] < 25e6 and list(is_cut) == list(found_cut)
    assert 0.998 < (expected * together).sum(axis=1).min() < 1 - 1e-6
    np.testing.assert_allclose([fast._network().texts([text], "w8a8")[0][0] for text in texts], together, atol=1e-6)
    np.testing.assert_allclose(fast.describe(texts), expected, atol=1e-5)


def test_the_result_and_the_cache_follow_the_precision_that_is_used(tiny_lm, tiny_encoder, converts, capsys):
    def run(out, **given):
        options = {"zero-shot": {"model": tiny_lm, **given}, "local-ridge": {"model": tiny_encoder, **given}}
        done = benchmarks.run(reviews.frame(2, 8), methods=list(options), options=options, out=out)
        facts = {(method["details"]["precision"], method["cached"]) for method in done.results["methods"]}
        return done, facts, np.stack(done.predictions["label_scores"])

    _, facts, plain = run("plain", precision="float32")
    assert facts == {("float32", False)} and run("too small")[1] == {("float32", True)}
    converts(1)
    done, facts, scores = run("in 8 bits")
    assert facts == {("w8a8", False)} and (scores != plain).all()
    assert "precision w8a8" in plain_text(Comparison([done]))
    free_models()
    assert run("again")[1] == {("w8a8", True)} and capsys.readouterr().err.count("Converting") == 2


def test_a_damaged_conversion_is_made_again(tiny_lm, converts, empty_cache):
    converts(1)
    expected = LocalModel(tiny_lm, "cpu", "auto").score(REQUESTS[:2])
    (file,) = empty_cache.glob("converted/*/w8a8.weights")
    file.write_bytes(bytes(file.stat().st_size))
    assert LocalModel(tiny_lm, "cpu", "auto").score(REQUESTS[:2]) == expected


def test_a_graph_whose_answers_depend_on_the_batch_is_refused(tmp_path, converts, capsys):
    def found(model, texts):
        return np.full((len(texts), 2), float(len(texts) > 1))

    def distance(first, second):
        return float(abs(first - second).max())

    recipe = conversion.Recipe(
        nn.Linear(2, 2), {"x": torch.ones(1, 3, 2)}, ["y"], [], np.ones((8, 2)), found, distance, 1
    )
    assert conversion.converted("it", tmp_path, "a test", lambda: recipe) is None
    assert "in a batch with others" in capsys.readouterr().err


def test_a_gpu_and_the_preset_paper_keep_to_pytorch(real_model):
    shape = TextEncoder("MiniLM", real_model("all-MiniLM-L6-v2"), 24, Context())._shape
    assert [conversion.is_worth_converting(shape, device) for device in ("cpu", "cuda", "mps")] == [True, False, False]
    for preset, precision in [("quick", "auto"), ("paper", "float32")]:
        settings = resolve("sent140", methods=["similarity", "adapted", "fed-ridge"], given={"preset": preset})
        assert {options.precision for _, options, _ in settings.with_parts(settings.variants)} == {precision}


def test_onnx_runtime_sends_no_usage_data():
    check = "import os, foundation_models.converted.conversion; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", check], env=variables, text=True).strip() == "1"


def test_what_the_release_stored_stays_in_float32():
    folders = sorted((Path(__file__).parents[1] / "formats/1/26fbbe5").glob("files/*/run.toml"))
    tables = [table for file in folders for table in read_config(file).methods.values()]
    assert {table["precision"] for table in tables if table["method"] in ("similarity", "fed-ridge")} == {"float32"}
