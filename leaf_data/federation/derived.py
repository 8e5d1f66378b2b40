"""Federations made from other data: from the examples given to a saved method, or with fewer classes."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import count_values, relabelled, with_column
from leaf_data.examples import FEATURES, Examples
from leaf_data.federation.building import bounds, cached_federation, store
from leaf_data.federation.federation import NO_CAP, Cap, Federation
from leaf_data.grouping import Indices, lottery, owners, ranks, run_starts
from leaf_data.targets import Targets
from silo_core.metrics.label_sets import joined, names_in
from silo_core.storage.cache import digest

Row = dict[str, Any]
"""An example as a dictionary, with the keys of a corpus's columns. An image's bytes are under `content`."""
_ORDER = ("text", "label", "context", "whole")
Orders = Mapping[str, Sequence[Sequence[int]]]
"""How a run ordered some users' histories, by a hash of the user's id and whole history.

For each example, sorted by content, it has its position in the run's table, and its rank under `max_examples`.
"""


class GivenFederation(Federation):
    """Users whose training examples are their `history`, and whose test examples are `inputs`. Nothing is on disk.

    A user's history is sorted by content, or as `orders` says. So a method keeps the same examples as in the run, and
    draws the same batches and demonstrations.
    `order` has the position in `inputs` of each test example, user by user.
    """

    def __init__(self, targets: Targets, history: Sequence[Row], inputs: Sequence[Row], orders: Orders) -> None:
        self.folder, self.kind, self.classes = Path(), targets.kind, list(targets.classes)
        self.class_counts, self.dropped, self.warnings, self.fingerprint = {}, {}, [], ""
        self._spread, self.has_holdout, self.has_made_users = targets.spread, False, False
        users = {row["user"] for row in inputs}
        rows: list[Row] = []
        for own in _by_user([row for row in history if row["user"] in users]):
            if known := orders.get(digest(list(map(_content, own)))):
                own = [row | {"rank": rank} for (_, rank), row in sorted(zip(known, own, strict=True))]
            rows += [row | {"test": False} for row in own]
        rows += [row | {"test": True, "label": "", "position": number} for number, row in enumerate(inputs)]
        rows.sort(key=lambda row: row["user"])
        self.order: Indices = np.array([row["position"] for row in rows if row["test"]], np.intp)
        names = sorted(set().union(*rows) - {"position", "rank"})
        table = with_column(pa.table({n: [row.get(n) for row in rows] for n in names}), "row", np.arange(len(rows)))
        for name, kind in zip(FEATURES, (pa.float32(), pa.uint16()), strict=True) if "numbers" in names else ():
            table = with_column(table, name, table[name].cast(pa.list_(kind, len(rows[0][name]))))
        if "example" not in names:
            table = with_column(table, "example", table["row"].cast(pa.string()))
        self.examples = Examples(table)
        starts, self._middle, sides = bounds(table)
        self._start, self._stop = starts[:-1], starts[1:]
        drawn = ranks(sides, lottery(table["text"], 0, "split"))
        self.ranks = np.array([row.get("rank", rank) for row, rank in zip(rows, drawn, strict=True)])
        self.held_out = np.zeros(len(users), bool)
        self._train_counts = self._middle - self._start
        self._max_train = self._max_test = NO_CAP


def orders_in(federation: Federation, users: Indices, most: Cap) -> Orders:
    """Return the order of each of these users whose history alone would not give it, or that `most` cuts."""
    numbers = federation.train_rows(users)
    table = federation.examples.table.take(numbers)
    rows = table.select([name for name in ("user", *_ORDER) if name in table.column_names]).to_pylist()
    for place, row in enumerate(rows):
        row["at"] = place, int(federation.ranks[numbers[place]])
    orders = {}
    for own in _by_user(rows):
        places = [row["at"] for row in own]
        if places != sorted(places) or (most != "all" and len(own) > most):
            orders[digest(list(map(_content, own)))] = places
    return orders


def _content(row: Row) -> list[str]:
    return [row.get(name) or "" for name in ("user", *_ORDER)]


def _by_user(rows: list[Row]) -> list[list[Row]]:
    return [list(own) for _, own in groupby(sorted(rows, key=_content), lambda row: row["user"])]


def with_classes(federation: Federation, classes: Sequence[str], scale: Sequence[str] = ()) -> Federation:
    """Return the federation without the examples of other classes. With several labels, only those labels go.

    It then has only these classes, unless a `scale` of ratings is given.
    """
    key = [str(federation.folder), "classes", list(classes), list(scale)]
    return cached_federation(key, partial(_write_with_classes, federation, list(classes), list(scale or classes)))


def _write_with_classes(federation: Federation, classes: list[str], named: list[str], folder: Path) -> None:
    table, labels = federation.examples.table, {name: name for name in classes}
    if federation.kind.target == "multi-label":
        labels = {own: joined(set(names_in(own)) & set(classes)) for own in count_values(table["label"])}
    rows = np.flatnonzero(pc.is_in(table["label"], pa.array(list(labels), table["label"].type)))
    users = np.unique(owners(run_starts(table["user"]))[rows])
    counts = {name: federation.class_counts[name] * (name in classes) for name in named}
    facts = {"classes": named, "class_counts": counts, "fingerprint": digest([federation.fingerprint, classes])[:16]}
    store(folder, relabelled(table, labels), federation.ranks[rows], federation.held_out[users], federation, facts)
