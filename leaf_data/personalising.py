"""The loop in which each user makes a shared model their own, on their device, and then predicts with it.

A way to personalise is a function `for_user(history)` that returns a function `predict(inputs)`. Both see one user's
data only. What the shared model or an encoder says about that data is computed for all users at once, which is faster.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap
from leaf_data.targets import Targets
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.metrics import Floats
from silo_core.outcome import UserCosts, by_user
from silo_core.runtime.progress import progress
from silo_core.storage.checkpoints import Checkpoint

if TYPE_CHECKING:
    from foundation_models.encoders.encoder import Encoder


@dataclass(frozen=True)
class OwnData:
    """One user's labelled examples, which are their history, or the inputs that they want predictions for."""

    user: str
    examples: Examples
    targets: Targets
    prior: Floats | None
    """The classes' shares that the shared model's scores assume."""
    _rows: slice = field(repr=False)
    _all_scores: Callable[[], Floats] = field(repr=False)
    _all_vectors: np.ndarray | None = field(repr=False)

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def classes(self) -> Floats:
        """For a history, a row for each example, with 1 in the column of each class that it has."""
        return self.targets.matrix(self.examples.labels)

    @property
    def scores(self) -> Floats:
        """The shared model's log-probabilities, with a row for each example and a column for each class."""
        return self._all_scores()[self._rows] if len(self) else np.zeros((0, len(self.targets.classes)))

    @property
    def vectors(self) -> np.ndarray:
        """The frozen encoder's unit vector for each example."""
        if self._all_vectors is None:
            raise MethodError("it reads vectors, so its option encoder must name a model")
        return self._all_vectors[self._rows]


Predict = Callable[[OwnData], Any]
"""One user's model: a function from their inputs to what it predicts, as arrays and plain values."""


def each_user(
    access: Access,
    for_user: Callable[[OwnData], Predict],
    most: Cap,
    context: Context,
    *,
    embed: Callable[[Examples, str], np.ndarray] | None = None,
    score: Callable[[Access | None], Floats] = lambda access: np.zeros((0, 0)),
    prior: Floats | None = None,
) -> list[Any]:
    """Return `for_user(history)(inputs)` for each scored user, with `most` examples as their history.

    `embed` is an encoder's. `score` gives the shared model's scores for the test inputs of an `Access`, and with None
    for those of this one. After an interruption, the loop resumes from its checkpoint.
    """
    own = tests = None
    if embed:
        own, tests = embed(access.train_inputs(most), "own examples"), embed(access.test_inputs(), "test inputs")
        own = own.reshape(-1, tests.shape[1])  # gives it a width even if nobody has a training example
    own_scores, test_scores = cache(lambda: score(access.histories_as_inputs(most))), cache(lambda: score(None))
    checkpoint = Checkpoint(context.checkpoints, "users")
    done, own_rows, test_rows = checkpoint.load() or [], slice(0), slice(0)
    with progress(f"{context.name}: own models", len(access.scored), "users") as advance:
        for number, silo in enumerate(access.silos(most)):
            own_rows = slice(own_rows.stop, own_rows.stop + len(silo.train))
            test_rows = slice(test_rows.stop, test_rows.stop + len(silo.test))
            if number == len(done):
                predict = for_user(OwnData(silo.user, silo.train, access.targets, prior, own_rows, own_scores, own))
                inputs = OwnData(silo.user, silo.test, access.targets, prior, test_rows, test_scores, tests)
                done.append(predict(inputs))
                checkpoint.offer(lambda: done)
            advance(1)
    return done


def encoder_costs(access: Access, encoder: "Encoder", own: Cap | None = None) -> UserCosts:
    """Return each user's costs of embedding their test inputs, and up to `own` of their training examples.

    The training examples are embedded once, which counts as training. Class descriptions cost nothing, since a device
    receives them already embedded.
    """
    training = 0 if own is None else by_user(encoder.flops(access.train_inputs(own)), access.train_sizes(own))
    return encoder.costs(training, by_user(encoder.flops(access.test_inputs()), access.test_sizes))
