"""A user's own tables, with columns recognised by their usual names or named by option."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from leaf_data import limits
from leaf_data.attributes import packed
from leaf_data.corpus import NOBODY, CorpusWriter
from leaf_data.kinds import CLASSIFICATION, Kind
from leaf_data.options import DataOptions
from leaf_data.readers import next_word, pictures, times
from leaf_data.readers.columns import MissingColumn, Role, assign, each_row, key, listed, recogniser, text_of
from leaf_data.readers.files import DataFile
from leaf_data.readers.tables import Table, tables
from leaf_data.tidying import SIDES, Side, label_key, unicode_key
from silo_core.errors import InputError, quoted

_PEOPLE = "user author client customer writer account speaker sender owner person patient member reviewer participant"
USUAL_NAMES = {
    "user": [person + end for person in _PEOPLE.split() for end in ("", " id", " name")] + ["uid", "screen name"],
    "text": "text|tweet|message|body|content|comment|review|review text|sentence|input|question|prompt|utterance|"
    "post|description|document|note|image|img".split("|"),
    "label": "label|labels|class|category|target|sentiment|polarity|topic|intent|tag|y|answer|answers|output".split(
        "|"
    ),
    "context": ["context", "passage"],
    "split": ["split", "set", "data split"],
    "time": "time|timestamp|date|datetime|created|created at|created utc|sent at|posted at".split("|"),
}
_ATTRIBUTE = "attribute "


def read_tables(files: Sequence[DataFile], options: DataOptions, writer: CorpusWriter) -> None:
    roles, rows = _roles(options, writer.kind), OwnRows(writer)
    skipped: list[tuple[Table, MissingColumn]] = []
    layouts: list[tuple[Table, set[str]]] = []
    for table in (table for file in files for table in tables(file, recogniser(roles))):
        try:
            places = assign(table, roles)
        except MissingColumn as missing:
            if not table.is_sheet:
                raise
            skipped.append((table, missing))
            continue
        layouts.append((table, set(places)))
        for role in sorted(layouts[0][1] ^ set(places)):
            raise InputError(f"Only one of {layouts[0][0].shown} and {table.shown} has a {role} column.")
        if "user" not in places:
            writer.facts["columns"] = table.columns
        _warn_of_unused_time(table, places, writer)
        each_row(table, places, partial(rows.add, table.side))
    sides = [table.side for table, found in layouts if not {"split", "time"} & found]
    if None not in sides and len(set(sides)) > 1:
        tested = [Path(table.shown).name for table, _ in layouts if table.side == max(filter(None, sides))]
        writer.warn(
            f"By their names, the test examples are those of {listed(tested, 'and')}, unless --test-fraction is given."
        )
    if skipped and not layouts:
        raise max(skipped, key=lambda pair: len(pair[0].columns))[1]
    for table, _ in skipped:
        if table.columns:
            writer.warn(f"The sheet {table.shown.rpartition(', sheet ')[2]!r} lacks the columns, and was left out.")


def _roles(options: DataOptions, kind: Kind) -> dict[str, Role]:
    needed = {"user": False, "text": True, "label": True, "context": False, "split": False, "time": True}
    unused = {"label": kind == Kind.NEXT_WORD, "context": kind != Kind.TEXT_ANSWER, "time": not options.time_column}
    unused["split"] = bool(options.time_column)
    roles = {}
    for role, required in needed.items():
        named, flag = getattr(options, f"{role}_column"), f"--{role}-column"
        if named == "none" and not required:
            continue
        if not unused.get(role):
            roles[role] = Role([named], True, flag) if named else Role(USUAL_NAMES[role], required, flag)
        elif named:
            other = "--time-column" if role == "split" else f"--kind {options.kind or 'class'}"
            raise InputError(f"{flag} has no use with {other}. Leave one out.")
    for name in filter(None, map(str.strip, (options.attributes or "").split(","))):
        roles[_ATTRIBUTE + name] = Role([name], True, "--attributes")
    return roles


def _warn_of_unused_time(table: Table, places: dict[str, int], writer: CorpusWriter) -> None:
    for place, column in enumerate(table.columns):
        if "time" not in places and place not in places.values() and key(column) in map(key, USUAL_NAMES["time"]):
            writer.warn(
                f"The column {column!r} is not used, so methods may train on examples from after those they are "
                f"tested on. --time-column {column!r} tests on each user's latest."
            )


class OwnRows:
    def __init__(self, writer: CorpusWriter) -> None:
        self.writer = writer
        self._labels: dict[str, str] = {}
        self._classes: set[str] = set()

    def add(self, side: Side | None, *, text: Any, user: Any = NOBODY, label: Any = None, **rest: Any) -> None:
        writer, user = self.writer, unicode_key(text_of(user))
        is_image = isinstance(text, dict) and "bytes" in text
        text = text if is_image else _lines(text_of(text))
        answers = self._answers(label)
        if not text or not user or not answers:
            writer.drop(f"without a {'text' if not text else 'label' if user else 'user'}")
            return
        private = {
            role.removeprefix(_ATTRIBUTE): text_of(rest.pop(role)) for role in list(rest) if role.startswith(_ATTRIBUTE)
        }
        more = self._more(side, rest) if rest or side is not None else {}
        if more is None:
            return
        if private:
            more["attributes"] = packed(private)
        if is_image:
            writer.kind = Kind.IMAGE_CLASS
            writer.add_image(user, pictures.in_cell(text), answers[0], **more)
        elif writer.kind == Kind.NEXT_WORD:
            next_word.add_text(writer, user, text, **more)
        elif writer.kind == Kind.TEXT_ANSWER:
            writer.add(user, text, answers[0], answers=answers, **more)
        else:
            writer.add(user, text, answers[0], **more)

    def _answers(self, label: Any) -> list[str]:
        kind = self.writer.kind
        if kind in CLASSIFICATION:
            written = text_of(label)
            return [self._labels.get(written) or self._new_label(written)] if written else []
        if kind == Kind.NEXT_WORD:
            return ["the next word"]
        label = label.get("text") if isinstance(label, dict) else label  # as SQuAD's are on the hub
        return list(filter(None, (_lines(text_of(one)) for one in (label if isinstance(label, list) else [label]))))

    def _new_label(self, written: str) -> str:
        label = " ".join(unicode_key(written).split())
        # A column of whole numbers with a gap comes out of pandas as 1.0.
        label = label[:-2] if label.endswith(".0") and label[:-2].lstrip("-").isdecimal() else label
        self._labels[written], self.writer.merges_labels = label, True
        self._classes.add(label_key(label))
        if len(self._classes) > limits.CLASSES:
            raise InputError(
                f"the labels are above the limit of {limits.CLASSES:,} classes. Check --label-column, "
                "or give --kind answer for free text"
            )
        return label

    def _more(self, side: Side | None, rest: dict[str, Any]) -> dict[str, Any] | None:
        """The optional columns, or None if the row is dropped for an empty one."""
        for role, value in rest.items():
            if not text_of(value):
                self.writer.drop(f"without a {role}")
                return None
        more: dict[str, Any] = {"side": side}
        if "split" in rest:
            more["side"] = SIDES.get(text_of(rest["split"]).lower())
            if more["side"] is None:
                raise InputError(
                    f"the split is {quoted(rest['split'])}, not train or test; or give --split-column none"
                )
        if "time" in rest:
            more["side"], (more["time"], more["other_time"]) = None, times.readings(rest["time"])
        if "context" in rest:
            more["context"] = _lines(text_of(rest["context"]))
        return more


def _lines(text: str) -> str:
    return unicode_key(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)
