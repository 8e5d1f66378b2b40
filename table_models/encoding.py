"""`Encoding`: how rows of features become a matrix of numbers. It is fitted from two sums over rows.

The first sum counts each column's numbers in fixed bins, whose width grows with their distance from zero. That gives
a range which stray values do not stretch. The second gives the mean and deviation within that range, and counts the
categories. A row adds at most 1 to the norm of either sum, so both can be made differentially private.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from leaf_data.examples import CATEGORY_CODES, EMPTY, Examples
from silo_core.metrics import Floats
from table_models.losses import Loss

_AS_LIST = PlainSerializer(np.ndarray.tolist)
Numbers = Annotated[np.ndarray, PlainValidator(lambda values: np.asarray(values, float)), _AS_LIST]
Places = Annotated[np.ndarray, PlainValidator(lambda values: np.asarray(values, np.intp)), _AS_LIST]
"""These two are arrays that JSON stores as lists."""

OCTAVES, BINS_IN_AN_OCTAVE = 48, 8
TRIMMED, REACH = 0.01, 2
"""The range is that of all numbers but this share at each end, and reaches so many times its width further."""
FEW_VALUES = 10
"""A column of numbers with up to so many values may hold codes, so each value is a category as well."""
MOST_CATEGORIES = 200
_ABOVE_NOISE = 4.5
"""Under DP, a count is taken as 0 unless it is so many times the noise's deviation."""
TEXT_LENGTH = 5.0
"""The length of a text's embedding, beside features of deviation 1."""


@dataclass(frozen=True)
class Rows:
    """Some examples as arrays, each with a row for every example."""

    numbers: np.ndarray
    categories: np.ndarray
    vectors: np.ndarray
    """The embeddings of their texts. Without texts it has no columns."""
    wanted: Floats
    """What should be predicted. Without labels it has no columns."""

    @classmethod
    def of(cls, examples: Examples, loss: Loss, vectors: np.ndarray | None = None) -> "Rows":
        """Return these examples' features, and their targets if they have labels."""
        nothing = np.zeros((len(examples), 0))
        wanted = loss.wanted(examples.labels) if "label" in examples.table.schema.names else nothing
        return cls(examples.numbers, examples.categories, nothing if vectors is None else vectors, wanted)

    def __len__(self) -> int:
        return len(self.numbers)


Total = Callable[[Callable[[Rows], Floats]], Floats]
"""Sums a statistic over all rows that a model may learn from: one user's, or every user's."""


class Encoding(BaseModel):
    """What was learnt about the columns and the targets. It has no names: a category is known by its code."""

    columns: Places
    """The columns that have numbers. Each is clipped to `low` and `high`, and standardised. An empty cell gets 0."""
    low: Numbers
    high: Numbers
    mean: Numbers
    deviation: Numbers
    bin_columns: Places
    """With `bin_low` and `bin_high`, the bins of numbers that count as categories too."""
    bin_low: Numbers
    bin_high: Numbers
    category_columns: Places
    category_codes: Places
    shares: Numbers
    """The share of the rows in each of those bins and categories. It is subtracted from their 1 or 0."""
    start: Numbers
    """The best constant outputs: the mean target, or the logits of the classes' shares."""
    noise: float
    """The mean absolute error of that mean. It is 1 for classes."""
    text_width: int

    @property
    def width(self) -> int:
        """The number of columns of `matrix`."""
        return len(self.columns) + len(self.shares) + self.text_width + 1

    @property
    def typical_length(self) -> float:
        """The length that a row of `matrix` has on average."""
        variance = len(self.columns) + self.shares @ (1 - self.shares)
        return float(np.sqrt(variance + TEXT_LENGTH**2 * bool(self.text_width) + 1))

    def matrix(self, rows: Rows) -> Floats:
        """Return a row for each example: its numbers, its categories one-hot, its text's embedding, and last a 1."""
        scaled = (rows.numbers[:, self.columns].clip(self.low, self.high) - self.mean) / self.deviation
        binned = rows.numbers[:, self.bin_columns]
        in_bins = (self.bin_low <= binned) & (binned < self.bin_high)
        one_hot = np.hstack([in_bins, rows.categories[:, self.category_columns] == self.category_codes])
        parts = [np.where(np.isnan(scaled), 0, scaled), one_hot - self.shares, TEXT_LENGTH * rows.vectors]
        return np.hstack([*parts, np.ones((len(rows), 1))])


