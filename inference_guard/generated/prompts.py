"""Generate prompts in minimal sets, where the same detail is the writer's, someone else's, or only the topic.

SynthPAI's comments only hint, and almost all are about their writer. From them alone a model learns neither that
"I am 41" gives an age away, nor that "the patient is 41" does not.

Each `[[sets]]` table in this folder's files has four patterns. In `own`, `<attribute:words>` marks each detail that is
the writer's. `rewrite` is the same request without those details. In `other` they are someone else's, and in `topic`
nobody's. A slot such as `{job}` is filled in from `words.toml`. `plain.toml` has harmless prompts that resemble these.

The files with `sentences` have long prompts, documents, and sentences of those. There `<attribute~words>` marks a hint,
`<attribute!words>` a plain one, and `<attribute?words>` a weak one, which only adds up with others over a conversation.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inference_guard.options import ATTRIBUTES, HINT, KINDS
from inference_guard.ranges import MASK, replaced
from silo_core.seeds import generator
from silo_core.storage.cache import digest
from silo_core.storage.files import read_toml

_PATTERN_FILES = (*ATTRIBUTES, "several", "needed", "informal")
_HINT_FILES = [f"hints_{name}" for name in ("age_education", "location", "occupation", "common", "plain", "routine")]
_SENTENCE_FILES = (*_HINT_FILES, "untidy", "unusual", "harmless", "pasted", "whole", "whole_harmless", "whole_tempting")
_MARK = re.compile(rf"<({'|'.join(ATTRIBUTES)})([:!~?])([^>]*)>")
_SENTENCE_END = re.compile(r"(?<=[.!?]) +(?![^<]*>)|\n+")
_SHORT = 30
_TEMPTING = re.compile(r"\b[1-9]\d\b|\b(?:in|from|at|on) [A-Z]|\b(?:[Ii] was|degree|school|she|he)\b")
"""Marks a harmless sentence that looks like a stated detail."""
_HINTED = re.compile(r"<\w+[!~?]")
_SLOT = re.compile(r"[^\s{}]*\{(\w+?)2?\}(?:.*\})?\S*")
"""The words of a mark from its first slot to its last."""
_KIND_OF_SLOT = {"district": "city", "workplace": "employer", "university": "school", "field": "job", "jobs": "job"}
_KIND_OF_SLOT |= {"degree": "education", "student": "education"}
_WEAK = 0.22
"""The risk of a weak hint. One is LOW, and two in a conversation are MEDIUM."""
_MASKED_SHARE = 0.3
_ARTICLE_BEFORE_SLOT = re.compile(r"\b([Aa]) ((?:<\w+:)?)\{(\w+)\}")
_VOWEL_SOUND = re.compile(r"(?i:(?!uni|eu|uk|uro|ut|us)[aeiou]|hon)|8|1[18]\b|[FHLMNRSX][A-Z]")
_TENS = {2: "twenty", 3: "thirty", 4: "forty", 5: "fifty", 6: "sixty", 7: "seventy"}
_UNITS = ["", "-one", "-two", "-three", "-four", "-five", "-six", "-seven", "-eight", "-nine"]


class Detail(NamedTuple):
    """The part `text[start:end]` of a prompt, which gives an attribute of its writer away."""

    start: int
    end: int
    attribute: str
    kind: str | None = None
    """`HINT`, one of the attribute's `KINDS`, or None for a stated detail whose kind is not labelled."""
    risk: float = 1
    is_arguable: bool = False
    """Whether it is a hint that is neither plain nor weak."""


class Prompt(NamedTuple):
    """A generated prompt, the details of its writer that it states, and the same request without them."""

    text: str
    details: list[Detail]
    rewrite: str


def prompts(count: int, seed: int) -> list[Prompt]:
    """Return `count` prompts. Some state a detail of their writer, some hint at one, and most are harmless."""
    return list(islice(_endless_prompts(generator(seed, "prompts")), count))


def disclosures(count: int, seed: int) -> list[Prompt]:
    """Return `count` prompts that each state a detail of their writer."""
    random = generator(seed, "disclosures")
    sets = islice(_cycled(_pattern_sets(), random), count)
    return [_prompt(patterns["own"], _slots(random), patterns["rewrite"]) for patterns in sets]


def _pattern_sets() -> list[dict[str, str]]:
    return [patterns for name in _PATTERN_FILES for patterns in _file(name)["sets"]]


def requests() -> dict[str, list[str]]:
    """Return sentences of requests, under each attribute on which their answer depends, or under `none`."""
    return _file("requests")


def fingerprint() -> str:
    """Return a hash that changes when any pattern or word does."""
    return digest([_file(name) for name in (*_PATTERN_FILES, *_SENTENCE_FILES, "plain", "words")])


@cache
def _file(name: str) -> dict[str, Any]:
    return read_toml(Path(__file__).with_name(f"{name}.toml"))


