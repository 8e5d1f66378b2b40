"""Compress an update: keep its largest values (Aji and Heafield 2017), in few bits (Alistarh et al. 2017).

The bytes made here are what a client sends, so their length is the size of the upload.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BUCKET = 1024
"""How many values share one scale in quantisation."""


@dataclass(frozen=True)
class Codec:
    """The encoding of an update of `size` values: the largest `top_k` share of them, in `bits` bits each."""

    size: int
    top_k: float | None = None
    bits: int | None = None

    @property
    def kept(self) -> int:
        """How many values are sent."""
        return self.size if self.top_k is None else max(1, round(self.top_k * self.size))

    def encode(self, update: NDArray[np.float32], random: np.random.Generator) -> bytes:
        """Return the positions of the kept values, unless all are kept, followed by those values."""
        positions, count = b"", self.kept
        if count < self.size:
            sizes = np.abs(update)
            nonzero = sizes[sizes > 0]  # an embedding's update is mostly zeros, which would slow the selection
            threshold = np.partition(nonzero, -count)[-count] if len(nonzero) >= count else 0
            chosen = sizes > threshold
            chosen[np.flatnonzero(sizes == threshold)[: count - chosen.sum()]] = True  # of equal values, the first
            # Send a bit for each value, or an index for each kept one, whichever is shorter.
            places = np.packbits(chosen) if self.size < 32 * count else np.flatnonzero(chosen).astype("<u4")
            positions, update = places.tobytes(), update[chosen]
        return positions + (_quantised(update, self.bits, random) if self.bits else update.astype("<f4").tobytes())

    def decode(self, payload: bytes) -> NDArray[np.float32]:
        """Return the update that `encode` made these bytes of, with zeros for the values left out."""
        chosen: np.ndarray | slice
        if self.kept == self.size:
            split, chosen = 0, slice(None)
        elif self.size < 32 * self.kept:
            split = math.ceil(self.size / 8)
            chosen = np.unpackbits(np.frombuffer(payload[:split], np.uint8), count=self.size).view(bool)
        else:
            split, chosen = 4 * self.kept, np.frombuffer(payload, "<u4", self.kept)
        update, values = np.zeros(self.size, np.float32), payload[split:]
        update[chosen] = _dequantised(values, self.kept, self.bits) if self.bits else np.frombuffer(values, "<f4")
        return update


def _quantised(values: NDArray[np.float32], bits: int, random: np.random.Generator) -> bytes:
    """Return the buckets' scales and the values' codes. Rounding is random and unbiased, and zero stays zero."""
    levels = 2 ** (bits - 1) - 1
    buckets = np.pad(values, (0, -len(values) % _BUCKET)).reshape(-1, _BUCKET)
    scales = np.abs(buckets).max(axis=1, keepdims=True)
    exact = (np.divide(buckets, scales, out=np.zeros_like(buckets), where=scales > 0) * levels).ravel()[: len(values)]
    below = np.floor(exact)
    codes = (below + (random.random(len(values), np.float32) < exact - below) + levels).astype("<u2")
    if bits < 16:
        groups = np.pad(codes, (0, -len(codes) % (8 // bits))).reshape(-1, 8 // bits)
        codes = sum(groups[:, slot] << bits * slot for slot in range(8 // bits)).astype(np.uint8)  # type: ignore[union-attr]
    return scales.astype("<f4").tobytes() + codes.tobytes()


def _dequantised(payload: bytes, count: int, bits: int) -> NDArray[np.float32]:
    levels, split = 2 ** (bits - 1) - 1, 4 * math.ceil(count / _BUCKET)
    codes = np.frombuffer(payload[split:], "<u2" if bits == 16 else np.uint8)
    if bits < 8:
        codes = np.stack([codes >> shift & 2**bits - 1 for shift in range(0, 8, bits)], axis=1).ravel()
    scales = np.repeat(np.frombuffer(payload[:split], "<f4"), _BUCKET)[:count]
    return (codes[:count].astype(np.float32) - levels) / levels * scales