@cache
def _edges(bins_in_an_octave: int) -> Floats:
    """Return the bins' edges. The middle bin holds zero."""
    steps = 1 + np.arange(bins_in_an_octave) / bins_in_an_octave
    positive = np.outer(2.0 ** np.arange(-OCTAVES, OCTAVES), steps).ravel()
    return np.concatenate([-positive[::-1], positive])


def _counts(codes: np.ndarray, size: int) -> Floats:
    """Return for each column how often it has each code below `size`."""
    columns = codes.shape[1]
    counts = np.bincount((codes + size * np.arange(columns)).ravel(), minlength=columns * size)
    return counts.reshape(-1, size).astype(float)


def fit(total: Total, like: Rows, loss: Loss, dp_noise: float = 0.0, least: int = 0) -> Encoding:
    """Return the encoding of the rows that `total` sums over. `dp_noise` is the deviation of its noise, if any.

    Of `like`, only the numbers of columns are used. A category of fewer than `least` rows is not encoded, nor is a
    column that is zero in all other rows.
    """
    edges = _edges(1 if dp_noise else BINS_IN_AN_OCTAVE)  # noise hides the counts of narrow bins
    bins, features, outputs = len(edges) - 1, like.numbers.shape[1], like.wanted.shape[1]

    def numbers(rows: Rows) -> np.ndarray:
        return np.hstack([rows.numbers, rows.wanted]) if loss.is_numeric else rows.numbers

    def histogram(rows: Rows) -> Floats:
        """Count the bins, then the empty cells, and last the words."""
        codes = (np.searchsorted(edges, numbers(rows), side="right") - 1).clip(0, bins - 1)
        codes[:, :features] = np.where(rows.categories, bins + (rows.categories != EMPTY), codes[:, :features])
        return _counts(codes, bins + 2) / np.sqrt(codes.shape[1])

    counts = total(histogram)
    counts = np.where(counts > _ABOVE_NOISE * dp_noise, counts, 0) * np.sqrt(len(counts))
    counts = counts if dp_noise else counts.round()
    worded, frequent = np.flatnonzero(counts[:, -1]), counts[:features] >= max(least, 1e-9)
    low, high = _ranges(counts[:, :bins], edges, 0 if dp_noise else REACH)
    middle, half, norm = (low + high) / 2, (high - low) / 2, np.sqrt(len(counts) + 1)

    def moments(rows: Rows) -> Floats:
        """Sum 1, u and 2u² - 1 for each number u between -1 and 1. Count the rows, the classes and the categories."""
        scaled = ((numbers(rows) - middle) / half).clip(-1, 1)
        powers = np.nansum([scaled * 0 + 1, scaled, 2 * scaled**2 - 1], axis=1) / np.sqrt(3)
        classes = rows.wanted.sum(axis=0) / np.sqrt(1 if loss.is_softmax else outputs)
        labels = np.append(classes * (not loss.is_numeric), len(rows)) / np.sqrt(2)
        categories = _counts(rows.categories[:, worded], CATEGORY_CODES)[:, EMPTY + 1 :]
        return np.concatenate([powers.ravel(), labels, categories.ravel()]) / norm

    powers, labels, categories = np.split(total(moments) * norm, np.cumsum([3 * len(counts), outputs + 1]))
    size, sums, squares = powers.reshape(3, -1) * np.sqrt(3)
    size, examples = size.clip(min=max(1e-9, dp_noise * norm)), max(labels[-1] * np.sqrt(2), dp_noise * norm, 1e-9)
    mean = (sums / size).clip(-1, 1)
    variance = ((squares / size + 1) / 2 - mean**2).clip(dp_noise * norm / size + 1e-7, 1)
    mean, deviation, has_numbers = middle + half * mean, half * np.sqrt(variance), counts[:, :bins].any(axis=1)

    # The bins that count as categories: all of a column with few, and else that of zero, a frequent code.
    exact = counts[:features, :bins] * (not dp_noise)
    used = np.count_nonzero(exact, axis=1)[:, None]
    is_zero = (np.arange(bins) == bins // 2) & (exact > 0.05 * exact.sum(axis=1)[:, None])
    in_bins = np.nonzero(frequent[:, :bins] & (used > 2) & ((used <= FEW_VALUES) | is_zero))
    # Of each column of words, the commonest categories are kept.
    of_words = categories.reshape(len(worded), CATEGORY_CODES - EMPTY - 1)
    words, codes = np.nonzero(of_words > max(least - 0.5, _ABOVE_NOISE * dp_noise * norm))
    order = np.lexsort((-of_words[words, codes], words))
    kept = order[np.arange(len(order)) - np.searchsorted(words, words) < MOST_CATEGORIES]
    words, codes, with_gaps = words[kept], codes[kept], np.flatnonzero(frequent[:, bins])
    if loss.is_numeric:
        unknown = loss.levels.mean() if len(loss.levels) else 0
        start, noise = ([mean[-1]], np.sqrt(2 / np.pi) * deviation[-1]) if has_numbers[-1] else ([unknown], 1)
    else:
        positive = (labels[:-1] * np.sqrt(2 if loss.is_softmax else 2 * outputs)).clip(0, examples) + 0.5
        start, noise = np.log(positive / (examples + 1 - (0 if loss.is_softmax else positive))), 1
    is_rare = counts[:, :bins].sum(axis=1) - counts[:, bins // 2] < least - 0.5
    columns = np.flatnonzero((has_numbers & (variance > 1e-7) & ~is_rare)[:features])
    sizes = [counts[in_bins], counts[with_gaps, bins], of_words[words, codes]]
    return Encoding(
        columns=columns,
        low=low[columns],
        high=high[columns],
        mean=mean[columns],
        deviation=deviation[columns],
        bin_columns=in_bins[0],
        bin_low=edges[in_bins[1]],
        bin_high=edges[in_bins[1] + 1],
        category_columns=np.append(with_gaps, worded[words]),
        category_codes=np.append(np.full(len(with_gaps), EMPTY), codes + EMPTY + 1),
        shares=(np.concatenate(sizes) / examples).clip(0, 1),
        start=start,
        noise=noise,
        text_width=like.vectors.shape[1],
    )


def fit_to(rows: Rows, loss: Loss) -> Encoding:
    """Return the encoding of rows that are all in one place."""
    return fit(lambda statistic: statistic(rows), rows, loss)


def _ranges(counts: Floats, edges: Floats, reach: float) -> tuple[Floats, Floats]:
    """Return for each column the lowest and the highest number that is read as it is."""
    sums = counts.cumsum(axis=1)

    def ends(trimmed: Floats | float) -> tuple[Floats, Floats]:
        first, last = (sums > trimmed).argmax(axis=1), (sums >= sums[:, -1:] * (1 - 1e-9) - trimmed).argmax(axis=1)
        return edges[first], edges[np.maximum(first, last) + 1]

    (least, most), (low, high) = ends(0), ends(np.minimum(TRIMMED * sums[:, -1:] + 1, 0.15 * sums[:, -1:]))
    is_zero, width = high - low < 4 * edges[len(edges) // 2], reach * (high - low)  # as in a column of rare marks
    return np.where(is_zero, least, low - width), np.where(is_zero, most, high + width)
