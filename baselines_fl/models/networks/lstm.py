"""LEAF's stacked LSTMs (Caldas et al. 2018): a classifier as for Sentiment140, and a next-word model as for Reddit.

A vocabulary counted from users' text would show the server that text. So the classifier puts words into hash buckets,
and the next-word model takes a public vocabulary. A word outside it is never predicted, so it counts as wrong.
"""

import re
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Classifier, LayerTrace, Learner, ModelSpec
from leaf_data.examples import Examples
from silo_core.answers import words

BUCKETS = 10_000
TOKEN = re.compile(r"[\w']+|[^\w\s]")
EMBEDDING, LAYERS = 64, 2


@lru_cache(maxsize=2**16)
def bucket(word: str) -> int:
    """Return a word's hash bucket. No word gets bucket 0, which is padding."""
    return 1 + zlib.crc32(word.encode()) % (BUCKETS - 1)


class LstmClassifier(Classifier):
    """A text classifier: an embedding, two LSTM layers, and a linear head on the last state."""

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__(spec.classes)
        self._length, hidden = spec.options.max_tokens, spec.options.hidden
        self.embedding = nn.Embedding(BUCKETS, EMBEDDING, padding_idx=0)
        self.lstm = nn.LSTM(EMBEDDING, hidden, LAYERS, batch_first=True)
        self.head = nn.Linear(hidden, len(spec.classes))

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
            cell = gates.new_zeros(len(gates), hidden_weight.shape[1])
            unrolled = [cell]  # the hidden state before each word, and after the last
            for step in gates.unbind(1):
                parts = torch.addmm(step, unrolled[-1], hidden_weight.T).chunk(4, dim=1)
                input_gate, forget_gate, candidate, output_gate = (part.contiguous() for part in parts)
                cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
                unrolled.append(output_gate.sigmoid() * cell.tanh())
            states = torch.stack(unrolled, dim=1)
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
            kept = [bucket(word) for word in TOKEN.findall(text.lower())[: self._length]]
            row[self._length - len(kept) :] = kept
        return torch.from_numpy(words).to(self.device)

    def truncated(self, examples: Examples) -> int:
        """Return how many inputs have more than `max_tokens` tokens."""
        return sum(len(TOKEN.findall(text.lower())) > self._length for text in examples.texts)


_LOSS_DIVISOR = 32
"""A text's summed loss is divided by this constant, not by its length, so that every word weighs the same."""
# Tokenizers split these contractions, but `words` keeps them whole.
_CONTRACTIONS = """i'm i've i'd i'll it's that's there's he's she's what's here's let's who's you're you've you'll you'd
we're we've we'll they're they've they'll don't doesn't didn't can't won't isn't aren't wasn't weren't haven't hasn't
wouldn't couldn't shouldn't"""


def public_words(folder: Path, count: int) -> list[str]:
    """Return the first `count` whole words of a public tokenizer, which lists them roughly by frequency."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
    found = dict.fromkeys(_CONTRACTIONS.split())
    for token, _ in sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]):
        # A piece that would join the word before it is no word. Nor are the alphabets that tokenizers start with.
        before, _, text = tokenizer.convert_tokens_to_string(["a", token]).lower().partition(" ")
        if before == "a" and words(text) == [text] and (len(text) > 1 or text.isascii()):
            found[text] = None
    return list(found)[:count]


class NextWordLstm(Learner):
    """A word-level language model: an embedding, two LSTM layers, and a softmax over the vocabulary."""

    examples_at_once = 256

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__()
        self.vocabulary = vocabulary = public_words(folder, spec.options.words)
        self._length, self._max_words, hidden = spec.options.max_tokens, spec.options.text_words, spec.options.hidden
        self._numbers = {word: number for number, word in enumerate(vocabulary)}
        self._unknown = len(vocabulary)
        self.embedding = nn.Embedding(len(vocabulary) + 1, hidden)
        self.lstm = nn.LSTM(hidden, hidden, 2, batch_first=True)
        self.head = nn.Linear(hidden, len(vocabulary))
        # Zipf's law is public knowledge, and starting from it saves the first hundreds of rounds.
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias.copy_(-torch.arange(50, 50 + len(vocabulary)).log())

    def losses(self, examples: Examples) -> Tensor:
        """Return each text's loss. It is cut into windows of `max_tokens`, and every known word is a target."""
        texts = [words(text)[: self._max_words + 1] for text in examples.column("whole")]
        windows = [(n, at) for n, text in enumerate(texts) for at in range(0, max(1, len(text) - 1), self._length)]
        ids = self._ids([texts[n][at : at + self._length + 1] for n, at in windows])
        known = ids[:, 1:] != self._unknown
        logits = self.head(self._states(ids[:, :-1])[known])
        losses = nn.functional.cross_entropy(logits, ids[:, 1:][known], reduction="none")
        window_losses = losses.new_zeros(known.shape).masked_scatter(known, losses).sum(dim=1) / _LOSS_DIVISOR
        owners = torch.tensor([n for n, _ in windows], device=self.device)
        return losses.new_zeros(len(texts)).index_add(0, owners, window_losses)

    def predict(self, examples: Examples) -> tuple[list[str], None]:
        """Return the most likely word after each text."""
        texts = [words(text)[-self._length :] for text in examples.texts]
        last = self._states(self._ids(texts))[range(len(texts)), [max(0, len(text) - 1) for text in texts]]
        return [self.vocabulary[best] for best in self.head(last).argmax(dim=1).tolist()], None

    def truncated(self, examples: Examples) -> int:
        """Return how many inputs have more than `max_tokens` tokens."""
        return sum(len(words(text)) > self._length for text in examples.texts)

    def _ids(self, texts: list[list[str]]) -> Tensor:
        """Return the words' ids, padded on the right, where padding changes no earlier state."""
        width = max(2, *map(len, texts))
        rows = [[self._numbers.get(word, self._unknown) for word in text] for text in texts]
        return torch.tensor([row + [self._unknown] * (width - len(row)) for row in rows], device=self.device)

    def _states(self, ids: Tensor) -> Tensor:
        # The last word also reaches the head directly, which plain SGD learns from much sooner.
        embedded = self.embedding(ids)
        return self.lstm(embedded)[0] + embedded
