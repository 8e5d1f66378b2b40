"""Write, memory-map and edit Arrow tables."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
