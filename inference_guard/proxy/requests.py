"""Put placeholders into a chat request.

Every text in it is guarded, also in fields that the API does not have today. Only the names in `_PROTOCOL` are not.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from inference_guard.options import BANDS, ProxyOptions
from inference_guard.ranges import CharRange
from inference_guard.rewriting import Rewriter, without_asides
from inference_guard.scan.code import code_ranges
from inference_guard.scan.guard import Guard, well_formed
from inference_guard.scan.identifiers import identifiers
from inference_guard.scan.placeholders import Placeholders, replaceable
from inference_guard.scan.results import Scan, Span, accumulated
from silo_core.errors import InputError

_PROTOCOL = {"model", "role", "type", "id", "tool_call_id", "tool_choice", "reasoning_effort", "service_tier"}
_PROTOCOL |= {"modalities", "verbosity", "signature", "prompt_cache_retention"}
_FILES = {"image_url", "input_audio", "file", "video_url", "audio_url"}
_DEFINITIONS = ("tools", "functions", "response_format")
"""What the app's makers wrote. It is long and the same in every request, so no model reads it."""
_FREE_TEXT = {"description", "title", "enum", "const", "default", "examples"}
"""The fields of a definition that may change. The others name its parts or refer to them."""
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|-?\d[\d.eE+-]*')


class Piece(NamedTuple):
    """One text of a request."""

    text: str
    is_key: bool = False
    """Whether it is a key in JSON, such as a tool's arguments or result."""
    is_name: bool = False
    """Whether it is a participant's name, which may have no brackets."""


Change = Callable[[Piece], str]


class Guarded(NamedTuple):
    """A request that may be sent, and what was done to it."""

    request: dict[str, Any]
    placeholders: dict[str, str]
    removed: int
    """The number of asides that were removed."""
    scan: Scan
    """The risk of the request as the app made it."""


