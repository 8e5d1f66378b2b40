"""Turn what is given to a saved method into rows: inputs, and users' labelled examples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leaf_data import images
from leaf_data.readers import features, next_word
from leaf_data.readers.features import Features
from leaf_data.readers.formats.columns import key, text_of
from leaf_data.readers.own_data.label_cells import listed_labels
from leaf_data.readers.own_data.layouts import distinct
from leaf_data.readers.own_data.row_reader import cleaned, with_context
from leaf_data.readers.rating_levels import on_scale
from leaf_data.readers.spelling import encodable, label_key, visible
from leaf_data.targets import Targets
from silo_core.errors import InputError, listed, quoted, unknown
from silo_core.metrics import Scale, joined, written

Row = dict[str, Any]
_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


@dataclass(frozen=True)
class Columns:
    """The columns from which a saved method for a table reads its inputs."""

    features: Features
    text: str | None
    context: str | None

    def rows_of(self, user: str, table: Any) -> list[Row]:
        """Return a row for each in a data frame, an Arrow table, a `Dataset` or a list of dictionaries."""
        if hasattr(table, "to_pandas"):
            table = table.to_pandas()
        elif isinstance(table, Sequence) and all(isinstance(row, Mapping) for row in table):
            table = pd.DataFrame(table, dtype=object)
        if not isinstance(table, pd.DataFrame):
            names = listed(self.features.names, "and")
            raise InputError(f"Give a data frame or a list of dictionaries, with the columns {names}.")
        if not len(table):
            return []
        known = distinct(list(map(str, table.columns)))
        places = {key(name): place for place, name in enumerate(known)}
        places |= {name: place for place, name in enumerate(known)}

        def cells(name: str | None) -> list[Any]:
            if name and name not in places and key(name) not in places:
                raise InputError(f"The inputs have no column {quoted(name)}, which the run read.")
            column = table.iloc[:, places.get(name, places.get(key(name)))] if name else pd.Series([None] * len(table))
            return list(column.astype(object).where(column.notna(), None))

        texts = list(map(with_context, map(_text, cells(self.text)), map(_text, cells(self.context))))
        return self.rows([encodable(user)] * len(table), texts, list(map(cells, self.features.names)))

    def rows(self, users: Sequence[str], texts: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[Row]:
        """Return the rows of these users, texts, and cells of each feature."""
        cells = list(map(features.as_texts, columns))
        mark = features.decimal_mark(cells) or self.features.decimal_mark
        numbers, codes = map(np.column_stack, zip(*(features.read_column(own, mark) for own in cells), strict=True))
        return list(pa.table({"user": users, "text": texts} | features.as_columns(numbers, codes, texts)).to_pylist())


def inputs(
    targets: Targets, user: str, values: Iterable[Any], passages: Iterable[str] | None, columns: Columns | None = None
) -> list[Row]:
    """Return a row for each input: a text, an image's path or bytes, or a row of a table with these `columns`."""
    if columns:
        if passages is not None:
            raise InputError("A model of a table reads no passages. Leave them out.")
        return columns.rows_of(user, values)
    values, user = _one_for_each(values, "inputs"), encodable(user)
    contexts = None if passages is None else _one_for_each(passages, "passages")
    if contexts is not None and len(contexts) != len(values):
        counts = f"{len(values):,} inputs and {len(contexts):,} passages"
        raise InputError(f"Give a passage for each input. There are {counts}.")
    if contexts is not None and (targets.kind.inputs == "image" or targets.kind.target == "next-word"):
        raise InputError(f"A model of a {targets.kind} task reads no passages. Leave them out.")
    if targets.kind.inputs == "image":
        return [{"user": user, "example": quoted(value, 200), **image_row(_image(value))} for value in values]
    if others := [text for text in [*values, *(contexts or ())] if not isinstance(text, str)]:
        raise InputError(f"Every input must be a text, and one is {quoted(others[0])}.")
    if contexts is None:
        return [{"user": user, "text": _text(text)} for text in values]
    pairs = [(_text(text), _text(context)) for text, context in zip(values, contexts, strict=True)]
    if targets.kind.target != "answer":
        return [{"user": user, "text": with_context(text, context)} for text, context in pairs]
    return [{"user": user, "text": text, "context": context} for text, context in pairs]


