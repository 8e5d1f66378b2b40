"""Score and generate with a language model on PyTorch, in the fastest way that agrees with plain forward passes."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from foundation_models.language.interface import Branches, Done, Scored, Tokens
from foundation_models.language.tree import TreeRunner, last_states, size

_PROBE = [Branches((5, 9, 12, 7, 20), ((8,), (11, 6, 14), (11, 13))), Branches((5, 9, 12, 15), ((8,), (10, 6)))]
"""Two requests of arbitrary tokens, on which the faster ways are tested when a model is loaded."""
_LABELS_AT_ONCE, _DECODER_ROWS, _BATCH_TOKENS = 32, 64, 2048


class CausalRunner:
    """Runs a causal model. It prefers `TreeRunner`, then one pass per prompt, then one pass per continuation."""

    @torch.inference_mode()
    def __init__(self, model: Any, window: int) -> None:
        span = min(window, local_attention_span(model.config.get_text_config()) or window)
        self._model, self._tree = model, TreeRunner(model, span)
        expected = [float(_plain_pass(model, context, tail)) for context, tails in _PROBE for tail in tails]

        def agrees(score: Callable[[], list[list[float]]]) -> bool:
            tolerance = 1e-3 if model.dtype == torch.float32 else 0.5
            try:
                return bool(np.allclose(np.concatenate(score()), expected, rtol=0, atol=tolerance))
            except Exception:  # an architecture can refuse a mask or a cache in any way it likes
                return False

        together = agrees(lambda: [result.scores for result in self._tree.score(_PROBE)])
        # Scoring the requests one after the other tests the reuse of a cached prefix.
        self.uses_tree = agrees(lambda: [self._tree.score([request])[0].scores for request in _PROBE]) and together
        self._copies_cache = agrees(lambda: [_score_with_cache(model, request) for request in _PROBE])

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
            if self._copies_cache:
                scores = _score_with_cache(self._model, request)
            else:
                scores = [float(_plain_pass(self._model, request.context, tail)) for tail in request.tails]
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
        generated += _generate_padded(self._model, remaining, most, lambda at, new: done(others[at], new))
        return [tokens for _, tokens in sorted(zip(fitting + others, generated, strict=True))]


def _plain_pass(model: Any, context: Tokens, tail: Tokens) -> torch.Tensor:
    """Score one continuation by a full forward pass. The other ways are checked against this one."""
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


def batches(contexts: Sequence[Tokens]) -> list[list[int]]:
    """Return the contexts' indices, grouped into batches of similar length and a bounded number of tokens."""
    groups: list[list[int]] = []
    for index in sorted(range(len(contexts)), key=lambda n: -len(contexts[n])):
        if not groups or (len(groups[-1]) + 1) * len(contexts[groups[-1][0]]) > _BATCH_TOKENS:
            groups.append([])
        groups[-1].append(index)
    return groups


def _padded(model: Any, contexts: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    """Return a padded batch of inputs. A causal model continues from the last position, so it pads on the left."""
    side = "right" if model.config.is_encoder_decoder else "left"
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(context) for context in contexts], True, -1, side)
    return {"input_ids": ids.clamp(min=0).to(model.device), "attention_mask": (ids >= 0).long().to(model.device)}


def _generate_padded(model: Any, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
    """Return up to `most` greedily generated tokens for each context, until `done`, by transformers' own loop."""
    # A model's own settings may ask for sampling, beams or a penalty on repeats.
    start = model.generation_config.decoder_start_token_id
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0, decoder_start_token_id=start)
    generated: list[list[int]] = [[] for _ in contexts]
    finished = [False] * len(contexts)

    def record_step(indices: list[int], ids: torch.Tensor, scores: Any) -> torch.Tensor:
        for index, token in zip(indices, ids[:, -1].tolist(), strict=True):
            if not finished[index]:
                generated[index].append(token)
                finished[index] = done(index, generated[index])
        return torch.tensor([finished[index] for index in indices], device=ids.device)

    for indices in batches(contexts):
        inputs = _padded(model, [contexts[index] for index in indices])
        model.generate(**inputs, max_new_tokens=most, stopping_criteria=[partial(record_step, indices)])
    return generated


class Seq2SeqRunner:
    """Runs an encoder-decoder model, such as Flan-T5 or T0. Each prompt is encoded once for all of its labels."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @torch.inference_mode()
    def score(self, requests: Sequence[Branches]) -> list[list[float]]:
        """Return the log-probability of each continuation of each request."""
        scores = [[0.0] * len(request.tails) for request in requests]
        for indices in batches([request.context for request in requests]):
            inputs = _padded(self._model, [requests[index].context for index in indices])
            encoded = self._model.get_encoder()(**inputs).last_hidden_state
            # A row of the decoder is (prompt in the batch, tokens fed). Labels that differ only at the end share one.
            labels: dict[tuple[int, Tokens], list[int]] = {}
            for prompt, index in enumerate(indices):
                for label, tail in enumerate(requests[index].tails):
                    labels.setdefault((prompt, tail[:-1]), []).append(label)
            ordered = sorted(labels, key=lambda row: len(row[1]))
            for first in range(0, len(ordered), _DECODER_ROWS):
                rows = ordered[first : first + _DECODER_ROWS]
                for row, log_probs in zip(rows, self._decode(rows, encoded, inputs["attention_mask"]), strict=True):
                    index = indices[row[0]]
                    for label in labels[row]:
                        tail = requests[index].tails[label]
                        scores[index][label] = float(log_probs[range(len(tail)), list(tail)].sum())
        return scores

    @torch.inference_mode()
    def generate(self, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
        """Return up to `most` greedily generated tokens for each context, stopping early when `done` says so."""
        return _generate_padded(self._model, contexts, most, done)

    def _decode(self, rows: list[tuple[int, Tokens]], encoded: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        start = self._model.generation_config.decoder_start_token_id
        width = max(len(fed) for _, fed in rows)
        ids = torch.tensor([(start, *fed) + (0,) * (width - len(fed)) for _, fed in rows], device=encoded.device)
        prompts = [prompt for prompt, _ in rows]
        output = self._model(
            encoder_outputs=(encoded[prompts],), attention_mask=mask[prompts], decoder_input_ids=ids, use_cache=False
        )
        return output.logits.float().log_softmax(-1)
