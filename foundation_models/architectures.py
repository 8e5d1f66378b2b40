"""Differences between transformers' architectures: the class that loads one, its template and its padding."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from foundation_models.weights import read_json
from silo_core.runtime.environment import patched

TEMPLATE_DATE = datetime(2024, 7, 26)
"""The date that chat templates are given. Llama 3's use this one if they have no clock."""


def generating_class(config: Any) -> Any:
    """Return the transformers `Auto` class that builds this configuration with its language-modelling head."""
    import transformers

    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    is_causal_lm = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal_lm and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def pad_on_the_right(tokenizer: Any) -> None:
    """Make a tokenizer pad on the right, so that each text's tokens keep their positions in a batch.

    Tokenizers of causal models often pad on the left, or have no padding token. Any token will do, since it is masked.
    """
    tokenizer.padding_side = "right"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)


@contextmanager
def fixed_date() -> Iterator[None]:
    """Stop the clock of chat templates in the block. Some hold today's date, which would change results by the day."""
    from transformers.utils import chat_template_utils

    # transformers has no setting for it, and passes no function of ours to a template.
    with patched(chat_template_utils, "datetime", SimpleNamespace(now=lambda: TEMPLATE_DATE)):
        yield


def is_causal_language_model(folder: Path) -> bool:
    """Return whether the `config.json` in this folder is that of a model which predicts the next token."""
    names = read_json(folder / "config.json").get("architectures") or ()
    return any(name.endswith(("CausalLM", "LMHeadModel")) for name in names)
