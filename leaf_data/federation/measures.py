"""Measure a federation: how unevenly its labels are distributed, and how far its test data overlaps its training data.

Two texts count as the same if they differ only in case, spaces and numbers, as filled-in copies of one form do.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from leaf_data.arrays import Indices, count_values
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from silo_core.errors import listed
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder

_IGNORED = r"[!-~]*\p{Nd}[!-~\p{Nd}]*|[\s\p{Z}]+"
"""Spaces, and digits with the ASCII characters that are joined to them, as in "#A7-31x"."""
_FILE = "seen.npy"


def label_entropies(federation: Federation, users: Indices) -> NDArray[np.float64]:
    """Return the entropy in bits of each user's training labels, or NaN for a user without any.

    Test labels are left out, since a plot of test scores against their entropy would be circular.
    """
    sizes = federation.train_sizes[users]
    own = federation.examples.table["label"].take(federation.train_rows(users))
    labels = pc.dictionary_encode(own.combine_chunks())
    width = max(1, len(labels.dictionary))
    owners = np.repeat(np.arange(len(users)), sizes)
    pairs, counts = np.unique(owners * width + labels.indices.to_numpy(), return_counts=True)
    shares = counts / sizes[pairs // width]
    return np.where(sizes > 0, np.bincount(pairs // width, shares * np.log2(1 / shares), len(users)), np.nan)


def training_labels(federation: Federation) -> Counter[str]:
    """Return how often each label occurs in the training examples of the users who are not held out."""
    return Counter(count_values(federation.examples.table["label"].take(federation.train_rows(federation.population))))


def is_very_skewed(counts: Counter[str]) -> bool:
    """Return whether one class has 80% of the examples, or ten times as many as another."""
    most, least = max(counts.values(), default=0), min(counts.values(), default=0)
    return len(counts) > 1 and (most >= 0.8 * counts.total() or most >= 10 * least)


def notes(folds: Sequence[tuple[Federation, Indices]]) -> tuple[list[str], int, int]:
    """Return the warnings that affect the scores of these users in each fold, and two counts of their test inputs.

    Those are the inputs that are also training inputs, and of these the ones that equal none exactly.
    """
    matches = np.concatenate([_matches(federation, federation.test(scored)) for federation, scored in folds])
    (federation, scored), (seen, by_same_user, exactly) = folds[0], matches.sum(axis=0).tolist()
    table, tested, found = federation.examples.table, federation.test(scored).table["label"], []
    if seen:
        similar = f" For {seen - exactly:,}, case, spaces or numbers differ." if seen > exactly else ""
        found.append(
            f"{seen:,} of {len(matches):,} test inputs also appear in the training data, {by_same_user:,} of them in "
            f"the same user's.{similar} Methods that learn can get those right by memorising. "
            "--group-column keeps copies together, and --repeats legitimate counts them as they are."
        )
    if federation.classes and federation.kind.has_plain_labels:
        trained = pc.unique(table["label"].filter(pc.invert(table["test"])))
        if untrained := tested.filter(pc.invert(pc.is_in(tested, trained))).to_pylist():
            found.append(
                f"{len(untrained):,} of {len(tested):,} test examples are of a class with no training example "
                f"({listed(sorted(set(untrained)), 'and')}). A trained model cannot get them right. If that is no real "
                "class, remove its rows."
            )
    return found, seen, seen - exactly


def seen_in_training(federation: Federation, test: Examples) -> NDArray[np.bool_]:
    """Return for each of these test examples whether its input is also a training input of any user."""
    return _matches(federation, test)[:, 0]


def shared_groups(federation: Federation, test: Examples) -> list[str | None]:
    """Return for each of these test examples a name for its group, or None if no other user's is in that group.

    A group is one of --group-column, or else the examples with one passage or one unseen input. Its name is the lowest
    id of an example in it, so it is the same for every split.
    """
    if federation.kind.inputs == "table" and "group" not in test.table.column_names:
        return [None] * len(test)  # rows with equal features are still different cases
    own, everything = (
        pa.table({"key": _group_keys(table), "user": table["user"], "example": table["example"]})
        for table in (test.table, federation.examples.table)
    )
    users = own.group_by("key").aggregate([("user", "count_distinct")])
    shared = users["key"].filter(pc.greater(users["user_count_distinct"], 1))
    if "group" not in test.table.column_names:  # an input that is in training too is a common one, not a lucky draw
        trained_on = everything["key"].filter(pc.invert(federation.examples.table["test"]))
        shared = shared.filter(pc.invert(pc.is_in(shared, pc.unique(trained_on))))
    names = everything.filter(pc.is_in(everything["key"], shared)).group_by("key").aggregate([("example", "min")])
    return list(names["example_min"].take(pc.index_in(own["key"], names["key"])).to_pylist())


def _group_keys(table: pa.Table) -> pa.ChunkedArray:
    inputs = table[next(name for name in ("whole", "text") if name in table.column_names)]
    for name in ("context", "group"):
        if name in table.column_names:
            inputs = pc.if_else(pc.fill_null(pc.not_equal(table[name], ""), False), table[name], inputs)
    return inputs


def _matches(federation: Federation, test: Examples) -> NDArray[np.bool_]:
    """Return for each test example whether its input is in anyone's training data, in its user's, and exactly so."""
    table = federation.examples.table
    if "context" in table.column_names:
        return np.zeros((len(test), 3), bool)  # questions are split by their passage
    folder = cached_folder("federations", [str(federation.folder), "seen"], partial(_write_matches, federation))
    return np.asarray(np.load(folder / _FILE)[pc.index_in(test.table["row"], table["row"]).to_numpy()])


def _write_matches(federation: Federation, folder: Path) -> None:
    table = federation.examples.table
    inputs = folded = table["whole" if "whole" in table.column_names else "text"]
    if federation.kind.inputs == "text":
        folded = pc.replace_substring_regex(pc.utf8_lower(inputs), _IGNORED, "")
        folded = pc.if_else(pc.equal(folded, ""), inputs, folded)  # a text that is only a number or a code
    columns = (folded, table["user"], inputs, table["label"])
    texts, users, exact, labels = (np.asarray(pc.index_in(own, pc.unique(own)), np.int64) for own in columns)
    is_training = ~table["test"].to_numpy()
    keys = [texts, texts * len(federation) + users, exact]
    matches = np.column_stack([np.isin(key, key[is_training]) for key in keys])
    if federation.kind.inputs == "table":
        matches &= _are_copies(exact, labels)
    np.save(folder / _FILE, matches)


def _are_copies(inputs: NDArray[np.int64], labels: NDArray[np.int64]) -> bool:
    """Return whether rows with equal features nearly always have equal labels. If not, they are equal by chance."""
    shuffled = generator(0, "copies").permutation(len(inputs))
    order = shuffled[np.argsort(inputs[shuffled], kind="stable")]
    differ = np.diff(labels[order])[np.diff(inputs[order]) == 0] != 0
    return bool(differ.sum() <= 0.1 * len(differ) * np.mean(np.diff(labels[shuffled]) != 0))
