"""Adapt a template to a user's own labels, or to the wording in their --classes file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prompts.template import Template, one_line
from silo_core.errors import InputError, unknown
from silo_core.metrics import number_in
from silo_core.storage.files import read_toml

_MAX_LISTED_CLASSES = 100


def in_natural_order(labels: Sequence[str]) -> list[str]:
    """Return the labels that are numbers by value, and then the others by the alphabet, with digits by value."""
    numbers = {label: number for label in labels if (number := number_in(label)) is not None}
    return sorted(labels, key=lambda label: (label not in numbers, numbers.get(label, 0), _natural_order(label)))


def listed_classes(path: Path, labels: Sequence[str]) -> list[str]:
    """Return the classes that a --classes file describes, in its order. Those that are among `labels` are spelt so."""
    given = read_toml(path)
    described = given.get("classes", {name: text for name, text in given.items() if name not in Template.model_fields})
    names = [name for name, _ in _flat(described)] if isinstance(described, dict) else []
    return [_find(name, dict.fromkeys(labels, "")) or name for name in names]


def for_labels(base: Template, labels: Sequence[str]) -> Template:
    """Return `base` with these labels as its classes, in this order, each described by its own name."""
    spaced = {label: one_line(label.replace("_", " ")) or label for label in labels}
    uses = Counter(spaced.values())
    classes = {label: text if uses[text] == 1 else label for label, text in spaced.items()}
    instruction = "Classify the text." if len(labels) > _MAX_LISTED_CLASSES else base.instruction
    return base.model_copy(update={"classes": classes, "instruction": instruction})


def overlaid(base: Template, path: Path) -> Template:
    """Return `base` with the parts that the TOML file gives replaced. The classes and their order stay the same."""
    given = read_toml(path)
    # A file may hold nothing but `label = "description"`.
    if base.classes and all(isinstance(value, str) and _find(name, base.classes) for name, value in given.items()):
        given = {"classes": given}
    if isinstance(described := given.get("classes"), dict):
        given["classes"] = base.classes | {_class(name, base.classes, path): text for name, text in _flat(described)}
    template = Template.parse(base.model_dump() | given, str(path))
    if not base.classes:
        return template
    shots = template.demonstrations
    shots = [shot.model_copy(update={"label": _class(shot.label, base.classes, path)}) for shot in shots]
    return template.model_copy(update={"demonstrations": shots})


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested tables under dotted names, since TOML reads the key sci.med as a nested table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _find(name: str, classes: Mapping[str, str]) -> str | None:
    """Return the class with this name, or None. If none matches exactly, case and the unit of a number are ignored."""
    spellings = [one_line(name).casefold(), *re.findall(r"^\D*?(-?\d+(?:\.\d+)?)(?![.,]?\d)", name)]
    alike = (known for own in spellings for known in classes if known.casefold() == own)
    return name if name in classes else next(alike, None)


def _class(name: str, classes: Mapping[str, str], path: Path) -> str:
    if found := _find(name, classes):
        return found
    raise InputError(f"{path}: {unknown('class', name, classes)}")


def _natural_order(label: str) -> tuple[list[str], str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", label.casefold())], label