def guarded(request: Any, guard: Guard, rewriter: Rewriter, options: ProxyOptions) -> Guarded:
    """Return the request with placeholders. Raise `InputError` if it must not be sent.

    Placeholders are numbered in the order of the messages, so a later message changes none, and nothing is stored.
    """
    messages = request.get("messages") if isinstance(request, dict) else None
    if not (messages and isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
        raise InputError("The request needs `messages`, a list of objects.")
    unchecked, removed = _unchecked(request, options), list[str]()

    def shorten(piece: Piece) -> str:
        shortened = without_asides(piece.text, guard.scan_any(piece.text).spans, rewriter)
        removed.extend(shortened.removed)
        return shortened.text

    if options.mode == "rewrite":
        messages = [_mapped(one, shorten) if one.get("role") == "user" else one for one in messages]
    settings = {name: value for name, value in request.items() if name not in {"messages", *_DEFINITIONS}}
    parts = [*messages, settings]
    pieces = list(map(_pieces, parts))
    texts = ["".join(_with_gap(piece) for piece in own) for own in pieces]
    scans = [guard.scan_any(text) for text in texts]
    total = accumulated(texts, scans).so_far[-1]
    if options.mode == "block" and (total.risk >= BANDS[options.band] or total.is_partial):
        cause = "a part is not in English" if total.is_partial else f"its risk is {total.band} ({total.attribute})"
        raise InputError(f"The guard did not send this request, since {cause}.")
    placeholders = Placeholders()
    found = [list(_located(*own, options.mode == "rewrite")) for own in zip(pieces, scans, strict=True)]
    for part, own in zip(parts, found, strict=True):
        if part.get("role") != "assistant":
            placeholders.reserve(json.dumps(part))
        for piece, spans, _ in own:
            placeholders.learn(piece.text, spans)
    *messages, settings = (_hidden(part, own, placeholders) for part, own in zip(parts, found, strict=True))
    for name in filter(request.__contains__, _DEFINITIONS):
        settings[name] = _definition(request[name], placeholders)
    scan = replace(total, unchecked=unchecked + total.unchecked)
    return Guarded(settings | {"messages": messages}, placeholders.values, len(removed), scan)


def _unchecked(request: dict[str, Any], options: ProxyOptions) -> list[str]:
    """Return what the guard does not read of this request, or refuse it."""
    contents = [message["content"] for message in request["messages"] if isinstance(message.get("content"), list)]
    parts = [part for own in contents for part in own if isinstance(part, dict)]
    has_files = any("text" not in part and "refusal" not in part for part in parts)
    if has_files and not options.pass_files:
        raise InputError("The guard cannot check pictures, audio or files. To send them unchecked, give --pass-files.")
    if isinstance(search := request.get("web_search_options"), dict) and search.get("user_location"):
        raise InputError("A search needs the real `user_location`, so the guard cannot hide it. Leave it out.")
    applies = {"pictures, audio and files": has_files}
    applies["names and details in the definitions of tools and formats"] = any(map(request.get, _DEFINITIONS))
    return [what for what, is_true in applies.items() if is_true]


def _mapped(value: Any, change: Change, name: str = "", in_tool: bool = False) -> Any:
    """Return a part of a request with `change` applied to each text. `name` is that of its field."""
    if isinstance(value, list):
        return [_mapped(item, change, name, in_tool) for item in value]
    if isinstance(value, dict):
        in_tool |= value.get("role") in ("tool", "function") or "arguments" in value
        if name == "metadata":
            return {change(Piece(key, is_key=True)): _mapped(own, change) for key, own in value.items()}
        kept = _PROTOCOL | ({"name"} if in_tool else set()) | (_FILES if name == "content" else set())
        return {key: own if key in kept else _mapped(own, change, key, in_tool) for key, own in value.items()}
    if not isinstance(value, str):
        return value
    return change(Piece(well_formed(value), is_name=True)) if name == "name" else _in_json(value, change)


def _in_json(text: str, change: Change) -> str:
    """Apply `change` to each key, string and number of a text that is JSON, and else to the whole text."""

    def changed(token: re.Match[str]) -> str:
        old = json.loads(token[1]) if token[1] else token[0]
        new = change(Piece(well_formed(old), is_key=True)) if token[2] else _in_json(old, change)
        return token[0] if new == old else json.dumps(new, ensure_ascii=False) + (token[2] or "")

    try:
        is_json = isinstance(json.loads(text), dict | list)
    except ValueError:
        is_json = False
    return _JSON_TOKEN.sub(changed, text) if is_json else change(Piece(well_formed(text)))


def _pieces(part: Any) -> list[Piece]:
    pieces = []

    def collect(piece: Piece) -> str:
        pieces.append(piece)
        return piece.text

    _mapped(part, collect)
    return pieces


def _with_gap(piece: Piece) -> str:
    """Return a piece as it stands in its message's text. A key tells the models what its value is."""
    if piece.is_key:
        return f"{piece.text}: "
    return piece.text + (";\n\n" if piece.text[-1:].isdecimal() else "\n\n")  # or numbers would join into a phone


Located = tuple[Piece, list[Span], list[CharRange]]
"""A piece, the spans in it that get a placeholder, and its code."""


def _located(pieces: list[Piece], scan: Scan, hints: bool) -> Iterator[Located]:
    """Share out the spans of a message among its pieces."""
    end = 0
    for piece in pieces:
        start, end, size = end, end + len(_with_gap(piece)), len(piece.text)
        inside = [span for span in scan.spans if span.start < start + size and start < span.end and size]
        if piece.is_key:  # an address that runs over several fields does not take their keys along
            inside = [own for own in inside if start <= own.start and own.end <= start + size and not own.is_detail]
        spans = [replace(span, start=max(0, span.start - start), end=min(size, span.end - start)) for span in inside]
        code = code_ranges(piece.text)
        yield piece, replaceable(spans, code, hints=hints), code


def _hidden(part: dict[str, Any], found: list[Located], placeholders: Placeholders) -> Any:
    located = iter(found)

    def hide(_: Piece) -> str:
        piece, spans, code = next(located)
        # A value in the code of an answer or of a tool's result may be one that the proxy restored.
        kept = [(0, len(piece.text))] if piece.is_key else code if part.get("role") == "user" else []
        text = placeholders.hidden(piece.text, spans, kept, is_answer=part.get("role") == "assistant")
        return re.sub(r"[\[\]]", "", text) if piece.is_name and text != piece.text else text

    return _mapped(part, hide)


def _definition(value: Any, placeholders: Placeholders, is_free: bool = False, name: str = "") -> Any:
    """Return the definition of tools or of a format, without known values and identifiers of a fixed format."""
    if isinstance(value, list):
        return [_definition(item, placeholders, is_free) for item in value]
    if isinstance(value, dict):
        free = set() if name in {"properties", "$defs"} else _FREE_TEXT
        return {key: _definition(own, placeholders, is_free or key in free, key) for key, own in value.items()}
    if not (is_free and isinstance(value, str)):
        return value
    spans = [Span(start, end, kind, kind) for start, end, kind in identifiers(value)]
    placeholders.learn(value, spans)
    return placeholders.hidden(value, spans)
