"""What a method hands back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Outcome:
    """Each list has an entry for each test example, in the order in which the method got them."""

    predictions: list[str]
    label_scores: NDArray[np.floating] | None = None
    """Log-probabilities, a column for each class."""
    prompts: list[list[str]] | None = None
    """Every prompt that went into an answer, the deciding one last."""
    curve: dict[int, list[str]] = field(default_factory=dict)
    """The predictions after some rounds of training. The runner scores them: methods see no test label."""
    client_updates: int | None = None
    user_costs: dict[str, list[float]] = field(default_factory=dict)
    """For each kind of cost, what each scored user paid."""
    details: dict[str, Any] = field(default_factory=dict)
    cached: bool = False
    """Whether stored embeddings or answers saved some of the work."""
