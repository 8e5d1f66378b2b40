"""Open the language model that a method's options name, and put a cache and a progress bar in front of any model."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foundation_models.hub import revision
from foundation_models.language.interface import Completion, LanguageModel, Request, Scored
from foundation_models.language.options import LanguageModelOptions
from foundation_models.loading import resident
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.runtime.progress import progress, untimed
from silo_core.storage.result_cache import ResultCache


class CachedModel:
    """A language model that answers each distinct request once. Answers are stored as soon as they arrive.

    A model that gives states has them stored beside its scores. All methods that use the same prompt then share one
    pass: zero-shot prompting, a head on the model, and few-shot prompting for a user without examples.
    """

    def __init__(self, model: LanguageModel, context: Context) -> None:
        self.model, self._name = model, context.name
        self.result_cache = ResultCache.of(model.identity, context)

    def score(self, requests: Sequence[Request]) -> list[NDArray[np.float64]]:
        """Return the log-probability of each continuation of each request."""
        return self._answers(requests, self._checked_scores, lambda answer: np.array(answer[0]))

    def score_with_states(self, requests: Sequence[Request], what: str) -> list[Scored]:
        """Return each request's scores and the state that they follow, from a model that `gives_states`.

        `what` titles the progress bar, which counts inputs as that of an encoder does.
        """
        answers = self._answers(requests, self._checked_scores, tuple, what)
        return [Scored(row, np.frombuffer(b64decode(state), "<f4")) for row, state in answers]

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        """Return the generated text for each prompt."""
        return self._answers(completions, self.model.generate, str)

    def _checked_scores(self, requests: list[Request]) -> list[tuple[list[float], str]]:
        """Return each request's scores, and its state in base64 if the model gives one."""
        model: Any = self.model
        if model.gives_states:
            scored = model.score_with_states(requests)
            answers = [(row, b64encode(state.astype("<f4")).decode()) for row, state in scored]
        else:
            answers = [(row, "") for row in model.score(requests)]
        if any(np.isnan(row).any() for row, _ in answers):
            raise MethodError("the model's scores are not numbers (NaN). Check its weights, or try precision=float32")
        return answers

    def _answers(self, requests: Sequence[Any], ask: Callable, keep: Callable, what: str = "") -> list[Any]:
        """Return what `keep` makes of each answer. `ask` gives the answers to the requests that are not stored."""
        distinct, answers = list(dict.fromkeys(requests)), dict[Any, Any]()

        def answer(chunk: Sequence[Any]) -> int:
            def compute(new: list[int]) -> list[bytes]:
                return [json.dumps(value).encode() for value in ask([chunk[index] for index in new])]

            stored = map(json.loads, self.result_cache.through(chunk, compute))
            answers.update(zip(chunk, map(keep, stored), strict=True))
            return len(chunk)

        chunks = [distinct[start : start + self.model.chunk] for start in range(0, len(distinct), self.model.chunk)]
        title, unit = (f"{self._name}: {what}", "inputs") if what else (self._name, "prompts")
        with progress(title, len(distinct), unit) as advance:
            if self.model.workers:
                with self.result_cache.claimed():
                    _in_threads(answer, chunks, self.model.workers, advance)
            else:
                for chunk in chunks:
                    advance(answer(chunk))
        return [answers[request] for request in requests]


def _in_threads(answer: Callable[[Any], int], chunks: list[Any], workers: int, advance: Callable[[int], None]) -> None:
    """Answer the chunks in parallel. After an error no more are sent, and those in flight, paid for, are awaited."""
    pool, failed = ThreadPoolExecutor(workers), Event()

    def attempt(chunk: Any) -> int:
        try:
            return 0 if failed.is_set() else answer(chunk)
        except BaseException:
            failed.set()
            raise

    try:
        for future in as_completed([pool.submit(attempt, chunk) for chunk in chunks]):
            advance(future.result())
    finally:
        # After Ctrl-C, `failed` is not set, so the command ends without waiting.
        pool.shutdown(wait=failed.is_set(), cancel_futures=True)


@contextmanager
def open_model(
    options: LanguageModelOptions, folder: Path | None, device: str, checkpoints: str | None = None
) -> Iterator[LanguageModel]:
    """Yield the local model in `folder`, or with `folder=None` the model at the options' server."""
    if folder is None:
        with untimed():
            from foundation_models.language.served import Connection, ServedModel
        with closing(Connection(options, checkpoints)) as connection:
            yield ServedModel(connection, options, checkpoints)
        return

    def load() -> LanguageModel:
        from foundation_models.language.local import LocalModel

        return LocalModel(folder, device, options.precision, options.chat, name=options.model)

    key = "language model", revision(folder), device, options.precision, options.chat
    yield resident(key, options.model, folder, load)
