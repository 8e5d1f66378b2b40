"""An update as fewer bytes: its largest values (Aji and Heafield 2017), in few bits (Alistarh et al. 2017).

The bytes made here are what a client sends, so their length is the upload.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BUCKET = 1024
"""So many values share a scale."""


@dataclass(frozen=True)
class Codec:
    size: int
    top_k: float | None = None
    bits: int | None = None

    @property
    def kept(self) -> int:
        return self.size if self.top_k is None else max(1, round(self.top_k * self.size))

    def encode(self, update: NDArray[np.float32], random: np.random.Generator) -> bytes:
        places = b""
        if self.kept < self.size:
            chosen = _largest(np.abs(update), self.kept)
            places = (np.packbits(chosen) if self._uses_bitmap else np.flatnonzero(chosen).astype("<u4")).tobytes()
            update = update[chosen]
        return places + (_quantised(update, self.bits, random) if self.bits else update.astype("<f4").tobytes())

    def decode(self, payload: bytes) -> NDArray[np.float32]:
        cut = 0 if self.kept == self.size else math.ceil(self.size / 8) if self._uses_bitmap else 4 * self.kept
        values = _restored(payload[cut:], self.kept, self.bits) if self.bits else np.frombuffer(payload[cut:], "<f4")
        if not cut:
            return values.astype(np.float32)
        update, places = np.zeros(self.size, np.float32), np.frombuffer(payload[:cut], np.uint8)
        update[np.unpackbits(places, count=self.size).view(bool) if self._uses_bitmap else places.view("<u4")] = values
        return update

    @property
    def _uses_bitmap(self) -> bool:
        """Whether a bit for each value is shorter than an index for each kept one."""
        return self.size < 32 * self.kept


def _largest(sizes: NDArray[np.float32], count: int) -> NDArray[np.bool_]:
    """Of equal values the first are kept. An embedding's update is mostly zeros, which would slow the selection."""
    moved = sizes[sizes > 0]
    least = np.partition(moved, -count)[-count] if len(moved) >= count else 0
    chosen = sizes > least
    chosen[np.flatnonzero(sizes == least)[: count - chosen.sum()]] = True
    return chosen


def _quantised(values: NDArray[np.float32], bits: int, random: np.random.Generator) -> bytes:
    """Rounded up or down by chance, so that the mean is right. Zero stays zero."""
    levels = 2 ** (bits - 1) - 1
    buckets = np.pad(values, (0, -len(values) % _BUCKET)).reshape(-1, _BUCKET)
    scales = np.abs(buckets).max(axis=1, keepdims=True)
    exact = (np.divide(buckets, scales, out=np.zeros_like(buckets), where=scales > 0) * levels).ravel()[: len(values)]
    below = np.floor(exact)
    codes = (below + (random.random(len(values), np.float32) < exact - below) + levels).astype("<u2")
    if bits < 16:
        groups = np.pad(codes, (0, -len(codes) % (8 // bits))).reshape(-1, 8 // bits)
        codes = sum(groups[:, place] << bits * place for place in range(8 // bits)).astype(np.uint8)  # type: ignore[union-attr]
    return scales.astype("<f4").tobytes() + codes.tobytes()


def _restored(payload: bytes, count: int, bits: int) -> NDArray[np.float32]:
    levels, cut = 2 ** (bits - 1) - 1, 4 * math.ceil(count / _BUCKET)
    codes = np.frombuffer(payload[cut:], "<u2" if bits == 16 else np.uint8)
    if bits < 8:
        codes = np.stack([codes >> shift & 2**bits - 1 for shift in range(0, 8, bits)], axis=1).ravel()
    scales = np.repeat(np.frombuffer(payload[:cut], "<f4"), _BUCKET)[:count]
    return (codes[:count].astype(np.float32) - levels) / levels * scales
