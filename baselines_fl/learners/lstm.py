"""LEAF's stacked LSTM for Sentiment140 (Caldas et al. 2018), on hashed words."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.learners.hashing import BUCKETS, hashed_words
from baselines_fl.learners.learner import Classifier
from leaf_data.examples import Examples

EMBEDDING, LAYERS = 64, 2


class LstmClassifier(Classifier):
    def __init__(self, classes: Sequence[str], max_tokens: int, hidden: int) -> None:
        super().__init__(classes)
        self._length = max_tokens
        self.embedding = nn.Embedding(BUCKETS, EMBEDDING, padding_idx=0)
        self.lstm = nn.LSTM(EMBEDDING, hidden, LAYERS, batch_first=True)
        self.head = nn.Linear(hidden, len(classes))

    def logits(self, examples: Examples) -> Tensor:
        # Padded on the left to one fixed length: the last state then follows the last word, in any batch.
        words = np.zeros((len(examples), self._length), np.int64)
        for row, text in zip(words, examples.texts, strict=True):
            kept = hashed_words(text)[: self._length]
            row[self._length - len(kept) :] = kept
        states, _ = self.lstm(self.embedding(torch.from_numpy(words).to(self.device)))
        return self.head(states[:, -1])

    def truncated(self, examples: Examples) -> int:
        return sum(len(hashed_words(text)) > self._length for text in examples.texts)
