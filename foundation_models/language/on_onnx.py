"""Score with a causal language model on ONNX Runtime.

A prompt is computed in pieces, each of which hands its keys and values to the next. The instruction, the last tokens
and the labels are in float32, since rounding there would move the scores most. The demonstrations and the input are in
8 bits. Rounding magnifies differences in the last digit. So where a piece ends, and to which size its attention is
padded in 8 bits, follows from its own prompt alone. No prompt can then move another's scores more than in float32.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor, nn
from transformers import AttentionInterface

from foundation_models.converted.conversion import CALIBRATION, CHECKS, FLOAT32, Converted, Recipe, on_all_cores
from foundation_models.language.interface import Branches, Scored, Tokens
from foundation_models.language.tree import Tree

MOST_DIVERGENCE = 0.005
"""In 8 bits: the mean Kullback-Leibler divergence of the next token from PyTorch's, in nats."""

_LAST_TOKENS = 4
_LEAST_IN_8_BITS = 5
"""Fewer tokens than this are not worth a pass of their own."""
_PASS_TOKENS, _JOB_TOKENS = 224, 1024
"""About how many new tokens a pass computes, and for how many a core holds keys and values at once."""
_ATTENTION = "silobench"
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


class _Piece(NamedTuple):
    """Some tokens of a forward pass, after a prefix whose keys and values are known."""

    past: list[np.ndarray]
    """The keys and values of the earlier pieces."""
    tokens: Sequence[int]
    depths: Sequence[int]
    visible: np.ndarray
    """For each token, which of the prefix's tokens and of its own it sees."""


