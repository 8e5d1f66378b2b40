"""Answer a question by choosing the first and last token of a span of its passage.

`SpanCnn` is a small reader trained from scratch: dilated convolutions over hashed words. Like DrQA (Chen et al. 2017),
it is told which words of the passage also stand in the question.
"""

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Learner, ModelSpec
from baselines_fl.models.networks.lstm import BUCKETS, bucket
from leaf_data.examples import Examples

LONGEST_ANSWER = 15
_MASKED_LOGIT = -1e4
_TOKEN = re.compile(r"\w+|[^\w\s]")
_WIDTH, _QUESTION_WORDS, _FEATURES, _STEM = 64, 30, 7, 5
_DILATIONS = (1, 2, 4, 1)


class SpanLogits(NamedTuple):
    """A model's scores for where the answer starts and ends, with the tokens' positions in the passage."""

    logits: Tensor
    """Shape (examples, tokens, 2): the logits of being the answer's first token and its last."""
    offsets: np.ndarray
    """Shape (examples, tokens, 2): each token's character range in the passage, or -1 if it is not part of it."""


def passages(examples: Examples) -> list[str]:
    """Return each example's passage. Without one, the answer is looked for in the input itself."""
    return [context or text for context, text in zip(examples.column("context"), examples.texts, strict=True)]


class SpanExtractor(Learner):
    """A learner that answers with a span of the passage. A subclass defines only `span_logits`."""

    def span_logits(self, examples: Examples) -> SpanLogits:
        """Return each token's logits of starting and of ending the answer."""
        raise NotImplementedError

    def losses(self, examples: Examples) -> Tensor:
        """Return the mean cross-entropy of the answer's start and end, or 0 if it is not in the part that is read."""
        scores, offsets = self._scores(examples)
        spans = np.array(list(map(_locate, passages(examples), examples.labels, examples.column("answer_start"))))
        inside = (offsets[..., 1] > spans[:, :1]) & (offsets[..., 0] < spans[:, 1:])
        found = inside.any(axis=1) & (offsets[..., 1].max(axis=1) >= spans[:, 1])
        ends = np.stack([inside.argmax(axis=1), inside.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)], axis=1)
        chosen = scores.gather(1, torch.from_numpy(ends).to(self.device)[:, None])[:, 0]
        return -chosen.mean(dim=1) * torch.from_numpy(found).to(self.device)

    def predict(self, examples: Examples) -> tuple[list[str], None]:
        """Return each passage's best span of at most `LONGEST_ANSWER` tokens."""
        scores, offsets = self._scores(examples)
        starts, ends = scores.unbind(-1)
        padded = torch.nn.functional.pad(ends, (0, LONGEST_ANSWER - 1), value=2 * _MASKED_LOGIT)
        windows = padded.unfold(1, LONGEST_ANSWER, 1)
        best = (starts[..., None] + windows).flatten(1).argmax(dim=1).tolist()
        spans = (divmod(cell, LONGEST_ANSWER) for cell in best)
        return [
            passage[tokens[first, 0] : tokens[first + extra_tokens, 1]]
            for passage, tokens, (first, extra_tokens) in zip(passages(examples), offsets, spans, strict=True)
        ], None

    def _scores(self, examples: Examples) -> tuple[Tensor, np.ndarray]:
        logits, offsets = self.span_logits(examples)
        outside = torch.from_numpy(offsets < 0).to(self.device)
        return logits.masked_fill(outside, _MASKED_LOGIT).log_softmax(dim=1), offsets


def _locate(passage: str, answer: str, start: int | None) -> tuple[int, int]:
    """Return the answer's character range, or (-1, -1) if it is not there. The data's own `start` may be wrong."""
    if start is None or passage[start : start + len(answer)].lower() != answer.lower():
        start = passage.find(answer) if answer in passage else passage.lower().find(answer.lower())
    return (start, start + len(answer)) if start >= 0 else (-1, -1)


class SpanCnn(SpanExtractor):
    """A span extractor of residual convolutions over the passage, gated by the question's words."""

    examples_at_once = 64

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__()
        self._length = spec.options.max_tokens
        self.words = nn.Embedding(BUCKETS, _WIDTH, padding_idx=0)
        self.question = nn.Embedding(BUCKETS, _WIDTH, padding_idx=0)
        self.signs = nn.Linear(_FEATURES, _WIDTH)  # embeds `_features`; saved weights have this name
        self.blocks = nn.ModuleList(nn.Conv1d(_WIDTH, _WIDTH, 5, padding=2 * d, dilation=d) for d in _DILATIONS)
        self.head = nn.Linear(_WIDTH, 2)
        # At first most is learnt from the features, so the untrained embeddings must not outweigh them.
        with torch.no_grad():
            self.words.weight.mul_(0.2)
            self.question.weight.mul_(0.2)
            self.signs.weight.mul_(4)

    def span_logits(self, examples: Examples) -> SpanLogits:
        """Return each passage token's logits of starting and of ending the answer."""
        tokens = [list(islice(_TOKEN.finditer(passage), self._length)) for passage in passages(examples)]
        shape = (len(examples), max(1, *map(len, tokens)))
        words, features = np.zeros(shape, np.int64), np.zeros((*shape, _FEATURES), np.float32)
        offsets, questions = np.full((*shape, 2), -1), np.zeros((len(examples), _QUESTION_WORDS), np.int64)
        for row, (found, text) in enumerate(zip(tokens, examples.texts, strict=True)):
            question = _TOKEN.findall(text.lower())[:_QUESTION_WORDS]
            stems = {word[:_STEM] for word in question if word.isalnum()}
            questions[row, : len(question)] = [bucket(word) for word in question]
            if found:
                words[row, : len(found)] = [bucket(token[0].lower()) for token in found]
                features[row, : len(found)] = [_features(token[0], stems) for token in found]
                offsets[row, : len(found)] = [token.span() for token in found]
        ids, signs, question_ids = (torch.from_numpy(array).to(self.device) for array in (words, features, questions))
        real = (ids > 0)[:, None]
        states = (self.words(ids) + self.signs(signs)).transpose(1, 2) * real
        gate = 1 + self.question(question_ids).sum(dim=1).tanh()[..., None]
        for block in self.blocks:
            states = (states + block(states).relu() * gate) * real
        return SpanLogits(self.head(nn.functional.layer_norm(states.transpose(1, 2), [_WIDTH])), offsets)

    def truncated(self, examples: Examples) -> int:
        """Return how many passages have more than `max_tokens` tokens."""
        return sum(len(_TOKEN.findall(passage)) > self._length for passage in passages(examples))


def _features(word: str, stems: set[str]) -> tuple[bool, ...]:
    """Return a word's hand-made features: whether the question has its stem, and what the word looks like."""
    shared, short, digits = word.lower()[:_STEM] in stems, len(word) < 4, word.isdigit()
    looks = word[0].isupper(), digits, digits and len(word) == 4, short, not word.isalnum()
    return shared and not short, shared and short, *looks
