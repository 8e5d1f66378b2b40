"""What training needs of a model."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from leaf_data.examples import Examples

Weights = dict[str, Tensor]


class Learner(nn.Module):
    examples_at_once = 512
    """How many examples fit in one pass."""

    def losses(self, examples: Examples) -> Tensor:
        """A loss for each example, which must not depend on the others."""
        raise NotImplementedError

    def predict(self, examples: Examples) -> tuple[list[str], NDArray[np.floating] | None]:
        """A prediction for each example and, for classes, their log-probabilities."""
        raise NotImplementedError

    def truncated(self, examples: Examples) -> int:
        """How many of the inputs are too long to be read whole."""
        return 0

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def weights(self) -> Weights:
        """What is exchanged, not copied: parameters and running statistics."""
        return {name: value for name, value in self.state_dict().items() if value.is_floating_point()}

    def load(self, weights: Mapping[str, Tensor]) -> None:
        for name, value in self.weights().items():
            value.copy_(weights[name])


class Classifier(Learner):
    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = list(classes)
        self._numbers = {name: number for number, name in enumerate(classes)}
        self.class_weights: list[float] | None = None

    def logits(self, examples: Examples) -> Tensor:
        raise NotImplementedError

    def losses(self, examples: Examples) -> Tensor:
        targets = torch.tensor([self._numbers[label] for label in examples.labels], device=self.device)
        weights = None if self.class_weights is None else torch.tensor(self.class_weights, device=self.device)
        return nn.functional.cross_entropy(self.logits(examples), targets, weights, reduction="none")

    def predict(self, examples: Examples) -> tuple[list[str], NDArray[np.floating] | None]:
        scores = self.logits(examples).float().log_softmax(-1).cpu().numpy()
        return [self.classes[best] for best in scores.argmax(axis=1)], scores
