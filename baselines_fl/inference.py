"""A trained model's predictions."""

import numpy as np
import torch
from numpy.typing import NDArray

from baselines_fl.learners.learner import Learner
from leaf_data.examples import Examples


@torch.no_grad()
def predict(learner: Learner, inputs: Examples) -> tuple[list[str], NDArray[np.floating] | None]:
    learner.eval()
    step = learner.examples_at_once
    parts = [learner.predict(inputs.slice(first, first + step)) for first in range(0, len(inputs), step)]
    scores = [part for _, part in parts if part is not None]
    return [answer for answers, _ in parts for answer in answers], np.concatenate(scores) if scores else None
