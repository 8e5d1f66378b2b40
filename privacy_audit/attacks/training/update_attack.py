"""The interface of an attack on a user's update, and the attacks that find a user's commonest label."""

from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from baselines_fl.methods.ridge import ClassSums, Statistic
from baselines_fl.models.learner import Classifier
from leaf_data.examples import Examples
from leaf_data.targets import Targets
from reports.store.audit import Leak, Recovered

Guess = TypeVar("Guess")
_PROBES = 2


class UpdateAttack(Generic[Guess]):
    """An attack by a server that follows the protocol, and reads what it receives."""

    def guess(self, start: Tensor, update: Tensor, examples: int) -> Guess:
        """Return what the server concludes. Of the user it knows only the number of examples."""
        raise NotImplementedError

    def score(self, guess: Guess, truth: Examples) -> dict[Leak, float]:
        """Return how right a guess is about these examples, from 0 to 1. A figure that does not apply is left out."""
        raise NotImplementedError

    def show(self, guess: Guess, truth: Examples, shown: Recovered) -> None:
        """Add to `shown` what the guess got of the first of these examples."""


class _LabelAttack(UpdateAttack[int]):
    """Guesses the number of a class."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets

    def score(self, guess: int, truth: Examples) -> dict[Leak, float]:
        """Return 1 if the user has no class more often than the guessed one."""
        counts = self._targets.matrix(truth.labels).sum(axis=0)
        return {"label": float(counts[guess] == counts.max())} if counts.any() else {}


class RisenClass(_LabelAttack):
    """Guesses the class whose output bias rose most (Zhao et al. 2020, iDLG).

    For a model without such a bias, as with LoRA, it is the class whose logit rose most on some of the `public` inputs.
    """

    def __init__(self, learner: Classifier, public: Examples) -> None:
        super().__init__(learner.targets)
        self._learner, self._probes, shape = learner, public.slice(0, _PROBES), (len(learner.classes),)
        biases = [name for name, value in learner.weights().items() if name.endswith("bias") and value.shape == shape]
        self._bias = biases[-1] if biases else None
        self._start, self._logits_at_start = torch.empty(0), torch.empty(0)
        self.is_possible = bool(self._bias or self._probes)

    @torch.no_grad()
    def guess(self, start: Tensor, update: Tensor, examples: int) -> int:
        """Return the class that the update favours most."""
        if self._bias:
            return int(self._learner.named(update)[self._bias].argmax())
        if start is not self._start:  # a round's users all start from the same weights
            self._start, self._logits_at_start = start, self._logits(start)
        return int((self._logits(start + update) - self._logits_at_start).mean(dim=0).argmax())

    def _logits(self, weights: Tensor) -> Tensor:
        self._learner.eval().load_flat(weights)
        return self._learner.logits(self._probes)


class LargestColumn(_LabelAttack):
    """For ridge regression. A class's column of z yᵀ is the sum of the user's embeddings of that class."""

    def __init__(self, targets: Targets, statistic: Statistic | ClassSums) -> None:
        super().__init__(targets)
        self._statistic = statistic

    def guess(self, start: Tensor, update: Tensor, examples: int) -> int:
        """Return the class with the longest column."""
        return int(np.linalg.norm(self._statistic.parts(update.double().numpy())[1], axis=0).argmax())
