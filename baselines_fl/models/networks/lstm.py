"""LEAF's stacked LSTM for Sentiment140 (Caldas et al. 2018), on hashed words.

Words go into hash buckets, since a vocabulary counted from users' text would show the server that text.
"""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Classifier, LayerTrace, Learner
from baselines_fl.models.spec import ModelSpec
from leaf_data.examples import Examples

BUCKETS = 10_000
TOKEN = re.compile(r"[\w']+|[^\w\s]")
EMBEDDING, LAYERS = 64, 2


@lru_cache(maxsize=2**16)
def bucket(word: str) -> int:
    """Return a word's hash bucket. No word gets bucket 0, which is padding."""
    return 1 + zlib.crc32(word.encode()) % (BUCKETS - 1)


def hashed_words(text: str) -> list[int]:
    """Return the bucket of each word and punctuation mark of a text, ignoring case."""
    return [bucket(word) for word in TOKEN.findall(text.lower())]


class LstmClassifier(Classifier):
    """A text classifier: an embedding, two LSTM layers, and a linear head on the last state."""

    def __init__(self, classes: Sequence[str], max_tokens: int, hidden: int) -> None:
        super().__init__(classes)
        self._length = max_tokens
        self.embedding = nn.Embedding(BUCKETS, EMBEDDING, padding_idx=0)
        self.lstm = nn.LSTM(EMBEDDING, hidden, LAYERS, batch_first=True)
        self.head = nn.Linear(hidden, len(classes))

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits for these examples."""
        states, _ = self.lstm(self.embedding(self.words(examples)))
        return self.head(states[:, -1])

    def traced(self, examples: Examples) -> tuple[Tensor, list[LayerTrace]]:
        """Return the losses and each layer's trace. `nn.LSTM` hides its gates, so the recurrence is computed here."""
        words = self.words(examples)
        inputs = self.embedding(words)
        traces = [LayerTrace(inputs, {"embedding.weight": words})]
        for layer in range(LAYERS):
            names = [f"lstm.{name}_l{layer}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
            input_weight, hidden_weight, *biases = (self.get_parameter(name).detach() for name in names)
            gates = nn.functional.linear(inputs, input_weight, biases[0] + biases[1])
            states = _unrolled(gates, hidden_weight)
            traces.append(LayerTrace(gates, {names[0]: inputs, names[1]: states[:, :-1]}, tuple(names[2:])))
            inputs = states[:, 1:]
        logits = self.head(inputs[:, -1:])
        traces.append(LayerTrace(logits, {"head.weight": inputs[:, -1:]}, ("head.bias",)))
        return self.losses_of(logits[:, 0], examples), traces

    def words(self, examples: Examples) -> Tensor:
        """Return the texts as hashed words, in a tensor of shape (examples, `max_tokens`)."""
        # Padded on the left to one fixed length: the last state then follows the last word, in any batch.
        words = np.zeros((len(examples), self._length), np.int64)
        for row, text in zip(words, examples.texts, strict=True):
            kept = hashed_words(text)[: self._length]
            row[self._length - len(kept) :] = kept
        return torch.from_numpy(words).to(self.device)

    def truncated(self, examples: Examples) -> int:
        """Return how many inputs have more than `max_tokens` tokens."""
        return sum(len(hashed_words(text)) > self._length for text in examples.texts)


def _unrolled(gates: Tensor, hidden_weight: Tensor) -> Tensor:
    """Return a layer's hidden state before each word and after the last. `gates` is the inputs' part of the gates."""
    cell = gates.new_zeros(len(gates), hidden_weight.shape[1])
    states = [cell]
    for step in gates.unbind(1):
        parts = torch.addmm(step, states[-1], hidden_weight.T).chunk(4, dim=1)
        input_gate, forget_gate, candidate, output_gate = (part.contiguous() for part in parts)
        cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
        states.append(output_gate.sigmoid() * cell.tanh())
    return torch.stack(states, dim=1)


def build(spec: ModelSpec, folder: Path) -> Learner:
    """Return an untrained LSTM classifier."""
    return LstmClassifier(spec.classes, spec.options.max_tokens, spec.options.hidden)
