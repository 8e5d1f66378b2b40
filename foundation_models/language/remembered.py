"""Any language model behind the cache, a chunk at a time, with a progress bar."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foundation_models.language.interface import Completion, LanguageModel, Request
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.memo import Memo
from silo_core.progress import progress


class Remembered:
    def __init__(self, model: LanguageModel, context: Context) -> None:
        self.model, self._name = model, context.name
        self.memo = Memo(model.identity, context.use_cache)

    def score(self, requests: Sequence[Request]) -> list[NDArray[np.float64]]:
        return [np.array(row) for row in self._answers(requests, self._checked_scores)]

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        return self._answers(completions, self.model.generate)

    def _checked_scores(self, requests: list[Request]) -> list[list[float]]:
        scores = self.model.score(requests)
        if any(np.isnan(row).any() for row in scores):
            raise MethodError("the model's scores are not numbers; its weights or its precision are at fault")
        return scores

    def _answers(self, requests: Sequence[Any], ask: Callable[[list[Any]], Sequence[Any]]) -> list[Any]:
        def answer(chunk: Sequence[Any]) -> list[bytes]:
            return self.memo.through(
                chunk,
                lambda new: [json.dumps(value).encode() for value in ask([chunk[place] for place in new])],
            )

        answers = []
        with progress(self._name, len(requests), "prompts") as advance:
            for start in range(0, len(requests), self.model.chunk):
                stored = answer(requests[start : start + self.model.chunk])
                answers += [json.loads(value) for value in stored]
                advance(len(stored))
        return answers