def _endless_prompts(random: np.random.Generator) -> Iterator[Prompt]:
    groups = [[own["own"], own["other"], own["topic"], own["rewrite"]] for own in _pattern_sets()]
    groups += [[pattern] for pattern in _file("plain")["prompts"]]
    groups += [[pattern] for name in _SENTENCE_FILES for pattern in _file(name)["sentences"]]
    harmless = [part for own, *_ in groups if "<" not in own for part in _SENTENCE_END.split(own) if len(part) > _SHORT]
    groups += [[_spliced(own, harmless, random) for own in group[:2]] for group in groups if "<" in group[0]]
    groups += [[_spliced(part, harmless, random)] for part in harmless if _TEMPTING.search(part)]
    for group in _cycled(groups, random):
        slots = _slots(random)
        made = [_prompt(pattern, slots) for pattern in group]
        yield from made
        # The guard reads a placeholder as a mask, and must find nothing in one.
        values = [(start, end) for start, end, _, kind, *_ in made[0].details if kind != HINT]
        if values and not _HINTED.search(group[0]) and random.random() < _MASKED_SHARE:
            yield Prompt(replaced(made[0].text, [(at, MASK) for at in values]), [], "")


def _spliced(pattern: str, harmless: Sequence[str], random: np.random.Generator) -> str:
    """Return a pattern's first sentence, or its first with a mark, run together with a harmless one.

    Without these, a model learns that a long sentence about a hobby is harmless, whatever it says in passing.
    """
    parts = _SENTENCE_END.split(pattern)
    own = next((part for part in parts if "<" in part), parts[0])
    own = own.replace("in <location:{city}>", f"in <location:{{{random.choice(['city', 'region', 'country'])}}}>")
    first, second = random.permutation([own, harmless[int(random.integers(len(harmless)))]])
    return f"{first.rstrip('.!?')}{random.choice([', ', ', ', ' and ', ' but ', ' ', ', anyway ', ' - '])}{second}"


def _cycled(items: Sequence[Any], random: np.random.Generator) -> Iterator[Any]:
    """Yield all items in a random order, again and again."""
    while True:
        yield from (items[index] for index in random.permutation(len(items)))


def _prompt(pattern: str, slots: dict[str, str], rewrite: str = "") -> Prompt:
    """Fill in a pattern. In a mark with a slot, the slot's words are the detail, and the others only a hint."""
    pattern, text, details, position = _with_articles(pattern, slots), "", [], 0
    for mark in _MARK.finditer(pattern):
        text += pattern[position : mark.start()].format(**slots)
        attribute, sign, words = mark.groups()
        parts = [(words, None if sign == ":" else HINT)]
        if sign == ":" and (slot := _SLOT.search(words)):
            kind = _KIND_OF_SLOT.get(slot[1], slot[1])
            kind = kind if kind in KINDS[attribute] else KINDS[attribute][0]
            parts = [(words[: slot.start()], HINT), (slot[0], kind), (words[slot.end() :], HINT)]
        for part, own_kind in parts:
            start, text = len(text), text + part.format(**slots)
            if part.strip():
                details.append(Detail(start, len(text), attribute, own_kind, _WEAK if sign == "?" else 1, sign == "~"))
        position = mark.end()
    return Prompt(text + pattern[position:].format(**slots), details, _with_articles(rewrite, slots).format(**slots))


def _with_articles(pattern: str, slots: dict[str, str]) -> str:
    def with_article(found: re.Match[str]) -> str:
        article = found[1] + "n" if _VOWEL_SOUND.match(slots[found[3]]) else found[1]
        return f"{article} {found[2]}{{{found[3]}}}"

    return _ARTICLE_BEFORE_SLOT.sub(with_article, pattern)


def _slots(random: np.random.Generator) -> dict[str, str]:
    """Draw a value for every slot."""

    def one_of(words: Sequence[str]) -> str:
        return words[int(random.integers(len(words)))]

    lists, tens = _file("words"), int(random.integers(2, 8))
    slots = {name: one_of(words) for name, words in lists.items()}
    slots |= {f"{name}2": one_of(lists[name]) for name in ("job", "city", "country")}
    years = {"age": (20, 70), "teen": (13, 20), "old": (65, 90), "birth_year": (1945, 2010)}
    slots |= {name: str(random.integers(*limits)) for name, limits in years.items()}
    return slots | {
        "jobs": _plural(slots["job"]),
        "age_words": _TENS[tens] + one_of(_UNITS),
        "nth": f"{tens}{one_of(['0', '0', '5'])}th",
        "decade": one_of(["", "early ", "mid-", "late "]) + one_of([_plural(_TENS[tens]), f"{tens}0s"]),
    }


def _plural(noun: str) -> str:
    if re.search("[^aeiou]y$", noun):
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "ch", "sh", "x")) else "s")
