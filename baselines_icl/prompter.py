"""Write prompts: choose their demonstrations, fit them to the window, and pass them through a guard.

A decomposed prompt (Arora and Ré 2022, section 4.2) chooses within groups of classes, and then among the winners.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from baselines_icl.options import PromptOptions
from foundation_models.encoders.encoder import Encoder, Vectors
from foundation_models.language.interface import LanguageModel
from leaf_data.access import Access, Silo
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.targets import Targets
from prompts.template import SPARE_TOKENS, FittedPrompt, Fitter, Shot, Template, one_line
from silo_core.context import Context
from silo_core.metrics import names_in
from silo_core.outcome import UserCosts
from silo_core.seeds import generator

_CANDIDATES = 1000
"""select=balanced chooses among so many random examples, so that a large pool does not slow every prompt."""


@dataclass(frozen=True)
class Question:
    """A test input (`query`), with the data on its user's device (`silo`)."""

    silo: Silo
    query: Shot
    embeddings: tuple[Vectors, Vectors] | None
    """For select=nearest, the embeddings of the user's training examples and of this input."""


def questions(access: Access, encoder: Encoder | None) -> Iterator[Question]:
    """Yield a `Question` for each test input, in order. With an encoder, they include embeddings."""
    own = encoder.embed(access.train_inputs(), "own examples") if encoder else None
    inputs = iter(encoder.embed(access.test_inputs(), "test inputs") if encoder else ())
    start = 0
    for silo in access.silos():
        stop = start + len(silo.train)
        for query in _shots(silo.test):
            yield Question(silo, query, None if own is None else (own[start:stop], next(inputs)))
        start = stop


class Demonstrations:
    """Chooses each prompt's demonstrations: from the user's own examples, from everyone's, or from the template."""

    def __init__(self, access: Access, template: Template, options: PromptOptions, seed: int) -> None:
        self._max_shots, self._seed = options.shots, seed
        self._is_balanced = options.select == "balanced"
        self._pool = access.pool() if options.demos == "pooled" and options.shots else None
        self._public = template.demonstrations if options.demos == "public" else None
        self._pool_rows: dict[tuple[str, ...], Indices] = {}

    def of(self, question: Question, group: tuple[str, ...] = ()) -> list[Shot]:
        """Return the demonstrations for a test input; with `group`, only examples of those classes.

        A user gets no more pooled examples than they have own ones, so that the two policies differ only in the source.
        """
        if self._public is not None:
            return [shot for shot in self._public if not group or shot.label in group][: self._max_shots]
        source = question.silo.train
        rows = _rows(source, group)
        if not (count := min(self._max_shots, len(rows))):
            return []
        if question.embeddings is not None:
            own, vector = question.embeddings
            # The nearest comes last, so it is next to the input and is dropped last if the prompt is too long.
            return _shots(source.take(rows[np.argsort(-own[rows] @ vector, kind="stable")[:count][::-1]]))
        if self._pool is not None:
            if group not in self._pool_rows:
                self._pool_rows[group] = _rows(self._pool, group)
            source, rows = self._pool, self._pool_rows[group]
        random = generator(self._seed, "demonstrations", question.silo.user, *group)
        if self._is_balanced:
            drawn = source.take(rows[random.choice(len(rows), min(_CANDIDATES, len(rows)), replace=False)])
            return _shots(drawn.take(random.permutation(_with_even_labels(drawn.labels, count))))
        return _shots(source.take(rows[random.choice(len(rows), min(count, len(rows)), replace=False)]))


def _with_even_labels(labels: Sequence[str], count: int) -> Indices:
    """Return the places of `count` labels: the first of each class, then the second of each, and so on."""
    seen: Counter[str] = Counter()
    turns = []
    for label in labels:
        turns.append(seen[label])
        seen[label] += 1
    return np.argsort(turns, kind="stable")[:count]


def _rows(examples: Examples, group: Sequence[str]) -> Indices:
    return np.flatnonzero([label in group for label in examples.labels]) if group else np.arange(len(examples))


def _shots(examples: Examples) -> list[Shot]:
    """Turn examples into parts of a prompt. A training example for next-word prediction is shown as its whole text."""
    return [
        Shot(text=row["whole"])
        if "whole" in row
        else Shot(text=row["text"], label=row.get("label", ""), context=row.get("context") or "")
        for row in examples.table.to_pylist()
    ]


@dataclass(frozen=True)
class Ruling:
    """The guard's decision on one text."""

    text: str | None
    """The text that may be sent; None if it is blocked."""
    how: str
    """`unchanged`, `rewritten`, `masked` or `blocked`."""
    before: float | None
    """The risk of the original text; None if it cannot be scored."""
    after: float | None
    """The risk of the text that is sent; None if it is blocked or cannot be scored."""
    flagged: bool
    """Whether the guard considers the original text too risky."""


