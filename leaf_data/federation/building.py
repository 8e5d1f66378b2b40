"""Build a federation: from a corpus, from another's training examples or classes, or from a saved method's rows.

A second split holds out training examples, so that settings can be tuned without test examples.
"""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrays import (
    Indices,
    count_values,
    lottery,
    owners,
    ranks,
    relabelled,
    run_starts,
    with_column,
    write_table,
)
from leaf_data.examples import FEATURES, Examples
from leaf_data.federation import splits
from leaf_data.federation.federation import NO_CAP, SHARED_RANKS, Cap, Federation
from leaf_data.images import IMAGES
from leaf_data.options import DataOptions, Partition
from leaf_data.readers.corpus import NOBODY, TEXT, Corpus, each_label
from leaf_data.readers.spelling import label_key
from leaf_data.targets import Targets
from silo_core.errors import InputError, listed, quoted, unknown
from silo_core.metrics import joined, names_in, numbers_of, spread_of
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, digest


def groups_in(text: str) -> dict[str, list[str]]:
    """Return the groups of a text such as `a=x,y;b=z*`, each with its classes or patterns."""
    groups: dict[str, list[str]] = {}
    for part in filter(str.strip, text.split(";")):
        name, _, members = (piece.strip() for piece in part.partition("="))
        if not (name and members):
            raise InputError(f"--merge-classes has {quoted(part)}, which is not GROUP=CLASS,CLASS.")
        groups.setdefault(name, []).extend(member.strip() for member in members.split(",") if member.strip())
    if len(groups) < 2:
        raise InputError("--merge-classes needs two groups or more, with a ; between them.")
    return groups


def group_of_each(classes: Sequence[str], text: str) -> dict[str, str]:
    """Return for each class the first group in the text that lists it."""
    group_of: dict[str, str] = {}
    for group, patterns in groups_in(text).items():
        for pattern in patterns:
            matching = [pattern] if pattern in classes else [name for name in classes if fnmatchcase(name, pattern)]
            if not matching:
                raise InputError(f"--merge-classes has {quoted(pattern)}. The classes are {listed(classes, 'and')}.")
            group_of = dict.fromkeys(matching, group) | group_of
        if group not in group_of.values():
            raise InputError(f"The classes of {quoted(group)} are all in earlier groups of --merge-classes.")
    if missing := [name for name in classes if name not in group_of]:
        raise InputError(f"--merge-classes leaves out {listed(missing, 'and')}. A last group NAME=* takes the rest.")
    return group_of


_FINGERPRINTED_COLUMNS = ("user", "text", "label", "test", "context", "answers", "whole", "group", "id")
_MOST_FOR_TUNING = 2000
HELD_OUT = 0.2
"""The default fraction of each user's training examples that is used for validation."""


def cached_federation(key: object, write: Callable[[Path], None]) -> Federation:
    """Return the federation with this key in the cache. If it is missing, `write` fills its folder."""
    return Federation(cached_folder("federations", key, write))


