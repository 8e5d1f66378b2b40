"""A task's prompts: their wording, how they are shortened to fit, and the spellings of labels.

Templates are data, not code. Placeholders are filled in one pass, so braces in users' text are left alone.

Shortening never cuts the instruction or the cue for the answer.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from silo_core.errors import MethodError
from silo_core.options import Options
from silo_core.storage.files import read_toml

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Shot(Options):
    """One example as a prompt shows it: its text, its label, and its passage if it has one."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    text: str
    label: str = ""
    context: str = ""


class Template(Options):
    """The wording of a task: its instruction, the format of an example, and descriptions of the classes."""

    instruction: str = Field("", description="Text that starts the prompt. {classes} lists the class descriptions.")
    example: str = Field("Text: {text}\nLabel: {label}", description="Format of one example in the prompt.")
    separator: str = Field("\n\n", description="Text between the instruction and each of the examples.")
    classes: dict[str, str] = Field({}, description="For each class, the words that describe it to a model.")
    demonstrations: list[Shot] = Field([], description="Public examples, which any user's prompt may show.")
    ensemble: list[str] = Field([], description="For images, sentences around {class} whose embeddings are averaged.")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        before, found, _ = self.example.partition("{label}")
        if not found or "{text}" not in before:
            raise ValueError("example must hold {text} and, after it, {label}")
        for form, known in [(self.instruction, {"classes"}), (self.example, {"text", "label", "context"})]:
            if unknown := set(_PLACEHOLDER.findall(form)) - known:
                raise ValueError(f"{{{min(unknown)}}} is not a placeholder here; use {', '.join(sorted(known))}")
        if not all("{class}" in sentence for sentence in self.ensemble):
            raise ValueError("each sentence of ensemble must hold {class}")
        described: dict[str, str] = {}
        for name, description in self.classes.items():
            if not description.strip():
                raise ValueError(f"the class {name!r} has an empty description")
            if (other := described.setdefault(one_line(description), name)) != name:
                raise ValueError(f"the classes {other!r} and {name!r} have the same description")
        return self

    def describe(self, label: str) -> str:
        """Return the words that describe a class to a model. A label that is not a class is returned unchanged."""
        return self.classes.get(label, label)

    def subset(self, classes: Sequence[str]) -> Self:
        """Return the template with only these classes and their demonstrations."""
        shots = [shot for shot in self.demonstrations if shot.label in classes]
        return self.model_copy(update={"classes": {c: self.describe(c) for c in classes}, "demonstrations": shots})

    def listing_classes(self) -> Self:
        """Return the template with an instruction that lists the classes to choose from."""
        more = "" if "{classes}" in self.instruction else " Answer with {classes}."
        return self.model_copy(update={"instruction": (self.instruction + more).strip()})

    def sentences(self, label: str) -> list[str]:
        """Return the `ensemble` sentences for a class, or just its description if there are none."""
        return [_fill(sentence, {"class": self.describe(label)}) for sentence in self.ensemble or ["{class}"]]

    def prompt(self, shots: Sequence[Shot], query: Shot, classes: Sequence[str]) -> str:
        """Return the prompt for `query`, up to where the answer begins. A space before the answer is left out."""
        names = [one_line(self.describe(name)) for name in classes]
        listed = " or ".join(names) if len(names) < 3 else f"{', '.join(names[:-1])}, or {names[-1]}"
        instruction = _fill(self.instruction, {"classes": listed})
        shown = [self._write(self.example, shot) for shot in shots]
        cue = self._write(self.example.partition("{label}")[0], query).rstrip(" ")
        return self.separator.join([instruction, *shown, cue] if instruction else [*shown, cue])

    def continuation(self, label: str) -> str:
        """Return the text that follows a prompt if this label is the answer, with any leading space."""
        answer = one_line(self.describe(label))
        return f" {answer}" if self.example.partition("{label}")[0].endswith(" ") else answer

    def _write(self, form: str, shot: Shot) -> str:
        values = {"text": shot.text, "context": shot.context, "label": self.describe(shot.label)}
        return _fill(form, {name: one_line(value) for name, value in values.items()})


def shipped(name: str) -> Template:
    """Return the template of this name from `prompts/templates/`."""
    return Template.parse(read_toml(Path(__file__).parent / "templates" / f"{name}.toml"), name)


def one_line(text: str) -> str:
    """Return the text with each run of whitespace as one space, so that it cannot imitate the template's lines."""
    return " ".join(text.split())


def _fill(form: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), form)


