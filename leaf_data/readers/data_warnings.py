"""Find likely mistakes in a user's own data. `CorpusWriter` makes these checks once it has all the rows."""

import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaf_data import limits
from leaf_data.arrays import count_values, without_rows
from leaf_data.readers.formats.files import Side
from leaf_data.readers.spelling import label_key
from silo_core.errors import InputError, listed, quoted
from silo_core.metrics import number_in

if TYPE_CHECKING:
    from leaf_data.readers.corpus import CorpusWriter


PLACEHOLDERS = {"", "?", "??", "???", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a", "nan", "<na>", "null", "\\n"}
PLACEHOLDERS |= {"nil", "unknown", "missing", "undefined", "unlabeled", "unlabelled", "tbd", "todo", "(blank)"}
_ANONYMOUS = PLACEHOLDERS | {"none", "anonymous", "guest", "[deleted]", "deleted"}
_SYNONYMS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_SEPARATORS = re.compile(r"""(?<=\w)[\s_./-]+(?=\w)|["'\u0300-\u036f]|(?<=\w)[!,;:]+$""")
_EXCEL_DIGITS = 15
# The patterns below are in Arrow's syntax (RE2), and are tried on every id or text.
_SCIENTIFIC = r"^\d[.,]\d+[eE]\+\d+$|^\d[eE]\+\d+$"
_SENTENCE = r"\S\s+\p{Ll}|[?!。\x{ff1f}\x{ff01}]"
_PLAIN_NUMBER = r"^([-+]?\d+([.,]\d+)?|\?|NA)$"
_ONLY_NUMBERS = r"^[-+$€£]?\d[\d\s.,:/%eETZ+-]*($|\nContext: )"
_FILE_NAME = r"(?i)^\S+\.(txt|md|pdf|docx?|html?|json|wav|mp3|mp4|flac|npy|dcm|png|jpe?g|heic|svg|tiff?)$"


def is_placeholder(label: str) -> bool:
    """Return whether the label is a common way to write "no label", such as N/A or -1."""
    key = label_key(label)
    return label == "None" or key in PLACEHOLDERS or re.fullmatch(r"-(1|9+|100)", key) is not None


def _warn_of_labels(labels: pa.ChunkedArray, warn: Callable[[str], None]) -> None:
    """Warn of labels that look alike, look like placeholders, or occur only once."""
    counts = count_values(labels)
    if alike := _alike({label: _loose_key(label) for label in counts}):
        names = listed(alike, "and")
        warn(f"The labels {names} look alike, but are separate classes. If they are one, spell them the same.")
    # "-" and "-1" are real labels if they belong to a scale, such as -/+, -2 to 2, or -1 to 1.
    is_unit_scale = set(counts) <= {"-1", "0", "1", "+1"} and ("1" in counts or "+1" in counts)
    is_scale = is_unit_scale or "+" in counts or "-2" in counts
    placeholders = [label for label in sorted(counts) if is_placeholder(label) and not (is_scale and label[0] == "-")]
    if placeholders:
        warn(
            f"{sum(counts[label] for label in placeholders):,} rows have the label {listed(placeholders, 'or')}, "
            "which is scored as a class. If it is a placeholder, empty those cells, and the rows are left out."
        )
    if lone := [label for label in sorted(counts) if counts[label] == 1 and label not in placeholders]:
        warn(
            f"Only one row has the label {listed(lone, 'or')}. If that row is a total, a footer or a typing error, "
            "remove or correct it."
        )


def _warn_of_another_kind(names: list[str], warn: Callable[[str], None]) -> None:
    """Warn if the labels of a task with plain classes look like ratings, or like lists of labels."""
    numbers = [name for name in names if number_in(name) is not None]
    parts = [list(map(str.strip, re.split("[,;|]", name))) for name in names]
    if len(numbers) > 2 and all(name in numbers or is_placeholder(name) for name in names):
        warn(
            "The labels are numbers, and are scored as unordered classes: a near miss counts like any other. If they "
            "are ratings, give --kind ordinal, and for amounts --kind number."
        )
    elif any(len(own) > 1 and set(own) <= set(names) for own in parts):
        warn("Some labels look like lists of others, and each list is a class. If they are, give --kind multi-label.")


def _warn_of_users(users: pa.ChunkedArray, column: str | None, warn: Callable[[str], None]) -> None:
    """Warn of user ids that look like sentences, rounded numbers, duplicates or placeholders.

    `column` is the name of the column that the ids came from. A warning must put the word "user" before an id, because
    that is how the report page finds ids to hide.
    """
    ids = pc.unique(users)
    if column and are_sentences(ids):
        warn(
            f"The users are taken from the column {column!r}, whose values look like sentences. If those are the "
            "texts, name the columns with --user-column and --text-column."
        )
    long_numbers = ids.filter(pc.match_substring_regex(ids, r"^[1-9]\d{15,40}(\.0)?$")).to_pylist()
    if _fraction_matching(ids, _SCIENTIFIC) or (long_numbers and all(map(_may_be_rounded, long_numbers))):
        warn(
            "Some ids look like long numbers that were rounded, as a spreadsheet does, so different people may count "
            "as one user. Export the data again with the ids as text."
        )
    folded = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), r"^(\d+)\.0$|\.$", r"\1")
    if pc.count_distinct(folded).as_py() < len(ids):
        first, second = _alike(dict(zip(ids.to_pylist(), folded.to_pylist(), strict=True)))[:2]
        warn(
            "Ids that differ only by case, width, or a final .0 or full stop are different users, such as "
            f"user {first!r} and user {second!r}. If they are one person, spell them the same."
        )
    if nobody := ids.filter(pc.is_in(folded, value_set=pa.array(sorted(_ANONYMOUS), ids.type))).to_pylist():
        warn(f"The rows of user {nobody[0]!r} count as one person's. If they are nobody's, empty those cells.")


