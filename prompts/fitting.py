"""Make a prompt fit a model's window, never at the cost of the instruction or the cue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from prompts.template import Shot, one_line
from silo_core.errors import MethodError


class Tokens(Protocol):
    def count(self, text: str) -> int: ...

    def clip(self, text: str, most: int, keep_end: bool = False) -> str: ...


@dataclass(frozen=True)
class Fitted:
    prompt: str
    shots: list[Shot]
    """The demonstrations that found room."""
    query: Shot
    """The input as it is shown."""
    clipped: bool
    """Whether the input lost a part."""


@dataclass(frozen=True)
class Fitter:
    tokens: Tokens
    longest_text: int
    room: int
    keep_end: bool = False
    """Whether an input is cut at its start, as for the next word."""
    whole_words: bool = False
    """Whether a word that is cut goes altogether: half an e-mail address would pass a guard."""

    def clip(self, shot: Shot, most: int | None = None, keep_end: bool = False) -> Shot:
        """Of a question about a passage, the passage is cut."""
        part = "context" if shot.context else "text"
        kept = self.tokens.clip(text := one_line(getattr(shot, part)), most or self.longest_text, keep_end)
        if self.whole_words and kept != text:
            words = kept.split(" ")
            if text[-len(kept) - 1 if keep_end else len(kept)] != " ":
                kept = " ".join(words[1:] if keep_end else words[:-1]) or "..."
        return shot.model_copy(update={part: kept})

    def fit(self, write: Callable[[Sequence[Shot], Shot], str], shots: Sequence[Shot], query: Shot) -> Fitted:
        """While the prompt exceeds the room, drop the first demonstration; with none left, cut the input further."""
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
        return Fitted(prompt, kept, shown, (shown.context or shown.text) != one_line(query.context or query.text))
