"""Array arithmetic on rows that are sorted into runs, such as one run for each user."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from silo_core.seeds import tickets

Indices = NDArray[np.intp]


def run_starts(column: pa.ChunkedArray) -> Indices:
    """Where each run of equal values starts, and then the number of rows."""
    if len(column) == 0:
        return np.zeros(1, np.intp)
    changes = pc.not_equal(column[1:], column[:-1]).to_numpy(zero_copy_only=False)
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(column)]]).astype(np.intp)


def owners(starts: Indices) -> Indices:
    """The run that each row belongs to."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def positions(starts: Indices) -> Indices:
    """Each row's place in its run."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def ranks(starts: Indices, keys: NDArray[np.generic]) -> Indices:
    """Each row's place in its run, were the run sorted by `keys`."""
    result = np.empty(starts[-1], np.intp)
    result[np.lexsort((keys, owners(starts)))] = positions(starts)
    return result


def ranges(starts: Indices, stops: Indices) -> Indices:
    """The rows of several ranges, one range after the other."""
    lengths = stops - starts
    return np.repeat(starts, lengths) + positions(np.concatenate([[0], np.cumsum(lengths)]))


def lottery(names: pa.ChunkedArray, seed: int, purpose: str) -> NDArray[np.uint64]:
    """A ticket for each row that depends on its name alone."""
    step = 100_000
    return np.concatenate(
        [tickets(seed, purpose, names[at : at + step].to_pylist()) for at in range(0, len(names), step)]
    )
