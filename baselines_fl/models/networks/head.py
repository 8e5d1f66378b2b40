"""A linear head on embeddings."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Classifier, LayerTrace, Learner, ModelSpec
from foundation_models.encoders.encoder import Vectors
from leaf_data.examples import Examples

# On unit vectors as they are, logits grow so slowly that the bias would do most of the learning.
SCALE = 10


def write_embeddings(parts: Iterable[tuple[np.ndarray, Vectors]], folder: Path) -> None:
    """Store embeddings in `folder`. Each part holds some examples' row numbers and their vectors."""
    rows = []
    with (folder / "vectors").open("wb") as file:
        for part_rows, vectors in parts:
            rows.append(part_rows)
            file.writelines(row.tobytes() for row in vectors)
    order = np.argsort(joined := np.concatenate(rows))
    np.save(folder / "rows.npy", np.stack([joined[order], order]))


class StoredEmbeddings:
    """The embeddings that `write_embeddings` stored. Only the vectors that are asked for are read from disk."""

    def __init__(self, folder: Path) -> None:
        self._rows, self._positions = np.load(folder / "rows.npy")
        self._vectors = np.asarray(np.memmap(folder / "vectors", np.float32, "r")).reshape(len(self._rows), -1)
        self.width = self._vectors.shape[1]

    def __call__(self, examples: Examples) -> Vectors:
        """Return these examples' embeddings."""
        rows = examples.table["row"].to_numpy()
        found = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
        if (self._rows[found] != rows).any():
            raise LookupError("an example has no stored embedding")
        return self._vectors[self._positions[found]]


class Head(Classifier):
    """A linear classifier on the embeddings that `embed` returns, of `width` numbers. Its weights start at zero.

    If `prompted`, each embedding ends with the classes' zero-shot scores, which are added to the logits. That is the
    same as starting from the output rows of the label words, and also suits labels of several tokens.
    """

    examples_at_once = 4096
    rate_factors: Sequence[float] = (1.0,)
    """For each copy of the classes' rows in `linear`, the multiple of the learning rate at which it trains."""

    def __init__(
        self, classes: Sequence[str], embed: Callable[[Examples], Vectors], width: int, prompted: bool = False
    ) -> None:
        super().__init__(classes)
        self.embed, self._prompted = embed, prompted
        self.linear = nn.Linear(width - prompted * len(classes), len(self.rate_factors) * len(classes))
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits for these examples."""
        inputs, offsets = self.inputs(examples)
        return self.linear(inputs) + offsets

    def traced(self, examples: Examples) -> tuple[Tensor, list[LayerTrace]]:
        """Return the losses and the linear layer's trace."""
        inputs, offsets = self.inputs(examples)
        logits = self.linear(inputs[:, None])
        trace = LayerTrace(logits, {"linear.weight": inputs[:, None]}, ("linear.bias",))
        return self.losses_of(logits[:, 0] + offsets, examples), [trace]

    def inputs(self, examples: Examples) -> tuple[Tensor, Tensor | float]:
        """Return the linear layer's inputs, and what is added to its outputs."""
        rows, width = torch.from_numpy(self.embed(examples)).to(self.device), self.linear.in_features
        return SCALE * rows[:, :width], rows[:, width:] if self._prompted else 0.0


class HeadsForRates(Head):
    """One untrained copy of a head for each multiple of the learning rate, as a single model, for tuning.

    Its loss is the sum of the copies' losses, each times its factor. Under plain gradient descent, each copy then
    trains as it would alone at that multiple of the rate.
    """

    def __init__(self, head: Head, factors: Sequence[float]) -> None:
        self.rate_factors, width = factors, head.linear.in_features + head._prompted * len(head.classes)
        super().__init__(head.classes, head.embed, width, head._prompted)
        self.kind, self.class_weights = head.kind, head.class_weights
        self.to(head.device)

    def losses(self, examples: Examples) -> Tensor:
        """Return each example's loss, summed over the copies."""
        inputs, offsets = self.inputs(examples)
        copies = zip(self.rate_factors, self.linear(inputs).chunk(len(self.rate_factors), dim=1), strict=True)
        return torch.stack([factor * self.losses_of(logits + offsets, examples) for factor, logits in copies]).sum(0)

    def copies(self, flat: Tensor) -> list[Tensor]:
        """Return the weights of each copy in a vector like `flat`, as those of a plain head."""
        weights, biases = (part.chunk(len(self.rate_factors)) for part in self.named(flat).values())
        return [torch.cat([weight.flatten(), bias]) for weight, bias in zip(weights, biases, strict=True)]


class RegressionHead(Head):
    """A head for ratings or several labels whose outputs are probabilities, as after ridge regression."""

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits of the outputs. They have no gradient."""
        outputs = super().logits(examples).detach().cpu().numpy()
        return torch.from_numpy(self.targets.regression_logits(outputs))


def build(spec: ModelSpec, folder: Path) -> Learner:
    """Return a head on the embeddings that `write_embeddings` stored in `folder`."""
    stored = StoredEmbeddings(folder)
    return Head(spec.classes, stored, stored.width, spec.options.prompted)