def are_sentences(values: pa.Array) -> bool:
    """Return whether most of the values look like free text, and not like names or codes."""
    return _fraction_matching(values, _SENTENCE) > 1 / 2


def _fraction_matching(values: pa.Array | pa.ChunkedArray, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(values, pattern)).as_py())


def _may_be_rounded(number: str) -> bool:
    """Return whether the number has no more significant digits than a spreadsheet or a float keeps."""
    digits = number.removesuffix(".0")
    return len(digits.rstrip("0")) <= _EXCEL_DIGITS or (int(digits) > 2**53 and int(float(digits)) == int(digits))


def _alike(keys: dict[str, object]) -> list[str]:
    """Return the names that share their key with another name, grouped by key."""
    groups: dict[object, list[str]] = {}
    for name in sorted(keys):
        groups.setdefault(keys[name], []).append(name)
    return [name for group in groups.values() if len(group) > 1 for name in group]


def _loose_key(label: str) -> object:
    """Return a key that ignores accents, quotation marks and separators, and reads numbers and yes/no by value."""
    plain = _SYNONYMS.get(label_key(label), label_key(label))
    if _NUMBER.fullmatch(plain):
        return float(plain.replace(",", "."))
    return _SEPARATORS.sub("", unicodedata.normalize("NFD", plain))


def without_hidden_labels(writer: "CorpusWriter", table: pa.Table) -> pa.Table:
    """Drop the test rows if all have one placeholder label, such as -1, as published test files often do."""
    if "side" not in table.column_names or table["side"].null_count or writer.kind.target == "next-word":
        return table
    is_test = pc.equal(table["side"], Side.TEST)
    labels = pc.unique(table["label"].filter(is_test)).to_pylist()
    others = pc.unique(table["label"].filter(pc.invert(is_test))).to_pylist()
    if len(labels) != 1 or not is_placeholder(labels[0]) or not others or labels[0] in others:
        return table
    writer.warn(f"The test rows are left out as unlabelled: all have the label {labels[0]!r}, and no other row does.")
    return without_rows(table, is_test, writer.dropped, "unlabelled test rows")


