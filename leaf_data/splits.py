"""Split each user's examples into train and test, as LEAF does (Caldas et al. 2018).

A user's split depends on the seed and on that user's own examples, never on other users.
"""

from collections import Counter

import numpy as np
import pyarrow as pa

from leaf_data.grouping import Indices, owners, ranks, run_starts
from leaf_data.options import DataOptions
from silo_core.errors import InputError
from silo_core.seeds import tickets


def split(table: pa.Table, options: DataOptions, dropped: Counter[str]) -> pa.Table:
    """Drop small users, cap large ones, and mark test rows. `table` is sorted by user."""
    table = _drop_small_users(table, options.min_examples, dropped)
    if options.max_examples != "all":
        kept = _shuffled_places(table, options.split_seed, "cap") < options.max_examples
        dropped["above --max-examples"] += int((~kept).sum())
        table = table.filter(kept)
    if options.test_fraction is None:
        return table
    starts = run_starts(table["user"])
    wanted = count_test_examples(np.diff(starts), options.test_fraction)[owners(starts)]
    test = _shuffled_places(table, options.split_seed, "split") < wanted
    return table.select([name for name in table.column_names if name != "test"]).append_column("test", pa.array(test))


def count_test_examples(sizes: Indices, fraction: float) -> Indices:
    """Rounded up, with at least one example on each side. A single example only trains."""
    # The margin keeps 0.1 * 30, which is a hair above 3 in floating point, at 3.
    wanted = np.ceil(sizes * fraction - 1e-9).astype(np.intp)
    return np.minimum(np.maximum(wanted, 1), sizes - 1)


def _drop_small_users(table: pa.Table, least: int, dropped: Counter[str]) -> pa.Table:
    sizes = np.diff(run_starts(table["user"]))
    if sizes.min() >= least:
        return table
    if sizes.max() < least:
        raise InputError(f"No user has {least} examples; the most is {sizes.max()}. Lower --min-examples.")
    kept = np.repeat(sizes >= least, sizes)
    dropped["of users below --min-examples"] += int((~kept).sum())
    return table.filter(kept)


def _shuffled_places(table: pa.Table, seed: int, purpose: str) -> Indices:
    return ranks(run_starts(table["user"]), tickets(seed, purpose, table["example"].to_pylist()))
