"""Names, street addresses and keys."""

from unittest.mock import Mock

import pytest
import torch
import transformers

from benchmarks import Guard
from inference_guard.options import IDENTIFIER_MODEL
from inference_guard.scan import identifiers


def test_our_product_of_experts_is_that_of_transformers(monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2, "num_local_experts": 8}
    config = transformers.OpenAIPrivacyFilterConfig(vocab_size=50, pad_token_id=0, eos_token_id=0, **sizes)
    model, ids = transformers.OpenAIPrivacyFilterForTokenClassification(config).eval(), torch.randint(50, (1, 20))
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(std=0.3)
    found, summing = {}, Mock(wraps=torch.nn.functional.embedding_bag)
    monkeypatch.setattr(identifiers, "embedding_bag", summing)
    for name in ("eager", "weighted_rows"):
        model.set_experts_implementation(name)
        found[name] = model(ids).logits
    assert torch.allclose(*found.values(), atol=1e-4) and summing.call_count == 4


def test_tagged_tokens_become_whole_words_and_a_first_name_alone_is_no_alarm(tiny_guard, tmp_path, monkeypatch):
    """A model of no layers, whose embeddings give "sad" and "film" the label of a person."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_guard.parent / "encoder")
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 2, "num_hidden_layers": 0, "num_attention_heads": 1}
    labels = {0: "O", 1: "B-private_person"}
    model = transformers.BertForTokenClassification(transformers.BertConfig(id2label=labels, **sizes))
    words = model.get_input_embeddings().weight.data
    words[:], words[tokenizer.convert_tokens_to_ids(["sad", "film"])] = torch.tensor([9, 0]), torch.tensor([0.0, 9])
    model.classifier.weight.data = torch.eye(2)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "tagger")
    monkeypatch.setattr(identifiers, "_WINDOW", 16)
    monkeypatch.setattr(identifiers, "_OVERLAP", 4)
    guard = Guard(tiny_guard, identifier_model=str(tmp_path / "tagger"))
    scan = guard.scan(text := "We had tea. " * 20 + "I saw Sad Film.")
    assert (scan.attribute, [text[span.start : span.end] for span in scan.spans]) == ("name", ["Sad Film"])
    scan = guard.scan("I saw Film.")
    assert (scan.band, scan.spans[0].kind) == ("LOW", "short_name") and "names" not in str(scan.unchecked)


@pytest.mark.parametrize(
    ("text", "kind", "is_plausible"),
    [("OOMKilled", "name", False), ("McKay", "name", True), ("44 city=Lima", "address", False)],
)
def test_a_word_of_a_log_is_no_name_and_no_address(text, kind, is_plausible):
    assert identifiers._is_plausible(text, 0, len(text), kind, []) == is_plausible


@pytest.mark.slow
def test_the_default_model_finds_private_names_addresses_and_keys_in_several_languages(tiny_guard, real_model):
    guard = Guard(tiny_guard, identifier_model=str(real_model(IDENTIFIER_MODEL)))
    for text, expected in {
        "Hola, soy Marta Quiroga, vivo en Calle Alcalá 45, 28014 Madrid y mi teléfono es 612 34 56 78.": {
            "name": "Marta Quiroga",
            "address": "Calle Alcalá 45, 28014 Madrid",
            "phone": "612 34 56 78",
        },
        "Здравствуйте, меня зовут Иван Петров, и у меня есть вопрос.": {"name": "Иван Петров"},
        "Why does this fail?\nAPI_KEY = 'k9fj3kd93KDj39dkw93jdkw0Q'": {"key": "k9fj3kd93KDj39dkw93jdkw0Q"},
        "Who was Marie Curie, and why did Albert Einstein admire her?": {},
    }.items():
        assert {span.attribute: text[span.start : span.end] for span in guard.scan(text).identifiers} == expected
