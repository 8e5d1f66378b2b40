"""Ranges of characters in a text: merge them, compare them and replace them."""

from collections.abc import Iterable

CharRange = tuple[int, int]
"""The start and end offsets of a part of a text, in characters."""
MASK = "[...]"
"""What stands for words that were taken out, without saying what they were."""


def merged(ranges: Iterable[CharRange]) -> list[CharRange]:
    """Return the ranges in order, with those that overlap or touch merged."""
    kept: list[CharRange] = []
    for start, end in sorted(ranges):
        if kept and start <= kept[-1][1]:
            start, end = kept[-1][0], max(end, kept.pop()[1])
        kept.append((start, end))
    return kept


def overlaps(at: CharRange, ranges: Iterable[CharRange]) -> bool:
    """Return whether a range shares a character with any of the others."""
    return any(start < at[1] and at[0] < end for start, end in ranges)


def stripped(text: str, start: int, end: int, signs: str | None = None) -> CharRange:
    """Return the range without the whitespace, or else the `signs`, at its ends."""
    part = text[start:end]
    return start + len(part) - len(part.lstrip(signs)), start + len(part.rstrip(signs))


def replaced(text: str, changes: Iterable[tuple[CharRange, str]]) -> str:
    """Return the text with each range replaced by its new text. The ranges must not overlap."""
    parts, position = [], 0
    for (start, end), new in sorted(changes):
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])


def blanked(text: str, ranges: Iterable[CharRange], sign: str = " ") -> str:
    """Return the text with a sign in place of each character of the ranges, so that every offset stays."""
    return replaced(text, [((start, end), sign * (end - start)) for start, end in merged(ranges)])
