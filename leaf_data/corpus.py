"""A corpus: every example of a source, parsed once and not yet split."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data import limits
from leaf_data.arrow_files import map_table, write_table
from leaf_data.grouping import positions, run_starts
from silo_core.errors import InputError

TEXT = pa.large_string()
OPTIONAL_COLUMNS = {
    "test": pa.bool_(),  # the side of a split that the files bring
}
_BATCH_ROWS = 50_000


class CorpusWriter:
    """Collects a reader's examples in Arrow, a batch at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: list[tuple[str, str, str, dict[str, Any]]] = []
        self._batches: list[pa.Table] = []
        self._dropped: Counter[str] = Counter()

    def add(self, user: str, text: str, label: str, **more: Any) -> None:
        """Take one example; `more` has values for `OPTIONAL_COLUMNS`. A fault is an `InputError`."""
        if len(text) > limits.EXAMPLE_CHARACTERS:
            raise InputError(f"the text has {len(text):,} characters, above the limit of {limits.EXAMPLE_CHARACTERS:,}")
        self._rows.append((user, text, label, more))
        if len(self._rows) >= _BATCH_ROWS:
            self._flush()

    def drop(self, reason: str) -> None:
        self._dropped[reason] += 1

    def finish(self, origin: str) -> None:
        self._flush()
        if not self._batches:
            dropped = f" Dropped: {describe_dropped(self._dropped)}." if self._dropped else ""
            raise InputError(f"{origin} holds no usable example.{dropped}")
        table = pa.concat_tables(self._batches, promote_options="default")
        self._batches = []
        # Sorted by content, so that nothing later depends on the order of the file's rows.
        table = table.sort_by([(name, "ascending") for name in ("user", "text", "label")])
        write_table(_with_example_ids(table), self._folder / "examples.arrow")
        (self._folder / "corpus.json").write_text(json.dumps({"dropped": self._dropped}), encoding="utf-8")

    def _flush(self) -> None:
        if not self._rows:
            return
        users, texts, labels, more = zip(*self._rows, strict=True)
        columns = {"user": _strings(users), "text": _strings(texts), "label": _strings(labels)}
        for name in sorted(set().union(*more)):
            columns[name] = pa.array([values.get(name) for values in more], OPTIONAL_COLUMNS[name])
        self._batches.append(pa.table(columns))
        self._rows = []


@dataclass(frozen=True)
class Corpus:
    folder: Path
    table: pa.Table
    dropped: dict[str, int]

    @classmethod
    def open(cls, folder: Path) -> "Corpus":
        facts = json.loads((folder / "corpus.json").read_bytes())
        return cls(folder, map_table(folder / "examples.arrow"), **facts)

    @property
    def has_split(self) -> bool:
        return "test" in self.table.column_names


def describe_dropped(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _strings(values: tuple[str, ...]) -> pa.Array:
    try:
        return pa.array(values, TEXT)
    except UnicodeEncodeError:
        # JSON can spell half of an emoji, as in a tweet cut at 140 characters; UTF-8 cannot.
        whole = [value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for value in values]
        return pa.array(whole, TEXT)


def _with_example_ids(table: pa.Table) -> pa.Table:
    """`user#n`: unique, free of the text, and untouched by what other users wrote."""
    numbers = positions(run_starts(table["user"])).astype(np.int64)
    ids = pc.binary_join_element_wise(table["user"], pa.array(numbers).cast(TEXT), pa.scalar("#", TEXT))
    return table.append_column("example", ids)
