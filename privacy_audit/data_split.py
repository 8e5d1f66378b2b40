"""Texts with their classes, authors and private attributes, split into an audit's parts and the attacker's queries."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.readers.corpus import NOBODY, unpacked
from leaf_data.readers.spelling import label_key
from privacy_audit.options import SAME_DOMAIN, AuditOptions
from silo_core.errors import InputError, quoted
from silo_core.seeds import shuffled_order

MIN_EXAMPLES = 10
UNKNOWN = -1
_MAX_VALUES = 50
_OPENING_WORDS = 10
_NO_VALUE = {"nan", "n/a", "#n/a", "null", "<na>", "#value!", "#ref!", "#div/0!"}
_SHARES = np.array([0.4, 0.4, 0.2])
"""The shares of the examples that go to the victim, auxiliary and test parts."""
_MULTIPLES = (0.1, 1.0, 5.0)


@dataclass(frozen=True)
class Attribute:
    """A private attribute of the examples, such as age, with its possible values."""

    name: str
    values: list[str]
    is_mention: bool
    """True if it records whether the text names an entity. Its values are then "no" and "yes", and F1 scores it."""


@dataclass(frozen=True)
class Records:
    """Labelled texts with their authors and private attributes."""

    texts: list[str]
    labels: Indices
    authors: np.ndarray
    """If the data names no authors, texts that begin with the same words count as one author's."""
    codes: Indices
    """A column for each attribute, with the number of its value, or `UNKNOWN`."""
    classes: list[str]
    attributes: list[Attribute]

    @classmethod
    def of(cls, examples: Examples, classes: Sequence[str]) -> "Records":
        """Read the records from examples, numbering their labels by `classes`."""
        rows = [unpacked(text) for text in examples.column("attributes")]
        coded = [_attribute(name, [row.get(name, "") for row in rows]) for name in next(iter(rows), {})]
        attributes = [attribute for attribute, _ in coded]
        codes = np.array([column for _, column in coded], np.intp).reshape(len(coded), len(rows)).T
        if set(authors := examples.users) == {NOBODY}:  # an opening that over 2% of all texts share is boilerplate
            counts = Counter(openings := list(map(opening, examples.texts)))
            pairs = zip(openings, examples.texts, strict=True)
            authors = [words if counts[words] <= len(examples) / 50 else text_key(text) for words, text in pairs]
        class_numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([class_numbers[label] for label in examples.labels], np.intp)
        return cls(examples.texts, labels, np.array(authors, object), codes, list(classes), attributes)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Indices) -> "Records":
        """Return the records in these rows."""
        texts = [self.texts[row] for row in rows]
        return replace(self, texts=texts, labels=self.labels[rows], authors=self.authors[rows], codes=self.codes[rows])

    @property
    def author_numbers(self) -> Indices:
        """Each record's author, as a number from 0."""
        return np.unique(self.authors, return_inverse=True)[1]


@dataclass(frozen=True)
class Parts:
    """The victim's training examples, the attacker's auxiliary examples, and the test examples.

    No text is in two parts, and no author is in both of the first two.
    """

    victim: Records
    auxiliary: Records
    test: Records

    def check(self) -> None:
        """Raise `InputError` if a part is too small, or if the label or an attribute has only one value."""
        for name, part in vars(self).items():
            if len(part) < MIN_EXAMPLES:
                raise InputError(
                    f"Too few examples for an audit: its {name} part would have {len(part)}, and needs "
                    f"{MIN_EXAMPLES}. No author or text may be in two parts. The auxiliary part is also the queries."
                )
        if len(set(self.victim.labels)) < 2:
            raise InputError("Every example of the victim has the same label, so there is nothing to learn.")
        for column, attribute in enumerate(self.victim.attributes):
            for name in ("victim", "auxiliary"):
                if len(set(getattr(self, name).codes[:, column]) - {UNKNOWN}) < 2:
                    fault = f"The attribute {attribute.name!r} has one value in the {name} part"
                    raise InputError(f"{fault}. It needs more authors.")


def text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or punctuation."""
    return " ".join(re.findall(r"\w+", text.casefold())) or text


def opening(text: str) -> str:
    """Return a text's first ten words, which copies of an article share even if they were cut or edited later on."""
    return " ".join(text_key(text).split()[:_OPENING_WORDS])


def distinct(texts: Sequence[str], seed: int, taken: frozenset[str] = frozenset()) -> Indices:
    """Return one row number for each distinct text whose key is not in `taken`, in a seeded random order."""
    order = shuffled_order(seed, "audit", (f"{row} {text}" for row, text in enumerate(texts)))
    first: dict[str, int] = {}
    for row in order:
        first.setdefault(text_key(texts[row]), row)
    return np.array([row for key, row in first.items() if key not in taken], np.intp)


