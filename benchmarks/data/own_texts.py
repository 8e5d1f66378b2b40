"""Suit methods to the language and the length of a user's own texts, and find the methods that cannot read them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from baselines_fl.config.options import ModelOptions
from baselines_fl.model_families import is_pretrained
from baselines_icl.options import PromptOptions, SimilarityOptions, WrapperOptions
from foundation_models.encoders.options import EncoderOptions
from foundation_models.readability import MULTILINGUAL_ENCODER, foreign_language, knows_only_english
from leaf_data.federation.federation import Federation
from leaf_data.kinds import TEXT_CLASSIFICATION, Kind
from silo_core.options import Options
from table_models.options import TableOptions

_ENGLISH_DEFAULTS = [group.model_fields["model"].default for group in (EncoderOptions, SimilarityOptions)]
_OWN_LENGTH = 8192
"""As `max_tokens` it lets an encoder read all that it can, since each also keeps to its own limit."""
_PROMPT_TOKENS = 256
"""For a language model, whose prompt holds several texts, and which is slow."""
_PASSAGES, _TEXTS_A_PASSAGE, _PASSAGE_CHARACTERS = 200, 8, 400


def language_of(federation: Federation) -> str | None:
    """Return the language of the training texts, or None for English. Short texts are read several at a time."""
    if not federation.has_text:
        return None
    rows = federation.train_rows(range(len(federation)))
    starts = range(0, len(rows), max(_TEXTS_A_PASSAGE, len(rows) // _PASSAGES))
    groups = (federation.examples.take(rows[start : start + _TEXTS_A_PASSAGE]).texts for start in starts)
    return foreign_language([" ".join(texts)[:_PASSAGE_CHARACTERS] for texts in groups])


def defaults(options: Options, kind: Kind, language: str | None, chosen: Collection[str]) -> dict[str, Any]:
    """Return the defaults of a method's encoder and length for own texts. `chosen` are options to leave alone."""
    if not isinstance(options, EncoderOptions | WrapperOptions | PromptOptions | ModelOptions | TableOptions):
        return {}
    found: dict[str, Any] = {}
    if language:
        english = [name for name in ("model", "encoder") if getattr(options, name, None) in _ENGLISH_DEFAULTS]
        found = dict.fromkeys(english, MULTILINGUAL_ENCODER)
    if (kind in TEXT_CLASSIFICATION or isinstance(options, TableOptions)) and (tokens := _max_tokens(options)):
        found["max_tokens"] = tokens
    return {name: value for name, value in found.items() if name not in chosen}


def _max_tokens(options: Options) -> int | None:
    if isinstance(options, ModelOptions):
        if not is_pretrained(options.model):  # a model from scratch pads every text to its length
            return None
        return _OWN_LENGTH if options.frozen and not options.prompted else _PROMPT_TOKENS
    return _PROMPT_TOKENS if isinstance(options, PromptOptions) else _OWN_LENGTH


def cannot_read(models: Sequence[str], details: Mapping[str, Any], inputs: int) -> bool:
    """Return whether a result on foreign texts is of an English model, or of a tokenizer that lost most of them."""
    return any(map(knows_only_english, models)) or 2 * details.get("unreadable_inputs", 0) > inputs


@lru_cache(4)
def are_cut_alike(texts: frozenset[str], max_tokens: int, model: Path | None) -> bool:
    """Return whether most of the different texts equal another once cut. Without a `model`, words are the tokens."""
    distinct = list(texts)
    if model:
        from foundation_models.encoders.text_encoder import reading_length, tokenizer_of

        tokenizer = tokenizer_of(model)
        length = min(max_tokens, reading_length(model, tokenizer))
        starts = tokenizer(distinct, truncation=True, max_length=length)["input_ids"]
    else:
        starts = [re.findall(r"\w+|\S", text)[:max_tokens] for text in distinct]
    return 2 * sum(count for count in Counter(map(tuple, starts)).values() if count > 1) > len(distinct)
