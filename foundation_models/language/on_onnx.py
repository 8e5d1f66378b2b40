"""Score with a causal language model on ONNX Runtime.

A prompt is computed in pieces, each of which hands its keys and values to the next. The instruction, the last tokens
and the labels are in float32, since rounding there would move the scores most. The demonstrations and the input are in
8 bits. Rounding magnifies differences in the last digit, so where the pieces end follows from the prompt alone, and
only pieces of the same shape share an 8-bit batch. No prompt can then move another's scores more than in float32.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor, nn
from transformers import AttentionInterface

from foundation_models.converted.conversion import FLOAT32, Converted, Recipe, on_all_cores
from foundation_models.converted.public_texts import CALIBRATION, CHECKS
from foundation_models.language.interface import Branches, Scored, Tokens
from foundation_models.language.tree import Tree

MOST_DIVERGENCE = 0.005
"""In 8 bits: the mean Kullback-Leibler divergence of the next token from PyTorch's, in nats."""

_LAST_TOKENS = 3
_LEAST_IN_8_BITS = 6
"""Fewer tokens than this are not worth a pass of their own."""
_PASS_TOKENS, _JOB_TOKENS = 256, 2048
"""About how many new tokens a pass computes, and for how many a core holds keys and values at once."""
_HIDDEN = np.float32(-1e30)


class Prompt(NamedTuple):
    """A request, with the numbers of its first tokens that end its instruction and its demonstrations."""

    request: Branches
    ends: tuple[int, int]

    @property
    def cuts(self) -> tuple[int, int, int]:
        """Where the instruction, the demonstrations and the piece of the input that is in 8 bits end."""
        last = max(0, len(self.request.context) - _LAST_TOKENS)
        first, second = (min(end, last) for end in self.ends)
        return first, second, last if last - second >= _LEAST_IN_8_BITS else second


