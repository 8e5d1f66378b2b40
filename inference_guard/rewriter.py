"""A local language model that rewrites sentences, and an encoder that says whether their meaning held."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foundation_models.encoders import unit
from foundation_models.hub import obtain
from foundation_models.language.interface import Completion
from foundation_models.loading import loaded
from inference_guard.options import RewriteOptions
from prompts.template import Shot, shipped

_LONGEST_SENTENCE = 200
_SPARE_TOKENS = 12


class Rewriter:
    """The models load when they are first needed."""

    def __init__(self, options: RewriteOptions, device: str, offline: bool) -> None:
        self.options, self._device, self._offline = options, device, offline
        self.template = shipped("guard-rewrite")

    def rewrite(self, sentences: Sequence[tuple[str, list[str]]]) -> list[str]:
        """Each sentence without its phrases; empty if it is too long, or the model did not finish."""
        model, asked = self._model, {}
        for place, (sentence, phrases) in enumerate(sentences):
            query = Shot(text=sentence, context="; ".join(phrases))
            prompt, size = self.template.prompt(self.template.demonstrations, query, ()), model.count(sentence)
            most = size + size // 4 + _SPARE_TOKENS
            if size <= _LONGEST_SENTENCE and model.count(prompt) + most <= model.window:
                asked[place] = Completion(prompt, most, r"\S.*\n")
        answers = dict(zip(asked, model.generate(list(asked.values())) if asked else [], strict=True))
        lines = [answers.get(place, "").lstrip().partition("\n") for place in range(len(sentences))]
        finished = [bool(end) or line.endswith((".", "!", "?")) for line, end, _ in lines]
        return [line.strip() * whole for (line, _, _), whole in zip(lines, finished, strict=True)]

    def similarities(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        if not first:
            return np.zeros(0)
        vectors = unit(self._encoder.texts([*first, *second])[0])
        return np.asarray((vectors[: len(first)] * vectors[len(first) :]).sum(axis=1))

    def folders(self) -> list[Path]:
        return [obtain(name, offline=self._offline) for name in self.options.models]

    @cached_property
    def _model(self) -> Any:
        from foundation_models.language.local import LocalModel

        return loaded(self.options.rewriter, lambda: LocalModel(self.folders()[0], self._device))

    @cached_property
    def _encoder(self) -> Any:
        from foundation_models.text_encoder import TextEncoder

        return loaded(self.options.meaning_encoder, lambda: TextEncoder(self.folders()[1], None, self._device))
