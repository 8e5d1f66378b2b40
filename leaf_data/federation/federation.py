"""`Federation`, the users of a task with their training and test examples."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from leaf_data.arrays import Indices, map_table, ranges
from leaf_data.examples import Examples
from leaf_data.images import IMAGES
from leaf_data.kinds import Kind
from leaf_data.targets import Targets

Users = Sequence[int] | Indices
"""Users, given by their numbers in the federation."""
Cap = int | Literal["all"]
"""The largest number of examples to keep for each user."""
NO_CAP = 2**31 - 1
SHARED_RANKS = "shared-ranks.npy"
"""The file of ranks among the examples that shared training may use. All others have the rank `NO_CAP`."""


class Federation:
    """Users with training and test examples, memory-mapped from a folder that any process can open.

    Users are numbered from 0 in the order of their ids. Each user's examples are consecutive rows of one table.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = json.loads((folder / "federation.json").read_bytes())
        self.kind = Kind(facts["kind"])
        self.classes: list[str] = facts["classes"]
        self.class_counts: dict[str, int] = facts["class_counts"]
        self.dropped: dict[str, int] = facts["dropped"]
        self.fingerprint: str = facts["fingerprint"]
        self.warnings: list[str] = facts["warnings"]
        self.doubts: list[str] = facts["doubts"]
        """Reasons to refuse this split, each with its remedy."""
        self._spread: float = facts["spread"]
        self.has_holdout: bool = facts["has_holdout"]
        """Whether --holdout-users keeps some users out of shared training."""
        self.has_made_users: bool = facts["has_made_users"]
        """Whether the users are artificial ones from --partition."""
        self.examples = Examples(map_table(folder / "examples.arrow"), folder / IMAGES)
        # For each user: the first training row, the first test row, and the row after their last.
        self._start, self._middle, self._stop, held_out = np.load(folder / "users.npy", allow_pickle=False)
        self.held_out = held_out.astype(bool)
        # Each example's position in a seeded shuffle of its user's training or test examples. A cap keeps the lowest.
        self.ranks = np.asarray(np.load(folder / "ranks.npy", mmap_mode="r", allow_pickle=False))
        self._train_counts = self._middle - self._start
        self._max_train = self._max_test = NO_CAP

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle a view as its folder and its limits, so that another process maps the data and gets no copy."""
        return Federation, (self.folder,), {"_max_train": self._max_train, "_max_test": self._max_test}

    def __len__(self) -> int:
        return len(self._start)

    @property
    def targets(self) -> Targets:
        """The kind of task, with the classes."""
        return Targets(self.kind, self.classes, self._spread)

    @property
    def has_text(self) -> bool:
        """Whether the inputs are texts, or a table's rows with a text beside their features."""
        if self.kind.inputs == "table":
            return bool(pc.any(pc.not_equal(self.examples.table["text"], "")).as_py())
        return self.kind.inputs == "text"

    def capped(self, *, train: Cap = "all", test: Cap = "all") -> "Federation":
        """Return a view with at most this many examples per user. A smaller cap keeps a subset of a larger one's."""
        most_train, most_test = (NO_CAP if cap == "all" else cap for cap in (train, test))
        return self._view(_max_train=min(self._max_train, most_train), _max_test=min(self._max_test, most_test))

    def training_as_tests(self, most: Cap) -> "Federation":
        """Return a view with no training examples, whose test examples are `most` of each user's training examples."""
        none, cap = np.zeros(len(self), np.intp), self.capped(train=most)._max_train
        return self._view(_middle=self._start, _stop=self._middle, _train_counts=none, _max_test=cap)

    def _view(self, **changes: object) -> "Federation":
        view = object.__new__(Federation)
        vars(view).update(vars(self) | changes)
        return view

    def shared(self) -> "Federation":
        """Return the view for training a shared model: it omits questions on a passage that any user is tested on."""
        if not (self.folder / SHARED_RANKS).exists():
            return self
        ranks = np.load(self.folder / SHARED_RANKS, allow_pickle=False)
        kept_before = np.concatenate([[0], np.cumsum(ranks < NO_CAP)])
        return self._view(ranks=ranks, _train_counts=kept_before[self._middle] - kept_before[self._start])

    @property
    def train_sizes(self) -> Indices:
        """The number of training examples of each user."""
        return np.minimum(self._train_counts, self._max_train)

    @property
    def test_sizes(self) -> Indices:
        """The number of test examples of each user."""
        return np.minimum(self._stop - self._middle, self._max_test)

    @property
    def population(self) -> Indices:
        """The users who can take part in shared training: they have training examples and are not held out."""
        return np.flatnonzero((self._train_counts > 0) & ~self.held_out)

    def names(self, users: Users) -> list[str]:
        """Return the ids of these users."""
        return list(self.examples.table["user"].take(self._start[np.asarray(users, np.intp)]).to_pylist())

    def train_rows(self, users: Users) -> Indices:
        """Return the rows of `examples` that are these users' training examples."""
        index = np.asarray(users, np.intp)
        rows = ranges(self._start[index], self._middle[index])
        return rows[self.ranks[rows] < self._max_train]

    def train(self, users: Users) -> Examples:
        """Return these users' training examples, user by user."""
        return self.examples.take(self.train_rows(users))

    def train_labels(self, users: Users) -> list[str]:
        """Return the labels of `train`, without a copy of the inputs."""
        return list(self.examples.table["label"].take(self.train_rows(users)).to_pylist())

    def test(self, users: Users) -> Examples:
        """Return these users' test examples, user by user, with their labels."""
        index = np.asarray(users, np.intp)
        rows = ranges(self._middle[index], self._stop[index])
        return self.examples.take(rows[self.ranks[rows] < self._max_test])
