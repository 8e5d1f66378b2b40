"""`Template`, the wording of a task's prompts.

Templates are data, not code. Placeholders are filled in one pass, so braces in users' text are left alone.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from silo_core.options import Options
from silo_core.storage.text_files import read_toml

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
