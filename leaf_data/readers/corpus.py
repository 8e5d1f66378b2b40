"""A corpus is every example of a data set, parsed once and not yet split. `CorpusWriter` writes one.

Private attributes of an example's author or subject are stored as JSON. Audits read them; methods never do.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data import images, limits
from leaf_data.arrays import map_table, positions, relabelled, run_starts, write_table
from leaf_data.kinds import Kind
from leaf_data.readers import data_warnings, features, rating_levels
from leaf_data.readers.formats.files import Side
from leaf_data.readers.spelling import encodable, merge_labels
from silo_core.errors import InputError, listed
from silo_core.metrics import SEPARATOR

TEXT = pa.large_string()
NOBODY = "all"
"""The user id given to examples whose files name no user."""
OPTIONAL_COLUMNS = {
    "side": pa.int8(),  # train, validation or test, as the files say
    "time": pa.float64(),  # in seconds, with a date such as 1/2/2024 read day first
    "other_time": pa.float64(),  # the same date read month first
    "context": TEXT,  # the passage that a question is about
    "answers": pa.list_(TEXT),  # every accepted answer; the label is the first
    "answer_start": pa.int64(),  # the label's offset in the passage, in characters
    "whole": TEXT,  # for next-word prediction, the text that input and label come from; for a table, a hash
    "offset": pa.int64(),  # an image's first byte in the file of images; the column `text` has its hash
    "size": pa.int64(),  # an image's length in bytes
    "attributes": TEXT,  # private attributes, as `attributes.packed` writes them
    "example": TEXT,  # the id that Silobench gave the example, if it comes from an export
    "id": TEXT,  # the user's own id of the example
    "group": TEXT,  # examples with the same value stay on one side of the split
    "cells": pa.int64(),  # while a table of features is read, which of the collected rows has the example's
    "place": pa.int64(),  # which row of a user's own tables the example came from
}
_BATCH_ROWS = 50_000


class CorpusWriter(ExitStack):
    """A writer that collects a reader's examples, and stores them in a folder that `Corpus.open` reads."""

    def __init__(self, folder: Path, kind: Kind) -> None:
        super().__init__()
        self.folder, self.kind = folder, kind
        self._rows: list[tuple[str, str, str, dict[str, Any]]] = []
        self._batches: list[pa.Table] = []
        self.dropped: Counter[str] = Counter()
        self._images: BinaryIO | None = None
        self.add_features: Callable[[pa.Table], pa.Table] = lambda table: table
        """For a table of features, gives the examples those."""
        self.decimal_mark: str | None = None
        """The decimal mark of the table's features, once that is known."""
        self.may_lack_text = False
        """Whether the user said which columns are read, so that one with free text is simply left out."""
        self.merges_labels = False
        """Whether labels that differ only in spelling, such as by case, become one class."""
        self.is_users_own = False
        """Whether this is a user's own data, whose labels and ids are checked for likely mistakes."""
        self.known_labels: Sequence[str] = ()
        """The task's classes, if a run has chosen them already. A list of labels is never split inside one."""
        self.named_sides: dict[str, Side] = {}
        """The files, folders or sheets whose names say train, validation or test, and which of those."""
        self.needs_times = True
        """Whether the user asked for a split by time. If not, the files' own split comes first."""
        self.facts: dict[str, Any] = {"warnings": [], "doubts": []}
        """Values for the fields of the `Corpus`."""

    def add(self, user: str, text: str, label: str, **more: Any) -> None:
        """Add one example, or raise `InputError` if it is too long. `more` has values for `OPTIONAL_COLUMNS`."""
        length = len(user) + len(text) + len(label) + len(more.get("context") or "") + len(more.get("whole") or "")
        if length > limits.EXAMPLE_CHARACTERS:
            raise InputError(f"the example has {length:,} characters, above the limit of {limits.EXAMPLE_CHARACTERS:,}")
        self._rows.append((user, text, label, more))
        if len(self._rows) >= _BATCH_ROWS:
            self._flush()

    def add_image(self, user: str, content: bytes, label: str, **more: Any) -> None:
        """Add one example whose input is an image, given as the bytes of its file."""
        if images.is_deep(images.checked(content)):
            self.warn(
                "Some images have a bit depth above 8. 16 bits are read as 0 to 65,535, so 12-bit values stay dark. "
                "A 32-bit image is read as 0 to 1 or 0 to 255 if it fits, and is otherwise scaled to its own range, "
                "which loses its brightness. If that is wrong for your images, save them with 8 bits."
            )
        self._images = self._images or self.enter_context((self.folder / images.IMAGES).open("wb"))
        self.add(user, images.digest(content), label, offset=self._images.tell(), size=len(content), **more)
        self._images.write(content)

    def relabel(self, labels: Mapping[str, str]) -> None:
        """Replace the label of each example so far. One whose label is not among the keys is dropped as unlabelled."""
        self._flush()
        before, labels = sum(map(len, self._batches)), {old: encodable(new) for old, new in labels.items()}
        self._batches = [kept for batch in self._batches if len(kept := relabelled(batch, labels))]
        self.dropped += Counter({"without a label": before - sum(map(len, self._batches))})

    def drop(self, reason: str) -> int:
        """Count a row that is left out, and return how many have been left out for this reason."""
        self.dropped[reason] += 1
        return self.dropped[reason]

    def warn(self, warning: str) -> None:
        """Record a warning for `data info` and the report, unless it is already recorded."""
        if warning not in self.facts["warnings"]:
            self.facts["warnings"].append(warning)

    def doubt(self, reason: str) -> None:
        """Record why the data as a whole cannot be scored as it was read, with the remedy. A run then refuses it."""
        self.facts["doubts"].append(reason)

    def finish(self, origin: str) -> None:
        """Check, sort and write the examples. `origin` names the data in error messages."""
        self._flush()
        if not self._batches:
            dropped = f" Dropped: {describe_dropped(self.dropped)}." if self.dropped else ""
            raise InputError(" ".join([f"{origin} holds no usable example.{dropped}", *self.facts["warnings"]]))
        table = pa.concat_tables(self._batches, promote_options="default")
        self._batches = []
        if "side" in table.column_names and table["side"].null_count:
            self.warn("Only some of the files say whether they are train or test, so that split is ignored.")
        if self.merges_labels:
            table = merge_labels(table, self.kind.target == "multi-label")
        if self.is_users_own:
            table = data_warnings.without_hidden_labels(self, table)
        if self.kind.target == "number":
            table = features.as_number_labels(table, self)
        if self.is_users_own:
            if self.kind.target == "ordinal":
                table = rating_levels.as_levels(table, self)
            data_warnings.warn_of_suspect_data(self, table, each_label(table, self.kind), origin)
        table = self.add_features(data_warnings.with_one_time_column(self, self._with_test_column(table), origin))
        # Sorted by content, so that nothing later depends on the order of the file's rows.
        keys = ("user", "text", "label", "context", "whole", "test", "time", "attributes", "group", "id")
        columns = {name: table[name] for name in keys if name in table.column_names}
        if self.kind.target == "ordinal" and "answers" in table.column_names:
            columns["rating"] = pc.list_element(table["answers"], 0)
        if "example" in table.column_names:  # shorter ids first, so that user#2 comes before user#10
            columns |= {"digits": pc.binary_length(table["example"]), "example": table["example"]}
        table = table.take(pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns]))
        data_warnings.refuse_repeated_ids(table, origin)
        write_table(_with_example_ids(table), self.folder / "examples.arrow")
        facts = {"kind": self.kind, "dropped": self.dropped, **self.facts}
        (self.folder / "corpus.json").write_text(json.dumps(facts), encoding="utf-8")

    def _with_test_column(self, table: pa.Table) -> pa.Table:
        """Replace the column `side` by `test`, which has the test rows, or without those the validation rows.

        If some row has no side, or all have the same, the files give no usable split and no column is added.
        """
        sides = set(pc.unique(table["side"]).to_pylist()) if "side" in table.column_names else set()
        if len(sides) > 1 and None not in sides:
            table = table.append_column("test", pc.equal(table["side"], max(sides)))
            if self.is_users_own and self.named_sides:
                tested = listed([name for name, side in self.named_sides.items() if side == max(sides)], "and")
                self.warn(f"By their names, the test examples are those of {tested}, unless --test-fraction is given.")
        return table.drop_columns("side") if sides else table

    def _flush(self) -> None:
        """Convert the pending rows to Arrow, which takes far less memory than Python objects."""
        if not self._rows:
            return
        users, texts, labels, more = zip(*self._rows, strict=True)
        columns = {"user": _array(users, TEXT), "text": _array(texts, TEXT), "label": _array(labels, TEXT)}
        for name in sorted(set().union(*more)):
            column = _array([values.get(name) for values in more], OPTIONAL_COLUMNS[name])
            if column.null_count < len(column):
                columns[name] = column
        self._batches.append(pa.table(columns))
        self._rows = []


