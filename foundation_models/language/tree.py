"""Score or continue many prompts in few forward passes, computing each shared prefix once.

The tokens of a pass form a prefix tree. An attention mask lets each token see only its ancestors, and its position is
its depth. The keys and values of the last prompt stay cached, so the next pass starts where it differs from that.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from foundation_models.language.interface import Branches, Done, Scored, Tokens, common_length

# Enough rows to keep the matrix units busy. More would only add masked attention between unrelated prompts.
_CPU_PASS_TOKENS, _ACCELERATOR_PASS_TOKENS = 256, 2048


@dataclass
class Tree:
    """The prefix tree of one forward pass. Nodes 0 to `len(prefix) - 1` are already cached; the others are new."""

    prefix: Tokens
    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    children: dict[tuple[int, int], int] = field(default_factory=dict)
    targets: list[tuple[int, int, int]] = field(default_factory=list)
    """What is read from the output: (a node, the token that should follow it, the index of the continuation)."""
    tail_counts: list[int] = field(default_factory=list)
    """The number of continuations of each request."""
    last_context: Tokens = ()
    last_nodes: list[int] = field(default_factory=list)

    def add(self, request: Branches) -> None:
        """Add a request's context and continuations, sharing nodes with earlier requests."""
        # The context's last token is computed even if cached, since its output is read.
        nodes = list(range(common_length(self.prefix, request.context[:-1])))
        for depth in range(len(nodes), len(request.context)):
            nodes.append(self._child(nodes[-1] if nodes else -1, request.context[depth], depth))
        for number, tail in enumerate(request.tails, sum(self.tail_counts)):
            node = nodes[-1]
            for step, token in enumerate(tail):
                self.targets.append((node, token, number))
                if step < len(tail) - 1:
                    node = self._child(node, token, len(nodes) + step)
        self.tail_counts.append(len(request.tails))
        self.last_context, self.last_nodes = request.context, nodes

    def visible(self) -> np.ndarray:
        """Return the attention mask: for each new node, which nodes are its ancestors or itself."""
        cached = len(self.prefix)
        mask = np.zeros((len(self.tokens), cached + len(self.tokens)), bool)
        for row, parent in enumerate(self.parents):
            if parent >= cached:
                mask[row] = mask[parent - cached]
            else:
                mask[row, : parent + 1] = True
            mask[row, cached + row] = True
        return mask

    def _child(self, parent: int, token: int, depth: int) -> int:
        if (parent, token) not in self.children:
            self.children[parent, token] = len(self.prefix) + len(self.tokens)
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(depth)
        return self.children[parent, token]


def size(request: Branches) -> int:
    """Return the largest number of nodes that a request can add to a tree."""
    return len(request.context) + sum(len(tail) - 1 for tail in request.tails)


@contextmanager
def last_states(model: Any) -> Iterator[list[np.ndarray]]:
    """Yield a list that gets, for each forward pass in the block, the first sequence's states before the logits."""
    passes: list[np.ndarray] = []
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0][0].detach().float().cpu().numpy())):
        yield passes


