"""Lower a text's risk: by a language model's rewrite if the details go and the request stays, else by masking."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from inference_guard.model.windows import CharRange, sentences
from inference_guard.options import BANDS
from inference_guard.rewrite import checks
from inference_guard.rewrite.models import Changes, Reason, Rewriter
from inference_guard.scan.guard import Guard, well_formed
from inference_guard.scan.phrases import content_words, merged, replaced
from inference_guard.scan.results import Scan, Span, Unscorable

_MAX_CHARACTERS = 500
"""The longest passage that is rewritten. The adapter is trained on shorter ones."""
_WRAPPED = re.compile(r"[\w,][ \r]*\n *[a-z]")
Passage = tuple[str, list[CharRange]]
"""A text, and the ranges of the details in it."""
MASK = "[...]"
_MASKS = re.compile(rf"{re.escape(MASK)}(?: {re.escape(MASK)})+")
_GAP = re.compile(r"\s*\n|\s+")
_MASKING_ROUNDS = 4
_MAX_SPANS = 80
"""A text with more spans is only masked, since a rewrite of so many would seldom pass the checks."""
_UNUSABLE = "the language model gave no usable rewrite"
_CONTEXT = 200
"""The characters on each side of a change that are compared for meaning."""


def changes(texts: Sequence[Passage], guard: Guard, rewriter: Rewriter, target: float) -> list[Changes | Reason]:
    """Return, for each text, a new text for each of its risky passages, or else the reason why one has none."""
    ranges = [passage_ranges(*text) for text in texts]
    passages = [[_cut(*text, at) for at in own] for text, own in zip(texts, ranges, strict=True)]
    fits = [all(len(text) <= _MAX_CHARACTERS for text, _ in own) for own in passages]
    asked = [passage for own, fit in zip(passages, fits, strict=True) if fit for passage in own]
    candidates = iter(rewriter.candidates(asked))
    results: list[Changes | Reason] = []
    for own_ranges, own, fit in zip(ranges, passages, fits, strict=True):
        if not fit:
            results.append("a risky passage is too long to rewrite")
            continue
        chosen = [_first_that_passes(passage, next(candidates), guard, target) for passage in own]
        faults = [fault for _, fault in chosen if fault]
        results.append(faults[0] if faults else {at: new for at, (new, _) in zip(own_ranges, chosen, strict=True)})
    return results


def passage_ranges(text: str, details: list[CharRange]) -> list[CharRange]:
    """Return each sentence that has a detail, with its neighbours on the same line. They may refer to the detail."""
    parts, found = _unwrapped(text), list[CharRange]()
    for number, (start, end) in enumerate(parts):
        if not any(left < end and start < right for left, right in details):
            continue
        if found and start < found[-1][1]:  # it is a neighbour of the sentence before
            start = found.pop()[0]
        taken = found[-1][1] if found else 0
        for other_start, other_end in parts[max(0, number - 1) : number + 2]:
            gap = text[min(end, other_end) : max(start, other_start)]
            both = min(start, other_start), max(end, other_end)
            if other_start >= taken and "\n" not in gap and both[1] - both[0] <= _MAX_CHARACTERS:
                start, end = both
        found.append((start, end))
    return found


def _unwrapped(text: str) -> list[CharRange]:
    """Return the sentences. A line that ends in a word or a comma goes on if the next starts in lower case."""
    parts: list[CharRange] = []
    for start, end in sentences(text):
        if parts and _WRAPPED.match(text, parts[-1][1] - 1):
            start = parts.pop()[0]
        parts.append((start, end))
    return parts


def _cut(text: str, details: list[CharRange], at: CharRange) -> Passage:
    start, end = at
    inside = [(max(left, start), min(right, end)) for left, right in details if left < end and start < right]
    return text[start:end], [(left - start, right - start) for left, right in inside]


def _first_that_passes(passage: Passage, candidates: list[str], guard: Guard, target: float) -> tuple[str, str | None]:
    """Return the likeliest candidate that passes every check, with None. If none does, return the first one's fault."""
    faults = []
    for candidate, scan in zip(candidates, guard.scan_each(candidates, spans=False), strict=True):
        if checks.details_left(*passage, candidate):
            faults.append("the rewrite still had the marked words")
        elif not isinstance(scan, Scan) or not checks.request_survives(*passage, candidate):
            faults.append("the rewrite changed the request")
        elif scan.risk >= target:
            faults.append(f"the rewrite's risk was still {scan.band} ({scan.risk:.2f})")
        else:
            return candidate, None
    return "", faults[0]


@dataclass(frozen=True)
class Rewrite:
    """The result of rewriting one text: the new text, what was done and why, and the scans before and after."""

    text: str
    how: Literal["unchanged", "rewritten", "masked"]
    reason: str
    before: Scan
    after: Scan
    """The scan of the new `text`."""
    similarity: float | None = None
    """The lowest similarity of a changed passage to its original."""

    def as_json(self) -> dict[str, Any]:
        """Return what `guard rewrite --json` prints."""
        return vars(self) | {"before": self.before.as_json(), "after": self.after.as_json()}


@dataclass(frozen=True)
class _Draft:
    """A risky text with its direct identifiers masked, so that no model can copy them."""

    text: str
    scan: Scan
    before: Scan
    """The scan of the text as the user gave it."""

    @property
    def details(self) -> list[CharRange]:
        return _ranges(self.scan.spans)


def rewrite(text: str, guard: Guard, rewriter: Rewriter) -> Rewrite:
    """Rewrite one text so that its risk is LOW. Raise `InputError` if it cannot be scored."""
    result = rewrite_each([text], guard, rewriter)[0]
    if isinstance(result, Unscorable):
        raise result
    return result


