"""Checks of a user's own data that need all its rows. `CorpusWriter` makes them before it stores the examples."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data import limits
from leaf_data.arrow_files import count_values
from leaf_data.readers import data_warnings
from leaf_data.readers.formats.files import Side
from silo_core.errors import InputError, listed, quoted

if TYPE_CHECKING:
    from leaf_data.readers.corpus import CorpusWriter


def without_hidden_labels(writer: "CorpusWriter", table: pa.Table) -> pa.Table:
    """Drop the test rows if all have one placeholder label, such as -1, as published test files often do."""
    if "side" not in table.column_names or table["side"].null_count or writer.kind.target == "next-word":
        return table
    is_test = pc.equal(table["side"], Side.TEST)
    labels = pc.unique(table["label"].filter(is_test)).to_pylist()
    rest = table.filter(pc.invert(is_test))
    if len(labels) != 1 or not data_warnings.is_placeholder(labels[0]) or not len(rest):
        return table
    if pc.any(pc.equal(rest["label"], labels[0])).as_py():
        return table
    writer.dropped["unlabelled test rows"] += len(table) - len(rest)
    writer.warn(f"The test rows are left out as unlabelled: all have the label {labels[0]!r}, and no other row does.")
    return rest


def with_one_time_column(writer: "CorpusWriter", table: pa.Table, origin: str) -> pa.Table:
    """Keep the reading of the dates, day first or month first, that is valid in every row.

    A row without a clear time has minus infinity in both readings, or neither if its table has no such column.
    """
    rest = table.select([name for name in table.column_names if not name.endswith("time")])
    if rest.num_columns == table.num_columns:
        return rest
    column = writer.facts["read_columns"]["time"]
    readings = np.array([table[name].to_numpy() for name in ("time", "other_time") if name in table.column_names])
    is_undated = ~np.isfinite(readings).any(axis=0)
    complete = [times for times in np.where(is_undated, -np.inf, readings) if not np.isnan(times).any()]
    orders = [np.unique(times, return_inverse=True)[1] for times in complete]
    if is_undated.mean() > 1 / 2:
        writer.warn(f"Most rows have no clear date in {column!r}, so it is not used as the --time-column.")
        del writer.facts["read_columns"]["time"]
    elif complete and np.array_equal(orders[0], orders[-1]):
        if is_undated.any():
            writer.warn(f"{is_undated.sum():,} rows have no clear date in {column!r}, and count as the earliest.")
        return rest.append_column("time", pa.array(complete[0]))
    elif writer.needs_times or "test" not in table.column_names:
        problem = "could have the day or the month first" if complete else "have the day first in some rows only"
        writer.doubt(
            f"The dates in the column {column!r} of {origin} {problem}. Write them as 2024-12-31, or give "
            "--time-column none for a random split."
        )
    return rest


def warn_of_suspect_data(writer: "CorpusWriter", table: pa.Table, labels: pa.ChunkedArray, origin: str) -> None:
    """Record what looks like a mistake in the users, the `labels` or the texts."""
    notes = data_warnings.about_users(table["user"], writer.facts.get("read_columns", {}).get("user"))
    if writer.kind.has_classes:
        if pc.count_distinct(labels).as_py() > limits.CLASSES:
            raise InputError(f"The labels of {origin} are above the limit of {limits.CLASSES:,} classes.")
        if writer.kind.target == "multi-label" and len(labels) and pc.count_distinct(table["label"]).as_py() == 1:
            writer.doubt(
                f"Every row has the labels {listed(pc.unique(labels).to_pylist(), 'and')}, so there is nothing to "
                "predict. Check --label-column. In a column for each class, write 1 or 0."
            )
        if writer.kind.target != "ordinal":
            notes += data_warnings.about_labels(labels)
        if writer.kind.target == "class" and writer.kind.inputs != "image":
            notes += data_warnings.about_the_kind(labels)
    if writer.kind.target == "number" and pc.count_distinct(labels).as_py() == 1:
        writer.doubt(f"Every row has the label {labels[0]}, so there is nothing to predict. Check --label-column.")
    column = writer.facts.get("read_columns", {}).get("text", "text")
    if column != "text" and data_warnings.are_numbers(table["text"]):
        writer.doubt(f"The column {column!r} holds numbers, and no text. Leave --text-column out, and it is a feature.")
    if writer.kind.inputs != "image":
        notes += data_warnings.about_texts(table["text"])
    for note in notes:
        writer.warn(note)


def refuse_repeated_ids(table: pa.Table, origin: str) -> None:
    """Raise `InputError` if two rows have the same value in --id-column."""
    if "id" in table.column_names and pc.count_distinct(table["id"]).as_py() < len(table):
        repeated, count = max(count_values(table["id"]).items(), key=lambda pair: pair[1])
        raise InputError(
            f"{count:,} rows of {origin} have the id {quoted(repeated)}. --id-column needs another id for each row. "
            "For a value that rows share, use --group-column."
        )