def write_federation(
    corpus: Corpus, classes: Sequence[str], options: DataOptions, fold: int, site: str | None, folder: Path
) -> None:
    """Partition and split the corpus as the options ask, and write the result into `folder`.

    Each `fold` of a cross-validation tests on other examples, or with --holdout-users holds out other users.
    `site` is the name of the real site whose file the corpus is, if it is one.
    """
    table = _as_in_the_study(corpus, classes, site) if site else corpus.table
    if options.merge_classes is not None:
        table = relabelled(table, group_of_each(corpus.labels(), options.merge_classes))
    elif classes and (unlisted := sorted(set(pc.unique(each_label(table, corpus.kind)).to_pylist()) - set(classes))):
        raise InputError(f"The data has the label {quoted(unlisted[0])}. {unknown('class', unlisted[0], classes)}")
    dropped = Counter(corpus.dropped)
    if options.partition != "none":
        table = splits.partition(table, Partition.parse(options.partition), options.split_seed)
    table = splits.split(table, options, dropped, 0 if options.holdout_users else fold)
    table = table.take(np.lexsort((table["test"].to_numpy(), owners(run_starts(table["user"])))))
    starts, middles, sides = bounds(table)
    held_out = splits.held_out_users(table["user"].take(starts[:-1]), options, fold)
    tickets, warnings, doubts = table["ticket"].to_numpy(), list(corpus.warnings), list[str]()
    if "group" in table.column_names:
        warnings.append(_about_groups(table))
    if "time" in table.column_names and options.test_fraction and options.time_column is None:
        column = quoted(corpus.read_columns.get("time"))
        warnings.append(f"Each user's latest examples by {column} are tested on. --time-column none splits at random.")
    # A user's only example can be on one side only, so such users are no sign of a poor split.
    could_have_both = np.diff(starts) > (options.test_fraction is not None and "group" not in table.column_names)
    tested, untrained = (int((could_have_both & rule).sum()) for rule in (middles < starts[1:], middles == starts[:-1]))
    if corpus.read_columns and untrained > tested / 2:
        note, is_refused = _about_untrained_users(untrained, tested, corpus, options)
        (doubts if is_refused else warnings).append(note)
    if (unshared := splits.on_any_test_passage(table)).any():
        among_shared = ranks(sides, np.where(unshared, np.iinfo(tickets.dtype).max, tickets))
        np.save(folder / SHARED_RANKS, np.where(unshared, NO_CAP, among_shared).astype(np.int32))
        warnings.append(
            f"{unshared.sum():,} training questions are on a passage that another user is tested on. Their own user "
            "keeps them. Shared training leaves them out, except under differential privacy, where one user's "
            "examples must not depend on another's."
        )
    table = with_column(table.drop_columns("ticket"), "row", np.arange(len(table))).combine_chunks()
    counts, spread = count_values(each_label(table, corpus.kind)) if classes else {}, 1.0
    if corpus.kind.target == "number":
        spread = spread_of(numbers_of(table["label"].filter(pc.invert(table["test"])).to_pylist()))
    facts = {
        "kind": corpus.kind,
        "classes": list(classes),
        "class_counts": {name: counts.get(name, 0) for name in classes},
        "spread": spread,
        "dropped": +dropped,
        "fingerprint": _fingerprint(table, [list(classes), np.flatnonzero(held_out).tolist()]),
        "warnings": warnings,
        "doubts": doubts,
        "has_holdout": bool(held_out.any()),
        "has_made_users": options.partition != "none" or corpus.has_made_users,
    }
    store(folder, table, tickets, held_out, corpus, facts)


def bounds(table: pa.Table) -> tuple[Indices, Indices, Indices]:
    """Return the `starts` of the users' rows, where their test rows begin, and the `starts` of all those parts.

    The table is sorted by user, with each user's training rows first.
    """
    starts = run_starts(table["user"])
    middles = starts[1:] - np.bincount(owners(starts), table["test"].to_numpy()).astype(np.intp)
    return starts, middles, np.sort(np.concatenate([starts, middles]))


def store(
    folder: Path, table: pa.Table, keys: np.ndarray, held_out: np.ndarray, source: Corpus | Federation, facts: dict
) -> None:
    """Write a federation that was made from `source`. A cap keeps the rows with the lowest `keys`.

    If the source is a federation too, `facts` has only what differs from its own.
    """
    starts, middles, sides = bounds(table)
    write_table(table, folder / "examples.arrow")
    np.save(folder / "users.npy", np.stack([starts[:-1], middles, starts[1:], held_out]))
    np.save(folder / "ranks.npy", ranks(sides, keys).astype(np.int32))
    if isinstance(source, Federation):
        facts = json.loads((source.folder / "federation.json").read_bytes()) | facts
    (folder / "federation.json").write_text(json.dumps(facts), encoding="utf-8")
    if (images := source.folder / IMAGES).exists():
        try:
            (folder / IMAGES).hardlink_to(images)
        except OSError:
            shutil.copyfile(images, folder / IMAGES)


def _as_in_the_study(corpus: Corpus, classes: Sequence[str], site: str) -> pa.Table:
    """Return a real site's examples with the study's spelling of the classes. Without users, the site is the one."""
    table, spellings = corpus.table, {label_key(name): name for name in classes}
    if not corpus.has_users:
        table = with_column(table, "user", pa.repeat(pa.scalar(site, TEXT), len(table)))
        table = with_column(table, "example", pc.utf8_replace_slice(table["example"], 0, len(NOBODY), site))

    def spelt(label: str) -> str:
        names = names_in(label) if corpus.kind.target == "multi-label" else [label]
        return joined(name if name in classes else spellings.get(label_key(name), name) for name in names)

    return relabelled(table, {label: spelt(label) for label in count_values(table["label"])})


