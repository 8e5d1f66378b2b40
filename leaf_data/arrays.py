"""Write and edit Arrow tables, and index their runs of rows.

`starts` lists the first row of each run, and ends with the number of rows. Users a, a, b have the starts [0, 2, 3].
"""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from silo_core.seeds import tickets

_MAPPED: WeakValueDictionary[object, pa.Table] = WeakValueDictionary()


def write_table(table: pa.Table, path: Path) -> None:
    """Write the table as one record batch, so that taking a few rows is fast however large it is."""
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def map_table(path: Path) -> pa.Table:
    """Open a table by memory-mapping its file, without reading it. All who have it open share one mapping."""
    status = path.stat()
    if (table := _MAPPED.get(key := (path, status.st_ino, status.st_mtime_ns, status.st_size))) is None:
        table = _MAPPED[key] = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    return table


def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
    """Return the table with this column added, or replacing the column of the same name."""
    rest = table.drop_columns(name) if name in table.column_names else table
    return rest.append_column(name, values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values))


def without_rows(table: pa.Table, unwanted: object, dropped: Counter[str], reason: str) -> pa.Table:
    """Return the table without the rows where `unwanted` is true, and count those in `dropped` under this reason."""
    if not (mask := np.asarray(unwanted)).any():
        return table
    dropped[reason] += int(mask.sum())
    return table.filter(~mask)


def relabelled(table: pa.Table, labels: Mapping[str, str]) -> pa.Table:
    """Return the table with each label replaced by its entry in `labels`, and without the rows whose label has none."""
    old, new = (pa.array(list(names), table["label"].type) for names in (labels, labels.values()))
    values = new.take(pc.index_in(table["label"], old))
    table = with_column(table, "label", values)
    return table.filter(pc.is_valid(values)) if values.null_count else table


def count_values(column: pa.ChunkedArray) -> dict[str, int]:
    """Return how often each value occurs in the column, in the order of first appearance."""
    return {row["values"]: row["counts"] for row in pc.value_counts(column).to_pylist()}


Indices = NDArray[np.intp]


def run_starts(column: pa.ChunkedArray) -> Indices:
    """Return the first row of each run of equal values, followed by the number of rows."""
    if len(column) == 0:
        return np.zeros(1, np.intp)
    changes = pc.not_equal(column[1:], column[:-1]).to_numpy(zero_copy_only=False)
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(column)]]).astype(np.intp)


def owners(starts: Indices) -> Indices:
    """Return, for each row, the number of the run that it is in."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def positions(starts: Indices) -> Indices:
    """Return, for each row, its position within its run."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def ranks(starts: Indices, keys: NDArray[np.generic]) -> Indices:
    """Return, for each row, the position that it would have if its run were sorted by `keys`."""
    result = np.empty(starts[-1], np.intp)
    result[np.lexsort((keys, owners(starts)))] = positions(starts)
    return result


def ranges(starts: Indices, stops: Indices) -> Indices:
    """Return the row numbers of several ranges, concatenated."""
    lengths = stops - starts
    return np.repeat(starts, lengths) + positions(np.concatenate([[0], np.cumsum(lengths)]))


def lottery(names: pa.ChunkedArray, seed: int, purpose: str) -> NDArray[np.uint64]:
    """Return a pseudo-random sort key ("ticket") for each name.

    It depends only on the name, the seed and the purpose, so adding or removing other rows never changes it.
    """
    step = 100_000
    batches = (names[start : start + step].to_pylist() for start in range(0, len(names), step))
    return np.concatenate([tickets(seed, purpose, batch) for batch in batches])
