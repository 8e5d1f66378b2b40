"""Put the real values back in place of the placeholders, in a whole answer or in a stream."""

import json
from collections.abc import Iterator
from typing import Any

from inference_guard.scan.placeholders import PLACEHOLDER

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
Field = tuple[str | int, ...]
"""Where a text stands in a message: its name, or for a tool call its list, its index, its kind and its name."""


class Restorer:
    """Restores the answer to one request. With `is_json`, the answer's content is JSON."""

    def __init__(self, values: dict[str, str], is_json: bool) -> None:
        self._values, self._is_json = values, is_json
        self._starts = {name[:size] for name in values for size in range(1, len(name))}
        self._held: dict[int, dict[Field, str]] = {}
        """For each choice, the ends of its texts that may be the start of a placeholder."""
        self._last_chunk: dict[str, Any] = {}

    def whole(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Restore an answer that was not streamed."""
        for choice in answer.get("choices") or []:
            for field, owner, name in _texts(choice.get("message") or {}):
                owner[name] = self._restored(owner[name], field)
        return answer

    def chunk(self, chunk: dict[str, Any]) -> dict[str, Any]:
        """Restore one chunk of a stream. What may be the start of a placeholder waits for the next chunk."""
        for choice in chunk.get("choices") or []:
            self._last_chunk = chunk
            held = self._held.setdefault(choice.get("index") or 0, {})
            delta = choice["delta"] = choice.get("delta") or {}
            for field, owner, name in _texts(delta):
                text = held.pop(field, "") + owner[name]
                if (end := text[text.rfind("[") :]) in self._starts:
                    text, held[field] = text[: -len(end)], end
                owner[name] = self._restored(text, field)
            if choice.get("finish_reason"):
                _release(held, delta)
        return chunk

    def rest(self) -> Iterator[dict[str, Any]]:
        """Yield a chunk with whatever still waits when a stream ends without a `finish_reason`."""
        for index, held in self._held.items():
            if held:
                choice = {"index": index, "delta": _release(held, {}), "finish_reason": None}
                yield self._last_chunk | {"choices": [choice]}

    def _restored(self, text: str, field: Field) -> str:
        in_json = field[-1] == "arguments" or (self._is_json and field == ("content",))

        def value(placeholder: str) -> str:
            own = self._values.get(placeholder, placeholder)
            return json.dumps(own, ensure_ascii=False)[1:-1] if in_json else own

        return PLACEHOLDER.sub(lambda found: value(found[0]), text)


def _texts(message: dict[str, Any]) -> Iterator[tuple[Field, dict[str, Any], str]]:
    """Yield each text that the model wrote: its field, the object that holds it, and its name there."""
    places: list[tuple[Field, Any]] = [((name,), message) for name in _TEXTS]
    places.append((("function_call", "arguments"), message.get("function_call")))
    for number, call in enumerate(message.get("tool_calls") or []):
        for kind, name in (("function", "arguments"), ("custom", "input")):
            places.append((("tool_calls", call.get("index", number), kind, name), call.get(kind)))
    for field, owner in places:
        if owner and isinstance(owner.get(field[-1]), str):
            yield field, owner, str(field[-1])


def _release(held: dict[Field, str], delta: dict[str, Any]) -> dict[str, Any]:
    """Move the texts that wait to the end of their fields in a chunk's `delta`, and return that."""
    for field, owner, name in _texts(delta):
        owner[name] += held.pop(field, "")
    while held:
        match held.popitem():
            case (_, index, kind, own), text:
                delta["tool_calls"] = [*(delta.get("tool_calls") or []), {"index": index, kind: {own: text}}]
            case (kind, own), text:
                delta[str(kind)] = {own: text}
            case field, text:
                delta[str(field[0])] = text
    return delta