Judge = Callable[[list[str]], list[Ruling]]
"""A guard, as a function that returns a decision for each text. If it raises an error, no prompt is written."""


class Screen:
    """Applies a guard's decisions to prompts, and records which texts each user offered and sent."""

    def __init__(self, judge: Judge, questions: Sequence[Question], options: PromptOptions, has_classes: bool) -> None:
        self._judge, self._shots_are_own = judge, options.demos == "own"
        # A class's name is public, but an answer is the user's text.
        self._parts = ("text", "context") if has_classes else ("text", "context", "label")
        self._owners = [question.silo.user for question in questions]
        self._rulings: dict[str, Ruling] = {}
        self._offered: dict[str, set[str]] = {user: set() for user in self._owners}
        self._sent: dict[str, set[str]] = {user: set() for user in self._owners}
        self.blocked: set[int] = set()
        """The indices of the test inputs that were blocked."""
        self._withheld = 0

    def admit(self, numbers: Sequence[int], prompts: Sequence[FittedPrompt]) -> list[tuple[list[Shot], Shot] | None]:
        """Return the demonstrations and the input that each prompt may show, or None if its input is blocked.

        `numbers` has the index of each prompt's test input. A blocked demonstration is left out.
        """
        texts = (text for fitted in prompts for shot in (*fitted.shots, fitted.query) for text in self._texts(shot))
        new = [text for text in dict.fromkeys(texts) if text not in self._rulings]
        self._rulings |= dict(zip(new, self._judge(new), strict=True))
        return list(map(self._admitted, numbers, prompts))

    def _admitted(self, number: int, fitted: FittedPrompt) -> tuple[list[Shot], Shot] | None:
        user = self._owners[number]
        own = [*fitted.shots, fitted.query] if self._shots_are_own else [fitted.query]
        self._offered[user].update(text for shot in own for text in self._texts(shot))
        if (query := self._ruled(fitted.query)) is None:
            self.blocked.add(number)
            return None
        self._sent[user].update(text for shot in own if self._ruled(shot) for text in self._texts(shot))
        shots = [ruled for shot in fitted.shots if (ruled := self._ruled(shot))]
        self._withheld += len(fitted.shots) - len(shots)
        return shots, query

    def _texts(self, shot: Shot) -> list[str]:
        return [text for part in self._parts if (text := one_line(getattr(shot, part)))]

    def _ruled(self, shot: Shot) -> Shot | None:
        """Return the example with the texts that the guard allows, or None if it blocks one of them."""
        changed = {part: self._rulings[text].text for part in self._parts if (text := one_line(getattr(shot, part)))}
        return None if None in changed.values() else shot.model_copy(update=changed)

    def details(self) -> dict[str, Any]:
        """Return the guard's counts for the result. A text counts once, however many prompts contain it."""
        rulings = self._rulings.values()
        return {
            "guarded_texts": len(rulings),
            "flagged_texts": sum(ruling.flagged for ruling in rulings),
            "unscored_texts": sum(ruling.before is None for ruling in rulings),
            **{f"{how}_texts": sum(one.how == how for one in rulings) for how in ("rewritten", "masked", "blocked")},
            "blocked_inputs": len(self.blocked),
            "withheld_shots": self._withheld,
        }

    def exposure(self) -> UserCosts:
        """Return the highest risk among each user's own texts, before the guard and as sent. An unscored text has 1."""

        def highest(texts: dict[str, set[str]], when: str) -> list[float]:
            risks = ([getattr(self._rulings[text], when) for text in own] for own in texts.values())
            return [float(np.nan_to_num(np.array(own, float), nan=1).max(initial=0)) for own in risks]

        return {"unguarded_exposure": highest(self._offered, "before"), "exposure": highest(self._sent, "after")}


Ask = tuple[int, tuple[str, ...]]
"""A question to the model: the index of a test input, and the classes to choose among."""
Choose = Callable[[list[Ask]], list[str]]


def groups(classes: Sequence[str], size: int, seed: int) -> list[tuple[str, ...]]:
    """Split the classes at random into the fewest groups of at most `size`, evenly. Each keeps their order."""
    order = generator(seed, "groups of classes", len(classes)).permutation(len(classes))
    parts = np.array_split(order, math.ceil(len(classes) / size))
    return [tuple(classes[index] for index in sorted(part)) for part in parts]


