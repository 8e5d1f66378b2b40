"""Tables on disk that open without being read."""

from pathlib import Path

import pyarrow as pa


def write_table(table: pa.Table, path: Path) -> None:
    """One record batch, so that taking a few rows costs the same however many there are."""
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def map_table(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
    """Add the column, or replace the one of that name."""
    rest = table.drop_columns(name) if name in table.column_names else table
    return rest.append_column(name, values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values))
