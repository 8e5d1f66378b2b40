"""`Outcome`, which a method returns."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Outcome:
    """A method's predictions, with its costs and anything else that is stored with them.

    A list of predictions or prompts has an entry for each test example, in the order in which the method got them.
    """

    predictions: list[str]
    label_scores: NDArray[np.floating] | None = None
    """Log-probabilities, a column for each class."""
    _: KW_ONLY
    prompts: list[list[str]] | None = None
    """Every prompt that went into an answer, the deciding one last."""
    before: list[str] | None = None
    """The predictions of the shared model, if users went on to adapt it."""
    triggered: list[str] | None = None
    """The predictions for the inputs with an attacker's trigger, which should give `details["attack_target"]`."""
    client_updates: int | None = None
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Short phrases on how the result was made. They are stored, and the report shows them beside the method."""
    user_costs: dict[str, list[float]] = field(default_factory=dict)
    """For each kind of cost, what each scored user paid."""
    details: dict[str, Any] = field(default_factory=dict)
    cached: bool = False
    """Whether stored embeddings or answers saved some of the work."""
