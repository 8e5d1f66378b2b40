"""Defences that change a model's output probabilities (He et al. 2022, section 5). Ties go to the first class."""

import numpy as np
from scipy.special import expit, logit, softmax

from silo_core.metrics import Floats

NONE, NASTY = "none", "nasty-teacher"
_EPSILON, _BETA, _GAMMA = 1e-5, 0.5, 0.2


def apply(name: str, probabilities: Floats, random: np.random.Generator) -> Floats:
    """Return the probabilities as the defence `name`, such as "soften-0.5", changes them.

    "none" and "nasty-teacher" change nothing: a nasty teacher is a retrained model, not a change to its outputs.
    """
    kind, _, number = name.rpartition("-")
    if kind == "noise":
        return perturb(probabilities, random.normal(0, float(number), probabilities.shape))
    if kind == "soften" and float(number):  # the number is a temperature of the softmax
        with np.errstate(divide="ignore"):
            changed = softmax(np.log(probabilities) / float(number), axis=1)
    elif kind in {"top", "soften"}:  # keep the highest probabilities; at the temperature 0, only one
        ranks = np.argsort(np.argsort(-probabilities, axis=1, kind="stable"), axis=1)
        changed = _normalised(np.where(ranks < max(1, float(number)), probabilities, 0))
    elif name == "reverse-sigmoid":  # raise unlikely classes most, so that many outputs look alike (Lee et al. 2019)
        changed = _normalised(probabilities - _BETA * (expit(_GAMMA * logit(probabilities)) - 0.5))
    elif name == "most-least":  # the most likely class gets just over 0.5, and the least likely the rest
        rows, changed = np.arange(len(probabilities)), np.zeros_like(probabilities)
        # A tie for least likely goes to the last class, so that the two differ even if all classes are equal.
        changed[rows, -1 - probabilities[:, ::-1].argmin(axis=1)] = 0.5 - _EPSILON
        changed[rows, probabilities.argmax(axis=1)] = 0.5 + _EPSILON
    else:
        return probabilities
    return _keep_top_class(probabilities, changed)


def perturb(probabilities: Floats, noise: Floats) -> Floats:
    """Add noise, clip at 0 and normalise. This is the only defence here that may change the top class."""
    noisy = probabilities + noise
    one_hot = np.eye(noisy.shape[1])[noisy.argmax(axis=1)]
    return _normalised(np.where(noisy.max(axis=1, keepdims=True) > 0, noisy.clip(min=0), one_hot))


def _normalised(values: Floats) -> Floats:
    return values / values.sum(axis=1, keepdims=True)


def _keep_top_class(original: Floats, changed: Floats) -> Floats:
    """Restore each row's original top class, by swapping it with the new one and raising it enough to win a tie."""
    rows = np.flatnonzero(changed.argmax(axis=1) != original.argmax(axis=1))
    right, wrong = original[rows].argmax(axis=1), changed[rows].argmax(axis=1)
    changed[rows, right], changed[rows, wrong] = np.nextafter(changed[rows, wrong], 1), changed[rows, right]
    return changed
