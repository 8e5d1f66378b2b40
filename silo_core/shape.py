"""A transformer's size, from which its FLOPs follow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Shape:
    """What a transformer's costs follow from. Matrices are counted in weights."""

    parameters: int
    reading: int
    """The matrices that each input token goes through."""
    attention: int
    """Layers times the width of their queries."""
    remembered: int = 0
    """The keys and values that are kept for a token."""
    head: int = 0
    """The projection onto the vocabulary."""
    decoding: int = 0
    """Of a separate decoder: the matrices that each answer token goes through."""
    decoder_attention: int = 0

    def flops(self, tokens: ArrayLike, answer: ArrayLike = 0) -> np.ndarray:
        """One plain pass over an input and an answer, with the vocabulary read once for each answer token."""
        read, written = np.asarray(tokens, float), np.asarray(answer, float)
        if self.decoding:
            own = 2 * self.decoding * written + 4 * self.decoder_attention * written * (written + read)
        else:
            own, read = 0 * written, read + written
        return np.asarray(2 * self.reading * read + 4 * self.attention * read**2 + 2 * self.head * written + own)
