"""A method's outcome: its predictions, and what it costs each user."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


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


COSTS = {
    "download_bytes": "bytes that the user's device receives, including models",
    "upload_bytes": "bytes that the device sends",
    "training_flops": "floating-point operations on the device for training",
    "inference_flops": "floating-point operations on the device for the user's test examples",
    "storage_bytes": "size of the models that the device stores",
    "memory_bytes": "peak memory on the device",
    "shared_bytes": "the part of the download and storage that is a frozen model, which other tasks can use too",
}
UserCosts = dict[str, list[float]]
"""For each name in `COSTS`, a list with one value per user."""


def user_costs(users: int, **costs: ArrayLike) -> UserCosts:
    """Return the cost table of so many users. A keyword gives one value for all, or one each. Other costs are 0."""
    return {name: np.broadcast_to(np.asarray(costs.get(name, 0), float), users).tolist() for name in COSTS}


def frozen_model_costs(file_bytes: int) -> dict[str, int]:
    """Return the keywords of `user_costs` for downloading and storing a frozen model of this size."""
    return {"download_bytes": file_bytes, "storage_bytes": file_bytes, "shared_bytes": file_bytes}


def added(first: UserCosts, second: UserCosts) -> UserCosts:
    """Return the sum of two cost tables. A cost that is missing from either one is unknown, and is left out."""
    return {name: np.add(first[name], second[name]).tolist() for name in first if name in second}


def larger(first: UserCosts, second: UserCosts) -> UserCosts:
    """Return the costs of two uses of one model: a device holds it once, and embeds each input once."""
    return {name: np.maximum(first[name], second[name]).tolist() for name in first if name in second}


def by_user(values: ArrayLike, sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return each user's sum of `values`, where the first `sizes[0]` belong to the first user, and so on."""
    return np.bincount(np.repeat(np.arange(len(sizes)), sizes), np.asarray(values, float), len(sizes))


@dataclass(frozen=True)
class Shape:
    """The sizes of a transformer that determine its computation and memory."""

    parameters: int
    reading: int
    """The number of weights in the matrices that each input token passes through."""
    attention: int
    """The number of layers times the width of their queries."""
    remembered: int = 0
    """How many numbers the key-value cache holds for each token."""
    head: int = 0
    """The number of weights in the projection onto the vocabulary."""
    decoding: int = 0
    """The number of weights in a separate decoder's matrices that each answer token passes through; else 0."""
    decoder_attention: int = 0
    """The number of layers of a separate decoder times the width of their queries; else 0."""

    def flops(self, tokens: ArrayLike, answer: ArrayLike = 0) -> np.ndarray:
        """Return the FLOPs of one forward pass over `tokens` input tokens and `answer` answer tokens.

        The projection onto the vocabulary is counted once for each answer token.
        """
        read, written = np.asarray(tokens, float), np.asarray(answer, float)
        decoder = 2 * self.decoding * written + 4 * self.decoder_attention * written * (written + read)
        if not self.decoding:  # a causal model passes the answer through the same layers as the input
            read = read + written
        return np.asarray(2 * self.reading * read + 4 * self.attention * read**2 + 2 * self.head * written + decoder)
