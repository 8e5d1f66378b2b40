"""Rows of a delimited text file, whichever delimiter it was saved with."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from leaf_data import limits
from leaf_data.readers.files import DataFile
from leaf_data.readers.text import at, lines

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)


def rows(file: DataFile) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of the line on which it starts."""
    csv.field_size_limit(limits.LINE_CHARACTERS)
    stream = lines(file)
    sample = list(islice(stream, _SAMPLE_LINES))
    if sample and (hint := _EXCEL_HINT.match(sample[0])):
        delimiter, sample[0] = hint[1], "\n"
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _fit(sample, candidate))
    # Tab-separated files are often written with no quoting at all, and a text may start with a quote.
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _is_unquoted(file) else csv.QUOTE_MINIMAL
    reader = csv.reader(chain(sample, stream), delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
    start = 1
    try:
        for cells in reader:
            if "".join(cells).strip(" \t\r\n\xa0\x1a"):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        fault = f"a quotation mark is not closed, or not doubled inside a quoted field ({error})"
        raise at(file, start, fault) from error


def _fit(sample: Iterable[str], delimiter: str) -> tuple[float, int]:
    """The share of rows that agree on a width above one, and that width."""
    widths = Counter(len(cells) for cells in csv.reader(sample, delimiter=delimiter, skipinitialspace=True) if cells)
    return max(((count / widths.total(), width) for width, count in widths.items() if width > 1), default=(0, 0))


def _is_unquoted(file: DataFile) -> bool:
    """Whether every line is a whole row, and reading quotes would fail or join some of them."""
    widths = Counter(line.count("\t") for line in lines(file) if line.strip() and "\t" in line)
    try:
        quoted_rows = sum(
            len(cells) > 1 and any(cells) for cells in csv.reader(lines(file), delimiter="\t", strict=True)
        )
    except csv.Error:
        quoted_rows = -1
    # With two columns, a quoted line break in the middle looks just like two rows.
    return len(widths) == 1 and (quoted_rows < 0 or (quoted_rows < widths.total() and min(widths) > 1))
