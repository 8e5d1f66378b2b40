"""Ranges of characters in a text: find its sentences, and merge, compare and replace ranges."""

import re
from collections.abc import Iterable
from itertools import pairwise

CharRange = tuple[int, int]
"""The start and end offsets of a part of a text, in characters."""
MASK = "[...]"
"""What stands for words that were taken out, without saying what they were."""
LETTER = r"[A-Za-z\u00c0-\u052f]"
"""A letter of the scripts that put spaces between words."""
_ABBREVIATIONS = ("[A-Z]", "[A-Z][a-z]", r"[a-z]\.[a-z]", *"Mrs Prof Inc Ltd approx asst dept etc vs".split())
_OPENERS = (
    "A|An|And|Any|Are|But|Can|Could|Do|Does|Explain|Give|Help|How|I|If|Is|It|My|Please|Should|So|Tell|Thank|Thanks|"
    "That|The|This|We|What|When|Where|Which|Who|Why|Will|Would|Write"
)
_BREAK = re.compile(
    r"\s*\n\s*"
    r"|(?<=[.!?])(?<!\.\.)" + "".join(rf"(?<!\b{short}\.)" for short in _ABBREVIATIONS) + r"\s+"
    # After an abbreviation, such as "U.S.", it ends only if a word follows with which sentences often begin.
    rf"|(?<=\.)(?<!\be\.g\.)(?<!\bi\.e\.)\s+(?=\x00*(?:{_OPENERS})\b(?!\.))"
    # After an ellipsis, a closing quote or a closing bracket, the sentence goes on unless a capital follows.
    r"|(?:(?<=\.\.)|(?<=\u2026)|(?<=[.!?][\"')\u2019\u201d]))\s+(?=\x00*[A-Z])"
)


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


def sentences(text: str) -> list[CharRange]:
    """Return the range of each sentence, without the whitespace around it."""
    # Long runs of whitespace would make the search slow. They are filled with NULs, which keeps every offset.
    squeezed = re.sub(r"\s{3,}", lambda gap: ("\n" if "\n" in gap[0] else " ").ljust(len(gap[0]), "\0"), text)
    cuts = [0, *(found.end() for found in _BREAK.finditer(squeezed)), len(text)]
    return [stripped(text, start, end) for start, end in pairwise(cuts) if text[start:end].strip()]


def whole_words(text: str, start: int, end: int, letter: str = r"\w") -> CharRange:
    """Extend a range over the words that its edges cut, by up to 20 letters. `letter` is a pattern that matches one."""
    before = re.search(rf"{letter}*\Z", text[max(0, start - 20) : start])
    after = re.match(f"{letter}*", text[end : end + 20])
    return start - len(before[0] if before else ""), end + len(after[0] if after else "")
