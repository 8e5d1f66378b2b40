"""Warnings about a user's own data, for values that are read as written but may be mistakes."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from leaf_data.arrow_files import count_values
from leaf_data.readers.spelling import label_key
from silo_core.errors import listed
from silo_core.metrics.ratings import number_in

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
_ONLY_NUMBERS = r"^[-+$€£]?\d[\d\s.,:/%eETZ+-]*($|\nContext: )"
_FILE_NAME = r"(?i)^\S+\.(txt|md|pdf|docx?|html?|json|wav|mp3|mp4|flac|npy|dcm|png|jpe?g|heic|svg|tiff?)$"


def is_placeholder(label: str) -> bool:
    """Return whether the label is a common way to write "no label", such as N/A or -1."""
    key = label_key(label)
    return label == "None" or key in PLACEHOLDERS or re.fullmatch(r"-(1|9+|100)", key) is not None


def about_labels(labels: pa.ChunkedArray) -> list[str]:
    """Return warnings about labels that look alike, look like placeholders, or occur only once."""
    counts = count_values(labels)
    notes = []
    if alike := _alike({label: _loose_key(label) for label in counts}):
        names = listed(alike, "and")
        notes.append(f"The labels {names} look alike, but are separate classes. If they are one, spell them the same.")
    # "-" and "-1" are real labels if they belong to a scale, such as -/+, -2 to 2, or -1 to 1.
    is_unit_scale = set(counts) <= {"-1", "0", "1", "+1"} and ("1" in counts or "+1" in counts)
    is_scale = is_unit_scale or "+" in counts or "-2" in counts
    placeholders = [label for label in sorted(counts) if is_placeholder(label) and not (is_scale and label[0] == "-")]
    if placeholders:
        notes.append(
            f"{sum(counts[label] for label in placeholders):,} rows have the label {listed(placeholders, 'or')}, "
            "which is scored as a class. If it is a placeholder, empty those cells, and the rows are left out."
        )
    if lone := [label for label in sorted(counts) if counts[label] == 1 and label not in placeholders]:
        notes.append(
            f"Only one row has the label {listed(lone, 'or')}. If that row is a total, a footer or a typing error, "
            "remove or correct it."
        )
    return notes


def about_the_kind(labels: pa.ChunkedArray) -> list[str]:
    """Return a warning if the labels of a task with plain classes look like ratings, or like lists of labels."""
    names = pc.unique(labels).to_pylist()
    numbers = [name for name in names if number_in(name) is not None]
    if len(numbers) > 2 and all(name in numbers or is_placeholder(name) for name in names):
        return [
            "The labels are numbers, and are scored as unordered classes: a near miss counts like any other. If they "
            "are ratings, give --kind ordinal, and for amounts --kind number."
        ]
    parts = [list(map(str.strip, re.split("[,;|]", name))) for name in names]
    if any(len(own) > 1 and set(own) <= set(names) for own in parts):
        return [
            "Some labels look like lists of others, and each list is a class. If they are, give --kind multi-label."
        ]
    return []


def about_users(users: pa.ChunkedArray, column: str | None) -> list[str]:
    """Return warnings about user ids that look like sentences, rounded numbers, duplicates or placeholders.

    `column` is the name of the column that the ids came from. A warning must put the word "user" before an id, because
    that is how the report page finds ids to hide.
    """
    ids = pc.unique(users)
    notes = []
    if column and are_sentences(ids):
        notes.append(
            f"The users are taken from the column {column!r}, whose values look like sentences. If those are the "
            "texts, name the columns with --user-column and --text-column."
        )
    long_numbers = ids.filter(pc.match_substring_regex(ids, r"^[1-9]\d{15,40}(\.0)?$")).to_pylist()
    if _fraction_matching(ids, _SCIENTIFIC) or (long_numbers and all(map(_may_be_rounded, long_numbers))):
        notes.append(
            "Some ids look like long numbers that were rounded, as a spreadsheet does, so different people may count "
            "as one user. Export the data again with the ids as text."
        )
    folded = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), r"^(\d+)\.0$|\.$", r"\1")
    if pc.count_distinct(folded).as_py() < len(ids):
        first, second = _alike(dict(zip(ids.to_pylist(), folded.to_pylist(), strict=True)))[:2]
        notes.append(
            "Ids that differ only by case, width, or a final .0 or full stop are different users, such as "
            f"user {first!r} and user {second!r}. If they are one person, spell them the same."
        )
    if nobody := ids.filter(pc.is_in(folded, value_set=pa.array(sorted(_ANONYMOUS), ids.type))).to_pylist():
        notes.append(f"The rows of user {nobody[0]!r} count as one person's. If they are nobody's, empty those cells.")
    return notes


def are_sentences(values: pa.Array) -> bool:
    """Return whether most of the values look like free text, and not like names or codes."""
    return _fraction_matching(values, _SENTENCE) > 1 / 2


def are_numbers(texts: pa.ChunkedArray) -> bool:
    """Return whether nearly all texts are plain numbers."""
    return _fraction_matching(texts, r"^([-+]?\d+([.,]\d+)?|\?|NA)$") > 0.9


def about_texts(texts: pa.ChunkedArray) -> list[str]:
    """Return a warning if most texts look like file names, or are numbers or dates."""
    if _fraction_matching(texts, _ONLY_NUMBERS) > 1 / 2:
        return ["Most texts are only numbers or dates, and are read as words. Check --text-column."]
    if _fraction_matching(texts, _FILE_NAME) > 1 / 2:
        return ["Most texts look like file names, and are read as plain text. Put the files' contents in the column."]
    return []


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
