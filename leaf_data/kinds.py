"""What an example looks like and what is predicted for it."""

from enum import StrEnum


class Kind(StrEnum):
    TEXT_CLASS = "text class"
    IMAGE_CLASS = "image class"
    NEXT_WORD = "next word"
    TEXT_ANSWER = "text answer"


CLASSIFICATION = frozenset({Kind.TEXT_CLASS, Kind.IMAGE_CLASS})
