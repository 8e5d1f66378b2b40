"""The proxy's routes. A request goes upstream only once it is guarded, and its answer gets the real values back."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse

from inference_guard.proxy.requests import Guarded
from inference_guard.scan.placeholders import PLACEHOLDER
from inference_guard.serving import local_application
from silo_core.errors import InputError

_SENT_HEADERS = ("authorization", "api-key", "x-api-key", "openai-organization", "openai-project", "content-type")
"""Other headers, such as cookies and the client's system, stay here."""
_RETURNED_HEADERS = ("content-type", "retry-after", "x-request-id", "x-ratelimit-", "x-should-retry")
_CONNECT_SECONDS = 10
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
Field = tuple[str | int, ...]
"""Where a text stands in a message: its name, or for a tool call its list, its index, its kind and its name."""


class Restorer:
    """Puts real values in place of the placeholders in one answer. With `is_json`, the answer's content is JSON."""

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


def _error_body(message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": "guard_error", "param": None, "code": None}}


def base_address(given: str) -> httpx.URL:
    """Return the address that `--upstream` gives, or raise `InputError`."""
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(given)).scheme in {"http", "https"} and url.host:
            return url
    raise InputError("--upstream must be an address such as https://api.example.com/v1.")


def application(guarded: Callable[[Any], Guarded], upstream: httpx.URL, timeout: float, port: int) -> FastAPI:
    """Return the proxy for the base address `upstream`. `guarded` turns a request into the one that may be sent."""
    client = httpx.AsyncClient(
        timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
        limits=httpx.Limits(max_connections=None),
        mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},  # past any HTTP_PROXY
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with client:
            yield

    app = local_application(port, _error_body, lifespan=lifespan)
    app.add_exception_handler(httpx.HTTPError, lambda _, error: JSONResponse(*_failure(error)))
    unknown = "The proxy guards only /v1/chat/completions, and passes only /v1/models on. Nothing was sent."
    for status in (404, 405):
        app.add_exception_handler(status, lambda *_: JSONResponse(_error_body(unknown), 404))

    def outgoing(request: Request, path: str, body: Any = None) -> httpx.Request:
        """Made without the client, which would add the cookies of earlier answers."""
        headers = {name: request.headers[name] for name in _SENT_HEADERS if name in request.headers}
        url = upstream.copy_with(path=f"{upstream.path.rstrip('/')}/{path}")
        content, settings = body and json.dumps(body), {"timeout": client.timeout.as_dict()}
        return httpx.Request(request.method, url, headers=headers, content=content, extensions=settings)

    @app.get("/models")
    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        answer = await client.send(outgoing(request, "models"))
        return Response(answer.content, answer.status_code, _returned(answer))

    @app.post("/chat/completions")
    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        try:
            body = await request.json()
        except ValueError:
            raise InputError("The request is not JSON.") from None
        return await _unless_abandoned(request, answered(request, body))

    async def answered(request: Request, body: Any) -> Response:
        done = await run_in_threadpool(guarded, body)
        wanted = body.get("response_format")
        restorer = Restorer(done.placeholders, isinstance(wanted, dict) and "json" in str(wanted.get("type")))
        answer = await client.send(outgoing(request, "chat/completions", done.request), stream=True)
        headers = _returned(answer) | _report(done)
        if answer.is_success and answer.headers.get("content-type", "").startswith("text/event-stream"):
            return StreamingResponse(_events(answer, restorer), headers=headers)
        try:
            content = await answer.aread()
        finally:
            await answer.aclose()
        if answer.is_error:
            return Response(content, answer.status_code, headers)
        try:
            return Response(json.dumps(restorer.whole(answer.raise_for_status().json())), headers=headers)
        except (ValueError, AttributeError, TypeError) as error:
            return JSONResponse(*_failure(error))

    return app


async def _unless_abandoned(request: Request, work: Awaitable[Response]) -> Response:
    """Return the response, but stop the work if the app hangs up, so that the server upstream stops too."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    return Response(status_code=499) if working.cancel() else working.result()


async def _events(answer: httpx.Response, restorer: Restorer) -> AsyncIterator[str]:
    """Yield a stream's server-sent events with the real values. A failure becomes an event that clients raise."""
    ending, unfinished = "", b""
    try:
        # `aiter_lines` would also split at Unicode's line separators, which JSON may hold.
        async for received in answer.aiter_bytes():
            *lines, unfinished = (unfinished + received).split(b"\n")
            for line in (own.decode().rstrip("\r") for own in lines):
                if not line.startswith("data:"):
                    yield "" if ending else f"{line}\n"
                elif line[5:].strip() == "[DONE]":
                    ending = "[DONE]"
                else:
                    yield f"data: {json.dumps(restorer.chunk(json.loads(line[5:])))}\n"
    except (httpx.HTTPError, ValueError, AttributeError, TypeError) as error:
        ending = ending or json.dumps(_failure(error)[0])
    finally:
        await asyncio.shield(answer.aclose())
    for event in filter(None, [*map(json.dumps, restorer.rest()), ending]):
        yield f"\ndata: {event}\n\n"


def _failure(error: Exception) -> tuple[dict[str, Any], int]:
    """Return the body and the status for a failure upstream."""
    if isinstance(error, httpx.TimeoutException):
        return _error_body("The upstream server did not answer in time. --timeout sets how long it may take."), 504
    if isinstance(error, httpx.TransportError):
        return _error_body(f"The connection to the upstream server failed ({type(error).__name__})."), 502
    return _error_body("The upstream server gave no chat answer. --upstream usually ends in /v1."), 502


def _returned(answer: httpx.Response) -> dict[str, str]:
    return {name: value for name, value in answer.headers.items() if name.startswith(_RETURNED_HEADERS)}


def _report(done: Guarded) -> dict[str, str]:
    """Return the headers that say what the guard did. They hold none of the request's words."""
    return {
        "x-guard-risk": f"{done.scan.band} {done.scan.attribute}",
        "x-guard-placeholders": str(len(done.placeholders)),
        "x-guard-removed": str(done.removed),
        "x-guard-unchecked": "; ".join(done.scan.unchecked),
    }
