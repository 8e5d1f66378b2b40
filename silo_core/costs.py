"""What a method costs each of its users."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

COSTS = {
    "download_bytes": "what the user's device receives, the models included",
    "upload_bytes": "what it sends",
    "training_flops": "its arithmetic for training",
    "inference_flops": "its arithmetic for the user's test examples",
    "storage_bytes": "the models that it keeps",
    "memory_bytes": "what it holds at once",
    "shared_bytes": "the part of the download and the storage that is a frozen model, and so serves other tasks too",
}
UserCosts = dict[str, list[float]]


def user_costs(users: int, **costs: ArrayLike) -> UserCosts:
    """Each cost is one number for all, or a number for each user. Those not named are 0."""
    return {name: np.broadcast_to(np.asarray(costs.get(name, 0), float), users).tolist() for name in COSTS}


def added(first: UserCosts, second: UserCosts) -> UserCosts:
    """A cost that one of them does not know stays unknown."""
    return {name: np.add(first[name], second[name]).tolist() for name in first if name in second}


def by_user(values: ArrayLike, sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """The sums of values that stand user after user, so many for each."""
    return np.bincount(np.repeat(np.arange(len(sizes)), sizes), np.asarray(values, float), len(sizes))