@dataclass(frozen=True)
class Corpus:
    """All examples of a data set, sorted by user, with what was learned while reading them."""

    folder: Path
    kind: Kind
    dropped: dict[str, int]
    """The number of rows that were left out, for each reason."""
    warnings: list[str]
    doubts: list[str]
    """Reasons why the data cannot be scored as it was read, each with its remedy."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The data options that an export was written with."""
    synthetic: bool = False
    template: dict[str, Any] | None = None
    """The prompt template that an export was written with."""
    columns: list[str] | None = None
    """The column names of a table in which no user column was found."""
    descriptions: dict[str, str] | None = None
    """Descriptions of the classes, if the reader created the classes itself."""
    read_columns: dict[str, str] = field(default_factory=dict)
    """For a user's own table, the column that was read for each role, such as user or label."""
    encodings: list[str] = field(default_factory=list)
    """The encodings of a user's own text files."""
    has_made_users: bool = False
    """Whether this is an export of artificial users from --partition."""
    label_order: list[str] = field(default_factory=list)
    """The order that the data gives its classes: that of their columns, or of an ordered category."""
    is_order_declared: bool = False
    """Whether a person said that this is an order. A library may have sorted the classes by the alphabet."""
    stray_ratings: dict[str, str] = field(default_factory=dict)
    """The ratings that lie apart from the scale, and the class that each is rounded to."""
    features: dict[str, Any] | None = None
    """For a table of features, the fields of its `Features`."""
    faults: dict[str, str | None] = field(default_factory=dict)
    """For each column that could be a feature, why it is none, or None if it is one."""
    linked_files: dict[str, list[int]] = field(default_factory=dict)
    """The size and modification times of the image files that a table names."""

    @classmethod
    def open(cls, folder: Path) -> "Corpus":
        """Return the corpus that a `CorpusWriter` wrote into `folder`."""
        facts = json.loads((folder / "corpus.json").read_bytes())
        return cls(folder, **facts | {"kind": Kind(facts["kind"])})

    @property
    def table(self) -> pa.Table:
        """The examples. They are mapped into memory only while they are in use."""
        return map_table(self.folder / "examples.arrow")

    @property
    def has_split(self) -> bool:
        """Whether the files came with a split into training and test examples."""
        return "test" in self.table.column_names

    @property
    def has_users(self) -> bool:
        """Whether the files say which user each example belongs to."""
        return bool(pc.any(pc.not_equal(self.table["user"], NOBODY)).as_py())

    def labels(self) -> list[str]:
        """Return the distinct labels."""
        return list(pc.unique(each_label(self.table, self.kind)).to_pylist())


