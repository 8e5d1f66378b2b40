"""Split a corpus among users, real or artificial (--partition), and each user's examples into train and test.

A user's split depends on the seed and on that user's own examples, never on other users.
"""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from leaf_data.arrays import Indices, lottery, owners, ranks, run_starts, with_column, without_rows
from leaf_data.options import DataOptions, Partition
from silo_core.errors import InputError
from silo_core.seeds import generator


def split(table: pa.Table, options: DataOptions, dropped: Counter[str], fold: int) -> pa.Table:
    """Drop small users, cap large ones, and add the columns `test` and `ticket` (a random sort key).

    `table` must be sorted by user. Without `test_fraction` it has the files' own column `test` already. Training
    questions on a user's test passages are dropped too. The removed rows are counted in `dropped`, by reason.
    Each `fold` of a cross-validation tests on the next `test_fraction` of the examples.
    """
    seed, fraction, least = options.split_seed, options.test_fraction, options.min_examples
    if (sizes := np.diff(run_starts(table["user"]))).max() < least:
        raise InputError(f"No user has {least} examples; the most is {sizes.max()}. Lower --min-examples.")
    table = without_rows(table, np.repeat(sizes < least, sizes), dropped, "of users below --min-examples")
    if options.max_examples != "all":
        places = ranks(run_starts(table["user"]), lottery(table["example"], seed, "cap"))
        table = without_rows(table, places >= options.max_examples, dropped, "above --max-examples")
    table = with_column(table, "ticket", lottery(table["example"], seed, "split"))
    if fraction is not None and "group" in table.column_names:
        table = with_column(table, "test", _test_groups(table, fraction, seed, fold))
    elif fraction is not None:
        table = with_column(table, "test", _test_rows(table, fraction, seed, fold, options.sampling == "all-users"))
    if "context" in table.column_names:  # the files' own split can have a passage on both sides
        passages, test = pc.index_in(table["context"], pc.unique(table["context"])).to_numpy(), table["test"].to_numpy()
        pairs = owners(run_starts(table["user"])) * len(table) + passages
        leaking = ~test & np.isin(pairs, pairs[test])
        table = without_rows(table, leaking, dropped, "training questions on a test passage")
    return table if options.train_examples is None else _with_equal_training(table, options.train_examples, dropped)


def count_test_examples(sizes: Indices, fraction: float) -> Indices:
    """Return how many of each user's examples are for testing.

    The fraction is rounded up, and each side gets at least one example. A user with one example gets none.
    """
    # The margin keeps 0.07 * 100, which is slightly above 7 in floating point, at 7.
    wanted = np.ceil(sizes * fraction - 1e-9).astype(np.intp)
    return np.minimum(np.maximum(wanted, 1), sizes - 1)


