"""Who attacks, and what an attacker does to an update (Bagdasaryan et al. 2020; Blanchard et al. 2017)."""

import numpy as np
import torch
from torch import Tensor

from silo_core.seeds import generator

_RANDOM_SCALE = 10.0


def scale(attack: str, given: float | None, cohort_weight: float, attackers_weight: float) -> float:
    """By default, replacers are boosted until the mean is their own model plus the honest users' pull."""
    if given is not None:
        return given
    return {"random-update": _RANDOM_SCALE, "model-replacement": cohort_weight / attackers_weight}.get(attack, 1.0)


def forged(update: Tensor, attack: str, times: float, seed: int, round_number: int, user: str) -> Tensor:
    if attack != "random-update":
        return update * times
    noise = generator(seed, "attack", round_number, user).standard_normal(len(update), np.float32)
    direction = torch.from_numpy(noise).to(update.device)
    return direction * (times * update.norm() / direction.norm())
