"""Make a prompt fit a model's window, never at the cost of the instruction or the cue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from prompts.template import Shot, one_line
from silo_core.errors import MethodError


class Tokens(Protocol):
    def count(self, text: str) -> int: ...

    def clip(self, text: str, most: int) -> str: ...


@dataclass(frozen=True)
class Fitted:
    prompt: str
    shots: list[Shot]
    """The demonstrations that found room."""
    clipped: bool
    """Whether the input lost a part."""


def clip(shot: Shot, tokens: Tokens, most: int) -> Shot:
    return shot.model_copy(update={"text": tokens.clip(one_line(shot.text), most)})


def fit(
    write: Callable[[Sequence[Shot], Shot], str],
    shots: Sequence[Shot],
    query: Shot,
    tokens: Tokens,
    longest_text: int,
    room: int,
) -> Fitted:
    """Clip the input to `longest_text`. While the prompt exceeds `room`, drop the first demonstration,
    and with none left clip the input further."""
    kept, shown = list(shots), clip(query, tokens, longest_text)
    while (excess := tokens.count(prompt := write(kept, shown)) - room) > 0:
        if kept:
            kept.pop(0)
            continue
        longest_text = min(longest_text, tokens.count(shown.text)) - excess
        if longest_text < 1:
            raise MethodError("the instruction leaves no room for the input in the model's window. Shorten it")
        shown = clip(query, tokens, longest_text)
    return Fitted(prompt, kept, shown.text != one_line(query.text))
