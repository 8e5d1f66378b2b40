"""Turn each row of a user's own data into an example."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from leaf_data import images, limits
from leaf_data.kinds import Kind
from leaf_data.readers import image_readers, next_word
from leaf_data.readers.corpus import NOBODY, CorpusWriter, packed
from leaf_data.readers.formats.columns import text_of
from leaf_data.readers.formats.files import SIDES, DataFile, Side
from leaf_data.readers.own_data import times
from leaf_data.readers.own_data.feature_columns import FeatureCells
from leaf_data.readers.own_data.label_cells import LabelColumns, Marks, parsed, read_lists
from leaf_data.readers.rating_levels import has_number
from leaf_data.readers.spelling import label_key, unicode_key, visible
from silo_core.errors import InputError, quoted
from silo_core.metrics import SEPARATOR, joined, number_in

ATTRIBUTE = "attribute "
"""The prefix of the role of a private column, which is followed by the column's name."""
CLASS = "class "
"""The prefix of the role of one of several label columns, which is followed by the class that it stands for."""
_ERROR_VALUE = re.compile(r"#{3,}|#[^\s#]+[!?]|#\w/\w|#NV|#GETTING_DATA|Err:\d{3}")
"""The error values that spreadsheets write in place of a formula's result, in any language."""
_ERROR_AS_TEXT = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)|#{5,}")
"""Only the English error values. Inputs are checked with these, since one may be a hashtag such as #WIN!."""


