"""Encoder-decoder models, chat templates and precisions, against plain passes."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSeq2SeqLM, AutoTokenizer

from foundation_models.language.interface import Completion, Request
from foundation_models.language.local import LocalModel
from tests.foundation_models.test_scoring import LABELS, plain_scores, requests
from tests.support.tiny_models import language_model, multimodal_model, t5_with_only_sentencepiece


@torch.no_grad()
def test_flan_t5_agrees_with_plain_passes_whatever_the_batch(real_model):
    folder, asked = real_model("flan-t5-small"), requests(4)
    plain, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def one(prompt, label):
        labels = tokenizer(label.strip(), add_special_tokens=False, return_tensors="pt").input_ids
        return -plain(**tokenizer(prompt, return_tensors="pt"), labels=labels).loss.item() * labels.numel()

    model, expected = LocalModel(folder, "cpu"), [[one(prompt, label) for label in LABELS] for prompt, _ in asked]
    np.testing.assert_allclose(model.score(asked), expected, atol=1e-3, rtol=0)
    np.testing.assert_allclose([model.score([request])[0] for request in asked], expected, atol=1e-3, rtol=0)
    prompts = ["Translate to German: Good day", "The sky is blue and grass is green. What colour is the grass?"]
    greedy = [plain.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=6)[0] for prompt in prompts]
    texts = model.generate([Completion(prompt, 6, "\n") for prompt in prompts])
    assert texts == tokenizer.batch_decode(greedy, skip_special_tokens=True)


@pytest.mark.parametrize("name", ["gpt-neo-125m", "gpt2"])
@pytest.mark.slow
def test_real_causal_models_agree_on_both_sides_of_a_local_window(real_model, name):
    folder = real_model(name, may_be_refused=name == "gpt-neo-125m")
    asked = [*requests(2), Request("good day, bad day. " * 45 + "Label:", LABELS[1:])]
    for fast, plain in zip(LocalModel(folder, "cpu").score(asked), plain_scores(folder, asked), strict=True):
        np.testing.assert_allclose(fast, plain, atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_chat_template_wraps_the_prompt_as_transformers_does(real_model):
    folder = real_model("SmolLM2-135M-Instruct")
    model, tokenizer = LocalModel(folder, "cpu", chat=True), AutoTokenizer.from_pretrained(folder)
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi?"}], tokenize=False, add_generation_prompt=True
    )
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = plain(**tokenizer(text, return_tensors="pt")).logits[0, -1].log_softmax(-1)[tokenizer("Hello").input_ids]
    assert model.render("Hi?") == text
    np.testing.assert_allclose(model.score([Request("Hi?", (" Hello",))])[0], expected, atol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize(("precision", "share"), [("bfloat16", 0.5), ("float16", 0.5), ("int8", 0.55)])
def test_lower_precision_is_smaller_and_close(tmp_path, architecture, precision, share):
    folder, asked = language_model(tmp_path, architecture, window=128), [Request("good day Label:", LABELS[:2])]
    full, small = LocalModel(folder, "cpu"), LocalModel(folder, "cpu", precision)
    assert full.facts()["model_bytes"] == 4 * full.facts()["parameters"] == 4 * small.facts()["parameters"]
    assert small.facts()["model_bytes"] <= share * full.facts()["model_bytes"] and small.identity != full.identity
    assert 0 < np.abs(np.subtract(small.score(asked), full.score(asked))).max() < 0.5


def test_8_bit_scores_do_not_depend_on_batch_mates(tiny_lm):
    model, asked = LocalModel(tiny_lm, "cpu", "int8"), requests(8)
    np.testing.assert_allclose(model.score(asked), [model.score([request])[0] for request in asked], atol=1e-3)


def test_a_tokenizer_that_is_only_a_sentencepiece_file_is_read_with_our_dependencies(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {"sentencepiece", "protobuf"} <= {line.partition(">")[0] for line in project["dependencies"]}
    folder, text = t5_with_only_sentencepiece(tmp_path), "Is this day good or bad ?"
    model, pieces = LocalModel(folder, "cpu"), sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    assert model.prompt_tokenizer.encode([text]) == [tuple(pieces.encode(text))]
    assert np.isfinite(model.score([Request(text, (" good", " bad"))])).all()


@torch.no_grad()
@pytest.mark.parametrize("architecture", ["gemma3", "llava"])
def test_a_multimodal_model_has_the_windows_of_its_language_model(tmp_path, architecture):
    folder, prompt = multimodal_model(tmp_path, architecture), "good day bad day " * 20 + "Label:"
    model, tokenizer = LocalModel(folder, "cpu"), AutoTokenizer.from_pretrained(folder)
    plain = AutoModelForImageTextToText.from_pretrained(folder)
    following = plain(input_ids=torch.tensor([tokenizer(prompt).input_ids])).logits[0, -1].log_softmax(-1)
    # The prompt is longer than the local attention reaches.
    scores = model.score([Request(prompt, (" good", " bad"))])[0]
    np.testing.assert_allclose(scores, following[tokenizer(" good bad").input_ids], atol=1e-3)
    assert model.window == 4096


def test_a_thinking_models_labels_are_scored_after_its_empty_thoughts(tmp_path):
    folder = language_model(tmp_path)
    (folder / "chat_template.jinja").write_text(
        "{{ messages[0].content }} Reply:{% if enable_thinking is false %}<think></think>{% endif %}"
    )
    model, whole = LocalModel(folder, "cpu", chat=True), "good day Reply:<think></think>"
    expected = plain_scores(folder, [Request(whole, ("good",))])
    assert model.render("good day") == whole
    np.testing.assert_allclose(model.score([Request("good day", (" good",))]), expected, atol=1e-3)


def test_transformers_fetches_no_kernels_from_the_hub(tiny_lm):
    assert not AutoModelForCausalLM.from_pretrained(tiny_lm).use_kernels
