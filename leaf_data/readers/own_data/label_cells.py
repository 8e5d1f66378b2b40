"""Read several labels of a row: a list in one cell, a column for each class, or a column for each label.

Only the whole column shows what separates the labels in a cell, or that its cells are marks for yes and no.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.data_warnings import is_placeholder
from leaf_data.readers.formats.columns import key, text_of
from leaf_data.readers.spelling import encodable, label_key, visible
from silo_core.errors import InputError, listed, quoted
from silo_core.metrics import SEPARATOR, number_in

Cell = str | tuple[str, ...]
"""A text that is yet to be split, or the items of a list."""
_YES = {"1", "true", "yes", "y", "t", "x", "\u2713", "\u2714", "wahr", "vrai", "verdadero"}
_NO = {"0", "false", "no", "n", "f", "-", "falsch", "faux", "falso"}
# These words are marks only in columns that hold no others, since each could be the name of a label too.
_YES_WORDS = set("ja j oui si sí sì sim da tak ano igen evet kyllä ya on waar да так ναι نعم כן".split())  # noqa: RUF001
_YES_WORDS |= set("vero はい 是 有 예 네 ○ ◯ ● ☑ ☒ ✅ √ +".split())
_NO_WORDS = set("nein nee nej nei non não nu nie ne nem hayır ei tidak off onwaar нет не ні όχι لا לא".split())  # noqa: RUF001
_NO_WORDS |= set("いいえ 否 无 無 아니요 아니오 \xd7 ✗ ✘ ✕ ☐ ❌".split())
_MISSING = {"na", "n/a", "nan", "<na>", "null"}
"""How R, pandas and databases write an empty cell."""
_USUAL_SEPARATORS = ("|", "\n", ";", ",")
"""In this order of precedence: a label in a list with bars may have a comma, and seldom the other way round."""
_QUOTED = r"""'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"\s*({_QUOTED})(?=\s|,|$)|([^,]+)", re.DOTALL)
_CALL = re.compile(r"(?:c|list|array|tensor|set|frozenset)\((.*?)(?:,\s*dtype=.*)?\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_ENCLOSED = r'\([^()]*\)|\[[^\[\]]*\]|"[^"]*"'
_NAME_KEYS = ("name", "label", "tag", "title", "value", "text")
_LEAST_ROWS_TOGETHER = 3


def listed_labels(cell: Any, known: Sequence[str] = ()) -> list[str]:
    """Return the labels in a single cell. The `known` labels of the task stay whole, whatever is in their names."""
    own = parsed(cell)
    is_joined = isinstance(own, str) and set(own.split(SEPARATOR)) <= set(known)
    if known and not is_joined and len(_vector(own)) > 2 and _are_positions(known, len(_vector(own))):
        return _positions(own)
    return _tidied(_split_all({own: 1}, known)[own])


def parsed(cell: Any) -> Cell:
    """Return the items of a list, which may be printed by JSON, Python, NumPy, R or PostgreSQL, or else the text."""
    if isinstance(cell, list | dict):
        return tuple(_items(cell))
    text = visible(text_of(cell))
    if call := _CALL.fullmatch(text):
        text = call[1] if call[1].startswith(("[", "{")) else f"[{call[1]}]"
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return text
    inner = _NUMPY_SCALAR.sub(r"\1", text[1:-1])
    unquoted = re.sub(_QUOTED, "''", inner)
    if "'':" in unquoted:  # it has objects, as JSON or as Python prints them
        for load in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return tuple(_items(load(text)))
        raise InputError(f"it is not clear which parts of {quoted(text)} are labels. Write them as a|b")
    if 0 <= unquoted.find(text[-1]) < (unquoted + text[0]).find(text[0]):  # as in "(a) one|(b) two (rare)"
        return text
    if re.fullmatch(r"(?:[-\d.\s]|True|False)+", inner):  # NumPy prints no commas
        return tuple(inner.split())
    items = (_unquoted(in_quotes) if in_quotes else bare.strip() for in_quotes, bare in _ITEM.findall(inner))
    return tuple(item for item in items if item not in {"", "None", "NULL", "null", "nan"})


def _items(value: Any) -> list[str]:
    """Return the names in a list of names or of objects, or in an object that marks each class."""
    if isinstance(value, list | tuple):
        return [name for item in value for name in (_items(item) if isinstance(item, dict) else [text_of(item)])]
    if names := [value[name] for name in _NAME_KEYS if isinstance(value.get(name), str)]:
        return names[:1]
    marks = {name: None if isinstance(mark, list | dict) else _as_mark(text_of(mark)) for name, mark in value.items()}
    if None not in marks.values():
        return [str(name) for name, mark in marks.items() if mark]
    if len(inner := [part for part in value.values() if isinstance(part, str | list)]) == 1:
        return _items(inner[0] if isinstance(inner[0], list) else inner)
    raise InputError(f"it is not clear which parts of {quoted(value)} are labels. Write them as a|b")


def _unquoted(text: str) -> str:
    return encodable(re.sub(r"""\\u([0-9a-fA-F]{4})|\\(["'\\])""", lambda m: m[2] or chr(int(m[1], 16)), text[1:-1]))


def read_lists(cells: Mapping[Cell, int], writer: CorpusWriter) -> dict[Cell, list[str] | None]:
    """Return the labels in each distinct cell of a column, given how often it occurs. None means an unlabelled row."""
    vectors = {cell: _vector(cell) for cell in cells if cell != ""}
    lengths = set(map(len, vectors.values()))
    if len(lengths) == 1 and min(lengths) > 1 and _are_positions(writer.known_labels, min(lengths)):
        writer.warn(
            f"Each label is a vector of {min(lengths):,} marks such as 1 and 0, so the classes are its positions, "
            "counted from 0."
        )
        return {cell: _positions(cell) if cell in vectors else None for cell in cells}
    lists = _split_all(cells, writer.known_labels)
    _doubt_repeats([(lists[cell], count) for cell, count in cells.items()], writer)
    labels = {name for own in lists.values() for name in own}
    if all(len(own) < 2 for own in lists.values()):
        for separator in _other_separators(labels):
            if len({part for name in labels for part in _split(name, separator)}) < len(labels) - 1:
                writer.doubt(
                    f"No row has several labels, but the labels look like lists with {separator!r} between their "
                    "parts. If they are, put | between the parts. If not, give --kind class."
                )
                break
    if with_commas := sorted({name for cell in cells if isinstance(cell, str) for name in lists[cell] if "," in name}):
        writer.warn(f"The commas in {listed(with_commas, 'and')} are read as part of a label. If not, write a|b.")
    return {cell: _tidied(own) for cell, own in lists.items()}


def _doubt_repeats(rows: Sequence[tuple[Sequence[str], int]], writer: CorpusWriter) -> None:
    """Refuse lists that have a mark or a score for each class, in place of names. Each list comes with its count."""
    names = {name: number_in(name) for own, _ in rows for name in own}
    are_numbers = None not in names.values()
    repeating = sum(count for own, count in rows if len(set(own)) < len(own))
    repeats = (len(names) < 4 or are_numbers) and repeating > sum(count for own, count in rows if own) / 5
    if repeats or (are_numbers and any(0 < (number or 0) < 1 for number in names.values())):
        writer.doubt(
            f"The labels would be {listed(sorted(names), 'and')}, which look like marks or scores. Write 1 or 0 for "
            "every class, in a column for each or in a vector, or list each row's labels as a|b."
        )


def _as_mark(text: str) -> bool | None:
    """Return whether the text says yes, or None if it says neither yes nor no."""
    number = number_in(text)
    return True if number == 1 or label_key(text) in _YES else False if number == 0 or label_key(text) in _NO else None


def _vector(cell: Cell) -> list[bool]:
    """Return the marks of a cell such as [1, 0, 1], "1 0 1" or "101", or none if it holds anything else."""
    if isinstance(cell, str):
        cell = tuple(cell if re.fullmatch("[01]+", cell) else re.split(r"\s*[\s,;|]\s*", cell))
    marks = [mark for item in cell if (mark := _as_mark(item)) is not None]
    return marks if len(marks) == len(cell) else []


def _are_positions(classes: Sequence[str], length: int) -> bool:
    return set(classes) <= set(map(str, range(length)))


def _positions(cell: Cell) -> list[str]:
    return [str(place) for place, mark in enumerate(_vector(cell)) if mark]


def _tidied(parts: Sequence[str]) -> list[str]:
    names = [name for part in parts if (name := visible(part).replace(SEPARATOR, "/"))]
    return [] if len(names) == 1 and label_key(names[0]) == "none" else names


def _split_all(cells: Mapping[Cell, int], known: Collection[str]) -> dict[Cell, list[str]]:
    """Return the parts of each cell. One separator holds for the column; another splits only into labels seen alone."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    separator = _separator(texts, known)
    lists = {cell: _split(cell, separator) if isinstance(cell, str) else list(cell) for cell in cells}
    if separator == ",":
        lists |= _with_commas_in_labels({text: lists[text] for text in texts}, cells, known)
    alone = set(map(label_key, known or [part for own in lists.values() for part in own]))

    def finer(part: str) -> list[str]:
        parts = _split(part, *_USUAL_SEPARATORS)
        return parts if part not in known and alone.issuperset(map(label_key, parts)) else [part]

    return lists | {text: [name for part in lists[text] for name in finer(part)] for text in texts}


def _separator(texts: Sequence[str], known: Collection[str]) -> str:
    """Return the first usual separator in the texts. Another comes before a comma if it joins labels seen alone."""
    for separator in _USUAL_SEPARATORS[:-1]:
        if any(len(_split(text, separator)) > 1 for text in texts if text not in known):
            return separator
    others = [*_other_separators(texts), " and "] + ([] if any("," in text for text in texts) else [" "])
    for separator in [",", *others]:
        lists = [set(map(label_key, _split(text, separator))) for text in texts if text not in known]
        alone = {*map(label_key, known), *(part for own in lists if len(own) == 1 for part in own)}
        joined = [own for own in lists if len(own) > 1]
        parts = set[str]().union(*joined)
        if any(own <= alone for own in joined) and len(parts & alone) > len(parts) / 2:
            return separator
    return ","


def _other_separators(texts: Collection[str]) -> list[str]:
    """Return the commonest runs of punctuation between words, and the tab."""
    runs = Counter(run for text in texts for run in re.findall(r"(?<=.)(?:[^\w\s,()\[\]\"'.-]+|\t)(?= ?[\w(])", text))
    return [run for run, _ in runs.most_common(3)]


def _split(text: str, *separators: str) -> list[str]:
    """Return the text's parts. A separator inside brackets or quotation marks does not count."""
    parts, start = [], 0
    for found in re.finditer(f"({'|'.join(map(re.escape, separators))})|{_ENCLOSED}", text):
        if found[1]:
            parts.append(text[start : found.start()])
            start = found.end()
    stripped = (re.sub(r'^"([^"]*)"$', r"\1", part.strip()) for part in [*parts, text[start:]])
    return [part for part in stripped if part]


def _with_commas_in_labels(
    lists: Mapping[str, list[str]], counts: Mapping[Cell, int], known: Collection[str]
) -> dict[Cell, list[str]]:
    """Join again the parts that never occur but side by side, as the halves of "Fees, refunds and tax" do."""
    rows, together = Counter[str](), Counter[tuple[str, str]]()
    for text, parts in lists.items():
        rows.update(dict.fromkeys(parts, counts[text]))
        together.update({pair: counts[text] for pair in pairwise(parts) if ", ".join(pair) in text})
    inside = {pair for pair, n in together.items() if _LEAST_ROWS_TOGETHER <= n == rows[pair[0]] == rows[pair[1]]}
    inside = {pair for name in known for pair in pairwise(_split(name, ","))} if known else inside
    mended: dict[Cell, list[str]] = {}
    for text, parts in lists.items():
        mended[text] = parts[:1]
        for pair in pairwise(parts):
            mended[text].append(f"{mended[text].pop()}, {pair[1]}" if pair in inside else pair[1])
    return mended


def label_columns(named: str, columns: Sequence[str], others: Sequence[str]) -> list[str] | None:
    """Return the columns that a value of --label-column such as `a,b` or `type.*` names, or None if it names one.

    A pattern does not match `others`, the columns that have another role. A name that matches nothing is returned too.
    """
    if named in columns or not re.search(r"[,*?]", named):
        return None
    by_key: dict[str, list[str]] = {}
    for column in columns:
        by_key.setdefault(key(column), []).append(column)
    found = []
    for part in filter(None, map(str.strip, named.split(","))):
        if re.search(r"[*?]", part):
            own = [name for name in columns if name not in others and fnmatchcase(name.casefold(), part.casefold())]
        else:
            own = [] if part in by_key.get(key(part), []) else by_key.get(key(part), [])
        found += own or [part]
    return list(dict.fromkeys(found))


def class_names(columns: Sequence[str]) -> list[str]:
    """Return the class that each column stands for: its name without a prefix that all share, as in `type.racist`."""
    prefix = re.match(r".*[._:=/ ]|", commonprefix(list(columns)), re.DOTALL)  # noqa: RUF071
    names = [column[len(prefix[0]) :] if prefix and len(columns) > 1 else column for column in columns]
    return names if all(names) else list(columns)


class Marks(NamedTuple):
    """What one row has in the label columns."""

    marked: tuple[str, ...]
    """The classes whose cell says yes."""
    words: tuple[tuple[str, str], ...]
    """The class and the text of each cell whose meaning depends on the other rows."""
    has_no: bool
    has_blank: bool

    @property
    def is_blank(self) -> bool:
        """Whether every cell is empty."""
        return not (self.marked or self.words or self.has_no)


class LabelColumns:
    """A reader of rows with one column for each class. In a multi-label task, the cells may name labels instead."""

    def __init__(self, writer: CorpusWriter) -> None:
        self._writer, self._several = writer, writer.kind.target == "multi-label"
        self._first_mark = self._first_name = ""

    def marks(self, cells: Mapping[str, Any]) -> Marks:
        """Return what a row says, given its cell for each class."""
        marked, words, has_no, has_blank = [], [], False, False
        for name, cell in cells.items():
            text = visible(text_of(cell))
            mark, plain = _as_mark(text), label_key(text)
            if not text or plain in _MISSING:
                has_blank = True
            elif mark:
                self._first_mark = self._first_mark or text
                marked.append(name)
            elif mark is False:
                has_no = True
            elif number_in(text) is None and not is_placeholder(text):
                self._first_name = self._first_name or ("" if plain in _NO_WORDS else text)
                words.append((name, text))
            else:
                raise InputError(f"the label column for {quoted(name)} has {quoted(text)}, where 1 or 0 is expected")
        if self._first_mark and self._first_name:
            raise InputError(
                f"the label columns have both {quoted(self._first_mark)} and {quoted(self._first_name)}. Write 1 or 0 "
                "in all of them"
            )
        self._check_count(marked)
        return Marks(tuple(marked), tuple(words), has_no, has_blank)

    def labels(self, rows: Mapping[Marks, int]) -> dict[Marks, list[str] | None]:
        """Return the labels of each distinct row, given how often it occurs. None means that nobody labelled it."""
        words = Counter[str]()
        for row, count in rows.items():
            words.update({text: count for _, text in row.words})
        yes = self._words_for_yes(list(rows), set(map(label_key, words)))
        if yes is None and not self._several:
            raise InputError(f"The label columns have {listed(list(words), 'and')}, where 1 or 0 is expected.")
        if yes is None:
            lists = read_lists({parsed(text): count for text, count in words.items()}, self._writer)
            named = {row: [name for _, text in row.words for name in lists[parsed(text)] or []] for row in rows}
            _doubt_repeats([(named[row], count) for row, count in rows.items()], self._writer)
            return dict(named)
        labels: dict[Marks, list[str] | None] = {}
        for row in rows:
            labels[row] = found = [*row.marked, *(name for name, text in row.words if label_key(text) in yes)]
            self._check_count(found)
        writes_no = any(row.has_no for row in rows) or any(label_key(text) not in yes for text in words)
        if writes_no and self._several:
            with_gaps = {row: count for row, count in rows.items() if row.has_blank}
            partly = sum(count for row, count in with_gaps.items() if not row.is_blank)
            if partly < sum(count for row, count in rows.items() if not row.is_blank) / 10:
                labels |= {row: None for row in rows if row.is_blank}
            if kept := sum(count for row, count in with_gaps.items() if labels[row] is not None):
                self._writer.warn(
                    f"{kept:,} rows have empty cells in the label columns, which are read as 0. If nobody labelled "
                    "them, delete those rows."
                )
        return labels

    def _words_for_yes(self, rows: list[Marks], words: set[str]) -> set[str] | None:
        """Return which of the words in the label columns mark a class, or None if they are not known to be marks."""
        if words and words <= set(map(label_key, self._writer.known_labels)):
            return None
        if len(words) < 2 or words <= _YES_WORDS | _NO_WORDS:
            return words - _NO_WORDS
        if len(words) > 2 or any(row.has_blank and not row.is_blank for row in rows):
            return None
        shorter, longer = sorted(words, key=len)
        if longer.endswith(shorter):  # as "Unchecked" and "nicht gewählt" do
            return {shorter}
        in_rows = [[label_key(text) for _, text in row.words] for row in rows]
        once = {word for word in words if all(own.count(word) < 2 for own in in_rows)}
        return once if len(once) == 1 and not self._several else None

    def _check_count(self, marked: Sequence[str]) -> None:
        if len(marked) > 1 and not self._several:
            raise InputError(f"both {quoted(marked[0])} and {quoted(marked[1])} are marked. Try --kind multi-label")
