import math
import random
import re

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from foundation_models.language.interface import Completion, Request, boundary, exclusive
from foundation_models.language.local import LocalModel
from silo_core.errors import MethodError
from tests.support.tiny_models import language_model

LABELS = (" negative", " positive", " middle east", " middle of the road")


def requests(count=24):
    """Shared instructions, shared demonstrations, repeats, and lengths on both sides of a local window."""
    draw = random.Random(0)

    def words(most):
        return " ".join(draw.choices(["good", "bad", "day", "text", "é"], k=draw.randint(1, most)))

    starts = ["Is this text positive?", *(f"Is this text positive? {words(40)}" for _ in range(3)), "Other"]
    made = [Request(f"{draw.choice(starts)} Text: {words(8)} Label:", LABELS) for _ in range(count)]
    return [*made, made[0]]


@torch.no_grad()
def plain_scores(folder, asked):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def one(prompt, label):
        start, ids = len(tokenizer(prompt).input_ids), tokenizer(prompt + label).input_ids
        scores = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(scores[place - 1, ids[place]].item() for place in range(start, len(ids)))

    return [[one(prompt, label) for label in labels] for prompt, labels in asked]


@pytest.mark.parametrize(
    ("architecture", "uses_tree"),
    [("llama", True), ("gpt2", True), ("gpt_neo", True), ("mistral", True), ("bloom", False)],
)
def test_the_fast_path_agrees_with_plain_passes_whatever_the_batch(tmp_path, architecture, uses_tree):
    folder, asked = language_model(tmp_path, architecture), requests()
    model, expected = LocalModel(folder, "cpu"), plain_scores(folder, asked)
    assert model._runner.uses_tree == uses_tree
    for size in (1, 4, len(asked)):
        scores = [row for at in range(0, len(asked), size) for row in model.score(asked[at : at + size])]
        np.testing.assert_allclose(scores, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neo", "mistral", "bloom"])
def test_generation_agrees_with_a_plain_greedy_loop(tmp_path, architecture):
    folder = language_model(tmp_path, architecture)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    asked = [Completion(request.prompt, 3 + number % 4, "[a-m]") for number, request in enumerate(requests(12))]

    def greedy(prompt, most, until):
        ids, new = tokenizer(prompt).input_ids, []
        while len(new) < most and 0 not in new and not re.search(until, tokenizer.decode(new)):
            new.append(model(torch.tensor([ids + new])).logits[0, -1].argmax().item())
        return tokenizer.decode(new, skip_special_tokens=True)

    assert LocalModel(folder, "cpu").generate(asked) == [greedy(*completion) for completion in asked]


@pytest.mark.slow
def test_the_fast_path_agrees_on_the_default_model(real_model):
    folder, asked = real_model("SmolLM2-135M-Instruct"), requests(3)
    np.testing.assert_allclose(LocalModel(folder, "cpu").score(asked), plain_scores(folder, asked), atol=1e-3)


def test_a_shared_prefix_is_computed_once(tiny_lm):
    model, fed = LocalModel(tiny_lm, "cpu"), []
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, out: fed.append(ids[0].numel()))
    prefix = "good day " * 50
    for word in ["good", "bad", "day"]:
        model.score([Request(f"{prefix}{word} Label:", (" negative", " positive"))])
    assert fed[0] > 100 and fed[1:] == [3, 3]


def test_a_token_across_the_join_moves_the_cut_for_every_label():
    assert boundary([1, 2, 3], [[1, 2, 9], [1, 2, 3, 4]]) == 2


def test_a_label_that_begins_with_another_can_win():
    scores = exclusive(np.log([0.6, 0.4, 0.1, 0.3]).tolist(), [(1,), (1, 2), (1, 2, 3), (4,)])
    assert [math.exp(score) for score in scores] == pytest.approx([0.2, 0.3, 0.1, 0.3])


def test_text_that_spells_a_special_token_stays_text(tiny_lm):
    assert 0 not in LocalModel(tiny_lm, "cpu").branches([Request("a <end> b", (" c",))])[0].context


def test_an_encoder_is_not_taken_for_a_language_model(tiny_encoder):
    with pytest.raises(MethodError, match="not a trained generative"):
        LocalModel(tiny_encoder, "cpu")