def split(records: Records, max_examples: int | str, max_tests: int | str, seed: int) -> Parts:
    """Split the records by author into the three parts. The first two get the same size.

    Authors go, in a seeded random order, to the part that is furthest below its share. Each limit is a number or "all".
    """
    records = records.take(distinct(records.texts, seed))
    names, author_of_row, sizes = np.unique(records.authors, return_inverse=True, return_counts=True)
    if len(names) < len(_SHARES):
        raise InputError(f"An audit needs 3 authors or more, not {len(names)}. --user-column none ignores authors.")
    filled, part_of_author = np.zeros(len(_SHARES)), np.empty(len(names), np.intp)
    for author in shuffled_order(seed, "audit authors", names):
        part_of_author[author] = (filled / _SHARES).argmin()
        filled[part_of_author[author]] += sizes[author]
    half = capped(int(filled[:2].min()), max_examples)
    counts = [half, half, capped(int(filled[2]), max_tests)]
    rows = [np.flatnonzero(part_of_author[author_of_row] == part)[:count] for part, count in enumerate(counts)]
    return Parts(*map(records.take, rows))


def capped(count: int, limit: int | str) -> int:
    """Return `count`, reduced to `limit` unless that is "all"."""
    return min(count, limit) if isinstance(limit, int) else count


def _attribute(name: str, values: list[str | bool]) -> tuple[Attribute, list[int]]:
    """Return the attribute that has these values, and the number of each value."""
    is_mention = isinstance(values[0], bool)
    keys = [("yes" if value else "no") if is_mention else _value_key(str(value)) for value in values]
    known = sorted(set(keys) - {""})
    if len(known) < 2:
        only = f"only one value, {quoted(known[0])}" if known else "no value"
        raise InputError(f"The attribute {name!r} has {only}, so there is nothing to infer. Leave it out.")
    if len(known) > _MAX_VALUES:
        raise InputError(f"The attribute {name!r} has {len(known):,} values. Group them into at most {_MAX_VALUES}.")
    numbers = {key: number for number, key in enumerate(known)}
    return Attribute(name, known, is_mention), [numbers.get(key, UNKNOWN) for key in keys]


def _value_key(value: str) -> str:
    """Return a value in one standard spelling, or "" for a missing value such as "N/A"."""
    if (key := label_key(" ".join(value.split()))) in _NO_VALUE:
        return ""
    return f"{float(key):.15g}" if re.fullmatch(r"-?\d+\.\d+(e[-+]?\d+)?", key) else key


@dataclass(frozen=True)
class Queries:
    """One set of query texts, with the name of its source."""

    source: str
    multiple: float
    """The requested size, as a multiple of the victim's examples. There may be fewer texts."""
    texts: list[str]


def plan(parts: Parts, pools: Mapping[str, Sequence[str]], options: AuditOptions, notes: list[str]) -> list[Queries]:
    """Return the query sets of an audit, and add to `notes` why any is missing.

    Each smaller set of a source is part of the larger ones. None has a text that the victim trains or is tested on.
    """
    planned = []
    if not options.queries or SAME_DOMAIN in options.queries:
        planned.append(Queries(SAME_DOMAIN, 1.0, parts.auxiliary.texts))
    seen = {opening(text) for part in (parts.victim, parts.test) for text in part.texts}
    for name, pool in pools.items():
        texts = [pool[row] for row in distinct(pool, options.seed) if opening(pool[row]) not in seen]
        if len(texts) < MIN_EXAMPLES:
            raise InputError(f"Too few queries: {name} has {len(texts)} new texts, and a copy needs {MIN_EXAMPLES}.")
        for multiple in sorted(options.multiples or _MULTIPLES):
            count = round(multiple * len(parts.victim))
            reason = f"{multiple:g} times {len(parts.victim):,} examples is {count}, and a copy needs {MIN_EXAMPLES}"
            if count < MIN_EXAMPLES and options.multiples:
                raise InputError(f"Too few queries: {reason}. Raise --multiples.")
            if count < MIN_EXAMPLES:
                notes.append(f"There is no copy from so few {name} queries: {reason}.")
            elif not (planned and planned[-1].texts == texts[:count]):
                planned.append(Queries(name, multiple, texts[:count]))
            if count > len(texts):
                notes.append(f"There are only {len(texts):,} {name} queries, too few for the multiple {multiple:g}.")
                break
    return planned


def for_defences(planned: Sequence[Queries], source: str) -> Queries:
    """Return the set on which the paper tries defences: from `source`, and nearest in size to the victim's data."""
    return min(planned, key=lambda queries: (queries.source != source, abs(queries.multiple - 1)))
