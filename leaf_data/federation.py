"""A federation: users with train and test examples, memory-mapped. A user is a slice of it."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import map_table, write_table
from leaf_data.corpus import Corpus
from leaf_data.examples import Examples
from leaf_data.grouping import Indices, owners, ranges, run_starts
from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from leaf_data.splits import split
from silo_core.errors import InputError
from silo_core.progress import notice
from silo_core.seeds import tickets


class Federation:
    """Opens in any process from its folder. Users are numbered in the order of their ids."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = json.loads((folder / "federation.json").read_bytes())
        self.kind = Kind(facts["kind"])
        self.classes: list[str] = facts["classes"]
        self.class_counts: dict[str, int] = facts["class_counts"]
        self.dropped: dict[str, int] = facts["dropped"]
        self.fingerprint: str = facts["fingerprint"]
        self.warnings: list[str] = facts["warnings"]
        self.examples = Examples(map_table(folder / "examples.arrow"))
        # A row for each user: where their train examples start, where their test examples start, the end.
        self._start, self._middle, self._stop = np.load(folder / "users.npy", allow_pickle=False)

    def __len__(self) -> int:
        return len(self._start)

    @property
    def train_sizes(self) -> Indices:
        return self._middle - self._start

    @property
    def test_sizes(self) -> Indices:
        return self._stop - self._middle

    def names(self, users: Sequence[int] | Indices) -> list[str]:
        return list(self.examples.table["user"].take(self._start[np.asarray(users, np.intp)]).to_pylist())

    def train(self, users: Sequence[int] | Indices) -> Examples:
        index = np.asarray(users, np.intp)
        return self.examples.take(ranges(self._start[index], self._middle[index]))

    def test(self, users: Sequence[int] | Indices) -> Examples:
        index = np.asarray(users, np.intp)
        return self.examples.take(ranges(self._middle[index], self._stop[index]))

    def scored_users(self, options: DataOptions) -> Indices:
        """Draw the users to score. A smaller draw is part of a larger one."""
        least = options.min_test_examples
        eligible = np.flatnonzero(self.test_sizes >= least)
        if not len(eligible):
            most = int(self.test_sizes.max())
            fix = f"Give --min-test-examples {most} or less." if most else "A user needs two examples for one."
            raise InputError(f"No user has {least} or more test examples; the most is {most}. {fix}")
        if options.users == "all" or options.users == len(eligible):
            return eligible
        if options.users > len(eligible):
            notice(f"Scoring all {len(eligible):,} users with {least} or more test examples, not {options.users:,}.")
            return eligible
        draw = tickets(options.split_seed, "scored users", self.names(eligible))
        return np.sort(eligible[np.argsort(draw, kind="stable")[: options.users]])


def write_federation(corpus: Corpus, kind: Kind, classes: Sequence[str], options: DataOptions, folder: Path) -> None:
    dropped = Counter(corpus.dropped)
    table = split(corpus.table, options, dropped)
    starts = run_starts(table["user"])
    test = table["test"].to_numpy(zero_copy_only=False)
    owner = owners(starts)
    table = table.take(np.lexsort((test, owner))).combine_chunks()
    middles = starts[1:] - np.bincount(owner, test).astype(np.intp)
    np.save(folder / "users.npy", np.stack([starts[:-1], middles, starts[1:]]))
    write_table(table, folder / "examples.arrow")
    counts = {row["values"]: row["counts"] for row in pc.value_counts(table["label"]).to_pylist()}
    facts = {
        "kind": kind,
        "classes": list(classes),
        "class_counts": {name: counts.get(name, 0) for name in classes},
        "dropped": +dropped,
        "fingerprint": _fingerprint(table, classes),
        "warnings": _repeat_warnings(table),
    }
    (folder / "federation.json").write_text(json.dumps(facts), encoding="utf-8")


def _fingerprint(table: pa.Table, classes: Sequence[str]) -> str:
    """Names the examples and their split, whatever file they came in."""
    digest = hashlib.sha256(json.dumps(list(classes)).encode())
    for batch in table.select(["user", "text", "label", "test"]).to_batches(100_000):
        digest.update(json.dumps(batch.to_pydict()).encode())
    return digest.hexdigest()[:16]


def _repeat_warnings(table: pa.Table) -> list[str]:
    """A test input that also stands in training data rewards memory, not learning."""
    inputs = pa.table({"user": table["user"], "input": table["text"]})
    test, train = inputs.filter(table["test"]), inputs.filter(pc.invert(table["test"]))
    repeated = test.filter(pc.is_in(test["input"], value_set=train["input"].combine_chunks()))
    if not len(repeated):
        return []
    own = repeated.join(train, ["user", "input"], join_type="left semi", use_threads=False)
    return [
        f"{len(repeated):,} of {len(test):,} test inputs also stand in the training data, "
        f"{len(own):,} of them in the same user's. Methods that learn can score on those from memory."
    ]
