"""Score many continuations of many prompts in few passes, computing each shared prefix once.

The tokens of a pass form a tree. A mask lets each token see only its ancestors, and its position is its
depth. The keys and values along the last prompt are kept, so the next pass starts where it differs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from foundation_models.language.continuations import Branches, Tokens, common_length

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


class TreeScorer:
    """`span` is how far apart two tokens of a pass may lie: the model's window, or its local attention's."""

    def __init__(self, model: Any, span: int) -> None:
        self._model, self.span = model, span
        self._kept: Tokens = ()
        self._layers: list[tuple[torch.Tensor, torch.Tensor]] = []

    def score(self, requests: Sequence[Branches]) -> list[list[float]]:
        """Quickest with like prompts next to each other. Each request's `size` must be within `span`."""
        full = _PASS_TOKENS.get(self._model.device.type, _ACCELERATOR_PASS_TOKENS)
        scores: list[list[float]] = []
        tree = None
        for request in requests:
            if tree and (len(tree.tokens) >= full or len(tree.kept) + len(tree.tokens) + size(request) > self.span):
                scores += self._run(tree)
                tree = None
            if tree is None:
                tree = _Tree(self._kept[: min(common_length(self._kept, request.context), len(request.context) - 1)])
            tree.add(request)
        return scores + (self._run(tree) if tree else [])

    def _run(self, tree: _Tree) -> list[list[float]]:
        model, old = self._model, len(tree.kept)

        def tensor(values: Any) -> torch.Tensor:
            return torch.as_tensor(values, device=model.device)

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(self._layers if old else []):
            cache.update(keys[:, :, :old], values[:, :, :old], layer)
        mask = torch.where(tensor(tree.visible()), 0.0, torch.finfo(model.dtype).min).to(model.dtype)
        nodes, tokens, numbers = np.array(tree.reads).T
        rows, row_of_read = np.unique(nodes - old, return_inverse=True)
        logits = model(
            input_ids=tensor([tree.tokens]),
            position_ids=tensor([tree.depths]),
            attention_mask=mask[None, None],
            cache=cache,
            use_cache=True,
            logits_to_keep=tensor(rows),
        ).logits[0]
        path = tensor(tree.last_nodes)
        self._layers = [(layer.keys[:, :, path], layer.values[:, :, path]) for layer in cache.layers]
        self._kept = tree.last_context
        read = logits.float().log_softmax(-1)[tensor(row_of_read), tensor(tokens)].cpu().numpy()
        return [part.tolist() for part in np.split(np.bincount(numbers, read), np.cumsum(tree.widths)[:-1])]
