"""A linear head on stored embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.learners.learner import Classifier
from leaf_data.examples import Examples

# On unit vectors as they are, logits grow so slowly that the bias would do most of the learning.
_SCALE = 10


def write_embeddings(rows: np.ndarray, vectors: np.ndarray, folder: Path) -> None:
    order = np.argsort(rows)
    np.save(folder / "rows.npy", rows[order])
    np.save(folder / "vectors.npy", vectors[order])


class Head(Classifier):
    examples_at_once = 4096

    def __init__(self, classes: Sequence[str], folder: Path) -> None:
        super().__init__(classes)
        self._rows, self._vectors = np.load(folder / "rows.npy"), np.load(folder / "vectors.npy", mmap_mode="r")
        self.linear = nn.Linear(self._vectors.shape[1], len(classes))
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def logits(self, examples: Examples) -> Tensor:
        vectors = self._vectors[np.searchsorted(self._rows, examples.table["row"].to_numpy())]
        return self.linear(_SCALE * torch.from_numpy(vectors).to(self.device))
