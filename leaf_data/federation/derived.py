"""Federations made from other data: from the examples given to a saved method, or with fewer classes."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import with_column, write_table
from leaf_data.examples import FEATURES, Examples
from leaf_data.federation.building import share_images
from leaf_data.federation.federation import NO_CAP, Cap, Federation
from leaf_data.grouping import Indices, lottery, owners, ranks, run_starts
from leaf_data.images import IMAGES
from leaf_data.targets import Targets
from silo_core.metrics import label_sets
from silo_core.storage.cache import cached_folder, digest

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
        self._spread = targets.spread
        self.has_holdout = self.has_made_users = False
        users = {row["user"] for row in inputs}
        rows: list[Row] = []
        for own in _by_user([row for row in history if row["user"] in users]):
            if known := orders.get(_digest(own)):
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
        starts = run_starts(table["user"])
        self._start, self._stop = starts[:-1], starts[1:]
        self._middle = self._stop - np.bincount(owners(starts), [row["test"] for row in rows]).astype(np.intp)
        self.ranks = ranks(np.sort(np.concatenate([starts, self._middle])), lottery(table["text"], 0, "split"))
        self.ranks = np.array([row.get("rank", drawn) for row, drawn in zip(rows, self.ranks, strict=True)])
        self.held_out = np.zeros(len(users), bool)
        self._train_counts = self._middle - self._start
        self._max_train = self._max_test = NO_CAP


def orders_in(federation: Federation, users: Indices, most: Cap) -> Orders:
    """Return the order of each of these users whose history alone would not give it, or that `most` cuts."""
    numbers = federation.train_rows(users)
    table = federation.examples.table.take(numbers)
    rows = table.select([name for name in ("user", *_ORDER) if name in table.column_names]).to_pylist()
    rows = [
        row | {"at": (place, int(federation.ranks[number]))}
        for place, (row, number) in enumerate(zip(rows, numbers, strict=True))
    ]
    orders = {}
    for own in _by_user(rows):
        places = [row["at"] for row in own]
        if places != sorted(places) or (most != "all" and len(own) > most):
            orders[_digest(own)] = places
    return orders


def _content(row: Row) -> list[str]:
    return [row.get(name) or "" for name in ("user", *_ORDER)]


def _by_user(rows: list[Row]) -> list[list[Row]]:
    return [list(own) for _, own in groupby(sorted(rows, key=_content), lambda row: row["user"])]


def _digest(history: list[Row]) -> str:
    return digest(list(map(_content, history)))


def with_classes(federation: Federation, classes: Sequence[str], scale: Sequence[str] = ()) -> Federation:
    """Return the federation without the examples of other classes. With several labels, only those labels go.

    It then has only these classes, unless a `scale` of ratings is given.
    """
    key = [str(federation.folder), "classes", list(classes), list(scale)]
    return Federation(
        cached_folder("federations", key, partial(_write, federation, list(classes), list(scale or classes)))
    )


def _write(federation: Federation, classes: list[str], named: list[str], folder: Path) -> None:
    table = federation.examples.table
    old_owners, rows = owners(run_starts(table["user"])), np.arange(len(table))
    if federation.kind.target == "multi-label":
        labels = [label_sets.joined(set(label_sets.names_in(one)) & set(classes)) for one in table["label"].to_pylist()]
        table = with_column(table, "label", pa.array(labels, table["label"].type))
    else:
        rows = rows[pc.is_in(table["label"], pa.array(classes, table["label"].type)).to_numpy()]
    table = table.take(rows).combine_chunks()
    starts = run_starts(table["user"])
    middles = starts[1:] - np.bincount(owners(starts), table["test"].to_numpy()).astype(np.intp)
    held_out = federation.held_out[old_owners[rows[starts[:-1]]]]
    write_table(table, folder / "examples.arrow")
    np.save(folder / "users.npy", np.stack([starts[:-1], middles, starts[1:], held_out]))
    np.save(folder / "ranks.npy", ranks(np.sort([*starts, *middles]), federation.ranks[rows]).astype(np.int32))
    share_images(federation.folder / IMAGES, folder / IMAGES)
    facts = json.loads((federation.folder / "federation.json").read_bytes())
    facts |= {"classes": named, "fingerprint": digest([federation.fingerprint, classes])[:16]}
    facts["class_counts"] = {name: federation.class_counts[name] * (name in classes) for name in named}
    (folder / "federation.json").write_text(json.dumps(facts), encoding="utf-8")
