"""Write a method's prompts so that they fit the model's context window, and count what had to be left out.

A decomposed prompt (Arora and Ré 2022, section 4.2) chooses within groups of classes, and then among the winners.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from baselines_icl.options import PromptOptions
from baselines_icl.prompting.demonstrations import Demonstrations, Question
from baselines_icl.prompting.screening import Screen
from foundation_models.language.interface import LanguageModel
from leaf_data.access import Access
from leaf_data.targets import Targets
from prompts.fitting import SPARE_TOKENS, FittedPrompt, Fitter
from prompts.template import Shot, Template
from silo_core.context import Context
from silo_core.metrics.label_sets import names_in
from silo_core.seeds import generator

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
