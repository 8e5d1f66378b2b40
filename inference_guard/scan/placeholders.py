"""Named placeholders such as `[CITY_1]`, which stand for the identifiers and details of a text or a conversation."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from inference_guard.options import ATTRIBUTES, HINT, KINDS
from inference_guard.ranges import LETTER, CharRange, blanked, replaced
from inference_guard.scan.results import IDENTIFIERS, Span

_NAMES = [*IDENTIFIERS, *ATTRIBUTES, *(f"{name}_{HINT}" for name in ATTRIBUTES), *sum(KINDS.values(), ())]
PLACEHOLDER = re.compile(rf"\[({'|'.join(_NAMES).upper()})_\d+\]")
_SHORTEST_IN_ANY_CASE = 5
_AGE_BEFORE = re.compile(r"\b(?:at|aged?|am|i'?m|being|turn(?:ed|ing)?|for a)\W{1,4}\Z", re.IGNORECASE)
_AGE_AFTER = re.compile(r"\W?(?:years?\W?old|y/?o|[mf]|too|old)\b", re.IGNORECASE)


def replaceable(spans: Iterable[Span], code: Sequence[CharRange], *, hints: bool) -> list[Span]:
    """Return the spans that get a placeholder, without overlaps. In code only identifiers do."""
    chosen, taken, in_code = [], set[int](), {place for at in code for place in range(*at)}
    for span in sorted(spans, key=lambda span: (span.is_detail, span.kind == HINT, span.start - span.end)):
        places = range(*span.range)
        is_wanted = not span.is_detail or (in_code.isdisjoint(places) and (hints or span.kind != HINT))
        if is_wanted and taken.isdisjoint(places):
            chosen.append(span)
            taken.update(places)
    return sorted(chosen)


@dataclass
class _Value:
    """The words that a placeholder stands for, and the span in which they were first found."""

    words: str
    span: Span
    placeholder: str = ""

    @property
    def any_case(self) -> bool:
        """A name such as "Mark" or an abbreviation such as "IT" is an ordinary word in lower case."""
        return len(self.words) >= _SHORTEST_IN_ANY_CASE and self.span.attribute != "key" and self.span.is_decisive

    @cached_property
    def spellings(self) -> set[str]:
        """The words, also with JSON's escapes."""
        return {self.words, json.dumps(self.words)[1:-1]}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the words where they are whole, or have a plural's s."""
        words, letter = self.words, f"(?:_|{LETTER})" if self.span.is_detail else LETTER
        if self.span.is_detail and words.isdecimal():  # "29" is not in "$29", "29.5", "29%" or "8:29"
            return re.compile(rf"(?<![\w$€£])(?<!\d[.,:/-]){words}(?![\w%]|[.,:/-]\d)")
        before = r"(?<!\d)" if words[0].isdecimal() else f"(?<!{letter})" if re.match(letter, words) else ""
        after = r"(?!\d)" if words[-1].isdecimal() else f"(?=s?(?!{letter}))" if re.match(letter, words[-1]) else ""
        either = "|".join(map(re.escape, sorted(self.spellings)))
        return re.compile(f"{before}(?:{either}){after}", re.IGNORECASE if self.any_case else 0)

    def repeats(self, text: str, is_answer: bool) -> list[CharRange]:
        """Return where the value stands in a text. Outside an answer, a small number must read like an age."""
        found = [match.span() for match in self.pattern.finditer(text)]
        if is_answer or self.span.attribute != "age" or not re.fullmatch(r"\d\d?", self.words):
            return found
        return [(a, b) for a, b in found if _AGE_BEFORE.search(text[max(0, a - 12) : a]) or _AGE_AFTER.match(text, b)]


class Placeholders:
    """The placeholders of one text or conversation, numbered in the order in which their values are learnt."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        """Each placeholder, and the words that it stands for."""
        self._of: dict[str, str] = {}
        self._learnt: dict[str, _Value] = {}
        self._counts, self._reserved = Counter[str](), set[str]()

    def reserve(self, text: str) -> None:
        """Keep the placeholders that the writer typed from meaning anything else.

        One that is free is never given out, and one that is given out already gets a placeholder itself.
        """
        for found in PLACEHOLDER.finditer(text):
            if found[0] not in self.values:
                self._reserved.add(found[0])
            elif found[0] not in self._of:
                self._of[found[0]] = self._new(found[1], found[0])

    def learn(self, text: str, spans: Iterable[Span]) -> None:
        """Give the words of each span a placeholder, unless they have one."""
        for span in spans:
            value = _Value(text[span.start : span.end], span)
            key = value.words.lower() if value.any_case else value.words
            if key not in self._learnt:
                name = span.kind if span.is_detail else span.attribute
                value.placeholder = self._new(f"{span.attribute}_{HINT}" if name == HINT else name, value.words)
            self._of[value.words] = self._learnt.setdefault(key, value).placeholder

    def hidden(self, text: str, spans: Iterable[Span], code: Sequence[CharRange] = (), is_answer: bool = False) -> str:
        """Return the text with placeholders for its learnt spans, and wherever else a value that is no hint stands.

        Details stay in `code`. With `is_answer` the server wrote the text, and its placeholders mean what they say.
        """
        changes = {span.range: self._of[text[span.start : span.end]] for span in spans}
        typed = PLACEHOLDER.finditer(blanked(text, changes))
        changes |= {own.span(): own[0] if is_answer else self._of.get(own[0], own[0]) for own in typed}
        rest = blanked(text, changes, "\0")
        lowered = rest.lower()
        present = [own for own in self._learnt.values() if any(words.lower() in lowered for words in own.spellings)]
        for value in sorted((own for own in present if own.span.kind != HINT), key=lambda own: -len(own.words)):
            found = value.repeats(blanked(rest, code, "\0") if value.span.is_detail else rest, is_answer)
            changes |= dict.fromkeys(found, value.placeholder)
            rest = blanked(rest, found, "\0")
        return replaced(text, changes.items())

    def _new(self, name: str, words: str) -> str:
        while True:
            self._counts[name.upper()] += 1
            if (placeholder := f"[{name.upper()}_{self._counts[name.upper()]}]") not in self._reserved:
                self.values[placeholder] = words
                return placeholder
