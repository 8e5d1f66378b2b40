"""Score or continue many prompts in few passes, computing each shared prefix once.

The tokens of a pass form a tree. A mask lets each token see only its ancestors, and its position is its
depth. The keys and values along the last prompt are kept, so the next pass starts where it differs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from foundation_models.language.continuations import Branches, Done, Tokens, common_length

# Enough rows to keep the matrix units busy. More would only add attention between strangers.
_PASS_TOKENS = {"cpu": 256}
_ACCELERATOR_PASS_TOKENS = 2048


@dataclass
class _Tree:
    """Nodes below `len(kept)` are the kept path; the others are new."""

    kept: Tokens
    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    children: dict[tuple[int, int], int] = field(default_factory=dict)
    reads: list[tuple[int, int, int]] = field(default_factory=list)
    """(node, the token that should follow it, the number of the continuation)"""
    widths: list[int] = field(default_factory=list)
    last_context: Tokens = ()
    last_nodes: list[int] = field(default_factory=list)

    def add(self, request: Branches) -> None:
        # The context's last token is computed even if kept, since its output is read.
        shared = min(common_length(self.kept, request.context), len(request.context) - 1)
        nodes = list(range(shared))
        for depth in range(shared, len(request.context)):
            nodes.append(self._child(nodes[-1] if nodes else -1, request.context[depth], depth))
        for number, tail in enumerate(request.tails, sum(self.widths)):
            node = nodes[-1]
            for step, token in enumerate(tail):
                self.reads.append((node, token, number))
                if step < len(tail) - 1:
                    node = self._child(node, token, len(nodes) + step)
        self.widths.append(len(request.tails))
        self.last_context, self.last_nodes = request.context, nodes

    def visible(self) -> np.ndarray:
        old = len(self.kept)
        mask = np.zeros((len(self.tokens), old + len(self.tokens)), bool)
        for row, parent in enumerate(self.parents):
            if parent >= old:
                mask[row] = mask[parent - old]
            else:
                mask[row, : parent + 1] = True
            mask[row, old + row] = True
        return mask

    def _child(self, parent: int, token: int, depth: int) -> int:
        if (parent, token) not in self.children:
            self.children[parent, token] = len(self.kept) + len(self.tokens)
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(depth)
        return self.children[parent, token]


def size(request: Branches) -> int:
    """The most nodes that a request can add."""
    return len(request.context) + sum(len(tail) - 1 for tail in request.tails)


class TreeRunner:
    """`span` is how far apart two tokens of a pass may lie: the model's window, or its local attention's."""

    def __init__(self, model: Any, span: int) -> None:
        self._model, self.span = model, span
        self._pass_tokens = _PASS_TOKENS.get(model.device.type, _ACCELERATOR_PASS_TOKENS)
        self._kept: Tokens = ()
        self._layers: list[tuple[torch.Tensor, torch.Tensor]] = []

    def score(self, requests: Sequence[Branches]) -> list[list[float]]:
        """Quickest with like prompts next to each other. Each request's `size` must be within `span`."""
        scores = []
        for tree in self._trees(requests, self._pass_tokens, 0):
            nodes, tokens, numbers = np.array(tree.reads).T
            rows, row_of_read = np.unique(nodes - len(tree.kept), return_inverse=True)
            logits = self._first_pass(tree, rows)[0].float().log_softmax(-1)
            read = logits[self._tensor(row_of_read), self._tensor(tokens)].cpu().numpy()
            scores += [part.tolist() for part in np.split(np.bincount(numbers, read), np.cumsum(tree.widths)[:-1])]
        return scores

    def generate(self, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
        """Grow a branch from each context by its likeliest tokens, until `done(its number, its tokens)`."""
        grown: list[list[int]] = []
        # Each step reads all the weights for a few rows, so it pays to grow many branches at once.
        for tree in self._trees([Branches(context, ((0,),)) for context in contexts], 3 * self._pass_tokens, most):
            rows = np.array(tree.reads)[:, 0] - len(tree.kept)
            logits, cache = self._first_pass(tree, rows)
            live, visible = np.arange(len(rows)) + len(grown), tree.visible()[rows]
            grown += [[] for _ in rows]
            while True:
                for number, token in zip(live, logits.argmax(-1).tolist(), strict=True):
                    grown[number].append(token)
                going = np.array([len(grown[n]) < most and not done(n, grown[n]) for n in live.tolist()])
                if not going.any():
                    break
                live, visible = live[going], np.hstack([visible[going], np.eye(going.sum(), dtype=bool)])
                depths = [len(contexts[n]) + len(grown[n]) - 1 for n in live]
                logits = self._forward([grown[n][-1] for n in live], depths, visible, cache, np.arange(len(live)))
        return grown

    def _trees(self, requests: Sequence[Branches], full: int, growth: int) -> Iterator[_Tree]:
        """Each tree must have been run before the next is asked for, which starts from its last prompt."""
        tree = None
        for request in requests:
            if tree is not None:
                nodes = len(tree.kept) + len(tree.tokens) + size(request) + growth * (len(tree.widths) + 1)
                if len(tree.tokens) >= full or nodes > self.span:
                    yield tree
                    tree = None
            if tree is None:
                tree = _Tree(self._kept[: min(common_length(self._kept, request.context), len(request.context) - 1)])
            tree.add(request)
        if tree is not None:
            yield tree

    def _first_pass(self, tree: _Tree, rows: np.ndarray) -> tuple[torch.Tensor, Any]:
        cache, old = DynamicCache(), len(tree.kept)
        for layer, (keys, values) in enumerate(self._layers if old else []):
            cache.update(keys[:, :, :old], values[:, :, :old], layer)
        logits = self._forward(tree.tokens, tree.depths, tree.visible(), cache, rows)
        path = self._tensor(tree.last_nodes)
        self._layers = [(layer.keys[:, :, path], layer.values[:, :, path]) for layer in cache.layers]
        self._kept = tree.last_context
        return logits, cache

    def _forward(self, tokens: list[int], depths: list[int], visible: np.ndarray, cache: Any, rows: np.ndarray) -> Any:
        """Logits only for `rows`, since projecting onto the vocabulary is dear."""
        dtype = self._model.dtype
        return self._model(
            input_ids=self._tensor([tokens]),
            position_ids=self._tensor([depths]),
            attention_mask=torch.where(self._tensor(visible), 0.0, torch.finfo(dtype).min).to(dtype)[None, None],
            cache=cache,
            use_cache=True,
            logits_to_keep=self._tensor(rows),
        ).logits[0]

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self._model.device)
