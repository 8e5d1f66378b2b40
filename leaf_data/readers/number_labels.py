"""Read the labels of a task that predicts a number. They are not rounded."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import with_column
from leaf_data.readers import features
from leaf_data.readers.rating_levels import codes_for_no_answer
from silo_core.errors import InputError, listed
from silo_core.metrics.ratings import written

NO_NUMBER = "with a placeholder for a number"


def as_numbers(
    table: pa.Table, mark: str | None, dropped: Counter[str], warn: Callable[[str], None], doubt: Callable[[str], None]
) -> pa.Table:
    """Return the table with one spelling for each number, and without the rows that have N/A or a code such as -999.

    `mark` is the decimal mark of the table's other columns, if that is known.
    """
    labels = pc.dictionary_encode(table["label"].combine_chunks())
    numbers = features.read_numbers(labels.dictionary, mark, doubt)
    others = labels.dictionary.filter(np.isnan(numbers)).to_pylist()
    if words := [text for text in others if not features.is_missing(text)]:
        raise InputError(f"--kind number needs numbers, and some labels are {listed(words, 'or')}. Check those cells.")
    ends = np.unique(numbers[~np.isnan(numbers)])
    if codes := codes_for_no_answer({written(number): number for number in [*ends[:10], *ends[-10:]]}):
        warn(
            f"Rows with the label {listed(codes, 'or')} are left out: so far from the others, that is a code for none."
        )
        numbers = np.where(np.isin(numbers, list(map(float, codes))), np.nan, numbers)
    is_kept = ~np.isnan(numbers)[labels.indices]
    if not is_kept.any():
        raise InputError(f"No row has a number: all labels are {listed(others, 'or')}. Check --label-column.")
    dropped += Counter({NO_NUMBER: int((~is_kept).sum())})
    spellings = pa.array(map(written, numbers), pa.large_string())
    return with_column(table, "label", spellings.take(labels.indices)).filter(is_kept)
