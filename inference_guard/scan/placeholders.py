"""Named placeholders such as `[CITY_1]`: put them in place of a text's details, and put the details back."""

import re
from collections.abc import Iterable, Sequence
from itertools import count

from inference_guard.options import ATTRIBUTES, HINT, KINDS
from inference_guard.ranges import CharRange, overlaps, replaced
from inference_guard.scan.results import IDENTIFIERS, Span

_NAMES = [*IDENTIFIERS, *ATTRIBUTES, *(f"{name}_{HINT}" for name in ATTRIBUTES), *sum(KINDS.values(), ())]
PLACEHOLDER = re.compile(rf"\[(?:{'|'.join(_NAMES).upper()})_\d+\]")
_LETTER = r"[A-Za-z\u00c0-\u052f]"
"""A letter of the scripts that put spaces between words."""
_SHORTEST_IN_ANY_CASE = 5


def replaceable(spans: Iterable[Span], code: Sequence[CharRange], *, hints: bool) -> list[Span]:
    """Return the spans that get a placeholder, without overlaps. In code only identifiers do."""
    chosen: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.is_detail, span.kind == HINT, span.start - span.end)):
        if span.is_detail and (overlaps(span.range, code) or (span.kind == HINT and not hints)):
            continue
        if not overlaps(span.range, (other.range for other in chosen)):
            chosen.append(span)
    return sorted(chosen)


class Placeholders:
    """The placeholders of one text or conversation, numbered in the order in which their values are learnt.

    Those that `texts` already contain are not given out.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self.values: dict[str, str] = {}
        """Each placeholder, and the words that it stands for."""
        self._taken = {found for text in texts for found in PLACEHOLDER.findall(text)}
        self._of: dict[str, str] = {}
        self._repeats: list[tuple[re.Pattern[str], str, bool]] = []

    def learn(self, text: str, spans: Iterable[Span]) -> None:
        """Give the words of each span a placeholder, unless they have one."""
        for span in spans:
            if (value := text[span.start : span.end]) in self._of:
                continue
            known = next((name for repeat, name, _ in self._repeats if repeat.fullmatch(value)), None)
            self._of[value] = placeholder = known or self._new(span)
            self.values.setdefault(placeholder, value)
            if not known and span.kind != HINT:
                self._repeats.append((_repeats_of(value, span), placeholder, span.is_detail))

    def hidden(self, text: str, spans: Iterable[Span], code: Sequence[CharRange] = ()) -> str:
        """Return the text with placeholders for its learnt spans, and wherever else a learnt value stands."""
        changes = {span.range: self._of[text[span.start : span.end]] for span in spans}
        kept = [found.span() for found in PLACEHOLDER.finditer(text)]
        for repeat, placeholder, is_detail in sorted(self._repeats, key=lambda own: -len(self.values[own[1]])):
            for at in (found.span() for found in repeat.finditer(text)):
                if not (overlaps(at, [*changes, *kept]) or (is_detail and overlaps(at, code))):
                    changes[at] = placeholder
        return replaced(text, changes.items())

    def _new(self, span: Span) -> str:
        name = f"{span.attribute}_{HINT}" if span.kind == HINT else span.kind if span.is_detail else span.attribute
        numbered = (f"[{name.upper()}_{number}]" for number in count(1))
        return next(own for own in numbered if own not in self.values and own not in self._taken)


def _repeats_of(value: str, span: Span) -> re.Pattern[str]:
    """Return a pattern for a value as a whole word or number, or with a plural's s."""
    if span.is_detail and value.isdecimal():  # "29" is not in "$29", "29.5", "29%" or "8:29"
        return re.compile(rf"(?<![\w$€£])(?<!\d[.,:/-]){value}(?![\w%]|[.,:/-]\d)")
    before = r"(?<!\d)" if value[0].isdecimal() else f"(?<!{_LETTER})" if re.match(_LETTER, value) else ""
    after = r"(?!\d)" if value[-1].isdecimal() else f"(?=s?(?!{_LETTER}))" if re.match(_LETTER, value[-1]) else ""
    # A name such as "Mark" or an abbreviation such as "IT" is an ordinary word in lower case.
    any_case = len(value) >= _SHORTEST_IN_ANY_CASE and span.attribute != "key" and span.is_decisive
    return re.compile(before + re.escape(value) + after, re.IGNORECASE if any_case else 0)
