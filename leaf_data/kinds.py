"""The kinds of task. A kind is a pair: the type of an example's input, and the target that is predicted for it.

An encoder (`foundation_models/encoders/`) has what depends on the input, and `Targets` what depends on the target.
"""

from enum import StrEnum
from typing import Literal, Self

Inputs = Literal["text", "image", "table"]
"""A table has rows of features, and perhaps a text beside them."""
Target = Literal["class", "ordinal", "multi-label", "number", "next-word", "answer"]
"""One class, one of some ordered classes, any number of classes, a number, a word, or a free text."""
VALUE_METRICS = ("phone-match", "price-match")
"""Metrics that compare the phone number or the price in an answer, however it is written."""
_METRICS = {
    "class": ("accuracy", "balanced-accuracy", "macro-f1"),
    "ordinal": ("mae", "quadratic-kappa"),
    "multi-label": ("micro-f1", "macro-f1"),
    "number": ("mae", "mse"),
    "next-word": ("accuracy",),
    "answer": ("f1", "exact-match", *VALUE_METRICS),
}


class Kind(StrEnum):
    """A kind of task. Its value, such as "text class", is what files store and what users write."""

    inputs: Inputs
    target: Target

    TEXT_CLASS = "text class", "text", "class"
    IMAGE_CLASS = "image class", "image", "class"
    NEXT_WORD = "next word", "text", "next-word"
    TEXT_ANSWER = "text answer", "text", "answer"
    TEXT_ORDINAL = "text ordinal", "text", "ordinal"
    TEXT_MULTI_LABEL = "text multi-label", "text", "multi-label"
    TEXT_NUMBER = "text number", "text", "number"
    TABLE_CLASS = "table class", "table", "class"
    TABLE_ORDINAL = "table ordinal", "table", "ordinal"
    TABLE_MULTI_LABEL = "table multi-label", "table", "multi-label"
    TABLE_NUMBER = "table number", "table", "number"

    def __new__(cls, value: str, inputs: Inputs = "text", target: Target = "class") -> Self:
        """Make a member from its value and its pair."""
        kind = str.__new__(cls, value)
        kind._value_, kind.inputs, kind.target = value, inputs, target
        return kind

    @property
    def has_classes(self) -> bool:
        """Whether predictions are made of the task's classes."""
        return self.target in ("class", "ordinal", "multi-label")

    @property
    def has_plain_labels(self) -> bool:
        """Whether an example has exactly one label, and labels have no order."""
        return self.target not in ("ordinal", "multi-label", "number")

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics that can score this kind. The first is the default."""
        return _METRICS[self.target]


TABLES = frozenset(kind for kind in Kind if kind.inputs == "table")
TABLES_AND_NUMBERS = TABLES | {Kind.TEXT_NUMBER}
"""The kinds that the models of `table_models` are for."""
CLASSIFICATION = frozenset(kind for kind in Kind if kind.has_classes) - TABLES
"""The kinds of texts and images with classes, for a method to list as those that it suits."""
TEXT_CLASSIFICATION = frozenset(kind for kind in CLASSIFICATION if kind.inputs == "text")
ONE_CLASS = frozenset(kind for kind in CLASSIFICATION if kind.target != "multi-label")
"""The kinds in which each example has exactly one class."""
