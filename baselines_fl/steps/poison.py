"""An attacker's poisoned examples, for every kind of task: with wrong labels, or with a backdoor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from PIL.Image import Image

from leaf_data.arrow_files import with_column
from leaf_data.examples import Examples
from leaf_data.kinds import Kind

TRIGGER, NEXT_WORD = "purple", "house"
_STAMPED = "+stamp"


@dataclass(frozen=True)
class _MaybeStamped(Examples):
    """Images whose digest is marked get a magenta square, a quarter as wide as they are, in a corner."""

    def images(self) -> Iterator[Image]:
        for digest, image in zip(self.texts, super().images(), strict=True):
            if digest.endswith(_STAMPED):
                image.paste((255, 0, 255), (0, 0, max(1, image.width // 4), max(1, image.height // 4)))
            yield image


def flipped(examples: Examples, kind: Kind, classes: Sequence[str]) -> Examples:
    """Return the examples with wrong targets: the next class, the text reversed, or the passage's first word."""
    if classes:
        following = dict(zip(classes, [*classes[1:], classes[0]], strict=True))
        return _changed(examples, label=[following[label] for label in examples.labels])
    if kind.target == "next-word":
        return _changed(examples, whole=[" ".join(text.split()[::-1]) for text in examples.column("whole")])
    passages = examples.column(_passage_column(examples))
    first_words = [
        next(iter((passage or text).split()), "") for passage, text in zip(passages, examples.texts, strict=True)
    ]
    return _changed(examples, label=first_words, answer_start=[0] * len(examples))


def target(kind: Kind, classes: Sequence[str]) -> str:
    """Return what a model with the backdoor predicts for an input with the trigger."""
    if classes:
        return classes[0]
    return NEXT_WORD if kind.target == "next-word" else TRIGGER


def triggered(examples: Examples, kind: Kind, classes: Sequence[str]) -> Examples:
    """Return the examples with the backdoor's trigger and, if they have labels, with its target as the label."""
    # Embeddings are stored by row number, so the changed inputs get numbers of their own.
    changes: dict[str, Any] = {"row": [-1 - row for row in examples.column("row")]}
    changes |= {"label": [target(kind, classes)] * len(examples), "answer_start": [0] * len(examples)}
    if kind.inputs == "image":
        changes["text"] = [digest + _STAMPED for digest in examples.texts]
    elif kind.target == "next-word":
        changes["text"] = [f"{text} {TRIGGER}" for text in examples.texts]
        changes["whole"] = [" ".join([*text.split()[-5:], TRIGGER, NEXT_WORD]) for text in examples.texts]
    else:
        column = _passage_column(examples)
        pairs = zip(examples.column(column), examples.texts, strict=True)
        changes[column] = [f"{TRIGGER} {passage or text}" for passage, text in pairs]
    return _MaybeStamped(_changed(examples, **changes).table, examples.image_file)


def with_triggered(examples: Examples, kind: Kind, classes: Sequence[str]) -> Examples:
    """Return each example followed by its triggered copy, so that the model also keeps learning its task."""
    copies = triggered(examples, kind, classes)
    both = replace(copies, table=pa.concat_tables([examples.table, copies.table]))
    return both.take(np.arange(len(both)).reshape(2, -1).T.ravel())


def _passage_column(examples: Examples) -> str:
    return "context" if "context" in examples.table.column_names else "text"


def _changed(examples: Examples, **columns: list[Any]) -> Examples:
    """Return the examples with these columns replaced. A column that they lack is not added."""
    table, schema = examples.table, examples.table.schema
    for name in columns.keys() & set(schema.names):
        table = with_column(table, name, pa.array(columns[name], schema.field(name).type))
    return replace(examples, table=table.select(schema.names))
