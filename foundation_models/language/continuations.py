"""The join between a prompt and its labels, and between labels that begin alike."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from silo_core.errors import MethodError

Tokens = tuple[int, ...]
Done = Callable[[int, list[int]], bool]
"""Whether the prompt of this number has been answered by these new tokens."""
_SMALLEST_SHARE = 1e-7  # what float32 can still tell from nothing, beside 1


class Branches(NamedTuple):
    """A request in tokens: what all its continuations follow, and the tokens of each."""

    context: Tokens
    tails: tuple[Tokens, ...]


def common_length(first: Sequence[Hashable], second: Sequence[Hashable]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))


def join(prompt: Sequence[Hashable], wholes: Sequence[Sequence[Hashable]]) -> int:
    """Where the prompt's own tokens end in those of each prompt-plus-continuation.

    A token can span the join. The place then moves back, for all continuations alike, so that each keeps
    at least one token and their scores stay comparable.
    """
    place = min(min(common_length(prompt, whole), len(whole) - 1) for whole in wholes)
    if place < 1:
        raise MethodError("a prompt is empty, so there is nothing for a label to follow")
    return place


def branch(prompt: Sequence[int], wholes: Sequence[Sequence[int]]) -> Branches:
    place = join(prompt, wholes)
    return Branches(tuple(prompt[:place]), tuple(tuple(whole[place:]) for whole in wholes))


def exclusive(scores: Sequence[float], tails: Sequence[Sequence[Hashable]]) -> list[float]:
    """Take from each label the probability of the longer labels that begin with it.

    `politics` is always likelier than `politics guns`, which could otherwise never win.
    """
    result = list(scores)
    by_start: dict[Hashable, list[int]] = {}
    for label in sorted(range(len(tails)), key=lambda place: -len(tails[place])):
        tail, alike = tails[label], by_start.setdefault(tails[label][0], [])
        if any(tails[other] == tail for other in alike):
            result[label] = -math.inf  # another spelling with the same tokens has this probability already
            continue
        longer = [other for other in alike if len(tails[other]) > len(tail) and tails[other][: len(tail)] == tail]
        if longer and scores[label] > -math.inf:
            taken = sum(math.exp(result[other] - scores[label]) for other in longer)
            result[label] += math.log(max(1 - taken, _SMALLEST_SHARE))
        alike.append(label)
    return result