def with_one_time_column(writer: "CorpusWriter", table: pa.Table, origin: str) -> pa.Table:
    """Keep the reading of the dates, day first or month first, that is valid in every row.

    A row without a clear time has minus infinity in both readings, or neither if its table has no such column.
    """
    rest = table.select([name for name in table.column_names if not name.endswith("time")])
    if rest.num_columns == table.num_columns:
        return rest
    column = writer.facts["read_columns"]["time"]
    readings = np.array([table[name].to_numpy() for name in ("time", "other_time") if name in table.column_names])
    is_undated = ~np.isfinite(readings).any(axis=0)
    complete = [times for times in np.where(is_undated, -np.inf, readings) if not np.isnan(times).any()]
    orders = [np.unique(times, return_inverse=True)[1] for times in complete]
    if is_undated.mean() > 1 / 2:
        writer.warn(f"Most rows have no clear date in {column!r}, so it is not used as the --time-column.")
        del writer.facts["read_columns"]["time"]
    elif complete and np.array_equal(orders[0], orders[-1]):
        if is_undated.any():
            writer.warn(f"{is_undated.sum():,} rows have no clear date in {column!r}, and count as the earliest.")
        return rest.append_column("time", pa.array(complete[0]))
    elif writer.needs_times or "test" not in table.column_names:
        problem = "could have the day or the month first" if complete else "have the day first in some rows only"
        writer.doubt(
            f"The dates in the column {column!r} of {origin} {problem}. Write them as 2024-12-31, or give "
            "--time-column none for a random split."
        )
    return rest


def warn_of_suspect_data(writer: "CorpusWriter", table: pa.Table, labels: pa.ChunkedArray, origin: str) -> None:
    """Record what looks like a mistake in the users, the `labels` or the texts."""
    columns = writer.facts.get("read_columns", {})
    _warn_of_users(table["user"], columns.get("user"), writer.warn)
    if writer.kind.has_classes:
        if pc.count_distinct(labels).as_py() > limits.CLASSES:
            raise InputError(f"The labels of {origin} are above the limit of {limits.CLASSES:,} classes.")
        if writer.kind.target == "multi-label" and len(labels) and pc.count_distinct(table["label"]).as_py() == 1:
            writer.doubt(
                f"Every row has the labels {listed(pc.unique(labels).to_pylist(), 'and')}, so there is nothing to "
                "predict. Check --label-column. In a column for each class, write 1 or 0."
            )
        if writer.kind.target != "ordinal":
            _warn_of_labels(labels, writer.warn)
        if writer.kind.target == "class" and writer.kind.inputs != "image":
            _warn_of_another_kind(pc.unique(labels).to_pylist(), writer.warn)
    if writer.kind.target == "number" and pc.count_distinct(labels).as_py() == 1:
        writer.doubt(f"Every row has the label {labels[0]}, so there is nothing to predict. Check --label-column.")
    if (column := columns.get("text", "text")) != "text" and _fraction_matching(table["text"], _PLAIN_NUMBER) > 0.9:
        writer.doubt(f"The column {column!r} holds numbers, and no text. Leave --text-column out, and it is a feature.")
    if writer.kind.inputs != "image" and _fraction_matching(table["text"], _ONLY_NUMBERS) > 1 / 2:
        writer.warn("Most texts are only numbers or dates, and are read as words. Check --text-column.")
    elif writer.kind.inputs != "image" and _fraction_matching(table["text"], _FILE_NAME) > 1 / 2:
        writer.warn("Most texts look like file names, and are read as plain text. Put their contents in the column.")


def refuse_repeated_ids(table: pa.Table, origin: str) -> None:
    """Raise `InputError` if two rows have the same value in --id-column."""
    if "id" in table.column_names and pc.count_distinct(table["id"]).as_py() < len(table):
        repeated, count = max(count_values(table["id"]).items(), key=lambda pair: pair[1])
        raise InputError(
            f"{count:,} rows of {origin} have the id {quoted(repeated)}. --id-column needs another id for each row. "
            "For a value that rows share, use --group-column."
        )