class TreeRunner:
    """Runs a causal model on prefix trees of at most `span` nodes: its window, or the reach of its local attention."""

    def __init__(self, model: Any, span: int) -> None:
        self._model, self.span = model, span
        self._pass_tokens = _CPU_PASS_TOKENS if model.device.type == "cpu" else _ACCELERATOR_PASS_TOKENS
        self._cached_tokens: Tokens = ()
        self._layers: list[tuple[torch.Tensor, torch.Tensor]] = []

    def score(self, requests: Sequence[Branches]) -> list[Scored]:
        """Return the scores of each request's continuations, with the state that they follow.

        It is fastest with similar prompts next to each other. Each request's `size` must be within `span`.
        """
        results = []
        for tree in self._trees(requests, self._pass_tokens, 0):
            nodes, tokens, numbers = np.array(tree.targets).T
            rows, row_of_target = np.unique(nodes - len(tree.prefix), return_inverse=True)
            with last_states(self._model) as passes:
                logits = self._first_pass(tree, rows)[0].float().log_softmax(-1)
            read = logits[self._tensor(row_of_target), self._tensor(tokens)].cpu().numpy()
            ends = np.cumsum(tree.tail_counts)
            scores = np.split(np.bincount(numbers, read), ends[:-1])
            # A request's first target is read at the last token of its context.
            states = passes[0][row_of_target[np.searchsorted(numbers, ends - tree.tail_counts)]]
            results += [Scored(own.tolist(), state) for own, state in zip(scores, states, strict=True)]
        return results

    def log_probabilities(self, requests: Sequence[Branches]) -> torch.Tensor:
        """Return the log-probabilities of all continuations in one vector, through which gradients can flow.

        Nothing is kept from one pass to the next, since the weights may change in between.
        """
        self._cached_tokens, parts = (), []
        for tree in self._trees(requests, 2 * self._pass_tokens, 0):
            nodes, tokens, numbers = np.array(tree.targets).T
            rows, row_of_target = np.unique(nodes, return_inverse=True)
            logits = self._forward(tree.tokens, tree.depths, tree.visible(), None, rows).float().log_softmax(-1)
            read = logits[self._tensor(row_of_target), self._tensor(tokens)]
            parts.append(read.new_zeros(sum(tree.tail_counts)).index_add(0, self._tensor(numbers), read))
        return torch.cat(parts)

    def generate(self, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
        """Return up to `most` greedily generated tokens for each context, stopping early when `done` says so."""
        generated: list[list[int]] = []
        # Each step reads all the weights for a few rows, so it pays to grow many branches at once.
        for tree in self._trees([Branches(context, ((0,),)) for context in contexts], 3 * self._pass_tokens, most):
            rows = np.array(tree.targets)[:, 0] - len(tree.prefix)
            logits, cache = self._first_pass(tree, rows)
            active = np.arange(len(rows)) + len(generated)
            visible = tree.visible()[rows]
            generated += [[] for _ in rows]
            while True:
                for number, token in zip(active, logits.argmax(-1).tolist(), strict=True):
                    generated[number].append(token)
                continuing = np.array([len(generated[n]) < most and not done(n, generated[n]) for n in active.tolist()])
                if not continuing.any():
                    break
                active = active[continuing]
                visible = np.hstack([visible[continuing], np.eye(len(active), dtype=bool)])
                depths = [len(contexts[n]) + len(generated[n]) - 1 for n in active]
                latest = [generated[n][-1] for n in active]
                logits = self._forward(latest, depths, visible, cache, np.arange(len(active)))
        return generated

    def _trees(self, requests: Sequence[Branches], full: int, growth: int) -> Iterator[Tree]:
        """Pack the requests into trees of about `full` new nodes, leaving `growth` nodes for each to generate.

        Each tree must be run before the next is requested, because that starts from its cached last prompt.
        """
        pending = deque(requests)
        while pending:
            first = pending.popleft()
            tree = Tree(first.context[: common_length(self._cached_tokens, first.context[:-1])])
            tree.add(first)
            while pending and len(tree.tokens) < full:
                nodes = len(tree.prefix) + len(tree.tokens) + size(pending[0])
                if nodes + growth * (len(tree.tail_counts) + 1) > self.span:
                    break
                tree.add(pending.popleft())
            yield tree

    def _first_pass(self, tree: Tree, rows: np.ndarray) -> tuple[torch.Tensor, Any]:
        """Run a tree, cache the keys and values of its last prompt, and return the logits of `rows` and the cache."""
        cache, cached = DynamicCache(), len(tree.prefix)
        for layer, (keys, values) in enumerate(self._layers if cached else []):
            cache.update(keys[:, :, :cached], values[:, :, :cached], layer)
        logits = self._forward(tree.tokens, tree.depths, tree.visible(), cache, rows)
        path = self._tensor(tree.last_nodes)
        self._layers = [(layer.keys[:, :, path], layer.values[:, :, path]) for layer in cache.layers]
        self._cached_tokens = tree.last_context
        return logits, cache

    def _forward(self, tokens: list[int], depths: list[int], visible: np.ndarray, cache: Any, rows: np.ndarray) -> Any:
        """Return the logits of `rows` only, since projecting onto the vocabulary is expensive."""
        dtype = self._model.dtype
        return self._model(
            input_ids=self._tensor([tokens]),
            position_ids=self._tensor([depths]),
            attention_mask=torch.where(self._tensor(visible), 0.0, torch.finfo(dtype).min).to(dtype)[None, None],
            cache=cache,
            use_cache=cache is not None,
            logits_to_keep=self._tensor(rows),
        ).logits[0]

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self._model.device)