class OnnxRunner:
    """Runs a converted causal model. `past_shape` is that of its keys and values for one prompt of no tokens."""

    def __init__(self, model: Converted, past_shape: Sequence[int]) -> None:
        self._past_shape, self._exact, self._fast = past_shape, model.graph(FLOAT32), model.graph(model.precision)
        self._instruction = lru_cache(8)(self._computed_alone)

    def score_with_states(self, prompts: Sequence[Prompt]) -> list[Scored]:
        """Return the scores of each prompt's continuations, with the state that they follow."""

        def order(prompt: Prompt) -> tuple[Any, ...]:
            start = prompt.request.context[: prompt.cuts[1]]
            return len(start), start, len(prompt.request.context), prompt

        jobs = _jobs(sorted(set(prompts), key=order))
        results = {one: own for done in on_all_cores(self._scored, jobs) for one, own in done.items()}
        return [results[prompt] for prompt in prompts]

    def _computed_alone(self, tokens: Tokens) -> list[np.ndarray]:
        return self._forward(self._exact, [_following([], tokens, 0)], 0, len(tokens))[-1:] if tokens else []

    def _scored(self, job: list[Prompt]) -> dict[Prompt, Scored]:
        pasts = {tokens: self._instruction(tokens) for tokens in {one.request.context[: one.cuts[0]] for one in job}}
        for number in range(2):
            by_size: dict[tuple[int, int], dict[Tokens, _Piece]] = defaultdict(dict)
            for prompt in job:
                start, end = prompt.cuts[number : number + 2]
                if end > start:
                    tokens, size = prompt.request.context[:end], (_padded(start), _padded(end - start))
                    by_size[size][tokens] = _following(pasts[tokens[:start]], tokens, start)
            for size, pieces in by_size.items():
                alike, batches = list(pieces), -(-sum(len(one.tokens) for one in pieces.values()) // _PASS_TOKENS)
                for batch in filter(None, (alike[first::batches] for first in range(batches))):
                    new = self._forward(self._fast, [pieces[tokens] for tokens in batch], *size)[-1]
                    parts = np.split(new, np.cumsum([len(pieces[tokens].tokens) for tokens in batch]), axis=3)
                    pasts |= {tokens: [*pieces[tokens].past, own] for tokens, own in zip(batch, parts, strict=False)}
        return self._last_pass(job, pasts)

    def _last_pass(self, job: list[Prompt], pasts: dict[Tokens, list[np.ndarray]]) -> dict[Prompt, Scored]:
        """Return the scores from one pass in float32, with a prefix tree for the prompts that share each past."""
        trees: dict[Tokens, Tree] = {}
        read = {}
        for prompt in job:
            prefix = prompt.request.context[: prompt.cuts[-1]]
            tree = trees.setdefault(prefix, Tree(prefix))
            first = len(tree.targets)
            tree.add(prompt.request)
            read[prompt] = prefix, np.array(tree.targets[first:]) - tree.targets[first][2] * np.array([0, 0, 1])
        pieces = [_Piece(pasts[prefix], tree.tokens, tree.depths, tree.visible()) for prefix, tree in trees.items()]
        starts = dict(zip(trees, np.cumsum([0, *(len(piece.tokens) for piece in pieces)]), strict=False))
        own_rows = {prompt: own[:, 0] + starts[prefix] - len(prefix) for prompt, (prefix, own) in read.items()}
        rows, longest = np.unique(np.concatenate(list(own_rows.values()))), max(len(one.tokens) for one in pieces)
        scores, states, _ = self._forward(self._exact, pieces, max(map(len, trees)), longest, rows)
        results = {}
        for prompt, (_, targets) in read.items():
            places = np.searchsorted(rows, own_rows[prompt])
            sums = np.bincount(targets[:, 2], scores[places, targets[:, 1]])
            results[prompt] = Scored(sums.tolist(), states[places[0]])
        return results

    def _forward(self, graph: Any, pieces: list[_Piece], known: int, count: int, rows: Any = (0,)) -> list[np.ndarray]:
        """Return what `_Pass` does. In the attention each piece is padded to `known` earlier and `count` new tokens."""
        layers, _, heads, _, width = self._past_shape
        past = np.zeros((layers, len(pieces), heads, known, width), np.float32)
        mask, is_token = np.full((len(pieces), 1, count, known + count), _HIDDEN), np.zeros((len(pieces), count), bool)
        for row, piece in enumerate(pieces):
            new = len(piece.tokens)
            cached, is_token[row, :new] = piece.visible.shape[1] - new, True
            if piece.past:
                np.concatenate(piece.past, axis=3, out=past[:, row : row + 1, :, :cached])
            mask[row, 0, :new, np.r_[:cached, known : known + new]] = np.where(piece.visible, 0, _HIDDEN).T
        integers = {
            "tokens": [[token for piece in pieces for token in piece.tokens]],
            "depths": [[depth for piece in pieces for depth in piece.depths]],
            "spread": is_token.cumsum().reshape(is_token.shape) - 1,
            "places": np.flatnonzero(is_token),
            "rows": rows,
        }
        return list(graph(**{name: np.array(own, np.int64) for name, own in integers.items()}, mask=mask, past=past))


def _following(past: list[np.ndarray], tokens: Tokens, start: int) -> _Piece:
    """Return the piece of these tokens from `start` on."""
    end = len(tokens)
    return _Piece(past, tokens[start:], range(start, end), np.tri(end - start, end, start, bool))


def _padded(length: int) -> int:
    """Return one of few lengths, so that many pieces have the same."""
    return next((size for size in (16, 32) if length <= size), -(-length // 64) * 64)


def _jobs(prompts: list[Prompt]) -> Iterator[list[Prompt]]:
    """Yield runs of prompts that one core computes together."""
    job: list[Prompt] = []
    pasts, last = set[Tokens](), 0
    for prompt in prompts:
        context, tails = prompt.request
        own = len(context) - prompt.cuts[-1] + len({tail[:step] for tail in tails for step in range(1, len(tail))})
        if job and (len(pasts) * len(context) > _JOB_TOKENS or last + own > _PASS_TOKENS):
            yield job
            job, pasts, last = [], set(), 0
        job.append(prompt)
        pasts.add(context[: prompt.cuts[-1]])
        last += own
    if job:
        yield job


class _Pass(nn.Module):
    """A forward pass over the tokens of several pieces, one after the other, as plain tensors.

    Only the attention is padded. `spread` has a row for each piece, with the numbers of its tokens, and `places` says
    where each token is in that. `past` has the keys and then the values of each layer. The outputs are the next token's
    log-probabilities and the states at the tokens `rows`, and the keys and values of all tokens.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        tokens, depths, spread, places, rows, mask, past = inputs
        config, new = self.model.config.get_text_config(), list[Tensor]()
        heads, (_, _, shared, _, width) = config.num_attention_heads, past_shape(config)
        # Heads that share keys are multiplied together, so that the keys are not copied for each.
        mask = mask.repeat(1, 1, heads // shared, 1)

        def attention(layer: Any, *parts: Tensor, scaling: float | None = None, **unused: Any) -> tuple[Tensor, None]:
            queries, keys, values = (part[0][:, spread].transpose(0, 1) for part in parts[:3])
            keys, values = (torch.cat([past[len(new) + n], own], dim=2) for n, own in enumerate([keys, values]))
            new.extend(parts[1:3])
            scores = queries.reshape(pieces, shared, -1, width) @ keys.transpose(2, 3) * (scaling or width**-0.5)
            outputs = ((scores + mask).softmax(-1) @ values).reshape(pieces, heads, -1, width).transpose(1, 2)
            return outputs.reshape(1, -1, heads, width)[:, places], None

        pieces, self.model.config._attn_implementation = spread.shape[0], _ATTENTION
        AttentionInterface.register(_ATTENTION, attention)
        try:
            outputs = self.model.base_model(tokens, attention_mask=mask, position_ids=depths, use_cache=False)
        finally:  # the function would keep this model in memory
            AttentionInterface.register(_ATTENTION, None)
        states = outputs.last_hidden_state[0, rows]
        return self.model.get_output_embeddings()(states).log_softmax(-1), states, torch.stack(new)


def past_shape(config: Any) -> list[int]:
    """Return the shape of a model's keys and values for one prompt of no tokens."""
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return [2 * config.num_hidden_layers, 1, getattr(config, "num_key_value_heads", None) or heads, 0, width]


@torch.no_grad()
def recipe(model: Any, encode: Callable[[Sequence[str]], list[Tokens]]) -> Recipe:
    """Return how to convert a causal model. `encode` gives the tokens of prompts."""
    config = model.config.get_text_config()
    shape, tokens = past_shape(config), torch.tensor(encode([CALIBRATION]))[:, : config.max_position_embeddings]
    expected = torch.stack([model(torch.tensor([own]), logits_to_keep=1).logits[0, -1] for own in encode(CHECKS)])
    count, likeliest = tokens.shape[1], expected.topk(20).indices.unique()
    example = {
        "tokens": tokens,
        "depths": torch.arange(count)[None],
        "spread": torch.arange(count)[None],
        "places": torch.arange(count),
        "rows": torch.arange(2),
        "mask": torch.cat([torch.ones(count, 2), torch.ones(count, count).triu(1)], dim=1)[None, None] * float(_HIDDEN),
        "past": torch.zeros([*shape[:3], 2, shape[4]]),
    }

    def found(converted: Converted, texts: Sequence[str]) -> np.ndarray:
        tails = tuple((token,) for token in likeliest.tolist())
        prompts = [Prompt(Branches(own, tails), (2, 2)) for own in encode(texts)]
        return np.array([one.scores for one in OnnxRunner(converted, shape).score_with_states(prompts)])

    def divergence(first: np.ndarray, second: np.ndarray) -> float:
        first, second = (log_softmax(scores.astype(float), axis=1) for scores in (first, second))
        return float((np.exp(first) * (first - second)).sum(axis=1).mean())

    outputs, scores = ["log_probabilities", "states", "new"], expected[:, likeliest].numpy()
    return Recipe(_Pass(model), example, outputs, outputs[-1:], scores, found, divergence, MOST_DIVERGENCE, False)