SPARE_TOKENS = 8
"""Room to leave in a window for another spelling of a label, or for a content-free input that is longer."""


class Tokens(Protocol):
    """The part of a tokenizer that is needed to shorten a prompt."""

    def count(self, text: str) -> int:
        """Return the number of tokens in the text."""

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        """Return the first `most` tokens of the text, or with `keep_end` the last."""


@dataclass(frozen=True)
class FittedPrompt:
    """A prompt that fits the context window, with what it contains."""

    prompt: str
    shots: list[Shot]
    """The demonstrations that fitted."""
    query: Shot
    """The input as the prompt shows it."""
    clipped: bool
    """Whether the input was shortened."""


@dataclass(frozen=True)
class Fitter:
    """A tokenizer and the limits that prompts are shortened to."""

    tokens: Tokens
    longest_text: int
    """The largest number of tokens of one input or passage."""
    room: int
    """The largest number of tokens of the whole prompt."""
    keep_end: bool = False
    """Whether to keep the end of a long input instead of its start, as next-word prediction needs."""
    whole_words: bool = False
    """Whether to remove a word that the cut would split. Half an e-mail address would get past the guard."""

    def clip(self, shot: Shot, most: int | None = None, keep_end: bool = False) -> Shot:
        """Return the example cut to `most` tokens, by default `longest_text`. If it has a passage, that is cut."""
        part = "context" if shot.context else "text"
        text = one_line(getattr(shot, part))
        kept = self.tokens.clip(text, most or self.longest_text, keep_end)
        if self.whole_words and kept != text:
            words = kept.split(" ")
            if text[-len(kept) - 1 if keep_end else len(kept)] != " ":  # the cut is inside a word
                kept = " ".join(words[1:] if keep_end else words[:-1]) or "..."
        return shot.model_copy(update={part: kept})

    def fit(self, write: Callable[[Sequence[Shot], Shot], str], shots: Sequence[Shot], query: Shot) -> FittedPrompt:
        """Return the prompt that `write` makes, shortened until it fits.

        Demonstrations are dropped from the start. Once none is left, the input is cut further.
        """
        kept, most = list(shots), self.longest_text
        shown = self.clip(query, most, self.keep_end)
        while (excess := self.tokens.count(prompt := write(kept, shown)) - self.room) > 0:
            if kept:
                kept.pop(0)
                continue
            most = min(most, self.tokens.count(shown.context or shown.text)) - excess
            if most < 1:
                raise MethodError("the instruction leaves no room for the input in the model's window. Shorten it")
            shown = self.clip(query, most, self.keep_end)
        return FittedPrompt(prompt, kept, shown, (shown.context or shown.text) != one_line(query.context or query.text))


_LEAD = re.compile(r"[\s*\"'`\u201c\u2018]*")


def spellings(continuations: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the spellings of each class's text. Classes that differ only in case keep just their own spelling."""
    uses = Counter(text.lower() for text in continuations.values())
    found = {}
    for name, text in continuations.items():
        words = text.lstrip()
        lead = text.removesuffix(words)
        others = [words.lower(), words[:1].upper() + words[1:]] if uses[text.lower()] == 1 else []
        found[name] = [lead + spelling for spelling in dict.fromkeys([words, *others])]
    return found


def summed(scores: np.ndarray, texts: Sequence[Sequence[str]]) -> np.ndarray:
    """Return a log-probability for each class, by adding the probabilities of its spellings in `scores`."""
    return np.logaddexp.reduceat(scores, np.cumsum([0, *map(len, texts[:-1])]))


def match(answer: str, texts: Mapping[str, Sequence[str]]) -> str:
    """Return the class that a generated answer starts with: the longest if there are several, and empty if none."""
    bare = {answer.lstrip(), _LEAD.sub("", answer, count=1)}
    hits = [
        (len(words), name)
        for name, forms in texts.items()
        for words in map(str.lstrip, forms)
        if any(text.startswith(words) and not text[len(words) :][:1].isalnum() for text in bare)
    ]
    return max(hits)[1] if hits else ""


def first_words_differ(texts: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a first token can tell the classes apart, in whichever case they are spelt.

    It cannot if a class starts with a digit, since the first token is then often just a space.
    """
    if not all(forms[0].lstrip()[0].isalpha() for forms in texts.values()):
        return False
    firsts = [re.findall(r"[^\W\d]+|\S", forms[0])[0].upper().casefold() for forms in texts.values()]
    return not any(a.startswith(b) for a, b in permutations(firsts, 2))
