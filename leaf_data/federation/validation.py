"""Split the training examples again, so that settings can be tuned without test examples."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from leaf_data.arrow_files import with_column, write_table
from leaf_data.examples import Examples
from leaf_data.federation.building import share_images
from leaf_data.federation.federation import Federation
from leaf_data.federation.splits import group_tickets
from leaf_data.grouping import Indices, owners, positions
from leaf_data.images import IMAGES
from silo_core.errors import InputError
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, digest

_MOST_FOR_TUNING = 2000
HELD_OUT = 0.2
"""The default fraction of each user's training examples that is used for validation."""


def validation_of(federation: Federation, fraction: float = HELD_OUT) -> Federation:
    """Return a federation made of the training examples alone, with `fraction` of them as its test examples.

    Its users are the `population`, in order. Each user with two or more examples has at least one on each side,
    unless --group-column keeps groups together.
    """
    if not len(federation.population):
        raise InputError("No user has a training example, so none can be held out.")
    sizes = digest(federation.train_sizes.tolist())
    key = [federation.fingerprint, "validation", fraction, sizes, str(federation.folder)]
    return Federation(cached_folder("federations", key, partial(_write, federation, fraction)))


def tuning_examples(validation: Federation, users: Indices, seed: int) -> Examples:
    """Return a sample of these users' held-out examples, on which settings are compared."""
    examples = validation.test(users)
    return examples.take(np.sort(generator(seed, "tuning").permutation(len(examples))[:_MOST_FOR_TUNING]))


def _write(federation: Federation, fraction: float, folder: Path) -> None:
    users = federation.population
    rows, sizes = federation.train_rows(users), federation.train_sizes[users]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    held_out = _held_out_groups(federation.examples.table.take(rows), fraction)
    counts = np.minimum(sizes - 1, np.maximum(1, (sizes * fraction + 1e-9).astype(np.intp)))
    middles = starts[1:] - (np.bincount(owners(starts), held_out).astype(np.intp) if held_out.any() else counts)
    # Keep the order of the split's shuffle, so that a smaller cap still keeps a subset of a larger one's examples.
    rows = rows[np.lexsort((federation.ranks[rows], held_out, owners(starts)))]
    table = with_column(federation.examples.table.take(rows), "test", np.arange(len(rows)) >= np.repeat(middles, sizes))
    write_table(table, folder / "examples.arrow")
    np.save(folder / "users.npy", np.stack([starts[:-1], middles, starts[1:], np.zeros_like(middles)]))
    np.save(folder / "ranks.npy", positions(np.sort(np.concatenate([starts, middles]))).astype(np.int32))
    share_images(federation.folder / IMAGES, folder / IMAGES)
    facts = json.loads((federation.folder / "federation.json").read_bytes())
    identity: list[object] = [federation.fingerprint, sizes.tolist()]
    if fraction != HELD_OUT:
        identity.append(fraction)
    facts["fingerprint"] = digest(identity)[:16]
    (folder / "federation.json").write_text(json.dumps(facts), encoding="utf-8")


def _held_out_groups(table: pa.Table, fraction: float) -> np.ndarray:
    """Return which rows are in held-out groups. None is if the table has no groups, or only one."""
    if "group" not in table.column_names:
        return np.zeros(len(table), bool)
    tickets = group_tickets(table, 0, "validation")
    drawn = tickets < fraction * 2.0**64
    if drawn.any() and not drawn.all():
        return drawn
    # There are few groups, or --validation has taken those that are drawn. So take the first ones of the draw.
    distinct = np.unique(tickets)
    count = min(len(distinct) - 1, max(1, round(fraction * len(distinct))))
    return np.asarray(tickets < distinct[count])
