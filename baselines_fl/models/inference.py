"""A trained model's predictions."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from baselines_fl.models.learner import Learner
from leaf_data.examples import Examples

Answers = tuple[list[str], NDArray[np.floating] | None]
"""Predictions and, for classes, log-probabilities."""


@torch.no_grad()
def predict(learner: Learner, inputs: Examples) -> Answers:
    """Return the learner's predictions for these inputs, computed in chunks that fit in memory."""
    learner.eval()
    return joined([learner.predict(part) for part in inputs.chunks(learner.examples_at_once)])


def joined(parts: Sequence[Answers]) -> Answers:
    """Return the answers for several parts of the inputs as one."""
    scores = [part for _, part in parts if part is not None]
    return [answer for answers, _ in parts for answer in answers], np.concatenate(scores) if scores else None