def _one_for_each(values: Any, what: str) -> list[Any]:
    """Return a value for each example, from a list, an array, a column, or a data frame with one column.

    Anything else is refused: iterating over it would give letters, keys, columns, or values in no fixed order.
    """
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    advice = f"Give the {what} as a list or one column, with one for each example"
    if hasattr(values, "__array__") and tuple(getattr(values, "shape", ()))[1:] == (1,):
        return np.asarray(values, object)[:, 0].tolist()
    if hasattr(values, "columns") or hasattr(values, "column_names"):
        raise InputError(f"{advice}, and not as a whole table.")
    is_unordered = isinstance(values, Mapping | set | frozenset)
    if isinstance(values, str | bytes) or is_unordered or not np.iterable(values):
        raise InputError(f"{advice}, and not as {type(values).__name__}.")
    return list(values)


def _text(value: Any) -> str:
    return encodable(cleaned(value))


def history(
    targets: Targets,
    user: str,
    values: Iterable[Any],
    labels: Iterable[Any] | None,
    passages: Iterable[str] | None,
    columns: Columns | None = None,
) -> list[Row]:
    """Return a row for each of a user's examples."""
    rows = inputs(targets, user, values, passages, columns)
    if targets.kind.target == "next-word":
        return [row | cut for row in rows if (cut := next_word.cut(row["text"]))]
    given = [] if labels is None else _with_class_names(_one_for_each(labels, "labels"), labels)
    if len(given) != len(rows):
        raise InputError(f"Give a label for each example. There are {len(rows):,} examples and {len(given):,} labels.")
    return [row | {"label": as_label(label, targets)} for row, label in zip(rows, given, strict=True)]


def _with_class_names(labels: list[Any], column: Any) -> list[Any]:
    """Return the labels by name if they are from a column of `datasets` that numbers its classes, as a run reads it."""
    feature = getattr(column, "features", None)
    if not (names := getattr(getattr(feature, "feature", feature), "names", None)):
        return labels

    def named(label: Any) -> Any:
        if isinstance(label := _plain(label), list):
            return list(map(named, label))
        if label not in range(len(names)):
            raise InputError(f"An example has the class number {label}, which has no name. Leave such examples out.")
        return names[label]

    return list(map(named, labels))


def _plain(value: Any) -> Any:
    """Return a value of NumPy or PyTorch as one of Python, and a set or a tuple as a list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, set | frozenset | tuple) else value


def as_label(value: Any, targets: Targets) -> str:
    """Return a label as the task spells it. Raise `InputError` if it is none of the classes, or is off their scale."""
    value = _plain(value)
    if targets.kind.target == "multi-label":
        return joined(_class(name, targets) for name in listed_labels(value, targets.classes))
    if targets.kind.target == "number":
        if np.isnan(number := features.read_numbers(features.as_texts([value]), ".", lambda doubt: None)[0]):
            raise InputError(f"The label {quoted(value)} is no number. Leave such examples out.")
        return written(number)
    if not targets.classes:
        if answer := _text(value[0] if isinstance(value, list) and value else value):
            return answer
        raise InputError("An example has no answer. Leave such examples out.")
    text = " ".join(visible(text_of(value)).split())
    scale = Scale(tuple(targets.classes))
    if targets.kind.target == "ordinal" and scale.is_numeric:
        text = on_scale(text, scale)
    if targets.kind.target == "ordinal" and (nearest := scale.nearest([text])[0]):
        # The classes may be rounded ratings, so an exact one can lie half a step beyond the first or the last.
        rating, levels = scale.values([text])[0], scale.levels
        margin = min(np.diff(levels), default=0) * (0.5 + 1e-9)
        if not levels[0] - margin <= rating <= levels[-1] + margin:
            raise InputError(
                f"The rating {text} is not on the run's scale, which goes from {scale.classes[0]} to "
                f"{scale.classes[-1]}. Give ratings on that scale, and not class numbers or codes for no answer."
            )
        return nearest
    return _class(text, targets)


def _class(name: str, targets: Targets) -> str:
    if name in targets.classes:
        return name
    known, wanted = {label_key(own): own for own in targets.classes}, label_key(name)
    if found := known.get(wanted) or known.get(_TRUTH.get(wanted, wanted)):
        return found
    raise unknown("label", name, targets.classes)


def image_row(content: bytes) -> Row:
    """Return the row of an image. Its text is a hash, as in a corpus."""
    return {"text": images.digest(content), "content": content, "size": len(content)}


def _image(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str | Path):
        raise InputError(f"Every input must be the path of an image, not {quoted(value)}.")
    return Path(value).expanduser().read_bytes()