def _about_groups(table: pa.Table) -> str:
    tested, lone = table["group"].filter(table["test"]), pc.sum(pc.equal(table["group"], "")).as_py()
    return (
        f"Each of {splits.count_groups(table['group']):,} groups is wholly for training or wholly for testing: "
        f"{splits.count_groups(tested):,} are tested on, with {len(tested) / len(table):.0%} of the examples."
    ) + (f" {lone:,} rows have no group, and each counts as one." if lone else "")


def _about_untrained_users(untrained: int, tested: int, corpus: Corpus, options: DataOptions) -> tuple[str, bool]:
    """Return a message on tested users who have no training example, and whether it is a reason to refuse the split."""
    fault = f"{untrained:,} of the {tested:,} users with test examples have no training example"
    if options.group_column and options.test_fraction:
        return (
            f"{fault}, because --group-column puts all their rows on one side. Name a column that divides a user's "
            "rows, or give --holdout-users to test on users who take no part in shared training."
        ), untrained == tested
    if corpus.has_made_users:
        return (
            f"{fault}, because the partitioner did not divide both sides of the split alike. Shuffle its data, or give "
            "test_fraction to split each user anew."
        ), True
    return f"{fault}, so local methods have nothing to learn from. --test-fraction splits each user's examples.", False


def _fingerprint(table: pa.Table, more: object) -> str:
    """Return a hash of the examples and their split, which does not depend on the format of the files."""
    digest = hashlib.sha256(json.dumps(more).encode())
    names = [name for name in _FINGERPRINTED_COLUMNS if name in table.column_names]
    for batch in table.select(names).to_batches(100_000):
        digest.update(json.dumps(batch.to_pydict()).encode())
    return digest.hexdigest()[:16]


def validation_of(federation: Federation, fraction: float = HELD_OUT) -> Federation:
    """Return a federation made of the training examples alone, with `fraction` of them as its test examples.

    Its users are the `population`, in order. Each user with two or more examples has at least one on each side,
    unless --group-column keeps groups together.
    """
    if not len(federation.population):
        raise InputError("No user has a training example, so none can be held out.")
    sizes = digest(federation.train_sizes.tolist())
    key = [federation.fingerprint, "validation", fraction, sizes, str(federation.folder)]
    return cached_federation(key, partial(_write_validation, federation, fraction))


def tuning_examples(validation: Federation, users: Indices, seed: int) -> Examples:
    """Return a sample of these users' held-out examples, on which settings are compared."""
    examples = validation.test(users)
    return examples.take(np.sort(generator(seed, "tuning").permutation(len(examples))[:_MOST_FOR_TUNING]))


def _write_validation(federation: Federation, fraction: float, folder: Path) -> None:
    users = federation.population
    rows, sizes = federation.train_rows(users), federation.train_sizes[users]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    held_out = _held_out_groups(federation.examples.table.take(rows), fraction)
    counts = np.minimum(sizes - 1, np.maximum(1, (sizes * fraction + 1e-9).astype(np.intp)))
    middles = starts[1:] - (np.bincount(owners(starts), held_out).astype(np.intp) if held_out.any() else counts)
    # Keep the order of the split's shuffle, so that a smaller cap still keeps a subset of a larger one's examples.
    rows = rows[np.lexsort((federation.ranks[rows], held_out, owners(starts)))]
    table = with_column(federation.examples.table.take(rows), "test", np.arange(len(rows)) >= np.repeat(middles, sizes))
    identity = [federation.fingerprint, sizes.tolist(), *([] if fraction == HELD_OUT else [fraction])]
    facts = {"fingerprint": digest(identity)[:16]}
    store(folder, table, np.arange(len(rows)), np.zeros(len(users), bool), federation, facts)


def _held_out_groups(table: pa.Table, fraction: float) -> np.ndarray:
    """Return which rows are in held-out groups. None is if the table has no groups, or only one."""
    if "group" not in table.column_names:
        return np.zeros(len(table), bool)
    tickets = splits.group_tickets(table, 0, "validation")
    drawn = tickets < fraction * 2.0**64
    if drawn.any() and not drawn.all():
        return drawn
    # There are few groups, or --validation has taken those that are drawn. So take the first ones of the draw.
    distinct = np.unique(tickets)
    count = min(len(distinct) - 1, max(1, round(fraction * len(distinct))))
    return np.asarray(tickets < distinct[count])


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