def held_out_users(names: pa.ChunkedArray, options: DataOptions, fold: int) -> NDArray[np.bool_]:
    """Return, for each user, whether --holdout-users keeps them out of shared training. Each fold has others."""
    if not options.holdout_users:
        return np.zeros(len(names), bool)
    if len(names) < 2:
        raise InputError("--holdout-users needs at least two users.")
    positions = ranks(np.array([0, len(names)]), lottery(names, options.split_seed, "holdout"))
    return np.asarray(positions // count_test_examples(np.array([len(names)]), options.holdout_users) == fold)


def group_tickets(table: pa.Table, seed: int, purpose: str) -> np.ndarray:
    """Return for each row its group's random number, from 0 to 2**64.

    It depends only on the group's name, so all users agree on it, and no user's examples change another's split.
    A row without a group is a group of its own.
    """
    names = pc.if_else(pc.equal(table["group"], ""), table["example"], table["group"])
    return np.asarray(lottery(names, seed, purpose))


def count_groups(names: pa.ChunkedArray) -> int:
    """Return the number of groups among rows with these group names. A row without one is a group of its own."""
    named = names.filter(pc.not_equal(names, ""))
    return int(pc.count_distinct(named).as_py()) + len(names) - len(named)


def has_group_on_both_sides(table: pa.Table) -> bool:
    """Return whether the table's column `test` divides one of its groups."""
    tested = pc.unique(table["group"].filter(pc.and_(table["test"], pc.not_equal(table["group"], ""))))
    return bool(pc.any(pc.and_(pc.invert(table["test"]), pc.is_in(table["group"], value_set=tested))).as_py())


def _in_fold(tickets: np.ndarray, fraction: float, fold: int) -> NDArray[np.bool_]:
    return np.asarray((tickets >= fold * fraction * 2.0**64) & (tickets < (fold + 1) * fraction * 2.0**64))


def _test_groups(table: pa.Table, fraction: float, seed: int, fold: int) -> NDArray[np.bool_]:
    test = _in_fold(group_tickets(table, seed, "test groups"), fraction, fold)
    if not fold and (test.all() or not test.any()):
        groups, side = count_groups(table["group"]), "test" if test.any() else "training"
        raise InputError(
            f"All {groups:,} groups of --group-column fell on the {side} side. Name a column with more groups, or try "
            "another --split-seed or --test-fraction."
        )
    return test


def _test_rows(table: pa.Table, fraction: float, seed: int, fold: int, tests_singles: bool) -> NDArray[np.bool_]:
    """Return which rows are for testing: each user's latest units if there are times, otherwise random ones.

    A unit is one example, or all questions on one passage. With `tests_singles`, a user's only unit is for testing
    with a chance of `fraction`.
    """
    owner = owners(run_starts(table["user"]))
    by_passage = "context" in table.column_names
    ticket = lottery(table["context"], seed, "split") if by_passage else table["ticket"].to_numpy()
    order = np.lexsort((ticket, owner))  # it moves rows only within a user, so `owner` is the same in this order
    begins_unit = np.ones(len(table), bool)
    begins_unit[1:] = (ticket[order][1:] != ticket[order][:-1]) | (owner[1:] != owner[:-1])
    first_rows = np.flatnonzero(begins_unit)  # of each unit
    starts = np.searchsorted(owner[first_rows], np.arange(owner[-1] + 2))  # each user's first unit
    latest = np.zeros(len(first_rows))  # without times all units tie, and the tickets' random order decides
    if "time" in table.column_names:
        latest = np.maximum.reduceat(table["time"].to_numpy()[order], first_rows)
    places, counts = ranks(starts, -latest), count_test_examples(np.diff(starts), fraction)[owners(starts)]
    tested = (places >= fold * counts) & (places < (fold + 1) * counts)
    if tests_singles:
        tested |= (counts == 0) & _in_fold(ticket[order][first_rows], fraction, fold)
    test = np.empty(len(table), bool)
    test[order] = tested[np.cumsum(begins_unit) - 1]
    return test


def on_any_test_passage(table: pa.Table) -> NDArray[np.bool_]:
    """Return which rows are training questions on a passage that some user is tested on."""
    if "context" not in table.column_names:
        return np.zeros(len(table), bool)
    tested = pc.unique(table["context"].filter(table["test"]))
    return np.asarray(pc.and_not(pc.is_in(table["context"], tested), table["test"]))


def _with_equal_training(table: pa.Table, count: int, dropped: Counter[str]) -> pa.Table:
    """Keep `count` training examples of each user who has so many, and their test examples. Drop all other rows."""
    starts, test = run_starts(table["user"]), table["test"].to_numpy()
    owner, tickets = owners(starts), table["ticket"].to_numpy()
    sizes = np.bincount(owner, ~test).astype(np.intp)
    if sizes.max() < count:
        raise InputError(f"No user has {count} training examples; the most is {sizes.max()}. Lower --train-examples.")
    has_enough = sizes[owner] >= count
    is_extra = ~test & (ranks(starts, np.where(test, np.iinfo(tickets.dtype).max, tickets)) >= count)
    table = without_rows(table, ~has_enough, dropped, "of users below --train-examples")
    return without_rows(table, is_extra[has_enough], dropped, "above --train-examples")


def partition(table: pa.Table, scheme: Partition, seed: int) -> pa.Table:
    """Return the table with artificial users, sorted by user. All questions on a passage go to one user."""
    if scheme.parts > len(table):
        raise InputError(f"--partition asks for {scheme.parts:,} users of {len(table):,} examples. Ask for fewer.")
    ticket = lottery(table["context" if "context" in table.column_names else "example"], seed, "partition")
    numbers = np.zeros(len(table), np.intp)
    keys = {"iid": [], "shards": ["user"], "dirichlet": ["label"], "classes": ["label"]}[scheme.scheme]
    if "test" in table.column_names:
        # Each side is divided separately, so that a user's test examples resemble their training examples.
        keys.append("test")
    indexed = table.select(keys).append_column("row", pa.array(np.arange(len(table))))
    groups = indexed.group_by(keys).aggregate([("row", "list")]).to_pylist() if keys else [{"row_list": slice(None)}]
    holders = _holders(sorted({str(group["label"]) for group in groups}), scheme, seed) if scheme.classes else {}
    for group in groups:
        units, unit_of_row = np.unique(ticket[group["row_list"]], return_inverse=True)
        label = str(group.get("label", ""))
        if scheme.scheme == "dirichlet":  # each class is shared by a draw of its own, as in Yurochkin et al. (2019)
            shares = generator(seed, "dirichlet", label).dirichlet(np.full(scheme.parts, scheme.alpha))
            users = np.searchsorted(np.cumsum(shares)[:-1], (np.arange(len(units)) + 0.5) / len(units))
        else:
            users = np.resize(holders[label], len(units)) if holders else np.arange(len(units)) % scheme.parts
        numbers[group["row_list"]] = users[unit_of_row]
    text = table["user"].type
    digits = pc.utf8_lpad(pa.array(numbers).cast(text), len(str(scheme.parts - 1)), "0")
    prefix = table["user"] if scheme.scheme == "shards" else pa.scalar("user", text)
    return with_column(table, "user", pc.binary_join_element_wise(prefix, digits, pa.scalar("-", text))).sort_by("user")


def _holders(labels: list[str], scheme: Partition, seed: int) -> dict[str, list[int]]:
    """Return the users who have each class, when every user has `scheme.classes` of them (McMahan et al. 2017)."""
    if not scheme.classes <= len(labels) <= scheme.parts * scheme.classes:
        raise InputError(
            f"The data has {len(labels):,} classes, so {scheme.parts:,} users cannot have {scheme.classes:,} each and "
            "all of them together. Change --partition."
        )
    random, counts = generator(seed, "classes"), np.zeros(len(labels))
    holders: dict[str, list[int]] = {label: [] for label in labels}
    for user in range(scheme.parts):
        # Each user takes the classes that the fewest users have so far. Ties are broken at random.
        chosen = np.argsort(counts + random.random(len(labels)))[: scheme.classes]
        counts[chosen] += 1
        for number in chosen:
            holders[labels[number]].append(user)
    return holders
