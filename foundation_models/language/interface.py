"""The interface to language models, and what they share: where a label's tokens start, and its own probability."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from silo_core.errors import MethodError
from silo_core.outcome import Shape

Tokens = tuple[int, ...]
Done = Callable[[int, list[int]], bool]
"""A function that is given a prompt's index and the tokens generated for it, and says whether to stop."""
_SMALLEST_SHARE = 1e-7  # about the smallest difference from 1 that float32 can represent


class Request(NamedTuple):
    """A prompt, and the continuations whose probabilities are wanted."""

    prompt: str
    continuations: tuple[str, ...]


class Scored(NamedTuple):
    """A causal model's answer to a `Request`."""

    scores: list[float]
    """The log-probability of each continuation."""
    state: Any
    """The model's last hidden state at the end of the prompt, as a float32 vector."""


class Completion(NamedTuple):
    """A prompt to be continued with at most `most_tokens` generated tokens."""

    prompt: str
    most_tokens: int
    until: str
    """A regular expression. Generation may stop once the new text matches it."""


class LanguageModel(Protocol):
    """A frozen language model that scores given continuations and generates text."""

    identity: tuple[object, ...]
    """Everything besides the request that determines an answer. It is the scope of the cache."""
    window: int
    """How many tokens a prompt and its answer may have together."""
    scoring: str
    """`likelihood`, `first-token`, or `generate` for a model that cannot score."""
    chunk: int
    """How many requests it is given at a time. The answers are cached after each chunk."""
    gives_states: bool
    """Whether it also has `score_with_states`, as a causal `LocalModel` does."""
    workers: int
    """How many threads may call it at once; 0 if only the caller's thread may."""
    # A served model has None for its sizes, its transformers tokenizer and the size of its weight files.
    shape: Shape | None
    tokenizer: Any
    weight_bytes: int | None

    def facts(self) -> dict[str, Any]:
        """Return what a result records of the model: its size, or the requests and tokens that a server counted."""

    def render(self, prompt: str) -> str:
        """Return the prompt as the model sees it, inside any chat template."""

    def count(self, text: str) -> int:
        """Return the number of tokens in the text."""

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        """Return the text truncated to `most` tokens. It keeps the start, or with `keep_end` the end."""

    def score(self, requests: Sequence[Request]) -> list[list[float]]:
        """Return each continuation's log-probability, less the probability of longer ones that start with it.

        A continuation that a server did not list gets minus infinity.
        """

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        """Return the greedy continuation of each prompt."""


class Branches(NamedTuple):
    """A scoring request in tokens: the context that all continuations share, and each one's own tokens (its tail)."""

    context: Tokens
    tails: tuple[Tokens, ...]


def common_length(first: Sequence[Hashable], second: Sequence[Hashable]) -> int:
    """Return the length of the longest common prefix of two sequences."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def boundary(prompt: Sequence[Hashable], full_texts: Sequence[Sequence[Hashable]]) -> int:
    """Return the index at which the continuations start, given the tokens of the prompt plus each continuation.

    One token can span the end of the prompt and the start of a continuation. The index then moves back, for all
    continuations alike, so that each keeps at least one token and their scores stay comparable.
    """
    index = min(min(common_length(prompt, full), len(full) - 1) for full in full_texts)
    if index < 1:
        raise MethodError("a prompt is empty, so there is nothing for a label to follow")
    return index


def exclusive(scores: Sequence[float], tails: Sequence[Sequence[Hashable]]) -> list[float]:
    """Return the log-probabilities after subtracting from each label the probability of longer ones that start with it.

    `politics` is always likelier than `politics guns`, which could otherwise never win.
    """
    result = list(scores)
    by_start: dict[Hashable, list[int]] = {}
    for label in sorted(range(len(tails)), key=lambda index: -len(tails[index])):
        tail = tails[label]
        same_start = by_start.setdefault(tail[0], [])
        if any(tails[other] == tail for other in same_start):
            result[label] = -math.inf  # another spelling with the same tokens has this probability already
            continue
        longer = [other for other in same_start if tails[other][: len(tail)] == tail]
        if longer and scores[label] > -math.inf:
            taken = sum(math.exp(result[other] - scores[label]) for other in longer)
            result[label] += math.log(max(1 - taken, _SMALLEST_SHARE))
        same_start.append(label)
    return result
