"""Find the phrases that raise a text's risk: by heads on each token, or by Integrated Gradients (Sundararajan 2017)."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from inference_guard.model.scorer import Scorer
from inference_guard.options import HINT, KINDS
from inference_guard.ranges import CharRange, overlaps

_WORD = re.compile(
    r"\w[\w\u0300-\u036f]*(?:(?:['\u2019&-]|(?<=\d)[.,:](?=\d))[\w\u0300-\u036f]+)*|[^\w\s!-/:-@\[-`{-~\u2010-\u2027]+"
)
_FUNCTION_WORDS = frozenset(
    "a about after again all also always am an and any are as at be because been before being between but by can "
    "could did do does during even ever every for from had has have he her here him his how i if in into is it its "
    "just like me more most much my never no nor not now of off on once only or our out over really she should since "
    "so some still such than that the their them then there these they this those though through to too under until "
    "up us very was we were what when where which while who why will with without would yet you your im ive dont "
    "don can't didn doesn isn wasn won lol".split()
)
_LINKS = re.compile(r" (?:(?:of|in|at|for|as|on)(?: (?:a|an|the))? )?", re.IGNORECASE)
_MAX_WORDS = 3
_LIKELY = 0.3
_SURE = 0.5
"""The logit from which a detail gets a kind's name. "[CITY_1]" for a country would mislead."""
_COVERED = 0.6
"""The share of the positive attribution that the marked phrases must hold."""
_STEPS = (8, 16, 32, 64, 128, 256)
_TOLERANCE = 0.03
_BATCH_TOKENS = 1024


def words(text: str) -> list[CharRange]:
    """Return the range of each word. Emoji count as words, and punctuation does not."""
    return [found.span() for found in _WORD.finditer(text)]


def content_words(text: str) -> list[str]:
    """Return the words that are not function words, in lower case and without a possessive ending."""
    found = (text[start:end] for start, end in words(text))
    return [_before_apostrophe(word) for word in found if not _is_function_word(word)]


def _is_function_word(word: str) -> bool:
    return _before_apostrophe(word) in _FUNCTION_WORDS and word not in {"IT", "US"}


def _before_apostrophe(word: str) -> str:
    return re.split("['\u2019]", word.lower())[0]


def phrases(text: str) -> list[CharRange]:
    """Return runs of up to three content words between punctuation and function words (RAKE; Rose et al. 2010)."""
    runs: list[list[CharRange]] = []
    for start, end in words(text):
        if _is_function_word(text[start:end]):
            continue
        if runs and not text[runs[-1][-1][1] : start].strip(" \u00a0"):
            runs[-1].append((start, end))
        else:
            runs.append([(start, end)])
    # English puts a phrase's head last, so a long run is cut from its end.
    parts = (run[max(0, last - _MAX_WORDS) : last] for run in runs for last in range(len(run), 0, -_MAX_WORDS))
    return sorted((part[0][0], part[-1][1]) for part in parts) or words(text)


def marked(text: str, tokens: Sequence[CharRange], values: Sequence[float]) -> list[CharRange]:
    """Return the fewest phrases with most of the positive attribution, joining those like "degree in law"."""
    pairs = list(zip(tokens, values, strict=True))
    weights = {
        (start, end): sum(value for (left, right), value in pairs if left < end and right > start)
        for start, end in phrases(text)
    }
    chosen: list[CharRange] = []
    missing = _COVERED * sum(max(0, weight) for weight in weights.values())
    for phrase in sorted(weights, key=lambda phrase: -weights[phrase]):
        if chosen and missing <= 0:
            break
        chosen.append(phrase)
        missing -= max(0, weights[phrase])
    return _joined(text, chosen) or [(0, len(text))]


def details(
    text: str, tokens: Sequence[CharRange], probabilities: Sequence[float], kinds: Mapping[str, np.ndarray], name: str
) -> list[tuple[CharRange, str]]:
    """Return the phrases that give the attribute `name` away, each with its kind. `kinds` has the tokens' logits.

    They are the words with a likely token. If there are none, the phrases that `marked` gives are a hint.
    """
    likely = [token for token, probability in zip(tokens, probabilities, strict=True) if probability >= _LIKELY]

    def logit(kind: str, at: CharRange) -> float:
        return float(np.mean([kinds[kind][n] for n, token in enumerate(tokens) if overlaps(at, [token])]))

    def kind_of(at: CharRange) -> str:
        return next((kind for kind in KINDS[name] if kinds and logit(kind, at) > _SURE), name)

    chosen = [at for at in words(text) if overlaps(at, likely)]
    hints = [at for at in chosen if kinds and logit(HINT, at) > 0]
    found = [(at, kind_of(at)) for at in _joined(text, [at for at in chosen if at not in hints])]
    found += [(at, HINT) for at in _joined(text, hints) if not overlaps(at, [stated for stated, _ in found])]
    found = [(at, kind) for at, kind in found if content_words(text[slice(*at)])]
    return found or [(at, HINT) for at in marked(text, tokens, probabilities)]


def _joined(text: str, ranges: list[CharRange]) -> list[CharRange]:
    joined: list[CharRange] = []
    for start, end in sorted(ranges):
        if joined and _LINKS.fullmatch(text, joined[-1][1], start):
            start = joined.pop()[0]
        joined.append((start, end))
    return joined


class Attribution(NamedTuple):
    """The range of each token of a text, and its contribution to one logit."""

    tokens: list[CharRange]
    values: list[float]
    change: float
    """The text's logit minus the baseline's, in which every word is the blank token."""

    @property
    def error(self) -> float:
        """How far the sum of the values is from `change`, as a share of `change`."""
        return abs(sum(self.values) - self.change) / max(abs(self.change), 1e-6)


def attribute(text: str, head: int, scorer: Scorer) -> Attribution:
    """Attribute one head's logit to the tokens of a text that fits the window.

    The number of integration steps doubles until the values add up to the logit's change.
    """
    encoded = scorer.encode([text], return_offsets_mapping=True, return_special_tokens_mask=True)
    ids, special = (scorer.padded(encoded[name])[0] for name in ("input_ids", "special_tokens_mask"))
    embed = scorer.model.get_input_embeddings()
    words, blanks = embed(ids), embed(ids.where(special == 1, scorer.blank))

    def logit(embeddings: Tensor) -> Tensor:
        return scorer.model(inputs_embeds=embeddings).logits[:, head]

    with torch.no_grad():
        ends = logit(torch.cat([words, blanks])).tolist()
    batch_size = max(1, _BATCH_TOKENS // ids.shape[1])
    for steps in _STEPS:
        values = IntegratedGradients(logit).attribute(words, blanks, n_steps=steps, internal_batch_size=batch_size)
        result = Attribution(encoded["offset_mapping"][0], values[0].sum(-1).tolist(), ends[0] - ends[1])
        if result.error <= _TOLERANCE:
            break
    return result
