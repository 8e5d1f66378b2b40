"""Normalise the spelling of labels and user ids, so that values that look the same compare equal."""

import re
import unicodedata
from collections import Counter

import pyarrow as pa

from leaf_data.arrays import count_values, relabelled
from silo_core.metrics import joined, names_in

_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_JOINERS = re.compile("[\u200c\u200d\ufe0e\ufe0f]")
"""Characters that change how a word or an emoji is drawn. A label keeps them, but its key does not."""
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,](?!000$)0+")
"""A whole number written with decimals, such as 1.00. It excludes 1,000, which may be a thousand."""
_TRUTH = {"true": "1", "false": "0"}


def unicode_key(name: str) -> str:
    """Return the text in Unicode's composed form (NFC)."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def encodable(text: str) -> str:
    """Replace lone surrogates. JSON can hold half of an emoji, as in a tweet that was cut short; UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def visible(name: str) -> str:
    """Return a user id or a label without invisible characters and surrounding spaces."""
    return name.strip() if name.isascii() else unicode_key(_INVISIBLE.sub("", name)).strip()


def label_key(label: str) -> str:
    """Return a key that is equal for labels that differ only by case, width, a final full stop, or as 1 and 1.00."""
    plain = unicodedata.normalize("NFKC", _JOINERS.sub("", visible(label))).casefold().removesuffix(".")
    plain = plain.replace("\u2212", "-").replace("\u2019", "'")
    whole = _WHOLE_NUMBER.fullmatch(plain)
    return whole[1] if whole else plain


def merge_labels(table: pa.Table, has_several: bool) -> pa.Table:
    """Give all labels with the same `label_key` their commonest spelling. In a tie, lower case wins.

    With `has_several`, each example has a set of labels.
    """
    cells, counts = count_values(table["label"]), Counter[str]()
    names = {cell: names_in(cell) if has_several else [cell] for cell in cells}
    for cell, count in cells.items():
        counts.update(dict.fromkeys(names[cell], count))
    keys = {label: label_key(label) for label in sorted(counts, key=lambda label: (counts[label], label))}
    # Spreadsheets write booleans as TRUE or as 1. Among other labels, 1 need not mean true.
    if set(keys.values()) <= {*_TRUTH, *_TRUTH.values()}:
        keys = {label: _TRUTH.get(key, key) for label, key in keys.items()}
    spelling = {key: label for label, key in keys.items()}  # the last, commonest spelling wins
    return relabelled(table, {cell: joined(spelling[keys[name]] for name in own) for cell, own in names.items()})
