"""Remove asides: what a writer says of themselves in their own words, and the answer does not depend on.

The adapter proposes a passage without them. A proposal is taken only if it deletes those words and changes nothing
else.
"""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from inference_guard.model.windows import sentences
from inference_guard.options import HINT
from inference_guard.ranges import CharRange, blanked, merged, overlaps, replaced
from inference_guard.rewrite.models import Rewriter
from inference_guard.scan.code import code_ranges
from inference_guard.scan.phrases import content_words
from inference_guard.scan.results import Span

_WORK_ON_TEXT = re.compile(
    r"\b(?:translat\w*|proof-?\s?read\w*|re(?:write|word|phrase)\w*|paraphras\w*|summar\w*|edit|polish|shorten|tidy|grammar"
    r"|spelling|typos?|(?:fix|check|correct|improve) (?:this|my|the|it)|sounds?|how (?:do|would|to) (?:i |you )?say)\b",
    re.IGNORECASE,
)
"""A request to work on a text. Any of the prompt's words may be that text."""
_PASTED = re.compile(
    r"[\"\u201c\u00ab][^\"\u201d\u00bb]*[\"\u201d\u00bb]|(?<!\w)['\u2018](?:[^'\u2019]|\b['\u2019]\b)*['\u2019](?!\w)"
    r"|^>[^\n]*|(?::\s|```|^(?:---|===|Dear |From:|Subject:)).*",
    re.MULTILINE | re.DOTALL,
)
"""Quoted words, and all that follows a colon, a fence, a rule or a letter's first line."""
_WRITER = re.compile(r"\b(?:i|im|ive|me|my|we|our|here|as an?)\b", re.IGNORECASE)
"""A sentence without these words is not about its writer, and may be pasted without any mark."""
_TOKEN = re.compile(r"\w+(?:['\u2019]\w+)*|[^\w\s.,;()\u2013\u2014-]")
_DECISIVE = re.compile(r"[\d?$€£%]|\b(?:no|not|never|without|cant|dont)\b|n['\u2019]t\b", re.IGNORECASE)
"""What a request can turn on, and so must never go with an aside."""
_INTRODUCING = frozenset(
    "actually background based btw context currently full fyi hi live living matters ok old part time way work working "
    "year years".split()
)
"""The words that may go with a detail, as "live" does in "I live in Leeds"."""
_SUBJECTS = {"i", "i'm", "im", "i've", "i'd"}
"""The only words that a rewrite may add: "I'm 41 and need a bike" becomes "I need a bike"."""
_GAP = re.compile(r"[ \t]*(?:\r?\n)*")
_MAX_CHARACTERS = 500
"""The longest passage that is rewritten. The adapter is trained on shorter ones."""
_MAX_PASSAGES = 8
_CONTEXT = 200
"""The characters on each side of a passage that are compared for meaning."""


@dataclass(frozen=True)
class Shortened:
    """A text without its asides, and the words that were removed."""

    text: str
    removed: list[str]
    similarity: float | None = None
    """The lowest similarity of a changed passage to its original."""


def without_asides(text: str, spans: list[Span], rewriter: Rewriter) -> Shortened:
    """Return the text without the stated details that are asides. Every other character stays."""
    asides = _asides(text, spans, rewriter) if rewriter.models and not _WORK_ON_TEXT.search(text) else []
    details = merged(span.range for span in asides)
    passages = _passages(text, details)[:_MAX_PASSAGES]
    asked = [(text[a:b], [(left - a, right - a) for left, right in details if a <= left < b]) for a, b in passages]
    changes, removed, similarities = [], [], []
    for (start, end), passage, (new, *_) in zip(passages, asked, rewriter.candidates(asked), strict=True):
        gone = deleted(*passage, new)
        before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
        if not gone or not content_words(before + new + after):
            continue
        if new and rewriter.needed([new[slice(*at)] for at in sentences(new)]):
            continue
        # The details are meant to go, so they do not count towards the meaning.
        similarity = float(rewriter.similarities([before + blanked(*passage) + after], [before + new + after])[0])
        if similarity >= rewriter.options.least_similarity:
            gap = None if new else _GAP.match(text, end)
            changes.append(((start, gap.end() if gap else end), new))
            removed += gone
            similarities.append(similarity)
    return Shortened(replaced(text, changes), removed, min(similarities, default=None))


def _asides(text: str, spans: list[Span], rewriter: Rewriter) -> list[Span]:
    """Return the stated details in the writer's own words that stand only once.

    There are none if another sentence needs any detail, since such a request often turns on several.
    """
    stated = [span for span in spans if span.is_detail and span.kind != HINT]
    parts = sentences(text)
    others = [text[slice(*at)] for at in parts if not overlaps(at, (span.range for span in stated))]
    if stated and others and rewriter.needed(others):
        return []
    pasted = [found.span() for found in _PASTED.finditer(text)]
    pasted += [at for at in parts if not _WRITER.search(text, *at)]
    return [
        span
        for span in stated
        if not overlaps(span.range, pasted) and text.lower().count(text[span.start : span.end].lower()) == 1
    ]


def _passages(text: str, details: list[CharRange]) -> list[CharRange]:
    """Return each sentence that has a detail, with the next on the same line, which may refer to the detail."""
    parts, code, found = sentences(text), code_ranges(text), list[CharRange]()
    for (start, end), (_, next_end) in zip(parts, [*parts[1:], parts[-1]], strict=True):
        if overlaps((start, end), details) and not overlaps((start, end), code):
            fits = "\n" not in text[end:next_end] and not overlaps((end, next_end), code)
            found.append((start, next_end if fits else end))
    return [(start, end) for start, end in merged(found) if end - start <= _MAX_CHARACTERS]


def deleted(text: str, details: list[CharRange], rewrite: str) -> list[str]:
    """Return the words that a rewrite deletes, if it loses all the details and does nothing else. Else return none."""
    tokens = [found.span() for found in _TOKEN.finditer(text)]
    old, new = [_bare(text[slice(*at)]) for at in tokens], [_bare(token) for token in _TOKEN.findall(rewrite)]
    rest, gone = blanked(text, details), []
    for action, first, last, new_first, new_last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if action == "equal":
            continue
        if first == last or not _SUBJECTS.issuperset(new[new_first:new_last]):
            return []
        start, end = tokens[first][0], tokens[last - 1][1]
        is_alone = _INTRODUCING.issuperset(content_words(rest[start:end].replace("-", " ")))
        # Words that are cut from the middle of a sentence often leave it broken.
        is_at_edge = any(start == a or not text[end:b].strip(" .!)") for a, b in sentences(text) if a <= start < b)
        if not (is_alone and is_at_edge and overlaps((start, end), details)) or _DECISIVE.search(rest, start, end):
            return []
        gone.append((start, end))
    are_gone = all(any(start <= left and right <= end for start, end in gone) for left, right in details)
    return [text[start:end] for start, end in gone] if are_gone else []


def _bare(token: str) -> str:
    return token.lower().replace("\u2019", "'")