class OnnxRunner:
    """Runs a converted causal model. `past_shape` is that of its keys and values for one prompt of no tokens."""

    def __init__(self, model: Converted, past_shape: Sequence[int]) -> None:
        self.model, self._no_past = model, np.zeros(past_shape, np.float32)
        self._exact, self._fast = model.graph(FLOAT32), model.graph(model.precision)
        self._instruction = lru_cache(8)(lambda tokens: self._extended(self._exact, [self._no_past], [tokens])[0])

    def score_with_states(self, prompts: Sequence[Prompt]) -> list[Scored]:
        """Return the scores of each prompt's continuations, with the state that they follow."""

        def order(prompt: Prompt) -> tuple[Any, ...]:
            start = prompt.request.context[: prompt.cuts[1]]
            return len(start), start, len(prompt.request.context), prompt

        jobs = list(_jobs(sorted(set(prompts), key=order)))
        results = {one: own for done in on_all_cores(self._scored, jobs) for one, own in done.items()}
        return [results[prompt] for prompt in prompts]

    def _scored(self, job: list[Prompt]) -> dict[Prompt, Scored]:
        pasts = {tokens: self._instruction(tokens) for tokens in {one.request.context[: one.cuts[0]] for one in job}}
        for piece in range(2):
            by_shape = defaultdict(set)
            for prompt in job:
                start, end = list(pairwise(prompt.cuts))[piece]
                if end > start:
                    by_shape[prompt.cuts[: piece + 2]].add(prompt.request.context[:end])
            for (*_, start, end), alike in by_shape.items():
                ordered, batches = sorted(alike), -(-len(alike) * (end - start) // _PASS_TOKENS)
                for batch in filter(None, (ordered[first::batches] for first in range(batches))):
                    before, new = [pasts[one[:start]] for one in batch], [one[start:] for one in batch]
                    pasts |= zip(batch, self._extended(self._fast, before, new), strict=True)
        trees = [Tree(prompt.request.context[: prompt.cuts[-1]]) for prompt in job]
        for tree, prompt in zip(trees, job, strict=True):
            tree.add(prompt.request)
        return dict(zip(job, self._last_pass(trees, [pasts[tree.prefix] for tree in trees]), strict=True))

    def _extended(self, graph: Callable[..., Any], pasts: list[np.ndarray], tokens: list[Tokens]) -> list[np.ndarray]:
        """Return each prompt's keys and values after these further tokens. All have the same lengths."""
        known, count = pasts[0].shape[3], len(tokens[0])
        if not count:
            return pasts
        past, mask = np.concatenate(pasts, axis=1), np.triu(np.full((1, 1, count, known + count), _HIDDEN), known + 1)
        depths, rows = np.arange(known, known + count)[None], np.zeros(1, np.int64)
        new = graph(tokens=np.array(tokens, np.int64), depths=depths, mask=mask, rows=rows, past=past)[-1]
        return np.split(np.concatenate([past, new], axis=3), len(tokens), axis=1)

    def _last_pass(self, trees: list[Tree], pasts: list[np.ndarray]) -> list[Scored]:
        """Return the scores at the trees' targets, from one padded batch in float32."""
        known, count = (
            max(map(len, parts)) for parts in zip(*((one.prefix, one.tokens) for one in trees), strict=True)
        )
        layers, _, heads, _, width = self._no_past.shape
        past = np.zeros((layers, len(trees), heads, known, width), np.float32)
        tokens, depths = np.zeros((2, len(trees), count), np.int64)
        mask, targets = np.full((len(trees), 1, count, known + count), _HIDDEN), []
        for row, tree in enumerate(trees):
            cached, new, visible = len(tree.prefix), len(tree.tokens), tree.visible()
            past[:, row, :, :cached], tokens[row, :new], depths[row, :new] = pasts[row][:, 0], tree.tokens, tree.depths
            mask[row, 0, :new, np.r_[:cached, known : known + new]] = np.where(visible, 0, _HIDDEN).T
            targets.append(np.array(tree.targets) + np.array([row * count - cached, 0, 0]))
        rows = np.unique(np.concatenate(targets)[:, 0])
        scores, states, _ = self._exact(tokens=tokens, depths=depths, mask=mask, rows=rows, past=past)
        results = []
        for nodes, wanted, numbers in (own.T for own in targets):
            places = np.searchsorted(rows, nodes)
            results.append(Scored(np.bincount(numbers, scores[places, wanted]).tolist(), states[places[0]]))
        return results


def _jobs(prompts: list[Prompt]) -> Iterator[list[Prompt]]:
    """Yield runs of prompts that one core computes together."""
    job: list[Prompt] = []
    last = 0
    for prompt in prompts:
        context, tails = prompt.request
        own = len(context) - prompt.cuts[-1] + len({tail[:step] for tail in tails for step in range(1, len(tail))})
        if job and (len(job) * len(context) > _JOB_TOKENS or last + own > _PASS_TOKENS):
            yield job
            job, last = [], 0
        job.append(prompt)
        last += own
    if job:
        yield job


class _Pass(nn.Module):
    """A forward pass as plain tensors. `past` has the keys and then the values of each layer.

    It returns the next token's log-probabilities and the states at `rows`, which count through the whole batch, and the
    new tokens' keys and values.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, depths: Tensor, mask: Tensor, rows: Tensor, past: Tensor) -> tuple[Tensor, ...]:
        new: list[Tensor] = []

        def attention(layer: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **more: Any) -> tuple[Any, None]:
            keys, values = (torch.cat([past[len(new) + n], own], dim=2) for n, own in enumerate([key, value]))
            new.extend([key, value])
            # Heads that share keys are multiplied together, so that the keys are not copied for each.
            heads, shared, width = int(query.shape[1]), int(key.shape[1]), int(query.shape[3])
            grouped = (
                query.reshape(batch, shared, -1, width) @ keys.transpose(2, 3) * (more.get("scaling") or width**-0.5)
            )
            masks.setdefault(heads // shared, mask.repeat(1, 1, heads // shared, 1))
            outputs = (grouped + masks[heads // shared]).softmax(-1) @ values
            return outputs.reshape(batch, heads, -1, width).transpose(1, 2), None

        batch, masks = tokens.shape[0], dict[int, Tensor]()
        AttentionInterface.register("silobench", attention)
        self.model.config._attn_implementation = "silobench"
        try:
            outputs = self.model.base_model(tokens, attention_mask=mask, position_ids=depths, use_cache=False)
        finally:
            AttentionInterface.register("silobench", None)
        states = outputs.last_hidden_state.flatten(0, 1)[rows]
        return self.model.get_output_embeddings()(states).log_softmax(-1), states, torch.stack(new)


def past_shape(config: Any) -> list[int]:
    """Return the shape of a model's keys and values for one prompt of no tokens."""
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return [2 * config.num_hidden_layers, 1, getattr(config, "num_key_value_heads", None) or heads, 0, width]


@torch.no_grad()
def recipe(model: Any, encode: Callable[[Sequence[str]], list[Tokens]]) -> Recipe:
    """Return how to convert a causal model. `encode` gives the tokens of prompts."""
    shape, tokens = (
        past_shape(model.config),
        torch.tensor(encode([CALIBRATION]))[:, : model.config.max_position_embeddings],
    )
    count, expected = (
        tokens.shape[1],
        [model(torch.tensor([own]), logits_to_keep=1).logits[0, -1] for own in encode(CHECKS)],
    )
    likeliest = torch.stack(expected).topk(20).indices.unique()
    example = {
        "tokens": tokens,
        "depths": torch.arange(count)[None],
        "mask": torch.cat([torch.ones(count, 2), torch.ones(count, count).triu(1)], dim=1)[None, None] * float(_HIDDEN),
        "rows": torch.arange(2),
        "past": torch.zeros([*shape[:3], 2, shape[4]]),
    }

    def found(converted: Converted, texts: Sequence[str]) -> np.ndarray:
        tails = tuple((token,) for token in likeliest.tolist())
        prompts = [Prompt(Branches(own, tails), (2, 2)) for own in encode(texts)]
        return np.array([one.scores for one in OnnxRunner(converted, shape).score_with_states(prompts)])

    def divergence(first: np.ndarray, second: np.ndarray) -> float:
        first, second = (log_softmax(scores.astype(float), axis=1) for scores in (first, second))
        return float((np.exp(first) * (first - second)).sum(axis=1).mean())

    outputs, scores = ["log_probabilities", "states", "new"], torch.stack(expected)[:, likeliest].numpy()
    return Recipe(_Pass(model), example, outputs, outputs[-1:], scores, found, divergence, MOST_DIVERGENCE)