class RowReader:
    """A reader that cleans the cells of each row and adds them to a `CorpusWriter` as an example."""

    def __init__(self, writer: CorpusWriter) -> None:
        self.writer = writer
        self.find_image: Callable[[str], DataFile] | None = None
        """Finds the image file that a cell names. It is None unless the input column holds paths of images."""
        self._labels: dict[str, str] = {}
        self._classes: set[str] = set()
        self._label_columns = LabelColumns(writer)
        self._waiting: dict[Any, str] = {}
        """A number for each distinct list of labels or row of label columns. It is the label until `finish`."""
        self._waiting_rows = Counter[Any]()
        self._first_words: set[str] = set()
        self.feature_cells: FeatureCells | None = None
        self.times = times.TimeColumn()

    def add(self, side: Side | None, *, text: Any = "", user: Any = NOBODY, label: Any = None, **rest: Any) -> None:
        """Add one row, or count it as dropped if a cell is empty or holds a spreadsheet's error value.

        `rest` has the cells of the optional roles: split, time, context, group, id, classes and private attributes. It
        may have the row's `place`, and lists of its `features` and of its `dates` in columns that no option named.
        """
        writer, user = self.writer, visible(text_of(user))
        private = {name: "" if _is_error(cell) else text_of(cell) for name, cell in _taken(rest, ATTRIBUTE).items()}
        # These may be empty, and the group may be the text, and so start with #.
        free = {role: rest.pop(role) for role in ("features", "dates", "group", "place") if role in rest}
        if _is_error(text, _ERROR_AS_TEXT) or _is_error(user) or _is_error(label) or any(map(_is_error, rest.values())):
            writer.drop("with a spreadsheet's error value such as #N/A")
            return
        holds_image = isinstance(text, dict) and "bytes" in text
        text, is_image = text if holds_image else cleaned(text), holds_image or self.find_image
        if marks := _taken(rest, CLASS):
            answers = self._for_later(self._label_columns.marks(marks))
        else:
            answers = self._for_later(parsed(label)) if writer.kind.target == "multi-label" else self._answers(label)
        if text and not is_image and writer.kind.target != "answer":
            text = with_context(text, cleaned(rest.pop("context", None)))
        required = {"text": text or free.get("features"), "user": user, "label": answers}
        empty = [role for role, value in required.items() if not value]
        if not empty and "id" in rest and not text_of(rest["id"]):
            raise InputError("the id is empty. Give every row one, or leave --id-column out")
        if empty := empty or [role for role, value in rest.items() if not text_of(value)]:
            writer.drop(f"without a {empty[0]}")
            return
        more = self._optional_columns(side, rest | free) | ({"attributes": packed(private)} if private else {})
        if is_image:
            if not writer.kind.has_plain_labels or "context" in rest or "features" in free:
                raise InputError("the input is an image, and --context-column, --feature-columns and --kind need texts")
            writer.kind = Kind.IMAGE_CLASS
        if holds_image:
            writer.add_image(user, image_readers.in_cell(text), answers[0], **more)
        elif self.find_image:
            image_readers.add_file(writer, self.find_image(text), (user, answers[0], None), **more)
        elif writer.kind.target == "next-word":
            next_word.add_text(writer, user, text, **more)
        else:
            writer.add(user, text, answers[0], answers=answers if writer.kind.target == "answer" else None, **more)

    def _optional_columns(self, side: Side | None, cells: dict[str, Any]) -> dict[str, Any]:
        """Return the row's values for the corpus's `OPTIONAL_COLUMNS`."""
        more: dict[str, Any] = {"side": side, "place": cells.get("place")}
        if "split" in cells:
            more["side"] = SIDES.get(text_of(cells["split"]).lower())
            if more["side"] is None:
                raise InputError(f"the split is {quoted(cells['split'])}, not train or test. Try --split-column none")
        if "time" in cells:
            more["side"] = None
            more["time"], more["other_time"] = self.times.readings(cells["time"])
        if "dates" in cells:
            more["time"], more["other_time"] = self.times.lenient_readings(*cells["dates"])
        if self.feature_cells:
            more["cells"] = self.feature_cells.add(cells["features"])
        if "context" in cells:
            more["context"] = cleaned(cells["context"])
        if "id" in cells:
            more["id"] = visible(text_of(cells["id"]))
        if "group" in cells:
            more["group"] = group_key(cells["group"])
        return more

    def finish(self) -> None:
        """Give the examples the labels that could be read only once the whole column was known."""
        if self.feature_cells:
            self.feature_cells.flush()
        if not (rows := self._waiting_rows):
            return
        is_spread = isinstance(next(iter(rows)), Marks)
        lists: dict[Any, Any] = self._label_columns.labels(rows) if is_spread else read_lists(rows, self.writer)
        answers = {self._waiting[row]: [] if own is None else self._answers(own) for row, own in lists.items()}
        self.writer.relabel({number: own[0] for number, own in answers.items() if own})

    def _for_later(self, labels: Any) -> list[str]:
        self._waiting_rows[labels] += 1
        # However a text is split, its first word begins a label. So a column of sentences is refused at once.
        if isinstance(labels, str) and (word := re.search(r"[^\W\d]\w*", labels)):
            self._first_words.add(label_key(word[0]))
            _check_limit(len(self._first_words))
        return [self._waiting.setdefault(labels, str(len(self._waiting)))]

    def _answers(self, label: Any) -> list[str]:
        """Return the accepted answers in a label's cell, or in a row's list of labels. An empty cell has none."""
        kind = self.writer.kind
        if kind.target == "multi-label":
            names = [name.replace(SEPARATOR, "/") for name in label if len(label) > 1 or label_key(name) != "none"]
            return [joined(self._labels.get(name) or self._new_label(name) for name in names)]
        if kind.has_classes:
            if isinstance(label, list) and len(label) > 1:
                raise InputError(
                    f"expected one value, not {quoted(label)}. For a list of labels, or a vector of 1 and 0, give "
                    "--kind multi-label"
                )
            written = visible(text_of(label))
            if kind.target == "ordinal" and number_in(written) is not None:
                return [written]
            return [self._labels.get(written) or self._new_label(written)] if written else []
        if kind.target == "number":
            return [written] if (written := visible(text_of(label))) else []
        if kind.target == "next-word":
            return ["the next word"]  # a stand-in: the real label is cut from the text
        label = label.get("text") if isinstance(label, dict) else label  # as SQuAD's are on the hub
        answers = label if isinstance(label, list) else [label]
        return [text for answer in answers if (text := cleaned(answer))]

    def _new_label(self, written: str) -> str:
        """Clean and remember a label that has not been seen before, and check the limit on classes."""
        label = " ".join(written.split())
        # A column of whole numbers with a gap comes out of pandas as 1.0.
        label = label[:-2] if label.endswith(".0") and label[:-2].lstrip("-").isdecimal() else label
        self._labels[written] = label
        self.writer.merges_labels = True
        if not (self.writer.kind.target == "ordinal" and has_number(label)):  # those are rounded to a few levels
            self._classes.add(label_key(label))
        _check_limit(len(self._classes))
        return label


def with_context(text: str, context: str) -> str:
    """Return the input of a class task with --context-column. The text comes first, so it is cut last."""
    return f"{text}\nContext: {context}" if context else text


def cleaned(cell: Any) -> str:
    """Return a cell as the text that methods read: with Unix line endings, in Unicode's composed form."""
    return unicode_key(text_of(cell).replace("\r\n", "\n").replace("\r", "\n"))


def group_key(cell: Any) -> str:
    """Return a key that is equal for the rows of one group, whatever their case and spacing. It is "" for no group."""
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):  # an image
        return images.digest(cell["bytes"])
    text = " ".join(visible(text_of(cell)).split()).casefold()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def _taken(cells: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Remove the cells whose roles have this prefix, and return them by the rest of the role."""
    return {role.removeprefix(prefix): cells.pop(role) for role in list(cells) if role.startswith(prefix)}


def _check_limit(classes: int) -> None:
    if classes > limits.CLASSES:
        raise InputError(
            f"The labels are above the limit of {limits.CLASSES:,} classes. Check --label-column, "
            "or give --kind number for numbers, or --kind answer for free text."
        )


def _is_error(cell: Any, pattern: re.Pattern[str] = _ERROR_VALUE) -> bool:
    return type(cell) is str and pattern.fullmatch(cell.strip()) is not None
