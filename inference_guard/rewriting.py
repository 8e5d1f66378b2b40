"""Lower a text's risk: by a language model's rewrite if that passes both checks, else by masking."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from inference_guard.bands import ATTRIBUTES, BANDS, band_of
from inference_guard.guard import Guard, well_formed
from inference_guard.phrases import replaced, united
from inference_guard.rewriter import Rewriter
from inference_guard.scans import Scan, Span, Unscorable
from inference_guard.windows import Stretch, sentences

MASK = "[...]"
_MASKS = re.compile(rf"{re.escape(MASK)}(?: {re.escape(MASK)})+")
_MASKING_ROUNDS = 4
_MOST_SPANS = 80
"""A text with more is only masked: rewriting it would take minutes, and seldom pass in every sentence."""


@dataclass(frozen=True)
class Rewrite:
    text: str
    how: Literal["unchanged", "rewritten", "masked"]
    reason: str
    before: Scan
    after: Scan
    """Of `text`, scored anew."""
    similarity: float | None = None
    """The lowest of the rewritten sentences' to their originals."""

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"before": self.before.as_json(), "after": self.after.as_json()}


def rewrite(text: str, guard: Guard, rewriter: Rewriter) -> Rewrite:
    if isinstance(found := rewrite_each([text], guard, rewriter)[0], Unscorable):
        raise found
    return found


def rewrite_each(
    texts: Sequence[str], guard: Guard, rewriter: Rewriter, limit: float | None = None
) -> list[Rewrite | Unscorable]:
    """Texts should end below the risk `limit`, and stay if they are. Without one, each should fall by a band."""
    texts = list(map(well_formed, texts))
    scans = guard.scan_each(texts, spans=False)
    risky = [n for n, scan in enumerate(scans) if isinstance(scan, Scan) and scan.risk >= (limit or BANDS["MEDIUM"])]
    before = {n: guard.scan(texts[n]) for n in risky}
    drafts = {n: _marked_sentences(texts[n], before[n]) if rewriter.options.models else {} for n in risky}
    asked = {(n, at): ask for n in risky for at, ask in drafts[n].items()}
    answers = rewriter.rewrite(list(asked.values())) if asked else []
    similar = rewriter.similarities([sentence for sentence, _ in asked.values()], answers)
    offers: dict[int, dict[Stretch, tuple[str, float]]] = {n: {} for n in risky}
    for (n, at), answer, similarity in zip(asked, answers, similar.tolist(), strict=True):
        offers[n][at] = answer, similarity
    return [
        _decide(text, before[n], offers[n], guard, rewriter, limit)
        if n in before
        else scan
        if isinstance(scan, Unscorable)
        else Rewrite(text, "unchanged", f"its risk is {scan.band}", scan, scan)
        for n, (text, scan) in enumerate(zip(texts, scans, strict=True))
    ]


def _marked_sentences(text: str, scan: Scan) -> dict[Stretch, tuple[str, list[str]]]:
    """Each sentence with a span, as the language model gets it, and its phrases. Identifiers are masked first."""
    found: dict[Stretch, tuple[str, list[str]]] = {}
    if len(scan.spans) > _MOST_SPANS:
        return found
    spans, direct = [span for span in scan.spans if span.attribute in ATTRIBUTES], scan.identifiers
    for start, end in united([*sentences(text), *((span.start, span.end) for span in scan.spans)]):
        inside = united([(s.start, s.end) for s in spans if start <= s.start < end and not _touches(s, direct)])
        if inside:
            masks = [((s.start - start, s.end - start), MASK) for s in direct if start <= s.start < end]
            found[start, end] = replaced(text[start:end], masks), [text[left:right] for left, right in inside]
    return found


def _touches(span: Span, others: list[Span]) -> bool:
    return any(span.start < other.end and other.start < span.end for other in others)


def _decide(
    text: str,
    before: Scan,
    offers: dict[Stretch, tuple[str, float]],
    guard: Guard,
    rewriter: Rewriter,
    limit: float | None,
) -> Rewrite:
    reason = "no rewrite was tried"
    if offers:
        outside = [s for s in before.identifiers if not any(start <= s.start < end for start, end in offers)]
        changes = [(at, new) for at, (new, _) in offers.items()] + [((s.start, s.end), MASK) for s in outside]
        draft, similarity = replaced(text, changes), min(similarity for _, similarity in offers.values())
        after = guard.scan_each([draft], spans=False)[0]
        # Masking an identifier lowers the risk whatever the language model wrote.
        aim = limit or BANDS[band_of(max(BANDS["MEDIUM"], *before.probabilities.values()))]
        if not all(new for new, _ in offers.values()) or isinstance(after, Unscorable):
            reason = "the language model gave no usable rewrite"
        elif similarity < rewriter.options.least_similarity:
            reason = f"the rewrite changed the meaning (similarity {similarity:.2f})"
        elif after.risk >= aim or max(after.probabilities.values()) >= max(before.probabilities.values()):
            reason = f"the rewrite's risk was still {after.band} ({after.risk:.2f})"
        else:
            return Rewrite(
                draft, "rewritten", "the risk fell and the meaning held", before, guard.scan(draft), similarity
            )
    return _masked(text, before, reason, guard, limit or BANDS[before.band])


def _masked(text: str, before: Scan, reason: str, guard: Guard, aim: float) -> Rewrite:
    """With the first cues gone others may show, so it goes on until the risk is below `aim`."""
    after = before
    for _ in range(_MASKING_ROUNDS):
        draft = replaced(text, [(at, MASK) for at in united([(span.start, span.end) for span in after.spans])])
        draft = _MASKS.sub(MASK, draft)
        found = guard.scan_each([draft], spans=True)[0]
        if isinstance(found, Unscorable):  # what is left is mostly in another language, so none of it may stay
            draft, found = MASK, guard.scan(MASK)
        text, after = draft, found
        if after.risk < aim:
            break
    return Rewrite(text, "masked", reason, before, after)
