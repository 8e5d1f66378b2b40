"""Read labels that are spread over several columns: one column for each class, or one label in each column."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from os.path import commonprefix
from typing import Any, NamedTuple

from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.data_warnings import is_placeholder
from leaf_data.readers.formats.columns import text_of
from leaf_data.readers.formats.rows import key
from leaf_data.readers.own_data.label_cells import as_mark, doubt_repeats, parsed, read_lists
from leaf_data.readers.spelling import label_key, visible
from silo_core.errors import InputError, listed, quoted
from silo_core.metrics.ratings import number_in

# These words are marks only in columns that hold no others, since each could be the name of a label too.
_YES_WORDS = set("ja j oui si sí sì sim da tak ano igen evet kyllä ya on waar да так ναι نعم כן".split())  # noqa: RUF001
_YES_WORDS |= set("vero はい 是 有 예 네 ○ ◯ ● ☑ ☒ ✅ √ +".split())
_NO_WORDS = set("nein nee nej nei non não nu nie ne nem hayır ei tidak off onwaar нет не ні όχι لا לא".split())  # noqa: RUF001
_NO_WORDS |= set("いいえ 否 无 無 아니요 아니오 \xd7 ✗ ✘ ✕ ☐ ❌".split())
_MISSING = {"na", "n/a", "nan", "<na>", "null"}
"""How R, pandas and databases write an empty cell."""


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
        self._first_mark: str | None = None
        self._first_name: str | None = None

    def marks(self, cells: Mapping[str, Any]) -> Marks:
        """Return what a row says, given its cell for each class."""
        marked, words, has_no, has_blank = [], [], False, False
        for name, cell in cells.items():
            text = visible(text_of(cell))
            mark, plain = as_mark(text), label_key(text)
            if not text or plain in _MISSING:
                has_blank = True
            elif mark:
                self._first_mark = self._first_mark or text
                marked.append(name)
            elif mark is False:
                has_no = True
            elif number_in(text) is None and not is_placeholder(text):
                self._first_name = self._first_name or (None if plain in _NO_WORDS else text)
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
            doubt_repeats([(named[row], count) for row, count in rows.items()], self._writer)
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
