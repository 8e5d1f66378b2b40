"""Turn the ratings of an ordinal task into its classes. Numbers with many values are rounded to a few levels.

Numbers are read as people write them: with units, and with marks between thousands.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from os.path import commonprefix
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrays import count_values, with_column, without_rows
from leaf_data.readers.data_warnings import is_placeholder
from leaf_data.readers.spelling import label_key
from silo_core.errors import InputError, listed
from silo_core.metrics import Scale, number_in, written

if TYPE_CHECKING:
    from leaf_data.readers.corpus import CorpusWriter

_GROUPS = "[ '\u2019\xa0\u202f]"
_SIGN = r"(?:(?<!\w)[-+\u2212])?"  # "level-2" has none
_AMOUNT = re.compile(rf"(\D*?)({_SIGN}[0-9]+(?:[.,][0-9]+|{_GROUPS}[0-9]{{3}}(?![0-9]))*)(.*)", re.DOTALL)
_UNIT = re.compile(r"(?![-\u2212(].?$)[^\d<>≤≥+]*|(?:/|[^\W\d]+(?: [^\W\d]+)? ) ?\d+\D*")
"""What may stand beside a number: "stars", "%", "/5" or "out of 5", but no sign, and no part of a range such as 9+."""
_THREE_DECIMALS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_STARS = re.compile(r"([★⭐*]*)☆*")
_LARGEST_SCALE = 10
_MOST_EXACT_LEVELS, _MOST_ROUNDED_LEVELS = 21, 15
NO_RATING = "with a placeholder for a rating"
_CODE = re.compile(r"-?(9+[6-9]|6{2,}|7{2,}|8{2,})|-100")
"""The numbers that surveys write for "no answer", such as 99, 998 and -77."""
_SHORT_CODES = (-9, -8, -7, -1, 8, 9)
_USUAL_SCALES = (
    "none/very low/lowest/low/normal/medium/mid/moderate/high/very high/highest/urgent/critical",
    "none/trivial/minor/mild/moderate/major/serious/severe/critical/blocker",
    "very negative/negative/neg/neutral/neu/positive/pos/very positive",
    "terrible/very bad/very poor/bad/poor/fair/ok/okay/average/good/very good/great/excellent",
    "strongly disagree/disagree/neutral/agree/strongly agree",
    "never/rarely/sometimes/often/always",
    "easy/medium/hard",
    "small/medium/large",
    "a/b/c/d/e/f",
)


def has_number(label: str) -> bool:
    """Return whether the label has a digit."""
    return _AMOUNT.fullmatch(label) is not None


def numbers_in(labels: Collection[str], doubt: Callable[[str], None]) -> dict[str, float]:
    """Return the number of each label that has one. Units such as "stars" or "/5" are dropped if all agree."""
    digits = {label: label.strip() for label in labels if number_in(label) is not None}
    amounts = {label: found for label in labels if label not in digits and (found := _AMOUNT.fullmatch(label))}
    units = {label: (found[1].strip(), found[3].strip()) for label, found in amounts.items()}
    has_one_unit = all(_UNIT.fullmatch(side) for unit in units.values() for side in unit) and _are_alike(units.values())
    # Among "2k" and "5k", a plain 500 is in another unit.
    plain = {text for text in digits.values() if number_in(text) not in (0, -1) and not re.fullmatch("-?99+", text)}
    has_one_unit = has_one_unit and plain <= {found[2] for found in amounts.values()}
    for label, found in amounts.items():
        if units[label] == ("", "") or has_one_unit:
            digits[label] = re.sub(_GROUPS, "", found[2])
    between_thousands = _marks_between_thousands(set(digits.values()), doubt)
    numbers = {label: number_in(_without_thousands(text, between_thousands)) for label, text in digits.items()}
    return {label: number for label, number in numbers.items() if number is not None}


def on_scale(label: str, scale: Scale) -> str:
    """Return a single rating as a plain number, if it has one. 1,350 means thousands if the scale reaches that far."""
    if (number := numbers_in([label], lambda doubt: None).get(label)) is None:
        return label
    digits = found[2] if (found := _AMOUNT.fullmatch(label)) else label
    has_thousands = _THREE_DECIMALS.fullmatch(digits) and abs(number) * 1000 <= 1.5 * abs(scale.levels).max()
    return written(number * 1000 if has_thousands else number)


def _are_alike(units: Collection[tuple[str, str]]) -> bool:
    """Return whether the units differ at most by the end of a word, as a singular and its plural do."""
    written = {f"{before} {after}".strip().casefold() for before, after in units} - {""}
    words = [re.findall(r"[^\W\d]+|\S", unit) for unit in written]
    if len(set(map(len, words))) > 1:
        return False
    forms = [set(alike) for alike in zip(*words, strict=True)]
    return all(len(own) == 1 or len(commonprefix(list(own))) >= max(3, max(map(len, own)) - 2) for own in forms)  # noqa: RUF071


def _without_thousands(text: str, marks: Collection[str]) -> str:
    """Remove the marks between thousands: those that the number itself shows to be, or one of `marks` in 1,350."""
    if unclear := _THREE_DECIMALS.fullmatch(text):
        return text.replace(unclear[1], "") if unclear[1] in marks else text
    grouped = re.fullmatch(r"\D?[0-9]{1,3}([.,])(?:[0-9]{2,3}\1)*[0-9]{3}(?:(?!\1)[.,][0-9]+)?", text)
    return text.replace(grouped[1], "") if grouped and not re.match(r"\D?0", text) else text


def _marks_between_thousands(texts: set[str], doubt: Callable[[str], None]) -> set[str]:
    """Return which of the comma and the dot separate thousands in numbers such as 1,350, judging by the others."""
    clear = {text for text in texts if not _THREE_DECIMALS.fullmatch(text)}
    plain = {text: _without_thousands(text, ()) for text in clear}
    whole = [abs(number) for text in clear if text.lstrip("-+\u2212").isdecimal() and (number := number_in(text))]
    marks = set()
    for mark in ",.":
        unclear = sorted(text for text in texts - clear if mark in text)
        if not unclear or any(mark in text for text in plain.values()):
            continue
        largest, are_round = max(abs(number_in(text) or 0) for text in unclear), [text[-1] == "0" for text in unclear]
        # Among 450 and 900, a number with decimals would neither end with 0 nor be far below the rest.
        fits = 100 < max(whole, default=0) < 1000 and (any(are_round) or largest < min(whole))
        if fits or any(mark in text for text in clear):
            marks.add(mark)
        elif mark == "," and (max([largest, *whole]) > _LARGEST_SCALE or all(are_round)):
            doubt(
                f"The labels {listed(unclear[:3], 'and')} could have a decimal comma or mean thousands. Write them "
                "without a comma."
            )
    return marks


def in_order_of_numbers(labels: Collection[str]) -> list[str]:
    """Return labels such as "1 star", "2 - fair" or ★★★, or ranges such as "0-8" and "9-24", in order. Else none."""
    counted = {label: str(len(stars[1])) if (stars := _STARS.fullmatch(label)) else label for label in labels}
    found = {label: amount for label in labels if (amount := _AMOUNT.fullmatch(counted[label]))}
    first = {label: number for label, amount in found.items() if (number := number_in(amount[2])) is not None}
    order = sorted(first, key=first.__getitem__)
    if len(set(first.values())) < len(labels):
        return []
    is_counting = all(first[label] == first[order[0]] + place for place, label in enumerate(order))
    ends = [_AMOUNT.fullmatch(re.sub(r"^\s*[-,\u2013]|^ to ", "", found[label][3])) for label in order]
    # Each range must end where the next one starts, so that "30-60 min" cannot follow "1-2 h". The last may be open.
    gaps = [first[label] - (number_in(end[2]) or 0) if end else -1 for end, label in zip(ends, order[1:], strict=False)]
    return order if is_counting or all(0 <= gap <= 1 for gap in gaps) else []


def is_missing_rating(label: str) -> bool:
    """Return whether the label stands for a missing rating, as N/A does. A number such as -1 is a rating."""
    return is_placeholder(label) and number_in(label) is None


def as_levels(table: pa.Table, writer: "CorpusWriter") -> pa.Table:
    """Return the table with one spelling for each number, and without rows whose rating is a placeholder such as N/A.

    If the numbers are rounded, the column `answers` keeps the exact ones. Ratings in words stay as they are.
    """
    counts, facts, warn, dropped = count_values(table["label"]), writer.facts, writer.warn, writer.dropped
    numbers = numbers_in(counts, writer.doubt)
    others = sorted(counts.keys() - numbers.keys())
    if _are_words(counts, numbers, facts.get("label_order", [])):
        return _without(table, [label for label in others if is_placeholder(label) and label != "None"], dropped)
    if words := [label for label in others if not is_placeholder(label)]:
        raise InputError(
            f"Most ratings are numbers, but some are {listed(words, 'or')}. Write those as numbers too, or empty them."
        )
    if codes := codes_for_no_answer(numbers):
        warn(f"Rows rated {listed(codes, 'or')} are left out: so far from the scale, that is a code for no answer.")
        numbers = {label: number for label, number in numbers.items() if label not in codes}
    table = _without(table, others + codes, dropped)
    values = np.array(list(numbers.values()))
    rows = pc.index_in(table["label"], pa.array(list(numbers), table["label"].type))
    exact = list(map(written, values))
    strays = list(map(written, _strays(values, np.array([counts[label] for label in numbers]))))
    if len(set(exact)) <= _MOST_EXACT_LEVELS:
        facts["stray_ratings"] = {stray: stray for stray in strays}
        return with_column(table, "label", pa.array(exact, pa.large_string()).take(rows))
    step = _round_step(float(np.ptp(values)))
    levels = Scale(tuple(map(written, np.unique(np.floor(values / step + 0.5)) * step)))
    facts["stray_ratings"] = dict(zip(strays, levels.nearest(strays), strict=True))
    warn(
        f"The ratings have {len(set(exact)):,} values. Methods learn and predict them rounded to steps of "
        f"{written(step)}, and are scored against the exact ones."
    )
    table = with_column(table, "answers", pa.array([[text] for text in exact], pa.list_(pa.large_string())).take(rows))
    return with_column(table, "label", pa.array(levels.nearest(exact), pa.large_string()).take(rows))


def is_credible(order: Sequence[str], is_declared: bool) -> bool:
    """Return whether the data's own order of ratings in words can be taken as that of the scale.

    Libraries number classes, and name columns, by the alphabet unless they are told otherwise. `is_declared` says
    that a person called the classes ordered.
    """
    is_alphabetical = list(order) in (sorted(order), sorted(order, key=str.casefold))
    if len(order) < 3 or (is_declared and not is_alphabetical):
        return True
    if usual := in_order_of_numbers(order) or _in_usual_order(order):
        return list(order) in (usual, usual[::-1])
    return is_declared or not is_alphabetical


def _in_usual_order(labels: Sequence[str]) -> list[str]:
    words = {label: label_key(label).replace("_", " ") for label in labels}
    for scale in (names.split("/") for names in _USUAL_SCALES):
        if set(words.values()) <= set(scale):
            return sorted(labels, key=lambda label: scale.index(words[label]))
    return []


def _are_words(counts: Mapping[str, int], numbers: Mapping[str, float], listed_order: Sequence[str]) -> bool:
    """Return whether the ratings keep their spelling, and stand for their places in an order."""
    ratings = [label for label in counts if not is_missing_rating(label)]
    if len(numbers) < len(ratings):
        return 2 * sum(counts[label] for label in numbers) < sum(counts.values()) or bool(in_order_of_numbers(ratings))
    if any(number_in(label) is not None for label in ratings):
        return False
    # "1 star" to "5 stars" are as far apart as words as they are as numbers, and tell a language model more.
    are_steps = len(numbers) <= _MOST_EXACT_LEVELS and all(np.diff(sorted(numbers.values())) == 1)
    return are_steps or set(ratings) <= set(listed_order)


def codes_for_no_answer(numbers: Mapping[str, float]) -> list[str]:
    """Return the labels such as 99 that are over three times the scale's length away from it, or below a scale of 0."""
    codes = {label: number for label, number in numbers.items() if _CODE.fullmatch(written(number))}
    scale = {number for label, number in numbers.items() if label not in codes}
    if len(scale) < 2:
        return []
    low, high = min(scale), max(scale)
    return sorted(label for label, n in codes.items() if max(low - n, n - high) > 3 * (high - low) or n < 0 <= low)