def decompose(inputs: int, classes: Sequence[str], size: int, seed: int, choose: Choose) -> list[str]:
    """Return a class for each of `inputs` test inputs; empty if the model named none.

    `choose` picks a winner, or "", in each group of `size` classes, and then one among the winners. If there are more
    than `2 * size` winners, they are split into groups again first.
    """
    remaining, longest = [tuple(classes)] * inputs, size
    while any(len(candidates) > 1 for candidates in remaining):
        parts = {c: groups(c, size, seed) if len(c) > longest else [c] for c in set(remaining)}
        asks = [(number, group) for number, left in enumerate(remaining) for group in parts[left] if len(group) > 1]
        # Prompts about one group start alike, so they are scored together.
        asks.sort(key=lambda ask: ask[1])
        winners = dict(zip(asks, choose(asks), strict=True))
        for number, left in enumerate(remaining):
            # A class that is alone in its group wins without a prompt.
            won = {winners.get((number, group), group[0]) for group in parts[left] if group}
            remaining[number] = tuple(name for name in left if name in won)
        longest = 2 * size
    return [candidates[0] if candidates else "" for candidates in remaining]


def wording(template: Template, targets: Targets, options: PromptOptions) -> tuple[Template, tuple[str, ...]]:
    """Return the template of a method's prompts, and the classes among which the model chooses."""
    classes = tuple(targets.classes)
    if targets.kind.target == "multi-label":  # a further class, "none", stands for the empty set
        classes, taken = (*classes, ""), {text.casefold() for text in template.classes.values()}
        described = template.classes | {"": "none" if "none" not in taken else "no label at all"}
        template = template.model_copy(update={"classes": described})
    if not options.instruction:
        template = template.model_copy(update={"instruction": ""})
    is_in_groups = options.group_size != "all" and options.group_size < len(classes)
    return template.listing_classes() if is_in_groups else template, classes


class Prompter:
    """Builds prompts from a template, demonstrations and test inputs, and passes them through the guard if any."""

    def __init__(
        self,
        access: Access,
        template: Template,
        model: LanguageModel,
        options: PromptOptions,
        context: Context,
        screen: Screen | None,
    ) -> None:
        self.template, self.classes = wording(template, access.targets, options)
        self._screen, self._has_label_sets = screen, access.kind.target == "multi-label"
        labels = [model.count(self.template.continuation(name)) for name in self.classes]
        room = model.window - max([options.answer_tokens, *labels]) - SPARE_TOKENS
        keep_end = access.kind.target == "next-word"
        self._fitter = Fitter(model, options.max_tokens, room, keep_end, options.guard in {"block", "rewrite"})
        self._clip = lru_cache(maxsize=4096)(self._fitter.clip)
        self._demonstrations = Demonstrations(access, template, options, context.seed)
        self._shots: list[int] = []
        self._dropped = 0
        self._clipped: set[int] = set()

    def write(self, asks: Sequence[Ask], questions: Sequence[Question]) -> dict[Ask, FittedPrompt]:
        """Return the prompt for each ask (a test input and its candidate classes), except those the guard blocks."""
        written = {(number, classes): self._draft(number, questions[number], classes) for number, classes in asks}
        if self._screen:
            written = self._screened(written, self._screen)
        self._shots += [len(fitted.shots) for fitted in written.values()]
        return written

    def _screened(self, drafts: dict[Ask, FittedPrompt], screen: Screen) -> dict[Ask, FittedPrompt]:
        """Return the prompts as the guard allows them, without the blocked ones.

        A rewritten input may be longer than before. It is truncated only if the context window requires that, and the
        truncated text then goes through the guard again.
        """
        admitted = screen.admit([number for number, _ in drafts], list(drafts.values()))
        fitter = replace(self._fitter, longest_text=sys.maxsize)
        written = {ask: self._fit(fitter, *ask, *shown) for ask, shown in zip(drafts, admitted, strict=True) if shown}
        cut = {ask: fitted for ask, fitted in written.items() if fitted.clipped and fitted.prompt != drafts[ask].prompt}
        again = self._screened(cut, screen) if cut else {}
        return {ask: again.get(ask, fitted) for ask, fitted in written.items() if ask in again or ask not in cut}

    def _draft(self, number: int, question: Question, classes: tuple[str, ...]) -> FittedPrompt:
        shown = list(map(self._clip, self._demonstrations.of(question, () if classes == self.classes else classes)))
        if self._has_label_sets:
            labels = [", ".join(map(self.template.describe, names_in(shot.label))) for shot in shown]
            shown = [shot.model_copy(update={"label": label}) for shot, label in zip(shown, labels, strict=True)]
        return self._fit(self._fitter, number, classes, shown, question.query)

    def _fit(
        self, fitter: Fitter, number: int, classes: tuple[str, ...], shots: list[Shot], query: Shot
    ) -> FittedPrompt:
        fitted = fitter.fit(partial(self.template.prompt, classes=classes), shots, query)
        self._dropped += len(shots) - len(fitted.shots)
        if fitted.clipped:
            self._clipped.add(number)
        return fitted

    def counts(self) -> dict[str, Any]:
        """Return a result's counts of prompts, of demonstrations shown and dropped, and of truncated inputs."""
        return {
            "mean_shots": float(np.mean(self._shots or [0])),
            "prompt_count": len(self._shots),
            "dropped_shots": self._dropped,
            "truncated_inputs": len(self._clipped),
        }
