"""Read a text as a person sees it, and detect whether it is English, the only language that the guard knows."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import regex

from inference_guard.ranges import MASK, blanked, replaced, sentences
from inference_guard.scan import code
from inference_guard.scan.placeholders import PLACEHOLDER
from inference_guard.scan.results import Span

_UNSEEN = r"[\p{Default_Ignorable_Code_Point}\p{Cf}\x00-\x08\x0e-\x1b\x7f\u2800]"
_LEFT_OUT = regex.compile(rf"(?<=\d)(?:{_UNSEEN}|\p{{M}})+|{_UNSEEN}+")
"""Invisible characters, and marks on a digit, such as the frame that makes it an emoji."""
_NO_WORDS = re.compile(r"\S*(?:@|://|www\.)\S*|(.)(?=\1\1)")
"""Matches what says nothing of the language: addresses, links, and the surplus letters of a word like "sooo"."""
_LONGEST_WORD = 200
_MIN_WORDS, _MAX_KEYWORDS = 4, 7
_KEYWORDS = re.compile(r"\b(?:and|the|with|near|recipes?|lyrics|meaning|calories)\b")
_MARGIN = 15.0
"""How far another language's log-likelihood must exceed English's. Slang and names often favour one slightly."""
_PART_BREAK = re.compile(r"""[.!?:;()"\u201c\u201d\u201e\u00ab\u00bb\n]|(?<!\w)['\u2018]|['\u2019](?!\w)""")
"""Matches where a foreign phrase may begin or end inside a sentence."""
_ENGLISH_WORDS = re.compile(
    r"\b(?:this|what|how|does|please|you|your|with|into|from|means?|translate|english|i(?:'m| am| was| have))\b",
    re.IGNORECASE,
)
"""Common in English requests, and no words in the other big languages."""


class Reading(NamedTuple):
    """A text in its plain form. One from a page, a PDF or an East Asian keyboard often differs from that."""

    text: str
    offsets: Sequence[int]
    """The offset in the original of each character."""
    prose: str
    """The same text, with line breaks in place of its blocks of code. Their comments and messages stay."""
    language: Literal["English", "mixed", "foreign"]
    has_code: bool

    def in_original(self, span: Span) -> Span:
        """Return the span of the original text from which a span of the plain one comes."""
        return replace(span, start=self.offsets[span.start], end=self.offsets[span.end - 1] + 1)


def reading(original: str) -> Reading:
    """Return the plain form of a text, in which a placeholder reads as a mask."""
    left_out = {offset for found in _LEFT_OUT.finditer(original) for offset in range(*found.span())}
    offsets = [offset for offset in range(len(original)) if offset not in left_out]
    text = "".join(_ordinary(original[offset]) for offset in offsets)
    text = PLACEHOLDER.sub(lambda found: MASK.ljust(len(found[0])), text)
    blocks = code.blocks(text)
    without_code = blanked(text, blocks, "\n")
    prose = replaced(without_code, [(at, text[slice(*at)]) for own in blocks for at in code.prose_in(text, *own)])
    return Reading(text, offsets, prose, _language(blanked(without_code, code.inline(text))), bool(blocks))


def _language(text: str) -> Literal["English", "mixed", "foreign"]:
    parts = [text[start:end] for start, end in sentences(text)]
    foreign = sum(len(part) for part in parts if is_foreign(part))
    has_foreign_ends = len(parts) > 1 and is_foreign(text[:2000]) and is_foreign(text[-2000:])
    if (2 * foreign > sum(map(len, parts)) or has_foreign_ends) and not _has_english(text):
        return "foreign"
    return "mixed" if foreign or has_foreign_ends or any(map(_has_foreign_phrase, parts)) else "English"


@cache
def _ordinary(character: str) -> str:
    """Return the ASCII character of which this one is a full-width, bold or other form, or else this one."""
    if character.isdecimal():
        return str(int(character))
    if unicodedata.category(character) == "No":  # an exponent or a footnote's number is no part of the digits before it
        return character
    folded = unicodedata.normalize("NFKC", character).replace("\u2010", "-")
    return folded if len(folded) == 1 and folded.isascii() else character


def _has_english(text: str) -> bool:
    """Return whether any part of a text is English, as the request to translate a long foreign phrase is."""
    for part in _PART_BREAK.split(text):
        # Without quotation marks, the English is before or after the foreign phrase.
        words, few = part.split(), _MIN_WORDS - 1
        for passage in (part, " ".join(words[:few]), " ".join(words[-few:])):
            if _ENGLISH_WORDS.search(passage) and not is_foreign(passage):
                return True
    return False


def _has_foreign_phrase(text: str) -> bool:
    """Return whether a sentence has a foreign phrase in quotation marks or brackets, or after a colon."""
    parts = _PART_BREAK.split(text)
    is_long = [sum(map(str.isalpha, part)) >= _MIN_WORDS for part in parts]  # a single Greek letter is no phrase
    return sum(is_long) > 1 and any(is_foreign(part) for part, counts in zip(parts, is_long, strict=True) if counts)


def is_foreign(text: str) -> bool:
    """Return whether a text is clearly not English: mostly in another script, or much likelier in another language."""
    words = [_NO_WORDS.sub("", word) if len(word) < _LONGEST_WORD else word for word in text.split()]
    letters = [char for word in words for char in word if char.isalpha()]
    if 2 * sum(not char.isascii() and "LATIN" not in unicodedata.name(char, "") for char in letters) > len(letters):
        return True
    words = [word for word in words if any(map(str.isalpha, word))]
    if len(words) < _MIN_WORDS:
        return False
    import py3langid

    scores = dict(py3langid.rank(" ".join(words).lower()))
    # Nigerian Pidgin (pcm) is too close to English to count, and zxx stands for no language.
    likeliest = max(scores.keys() - {"pcm", "zxx"}, key=scores.__getitem__)
    if scores[likeliest] - scores["en"] <= _MARGIN or len(words) > _MAX_KEYWORDS:
        return bool(scores[likeliest] - scores["en"] > _MARGIN)
    # In a few words, the name of one dish or product can outweigh all the English ones.
    of_words = [dict(py3langid.rank(f" {word.lower()} ")) for word in words]
    return not _KEYWORDS.search(text) and 3 * sum(own["en"] > own[likeliest] for own in of_words) < len(words)
