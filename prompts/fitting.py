"""Shorten a prompt to fit a model's context window, without cutting the instruction or the cue for the answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from prompts.template import Shot, one_line
from silo_core.errors import MethodError

SPARE_TOKENS = 8
"""Room to leave in a window for another spelling of a label, or for a content-free input that is longer."""


class Tokens(Protocol):
    """The part of a tokenizer that is needed to shorten a prompt."""

    def count(self, text: str) -> int:
        """Return the number of tokens in the text."""

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        """Return the first `most` tokens of the text, or with `keep_end` the last."""


@dataclass(frozen=True)
class FittedPrompt:
    """A prompt that fits the context window, with what it contains."""

    prompt: str
    shots: list[Shot]
    """The demonstrations that fitted."""
    query: Shot
    """The input as the prompt shows it."""
    clipped: bool
    """Whether the input was shortened."""


@dataclass(frozen=True)
class Fitter:
    """A tokenizer and the limits that prompts are shortened to."""

    tokens: Tokens
    longest_text: int
    """The largest number of tokens of one input or passage."""
    room: int
    """The largest number of tokens of the whole prompt."""
    keep_end: bool = False
    """Whether to keep the end of a long input instead of its start, as next-word prediction needs."""
    whole_words: bool = False
    """Whether to remove a word that the cut would split. Half an e-mail address would get past the guard."""

    def clip(self, shot: Shot, most: int | None = None, keep_end: bool = False) -> Shot:
        """Return the example cut to `most` tokens, by default `longest_text`. If it has a passage, that is cut."""
        part = "context" if shot.context else "text"
        text = one_line(getattr(shot, part))
        kept = self.tokens.clip(text, most or self.longest_text, keep_end)
        if self.whole_words and kept != text:
            words = kept.split(" ")
            if text[-len(kept) - 1 if keep_end else len(kept)] != " ":  # the cut is inside a word
                kept = " ".join(words[1:] if keep_end else words[:-1]) or "..."
        return shot.model_copy(update={part: kept})

    def fit(self, write: Callable[[Sequence[Shot], Shot], str], shots: Sequence[Shot], query: Shot) -> FittedPrompt:
        """Return the prompt that `write` makes, shortened until it fits.

        Demonstrations are dropped from the start. Once none is left, the input is cut further.
        """
        kept, most = list(shots), self.longest_text
        shown = self.clip(query, most, self.keep_end)
        while (excess := self.tokens.count(prompt := write(kept, shown)) - self.room) > 0:
            if kept:
                kept.pop(0)
                continue
            most = min(most, self.tokens.count(shown.context or shown.text)) - excess
            if most < 1:
                raise MethodError("the instruction leaves no room for the input in the model's window. Shorten it")
            shown = self.clip(query, most, self.keep_end)
        return FittedPrompt(prompt, kept, shown, (shown.context or shown.text) != one_line(query.context or query.text))