def _strays(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return the numbers outside a scale that has no gaps and most of the rows, if all look like codes or mistakes."""
    distinct = np.unique(values)
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
    scale = runs[np.bincount(np.searchsorted([run[-1] for run in runs], values), counts).argmax()]
    if scale[0] == -1 and len(scale) > 5 and scale[1] == 0 and scale[-1] >= 4:  # no scale runs from -1 to 4 or more
        scale = scale[1:]
    low, high = scale[[0, -1]]
    if high - low < 2 or counts[(low <= values) & (values <= high)].sum() < 0.6 * counts.sum():
        return []
    strays: list[float] = []
    for side in (distinct[distinct < low].tolist(), distinct[distinct > high].tolist()):
        if all(n in _SHORT_CODES or max(low - n, n - high) > high - low for n in side):
            strays += side
    return strays


def _without(table: pa.Table, labels: list[str], dropped: Counter[str]) -> pa.Table:
    table = without_rows(table, pc.is_in(table["label"], pa.array(labels, table["label"].type)), dropped, NO_RATING)
    if not len(table):
        raise InputError(f"No row has a rating: all are {listed(labels, 'or')}. Check --label-column.")
    return table


def _round_step(spread: float) -> float:
    """Return the smallest of 1, 2 and 5 times a power of ten that covers the spread with few enough levels."""
    least = spread / (_MOST_ROUNDED_LEVELS - 1)
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
