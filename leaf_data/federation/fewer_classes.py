"""Make a federation as it would be if nobody had labels beyond some of its classes."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import with_column, write_table
from leaf_data.federation.building import share_images
from leaf_data.federation.federation import Federation
from leaf_data.grouping import owners, ranks, run_starts
from leaf_data.images import IMAGES
from silo_core.metrics import label_sets
from silo_core.storage.cache import cached_folder, digest


def with_classes(federation: Federation, classes: Sequence[str]) -> Federation:
    """Return the federation without the examples of other classes. With several labels, only those labels go."""
    key = [str(federation.folder), "classes", list(classes)]
    return Federation(cached_folder("federations", key, partial(_write, federation, list(classes))))


def _write(federation: Federation, classes: list[str], folder: Path) -> None:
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
    facts |= {"classes": classes, "fingerprint": digest([federation.fingerprint, classes])[:16]}
    facts["class_counts"] = {name: federation.class_counts[name] for name in classes}
    (folder / "federation.json").write_text(json.dumps(facts), encoding="utf-8")
