"""LEAF's stacked LSTM for Reddit (Caldas et al. 2018), on a public vocabulary.

A word outside the vocabulary is never predicted, so it counts as wrong.
"""

from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Learner
from baselines_fl.models.spec import ModelSpec
from leaf_data.examples import Examples
from silo_core.metrics.answers import words

_LOSS_DIVISOR = 32
"""A text's summed loss is divided by this constant, not by its length, so that every word weighs the same."""
_MAX_UNKNOWN = 1 / 3
"""A vocabulary that lacks a larger share of the words in the texts is worth a warning."""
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


def vocabulary_warnings(vocabulary: list[str], texts: list[str]) -> list[str]:
    """Return a warning if the vocabulary lacks many of the texts' words, as it does for another language."""
    known, used = set(vocabulary), Counter(word for text in texts for word in words(text))
    unknown = sum(count for word, count in used.items() if word not in known)
    if unknown <= _MAX_UNKNOWN * used.total():
        return []
    return [
        f"{unknown / used.total():.0%} of the words in the test inputs are not in its vocabulary, and it can neither "
        "read nor predict such words, so raise words, or set vocabulary to a model for their language"
    ]


class NextWordLstm(Learner):
    """A word-level language model: an embedding, two LSTM layers, and a softmax over the vocabulary."""

    examples_at_once = 256

    def __init__(self, vocabulary: list[str], max_tokens: int, text_words: int, hidden: int) -> None:
        super().__init__()
        self._vocabulary, self._length, self._max_words = vocabulary, max_tokens, text_words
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
        windows = [
            (n, start) for n, text in enumerate(texts) for start in range(0, max(1, len(text) - 1), self._length)
        ]
        ids = self._ids([texts[n][start : start + self._length + 1] for n, start in windows])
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
        return [self._vocabulary[best] for best in self.head(last).argmax(dim=1).tolist()], None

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


def build(spec: ModelSpec, folder: Path) -> Learner:
    """Return an untrained next-word LSTM, with the vocabulary of the tokenizer in `folder`."""
    options = spec.options
    return NextWordLstm(public_words(folder, options.words), options.max_tokens, options.text_words, options.hidden)
