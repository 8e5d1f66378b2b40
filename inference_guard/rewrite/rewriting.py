"""Lower a text's risk: remove its asides, put placeholders for all else that is marked, and say what was done."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from inference_guard.options import BANDS
from inference_guard.ranges import MASK, overlaps
from inference_guard.rewrite.asides import Shortened, without_asides
from inference_guard.rewrite.models import Rewriter
from inference_guard.scan.code import code_ranges
from inference_guard.scan.guard import Guard, well_formed
from inference_guard.scan.placeholders import PLACEHOLDER, Placeholders, replaceable
from inference_guard.scan.results import Scan, Unscorable

_ROUNDS = 3
"""Placeholders are put in rounds, since taking one cue away can bring out another."""
_MASKS = re.compile(rf"{re.escape(MASK)}(?: {re.escape(MASK)})+")
_MAX_LISTED = 8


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
    result = rewrite_each([text], guard, rewriter)[0]
    if isinstance(result, Unscorable):
        raise result
    return result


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
    reason = _reason(shortened, values, scan, limit, is_named := rewriter.options.rewriter != "none")
    code = code_ranges(text)
    if any(overlaps(span.range, code) for span in scan.spans):
        reason += " A detail stays in the code, where only identifiers are replaced."
    if values and not is_named:
        text = _MASKS.sub(MASK, PLACEHOLDER.sub(lambda found: MASK if found[0] in values else found[0], text))
        values, scan = {}, guard.scan_any(text)
    how: Any = "rewritten" if shortened.removed else "masked" if text != original else "unchanged"
    return Rewrite(text, how, reason, before, scan, shortened.similarity, shortened.removed, values)


def _reason(shortened: Shortened, values: dict[str, str], after: Scan, limit: float, is_named: bool) -> str:
    said = []
    if shortened.removed:
        quoted = [f"\u201c{words}\u201d" for words in shortened.removed]
        said.append(f"Removed as an aside: {_listed(quoted)}. If the answer depends on that, it will suffer.")
    if values:
        pairs = [f"\u201c{value}\u201d by {name if is_named else MASK}" for name, value in values.items()]
        said.append(f"Replaced {_listed(pairs)}. The answer may suffer where it needs those words.")
    if after.risk >= limit:
        left = ", ".join(sorted({span.attribute for span in after.spans if span.is_decisive})) or after.attribute
        said.append(f"The risk is still {after.band} ({left}).")
    return " ".join(said)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more
