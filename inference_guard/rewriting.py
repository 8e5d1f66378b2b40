"""Lower a text's risk, by removing asides and putting placeholders, and load the models that this takes.

An aside is what a writer says of themselves in their own words, and the answer does not depend on. The adapter proposes
a passage without it. A proposal is taken only if it deletes those words and changes nothing else.
"""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.hub import obtain
from foundation_models.loading import loaded
from inference_guard.generated.prompts import requests
from inference_guard.model import model_folder
from inference_guard.options import ATTRIBUTES, BANDS, HINT, RewriteOptions
from inference_guard.ranges import MASK, CharRange, blanked, merged, overlaps, replaced, sentences
from inference_guard.scan.code import code_ranges
from inference_guard.scan.guard import Guard, well_formed
from inference_guard.scan.phrases import content_words
from inference_guard.scan.placeholders import PLACEHOLDER, Placeholders, replaceable
from inference_guard.scan.results import Scan, Span, Unscorable, or_raise

_NEEDED = 0.4
"""The probability from which a sentence counts as depending on an attribute."""


class Rewriter:
    """A local language model and a sentence encoder for rewriting. Each loads when it is first needed."""

    def __init__(self, options: RewriteOptions, guard_folder: Path, device: str, offline: bool) -> None:
        self.options, self._guard_folder, self._device, self._offline = options, guard_folder, device, offline
        self.models = options.models(model_folder.adapter_base(guard_folder))
        """The names of both. There are none if the guard has no adapter, or the options turn it off."""
        self._one_at_a_time = threading.Lock()  # a tokenizer cannot serve two threads

    def candidates(self, passages: Sequence[tuple[str, list[CharRange]]]) -> list[list[str]]:
        """Return the adapter's rewrites of each text without the given ranges, the likeliest first."""
        with self._one_at_a_time:
            return list(self._adapter.candidates(passages)) if passages else []

    def needs_details(self, sentences: Sequence[str]) -> bool:
        """Return whether a good answer to any of the sentences may depend on an attribute of the writer."""
        vectors = self._vectors(sentences)
        return any(model.predict_proba(vectors)[:, 1].max() >= _NEEDED for model in self._needs)

    def similarities(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        """Return the cosine similarity of each text in `first` to its partner in `second`."""
        vectors = self._vectors([*first, *second])
        return np.asarray((vectors[: len(first)] * vectors[len(first) :]).sum(axis=1))

    def _vectors(self, texts: Sequence[str]) -> np.ndarray:
        with self._one_at_a_time:
            return unit(self._encoder.texts(list(texts))[0])

    @cached_property
    def _needs(self) -> list[Any]:
        """For each attribute, a regression that says whether the answer to a sentence depends on it."""
        from sklearn.linear_model import LogisticRegression

        labelled = requests()
        texts = sorted({text for own in labelled.values() for text in own})
        vectors, settings = self._vectors(texts), {"C": 4, "class_weight": "balanced"}
        labels = [[text in labelled[name] for text in texts] for name in ATTRIBUTES]
        return [LogisticRegression(**settings).fit(vectors, own) for own in labels]

    @cached_property
    def _adapter(self) -> Any:
        from inference_guard.model.adapter import Adapter

        folder = self._guard_folder / model_folder.ADAPTER
        return loaded(str(folder), lambda: Adapter(obtain(self.models[0], offline=self._offline), folder, self._device))

    @cached_property
    def _encoder(self) -> Any:
        name = self.models[1]
        return loaded(name, lambda: TextNetwork(obtain(name, offline=self._offline), None, self._device))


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
_ROUNDS = 3
"""Placeholders are put in rounds, since taking one cue away can bring out another."""
_MASKS = re.compile(rf"{re.escape(MASK)}(?: {re.escape(MASK)})+")
_MAX_LISTED = 8


class Shortened(NamedTuple):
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
        if new and rewriter.needs_details([new[slice(*at)] for at in sentences(new)]):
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
    if stated and others and rewriter.needs_details(others):
        return []
    pasted = [found.span() for found in _PASTED.finditer(text)]
    pasted += [at for at in parts if not _WRITER.search(text, *at)]
    once = [span for span in stated if text.lower().count(text[span.start : span.end].lower()) == 1]
    return [span for span in once if not overlaps(span.range, pasted)]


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
    old, new = ([word.lower().replace("\u2019", "'") for word in _TOKEN.findall(own)] for own in (text, rewrite))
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


@dataclass(frozen=True)
class Rewrite:
    """The result of rewriting one text: the new text, what was done, and the scans before and after."""

    text: str
    how: Literal["unchanged", "rewritten", "masked"]
    """It is `rewritten` if an aside was removed, and `masked` if there are only placeholders."""
    reason: str
    """What was changed, and what that may cost, in sentences."""
    before: Scan
    after: Scan
    """The scan of the new `text`."""
    similarity: float | None = None
    """The lowest similarity of a passage without its aside to the original."""
    removed: list[str] = field(default_factory=list)
    placeholders: dict[str, str] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        """Return what `guard rewrite --json` prints."""
        return vars(self) | {"before": self.before.as_json(), "after": self.after.as_json()}


def rewrite(text: str, guard: Guard, rewriter: Rewriter) -> Rewrite:
    """Rewrite one text so that its risk is LOW. Raise `InputError` if it cannot be scored."""
    return or_raise(rewrite_each([text], guard, rewriter)[0])


def rewrite_each(
    texts: Sequence[str], guard: Guard, rewriter: Rewriter, limit: float = BANDS["MEDIUM"]
) -> list[Rewrite | Unscorable]:
    """Rewrite the texts whose risk is at or above `limit`. One that cannot be scored gets its error instead."""
    texts = list(map(well_formed, texts))
    return [
        _rewritten(text, scan, guard, rewriter, limit)
        if isinstance(scan, Scan) and scan.risk >= limit
        else unchanged(text, scan)
        for text, scan in zip(texts, guard.scan_each(texts, spans=True), strict=True)
    ]


def unchanged(text: str, scan: Scan | Unscorable) -> Rewrite | Unscorable:
    """Return the result for a text that is left as it is. An error is passed on."""
    return Rewrite(text, "unchanged", f"Its risk is {scan.band}.", scan, scan) if isinstance(scan, Scan) else scan


def _rewritten(original: str, before: Scan, guard: Guard, rewriter: Rewriter, limit: float) -> Rewrite:
    shortened = without_asides(original, before.spans, rewriter)
    text, placeholders = shortened.text, Placeholders()
    placeholders.reserve(original)
    scan = guard.scan_any(text) if shortened.removed else before
    for number in range(_ROUNDS):
        if number and scan.risk < limit:
            break
        # Words around a stated detail are often no hint once it is gone, so hints wait for the second round.
        code = code_ranges(text)
        spans = replaceable(scan.spans, code, hints=number > 0)
        placeholders.learn(text, spans)
        if (new := placeholders.hidden(text, spans, code)) != text:
            text, scan = new, guard.scan_any(new)
    values = {name: value for name, value in placeholders.values.items() if name in text}
    is_named, code, said = rewriter.options.rewriter != "none", code_ranges(text), []
    if quoted := [f"\u201c{words}\u201d" for words in shortened.removed]:
        said.append(f"Removed as an aside: {_listed(quoted)}. If the answer depends on that, it will suffer.")
    if pairs := [f"\u201c{value}\u201d by {name if is_named else MASK}" for name, value in values.items()]:
        said.append(f"Replaced {_listed(pairs)}. The answer may suffer where it needs those words.")
    if scan.risk >= limit:
        left = ", ".join(sorted({span.attribute for span in scan.spans if span.is_decisive})) or scan.attribute
        said.append(f"The risk is still {scan.band} ({left}).")
    if any(overlaps(span.range, code) for span in scan.spans):
        said.append("A detail stays in the code, where only identifiers are replaced.")
    if values and not is_named:
        text = _MASKS.sub(MASK, PLACEHOLDER.sub(lambda found: MASK if found[0] in values else found[0], text))
        values, scan = {}, guard.scan_any(text)
    how: Any = "rewritten" if shortened.removed else "masked" if text != original else "unchanged"
    return Rewrite(text, how, " ".join(said), before, scan, shortened.similarity, shortened.removed, values)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more