def each_label(table: pa.Table, kind: Kind) -> pa.ChunkedArray:
    """Return the examples' labels. In a multi-label task, each of an example's labels is a value of its own."""
    if kind.target != "multi-label":
        return table["label"]
    names = pc.list_flatten(pc.split_pattern(table["label"], SEPARATOR))
    return names.filter(pc.not_equal(names, ""))


def describe_dropped(dropped: dict[str, int]) -> str:
    """Return counts of dropped rows as text, such as "3 neutral, 1 without a text"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:  # each value is a text, a list of texts or None
        mended = (list(map(encodable, own)) if isinstance(own, list) else own and encodable(own) for own in values)
        return pa.array(mended, kind)


def _with_example_ids(table: pa.Table) -> pa.Table:
    """Add ids of the form `user#n`. They are unique, reveal no text, and do not depend on other users."""
    if "example" in table.column_names:
        if pc.count_distinct(table["example"]).as_py() != len(table):
            raise InputError("The export's example ids are not unique. Export the data again.")
        return table
    numbers = positions(run_starts(table["user"])).astype(np.int64)
    ids = pc.binary_join_element_wise(table["user"], pa.array(numbers).cast(TEXT), pa.scalar("#", TEXT))
    return table.append_column("example", ids)


def packed(values: Mapping[str, str | bool]) -> str:
    """Return an example's attributes as JSON text.

    A string is one of the attribute's values, and is empty if unknown. A boolean says whether something is mentioned.
    """
    return json.dumps(values)


def unpacked(text: str | None) -> dict[str, str | bool]:
    """Return the attributes that `packed` wrote, or an empty dictionary if the example has none."""
    return dict(json.loads(text)) if text else {}
