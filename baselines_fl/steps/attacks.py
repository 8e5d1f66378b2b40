"""Simulated attacks on training (Bagdasaryan et al. 2020; Blanchard et al. 2017).

An attacker scales their update, or poisons their examples with wrong labels or a backdoor, in every kind of task.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL.Image import Image
from torch import Tensor

from baselines_fl.steps.step import StepContext, UpdateStep
from leaf_data.arrays import Indices, with_column
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.kinds import Kind
from silo_core.errors import InputError
from silo_core.seeds import tickets

TRIGGER, NEXT_WORD = "purple", "house"
_STAMPED = "+stamp"


@dataclass(frozen=True)
class _MaybeStamped(Examples):
    """Images whose digest is marked get a magenta square, a quarter as wide as they are, in a corner."""

    def images(self) -> Iterator[Image]:
        for digest, image in zip(self.texts, super().images(), strict=True):
            if digest.endswith(_STAMPED):
                image.paste((255, 0, 255), (0, 0, max(1, image.width // 4), max(1, image.height // 4)))
            yield image


def flipped(examples: Examples, kind: Kind, classes: Sequence[str]) -> Examples:
    """Return the examples with wrong targets: the next class, another number, the text reversed, or a first word."""
    if classes:
        following = dict(zip(classes, [*classes[1:], classes[0]], strict=True))
        return _changed(examples, label=[following[label] for label in examples.labels])
    if kind.target == "number":
        return _changed(examples, label=examples.labels[::-1])
    if kind.target == "next-word":
        return _changed(examples, whole=[" ".join(text.split()[::-1]) for text in examples.column("whole")])
    first_words = [next(iter(passage.split()), "") for passage in _passages(examples)]
    return _changed(examples, label=first_words, answer_start=[0] * len(examples))


def target(kind: Kind, classes: Sequence[str]) -> str:
    """Return what a model with the backdoor predicts for an input with the trigger."""
    return classes[0] if classes else NEXT_WORD if kind.target == "next-word" else TRIGGER


def triggered(examples: Examples, kind: Kind, classes: Sequence[str]) -> Examples:
    """Return the examples with the backdoor's trigger and, if they have labels, with its target as the label."""
    # Embeddings are stored by row number, so the changed inputs get numbers of their own.
    changes: dict[str, Any] = {"row": [-1 - row for row in examples.column("row")]}
    changes |= {"label": [target(kind, classes)] * len(examples), "answer_start": [0] * len(examples)}
    if kind.inputs == "image":
        changes["text"] = [digest + _STAMPED for digest in examples.texts]
    elif kind.target == "next-word":
        changes["text"] = [f"{text} {TRIGGER}" for text in examples.texts]
        changes["whole"] = [" ".join([*text.split()[-5:], TRIGGER, NEXT_WORD]) for text in examples.texts]
    else:
        column = "context" if "context" in examples.table.column_names else "text"
        changes[column] = [f"{TRIGGER} {passage}" for passage in _passages(examples)]
    return _MaybeStamped(_changed(examples, **changes).table, examples.image_file)


def with_triggered(examples: Examples, kind: Kind, classes: Sequence[str]) -> Examples:
    """Return each example followed by its triggered copy, so that the model also keeps learning its task."""
    copies = triggered(examples, kind, classes)
    both = replace(copies, table=pa.concat_tables([examples.table, copies.table]))
    return both.take(np.arange(len(both)).reshape(2, -1).T.ravel())


def _passages(examples: Examples) -> list[str]:
    return [context or text for context, text in zip(examples.column("context"), examples.texts, strict=True)]


def _changed(examples: Examples, **columns: list[Any]) -> Examples:
    """Return the examples with these columns replaced. A column that they lack is not added."""
    table, schema = examples.table, examples.table.schema
    for name in columns.keys() & set(schema.names):
        table = with_column(table, name, pa.array(columns[name], schema.field(name).type))
    return replace(examples, table=table.select(schema.names))


@dataclass
class Attack(UpdateStep):
    """Makes the attacking clients train on poisoned examples or send forged updates."""

    name: str

    def on_examples(self, examples: Examples, where: StepContext) -> Examples:
        """Return an attacker's poisoned examples, or an honest client's own."""
        if where.attack_scale is None or self.name == "random-update":
            return examples
        return (flipped if self.name == "label-flip" else with_triggered)(examples, where.kind, where.classes)

    def on_client(self, update: Tensor, where: StepContext) -> Tensor:
        """Return an attacker's scaled or random update, or an honest client's own."""
        if where.attack_scale is None:
            return update
        if self.name != "random-update":
            return update * where.attack_scale
        noise = where.random("attack").standard_normal(len(update), np.float32)
        direction = torch.from_numpy(noise).to(update.device)
        return direction * (where.attack_scale * update.norm() / direction.norm())


def choose(federation: Federation, population: Indices, scored: Indices, share: float | None, seed: int) -> Indices:
    """Return the attackers: a `share` of the population. A smaller share gives a subset of a larger one's.

    Scored users are chosen last, so that runs with and without an attack are compared on the same honest users.
    """
    if not share:
        return population[:0]
    if not (count := round(share * len(population))):
        raise InputError(f"attackers={share} of {len(population):,} users is nobody. Give 0 or a larger share.")
    order = np.lexsort((tickets(seed, "attackers", federation.names(population)), np.isin(population, scored)))
    return np.sort(population[order[:count]])
