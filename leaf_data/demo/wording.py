"""Lists of phrases for the generators."""

from collections.abc import Sequence

import numpy as np


def phrases(listed: str) -> list[str]:
    """The phrases between the bars."""
    return [phrase.strip() for phrase in listed.split("|")]


def pick(random: np.random.Generator, choices: Sequence[str]) -> str:
    return str(choices[int(random.integers(len(choices)))])
