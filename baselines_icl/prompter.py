"""Write each prompt of a method, and keep count of what did not fit."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from baselines_icl.demonstrations import Demonstrations, Question
from baselines_icl.options import PromptOptions
from foundation_models.language.interface import LanguageModel
from leaf_data.access import Access
from leaf_data.kinds import Kind
from prompts.fitting import Fitted, Fitter
from prompts.template import Shot, Template
from silo_core.context import Context

_SPARE_TOKENS = 8  # for another spelling of a label, or a content-free input that is longer than the real one


class Prompter:
    def __init__(
        self, access: Access, template: Template, model: LanguageModel, options: PromptOptions, context: Context
    ) -> None:
        self.classes, self._model = tuple(access.classes), model
        self.template = template if options.instruction else template.model_copy(update={"instruction": ""})
        if options.group_size != "all" and options.group_size < len(self.classes):
            self.template = self.template.listing_classes()
        answer = max(options.answer_tokens, *(model.count(template.continuation(name)) for name in self.classes), 0)
        room = model.window - answer - _SPARE_TOKENS
        self._fitter = Fitter(model, options.max_tokens, room, keep_end=access.kind == Kind.NEXT_WORD)
        self._clip = lru_cache(maxsize=4096)(self._fitter.clip)
        self._demonstrations = Demonstrations(access, template, options, context.seed)
        self._shots: list[int] = []
        self._dropped = 0
        self._clipped: set[int] = set()
        self._seen: dict[int, list[str]] | None = {} if context.keep_prompts else None

    def write(self, number: int, question: Question, classes: tuple[str, ...]) -> Fitted:
        """The prompt for the input of this number that asks among these classes."""
        shown = list(map(self._clip, self._demonstrations.of(question, () if classes == self.classes else classes)))
        fitted = self._fitter.fit(partial(self.template.prompt, classes=classes), shown, question.query)
        self._shots.append(len(fitted.shots))
        self._dropped += len(shown) - len(fitted.shots)
        self._clipped |= {number} if fitted.clipped else set()
        return fitted

    def with_input(self, text: str, shots: Sequence[Shot], classes: tuple[str, ...]) -> str:
        return self.template.prompt(shots, Shot(text=text), classes)

    def keep(self, number: int, prompts: Sequence[str]) -> None:
        if self._seen is not None:
            self._seen.setdefault(number, []).extend(map(self._model.render, prompts))

    def kept(self) -> list[list[str]] | None:
        """For each input, every prompt that went into its answer. The deciding one is last."""
        return None if self._seen is None else [self._seen[number] for number in sorted(self._seen)]

    def counts(self) -> dict[str, Any]:
        return {
            "mean_shots": float(np.mean(self._shots)),
            "prompt_count": len(self._shots),
            "dropped_shots": self._dropped,
            "truncated_inputs": len(self._clipped),
        }
