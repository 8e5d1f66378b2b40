"""For whom a local method wins against FL (Arora and Ré 2022, section 5), and what chance would give."""

from dataclasses import dataclass

import numpy as np

from silo_core.metrics import Floats
from silo_core.seeds import generator

_CELLS, _LEAST_DRAWS, _MOST_DRAWS = 2_000_000, 4, 500


@dataclass(frozen=True)
class Incentives:
    """Each is the number of users who win, tie and lose with the local method."""

    seen: Floats
    if_equal: Floats
    """Expected if both methods were equally good for every user: each example's two scores swap by a coin."""
    if_alike: Floats
    """Expected if the gap were the same for all users: the examples' differences are dealt out anew."""


def count(differences: Floats, owners: np.ndarray, users: int) -> Incentives:
    def outcomes(values: Floats) -> Floats:
        sums = np.bincount(owners, values, users).round(9)
        return np.array([(sums > 0).sum(), (sums == 0).sum(), (sums < 0).sum()], float)

    random = generator(0, "incentives")
    draws = range(int(np.clip(_CELLS // len(differences), _LEAST_DRAWS, _MOST_DRAWS)))
    swapped = np.mean([outcomes(differences * random.choice([-1, 1], len(differences))) for _ in draws], axis=0)
    dealt = np.mean([outcomes(random.permutation(differences)) for _ in draws], axis=0)
    return Incentives(outcomes(differences), (swapped + swapped[::-1]) / 2, dealt)
