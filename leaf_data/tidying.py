"""What can be settled only once every row has been read: sides, the order of dates, labels' spellings."""

import unicodedata
from enum import IntEnum

import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import with_column
from silo_core.errors import InputError


class Side(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SIDES = {
    **dict.fromkeys(["train", "training"], Side.TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], Side.VALIDATION),
    **dict.fromkeys(["test", "testing"], Side.TEST),
}


def settle_sides(table: pa.Table) -> pa.Table:
    """Validation rows train if there are test rows, and test otherwise. One side alone is no split."""
    if "side" not in table.column_names:
        return table
    sides = set(pc.unique(table["side"]).to_pylist())
    rest = table.drop_columns("side")
    if len(sides) < 2 or None in sides:
        return rest
    return rest.append_column("test", pc.equal(table["side"], max(sides)))


def settle_times(table: pa.Table, origin: str) -> pa.Table:
    readings = [table[name] for name in ("time", "other_time") if name in table.column_names]
    if not readings:
        return table
    whole = [column for column in readings if not column.null_count]
    if not whole or not whole[0].equals(whole[-1]):
        fault = "could have the day or the month first" if whole else "have the day first in some rows only"
        raise InputError(f"The dates in {origin} {fault}. Write them as 2024-12-31.")
    rest = table.select([name for name in table.column_names if not name.endswith("time")])
    return rest.append_column("time", whole[0])


def unicode_key(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def label_key(label: str) -> str:
    """The same for spellings of a label that differ by case, by width, or by a full stop after it."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def merge_labels(table: pa.Table) -> pa.Table:
    """Labels with one key get their commonest spelling; in a tie, the one with fewest capitals."""
    counts = pc.value_counts(table["label"]).to_pylist()
    ranked = sorted(counts, key=lambda row: (row["counts"], row["values"]))
    spelling = {label_key(row["values"]): row["values"] for row in ranked}
    seen = pa.array([row["values"] for row in counts], table["label"].type)
    merged = pa.array([spelling[label_key(row["values"])] for row in counts], seen.type)
    return with_column(table, "label", merged.take(pc.index_in(table["label"], seen)))