def rewrite_each(
    texts: Sequence[str], guard: Guard, rewriter: Rewriter, limit: float | None = None
) -> list[Rewrite | Unscorable]:
    """Rewrite many texts. A text that cannot be scored gets its error in place of a rewrite.

    Texts with a risk at or above `limit` are brought below it. The default is the upper end of LOW.
    """
    texts, target = list(map(well_formed, texts)), limit or BANDS["MEDIUM"]
    scans = guard.scan_each(texts, spans=False)
    results = list(map(unchanged, texts, scans))
    risky = [number for number, scan in enumerate(scans) if isinstance(scan, Scan) and scan.risk >= target]
    drafts = [_draft(texts[number], guard) for number in risky]
    for number, draft, proposal in zip(risky, drafts, _proposals(drafts, guard, rewriter, target), strict=True):
        outcome = proposal if isinstance(proposal, Reason) else _checked(draft, proposal, guard, rewriter, target)
        if isinstance(outcome, Reason):
            text, scan = _masked_below(target, draft.text, draft.scan, guard)
            outcome = Rewrite(text, "masked", outcome, draft.before, scan)
        results[number] = outcome
    return results


def _draft(text: str, guard: Guard) -> _Draft:
    before = guard.scan(text)
    if not before.identifiers:
        return _Draft(text, before, before)
    return _Draft(*_mask(text, before.identifiers, guard), before)


def _proposals(drafts: list[_Draft], guard: Guard, rewriter: Rewriter, target: float) -> list[Changes | Reason]:
    """Return, for each draft, the changes that the language model proposes, or the reason why there are none."""
    reasons: list[Reason | None] = []
    for draft in drafts:
        if draft.scan.risk < target:
            reasons.append("direct identifiers are never rewritten")
        elif not rewriter.models or len(draft.details) > _MAX_SPANS:
            reasons.append("no rewrite was tried")
        else:
            reasons.append(None)
    asked = [(draft.text, draft.details) for draft, reason in zip(drafts, reasons, strict=True) if reason is None]
    proposed = iter(changes(asked, guard, rewriter, target))
    return [reason or next(proposed) for reason in reasons]


def unchanged(text: str, scan: Scan | Unscorable) -> Rewrite | Unscorable:
    """Return the result for a text that is left as it is. An error is passed on."""
    return Rewrite(text, "unchanged", f"its risk is {scan.band}", scan, scan) if isinstance(scan, Scan) else scan


def _ranges(spans: list[Span]) -> list[CharRange]:
    return merged([(span.start, span.end) for span in spans])


def _checked(draft: _Draft, changes: Changes, guard: Guard, rewriter: Rewriter, target: float) -> Rewrite | Reason:
    """Apply the changes, and return the rewrite if the whole text passes the checks, else the reason why not."""
    text = _applied(draft.text, changes)
    after = guard.scan_each([text], spans=True)[0]
    if not content_words(text):
        return "nothing is left of the text without the details"
    if isinstance(after, Unscorable):
        return _UNUSABLE
    if after.risk >= target:
        return f"the rewrite's risk was still {after.band} ({after.risk:.2f})"
    if checks.details_left(draft.text, draft.details, text):
        return "the rewrite still had the marked words"
    # The adapter is meant to drop the details, so they do not count towards the meaning.
    original = checks.without(draft.text, draft.details)
    similarity = float(rewriter.similarities(*_passages(original, changes)).min())
    if similarity < rewriter.options.least_similarity:
        return f"the rewrite changed the meaning (similarity {similarity:.2f})"
    reason = f"the marked words are gone, the risk is {after.band} and the rest means much the same"
    if repeated := checks.repeated_words(draft.text, draft.details, text):
        reason += f", but these words also stood elsewhere and are still there: {', '.join(repeated)}"
    return Rewrite(text, "rewritten", reason, draft.before, after, similarity)


def _applied(text: str, changes: Changes) -> str:
    """Return the text with the changes. A passage that is dropped takes the spaces or empty lines after it along."""
    extended = []
    for (start, end), new in changes.items():
        gap = None if new else _GAP.match(text, end)
        extended.append(((start, gap.end() if gap else end), new))
    return replaced(text, extended)


def _passages(text: str, changes: Changes) -> tuple[list[str], list[str]]:
    """Return the text around each change, before and after. Compared whole, a long text would always seem similar."""
    pairs = {}
    for start, end in changes:
        left, right = max(0, start - _CONTEXT), end + _CONTEXT
        inside = [((a - left, b - left), new) for (a, b), new in changes.items() if left <= a and b <= right]
        pairs[text[left:right]] = replaced(text[left:right], inside)
    return list(pairs), list(pairs.values())


def _mask(text: str, spans: list[Span], guard: Guard) -> tuple[str, Scan]:
    """Return the text with the spans masked, and its scan."""
    draft = _MASKS.sub(MASK, replaced(text, [(at, MASK) for at in _ranges(spans)]))
    scan = guard.scan_each([draft], spans=True)[0]
    if isinstance(scan, Unscorable):  # what is left is mostly in another language, so none of it may stay
        return MASK, guard.scan(MASK)
    return draft, scan


def _masked_below(target: float, text: str, scan: Scan, guard: Guard) -> tuple[str, Scan]:
    """Mask the spans until the risk is below `target`. It takes rounds, since masking one cue can bring out another."""
    for _ in range(_MASKING_ROUNDS):
        if scan.risk < target:
            break
        text, scan = _mask(text, scan.spans, guard)
    return text, scan
