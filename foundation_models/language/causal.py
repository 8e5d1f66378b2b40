"""Score and generate with a causal language model, in the fastest way that agrees with plain forward passes."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from foundation_models.architectures import last_states
from foundation_models.language.interface import Branches, Done, Scored, Tokens
from foundation_models.language.seq2seq import generate_padded
from foundation_models.language.tree import TreeRunner, size

_PROBE = [
    Branches((5, 9, 12, 7, 20), ((8,), (11, 6, 14), (11, 13))),
    Branches((5, 9, 12, 15), ((8,), (10, 6))),
]
"""Two requests of arbitrary tokens, on which the faster ways are tested when a model is loaded."""
_LABELS_AT_ONCE = 32


class CausalRunner:
    """Runs a causal model. It prefers `TreeRunner`, then one pass per prompt, then one pass per continuation."""

    def __init__(self, model: Any, window: int) -> None:
        self._model = model
        span = min(window, local_attention_span(model.config.get_text_config()) or window)
        self._tree = TreeRunner(model, span)
        with torch.inference_mode():
            expected = [score for request in _PROBE for score in _score_plain(model, request)]
            # Also score the requests one after the other, which tests the reuse of a cached prefix.
            together = self._agrees(lambda: [result.scores for result in self._tree.score(_PROBE)], expected)
            in_turn = self._agrees(lambda: [self._tree.score([request])[0].scores for request in _PROBE], expected)
            self.uses_tree = together and in_turn
            works = self._agrees(lambda: [_score_with_cache(model, request) for request in _PROBE], expected)
            self._score_one = _score_with_cache if works else _score_plain

    @torch.inference_mode()
    def score_with_states(self, requests: Sequence[Branches]) -> list[Scored]:
        """Return the log-probabilities of each request's continuations, and the model's state before them."""
        fitting = sorted(set(filter(self._fits_tree, requests)))
        results = dict(zip(fitting, self._tree.score(fitting), strict=True))
        return [results.get(request) or self._score_alone(request) for request in requests]

    def log_probabilities(self, requests: Sequence[Branches]) -> torch.Tensor:
        """Return the log-probabilities of all continuations in one vector, through which gradients can flow."""
        if all(map(self._fits_tree, requests)):
            return self._tree.log_probabilities(requests)
        return torch.stack([_plain_pass(self._model, context, tail) for context, tails in requests for tail in tails])

    def _fits_tree(self, request: Branches) -> bool:
        return self.uses_tree and size(request) <= self._tree.span

    def _score_alone(self, request: Branches) -> Scored:
        with last_states(self._model) as passes:
            scores = self._score_one(self._model, request)
        # The first pass has either the context's last position alone, or every position from the start.
        return Scored(scores, passes[0][: len(request.context)][-1])

    @torch.inference_mode()
    def generate(self, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
        """Return up to `most` greedily generated tokens for each context, stopping early when `done` says so."""
        numbers = sorted(range(len(contexts)), key=contexts.__getitem__)
        fitting = [n for n in numbers if self.uses_tree and len(contexts[n]) + most <= self._tree.span]
        others = sorted(set(numbers) - set(fitting))
        generated = self._tree.generate([contexts[n] for n in fitting], most, lambda at, new: done(fitting[at], new))
        remaining = [contexts[n] for n in others]
        generated += generate_padded(self._model, remaining, most, lambda at, new: done(others[at], new))
        return [tokens for _, tokens in sorted(zip(fitting + others, generated, strict=True))]

    def _agrees(self, score: Callable[[], list[list[float]]], expected: list[float]) -> bool:
        tolerance = 1e-3 if self._model.dtype == torch.float32 else 0.5
        try:
            return bool(np.allclose(np.concatenate(score()), expected, rtol=0, atol=tolerance))
        except Exception:  # an architecture can refuse a mask or a cache in any way it likes
            return False


def _score_plain(model: Any, request: Branches) -> list[float]:
    """Score with one full forward pass for each continuation. The other ways are checked against this one."""
    return [float(_plain_pass(model, request.context, tail)) for tail in request.tails]


def _plain_pass(model: Any, context: Tokens, tail: Tokens) -> torch.Tensor:
    logits = model(input_ids=torch.tensor([context + tail[:-1]], device=model.device)).logits
    return _log_probability(logits[0, -len(tail) :], tail)


def _score_with_cache(model: Any, request: Branches) -> list[float]:
    """Score with one pass over the context, then the longer continuations in batches on copies of its cache."""
    start = model(input_ids=torch.tensor([request.context], device=model.device), use_cache=True, logits_to_keep=1)
    scores = [float(_log_probability(start.logits[0, -1:], tail[:1])) for tail in request.tails]
    longer = [number for number, tail in enumerate(request.tails) if len(tail) > 1]
    for first in range(0, len(longer), _LABELS_AT_ONCE):
        tails = {number: request.tails[number] for number in longer[first : first + _LABELS_AT_ONCE]}
        width = max(map(len, tails.values()))
        cache = deepcopy(start.cache)
        cache.batch_repeat_interleave(len(tails))
        # Padding on the right needs no mask: nothing that is read comes after it.
        padded = [tail[:-1] + (0,) * (width - len(tail)) for tail in tails.values()]
        logits = model(input_ids=torch.tensor(padded, device=model.device), cache=cache).logits
        for row, (number, tail) in enumerate(tails.items()):
            scores[number] += float(_log_probability(logits[row, : len(tail) - 1], tail[1:]))
    return scores


def _log_probability(logits: torch.Tensor, tokens: Sequence[int]) -> torch.Tensor:
    return logits.float().log_softmax(-1)[range(len(tokens)), list(tokens)].sum()


def local_attention_span(config: Any) -> int | None:
    """Return how far the model's local attention reaches, if it has any.

    Local attention counts tokens in the order of the pass and ignores their positions, so a tree must fit within it.
    """
    if "local" in (getattr(config, "attention_layers", None) or ()):
        return int(config.window_size)
    return getattr(config, "sliding_window", None) or getattr(config, "attention_chunk_size", None)
