"""Read the cells of feature columns, each a number, a category or empty, and labels that are numbers.

A cell is read by itself, apart from its decimal mark. So a word among one site's numbers changes nothing for another.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from leaf_data.arrays import relabelled, without_rows
from leaf_data.examples import CATEGORY_CODES, EMPTY, FEATURES
from leaf_data.readers.data_warnings import is_placeholder
from leaf_data.readers.formats.columns import text_of
from leaf_data.readers.rating_levels import codes_for_no_answer, numbers_in
from leaf_data.readers.spelling import encodable, label_key, visible
from silo_core.errors import InputError, listed
from silo_core.metrics import written

if TYPE_CHECKING:
    from leaf_data.readers.corpus import CorpusWriter

# The patterns are in Arrow's syntax (RE2).
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DECIMALS = r"^[^\pL\d]*((\d+{0}(\d{{1,2}}|\d{{4,}}))|((0|\d{{4,}}|\d[\d ]*{1}\d{{3}}){0}\d+))(\D*|[eE].*)$"
"""A number in which the first mark cannot stand between thousands."""
_NEGATIVE = r"^\((\p{Sc}? ?\d[\d.,' ]*)\)$|^(\d[\d.,' ]*)-$"
TRUTH = {"true": 1, "yes": 1, "wahr": 1, "false": 0, "no": 0, "falsch": 0}
_ERROR_VALUE = re.compile(r"#\S+[!?]|#n/a|#nv|#{3,}")


class Features(BaseModel):
    """How a table's features were read. A saved method reads new rows in the same way."""

    names: list[str]
    decimal_mark: str = "."


def as_texts(cells: Sequence[Any]) -> pa.Array:
    """Return a column's cells, which may be of any type, as texts."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pc.utf8_trim_whitespace(pa.array(cells, from_pandas=True).cast(pa.string()).fill_null(""))
    return pa.array([encodable(str(cell) if isinstance(cell, list | dict) else text_of(cell)) for cell in cells])


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the decimal mark that most of these columns clearly have, or None if none shows one."""
    votes = {".": 0, ",": 0}
    for cells in columns:
        for mark, other in (".,", ",."):
            pattern = _DECIMALS.format(re.escape(mark), re.escape(other))
            votes[mark] += bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def read_numbers(texts: pa.Array, usual_mark: str | None, doubt: Callable[[str], None]) -> np.ndarray:
    """Return the number of each text, or NaN. `usual_mark` is the decimal mark if the texts show none themselves."""
    if not pc.all(pc.match_substring_regex(texts, _PLAIN)).as_py():  # full-width digits, and accountants' negatives
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), _NEGATIVE, r"-\1\2")
        texts = pc.replace_substring_regex(texts, r"^-(\p{Sc} ?)", r"\1-")
    own_mark, numbers = decimal_mark([texts]), np.full(len(texts), np.nan)
    mark = own_mark or usual_mark
    quick = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    is_quick = np.asarray(pc.match_substring_regex(quick, _PLAIN))
    if own_mark != ".":  # a dot may stand between thousands
        is_quick = is_quick & ~np.asarray(pc.match_substring(texts, "."))
    numbers[is_quick] = quick.filter(is_quick).cast(pa.float64())
    # The others may have units or thousands. One that starts with a letter is a code, such as B12.
    places = np.flatnonzero(~is_quick & np.asarray(pc.match_substring_regex(texts, r"^[^\pL]*\d")))
    others, wholes = texts.take(places).to_pylist(), np.flatnonzero(is_quick & (own_mark is None))
    examples = {",": ["1.000.000"], ".": ["1,000,000"]}.get(mark or "", [])
    if mark != "," and any("." in text for text in others):
        examples += texts.take(wholes).to_pylist()
    found = numbers_in([*others, *examples], doubt) if others else {}
    numbers[places] = [found.get(text, np.nan) for text in others]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def as_number_labels(table: pa.Table, writer: "CorpusWriter") -> pa.Table:
    """Return the table with one spelling for each label's number, and without rows with N/A or a code such as -999."""
    labels = pc.unique(table["label"])
    numbers = read_numbers(labels, writer.decimal_mark, writer.doubt)
    others = labels.filter(np.isnan(numbers)).to_pylist()
    if words := [text for text in others if not is_missing(text)]:
        raise InputError(f"--kind number needs numbers, and some labels are {listed(words, 'or')}. Check those cells.")
    ends = np.unique(numbers[~np.isnan(numbers)])
    if codes := codes_for_no_answer({written(number): number for number in [*ends[:10], *ends[-10:]]}):
        names = listed(codes, "or")
        writer.warn(f"Rows with the label {names} are left out: so far from the others, that is a code for none.")
    if (is_none := np.isnan(numbers) | np.isin(numbers, list(map(float, codes)))).all():
        raise InputError(f"No row has a number: all labels are {listed(others, 'or')}. Check --label-column.")
    unwanted = pc.is_in(table["label"], labels.filter(is_none))
    table = without_rows(table, unwanted, writer.dropped, "with a placeholder for a number")
    return relabelled(table, dict(zip(labels.to_pylist(), map(written, numbers), strict=True)))


def read_column(cells: pa.Array, usual_mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's numbers and the codes of its categories, as `Examples` has them."""
    encoded = pc.dictionary_encode(cells)
    texts = encoded.dictionary
    numbers, codes = read_numbers(texts, usual_mark, lambda doubt: None), np.zeros(len(texts), np.uint16)
    words = np.flatnonzero(np.isnan(numbers))
    for place, text in zip(words, texts.take(words).to_pylist(), strict=True):
        name = " ".join(label_key(text).split())
        if name in TRUTH:
            numbers[place] = TRUTH[name]
        elif is_missing(text):
            codes[place] = EMPTY
        else:
            codes[place] = EMPTY + 1 + zlib.crc32(name.encode()) % (CATEGORY_CODES - EMPTY - 1)
    largest, places = np.finfo(np.float32).max, np.asarray(encoded.indices)
    return (numbers.clip(-largest, largest) + 0.0).astype(np.float32)[places], codes[places]


def is_missing(text: str) -> bool:
    """Return whether a cell that is no number stands for a missing value, as ? and #N/A do."""
    return is_placeholder(visible(text).casefold()) or _ERROR_VALUE.fullmatch(text.casefold()) is not None


def as_columns(numbers: np.ndarray, categories: np.ndarray, texts: Iterable[str]) -> dict[str, pa.Array]:
    """Return the columns of examples with these features and texts. `whole` is a hash of each one's input."""
    lists = [pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) for values in (numbers, categories)]
    hashes = [
        hashlib.blake2b(row.tobytes() + codes.tobytes() + text.encode(), digest_size=8).hexdigest()
        for row, codes, text in zip(numbers, categories, texts, strict=True)
    ]
    return dict(zip(FEATURES, lists, strict=True)) | {"whole": pa.array(hashes, pa.large_string())}
