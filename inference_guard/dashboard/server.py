"""`guard serve`: a page and a JSON API that can be reached only from this machine."""

import re
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field

from inference_guard.options import BANDS
from inference_guard.rewrite.models import Rewriter
from inference_guard.rewrite.rewriting import rewrite
from inference_guard.scan.guard import Guard, well_formed
from silo_core.errors import InputError, MethodError
from silo_core.runtime.progress import notice

_TOKEN = re.compile(r"\[\.\.\.\]|[\w']+|\s+|[^\w\s\x00-\x7f]+|.")
"""A mask, a word, a gap, a run of symbols such as an emoji, or one sign."""
MAX_BYTES = 100_000
_FILES = {"/": "text/html", "/dashboard.css": "text/css"}
_FILES |= dict.fromkeys(["/dashboard.js", "/drawing.js", "/requests.js"], "text/javascript")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def changes(original: str, text: str) -> list[dict[str, str]]:
    """Return both texts as one list of passages, each with its `kind`: `kept`, `removed` or `added`."""
    old, new = _TOKEN.findall(well_formed(original)), _TOKEN.findall(well_formed(text))
    passages = []
    # Gaps count as junk, so that a changed phrase is not broken up at every space.
    for action, old_start, old_end, new_start, new_end in SequenceMatcher(str.isspace, old, new).get_opcodes():
        before, after = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        found = {"kept": after} if action == "equal" else {"removed": before, "added": after}
        passages += [{"kind": kind, "text": words} for kind, words in found.items() if words]
    return passages


class Text(BaseModel, extra="forbid"):
    """A request body with one text."""

    text: str


class Turns(BaseModel, extra="forbid"):
    """A request body with the turns of a conversation."""

    turns: list[str] = Field(min_length=1)
    spans: bool = True


class Edit(BaseModel, extra="forbid"):
    """A request body with a text and the original that it was made from."""

    original: str
    text: str


def application(guard: Guard, rewriter: Rewriter, port: int) -> FastAPI:
    """Return the web application. It accepts only requests addressed to `port` on this machine."""
    # FastAPI's documentation pages are off, since they load scripts from other sites.
    app = FastAPI(openapi_url=None)
    one_at_a_time = threading.Lock()
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    @app.middleware("http")
    async def admit(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = _refusal(request, hosts) or await call_next(request)
        except Exception as error:  # its message, which the server would log, might quote the text
            notice(f"A request failed with {type(error).__name__}.")
            response = _error(500, "The guard failed, so the text has no score.")
        response.headers.update(_HEADERS)
        return response

    app.add_exception_handler(InputError, lambda _, error: _error(422, str(error)))
    app.add_exception_handler(MethodError, lambda _, error: _error(503, f"The guard cannot do this: {error}."))
    app.add_exception_handler(
        RequestValidationError, lambda *_: _error(422, 'Send {"text": "..."}, or to /api/scan {"turns": ["..."]}.')
    )
    for route, kind in _FILES.items():
        app.add_api_route(route, _sender(Path(__file__).parent / "templates" / (route[1:] or "dashboard.html"), kind))

    @app.get("/api/model")
    def model() -> dict[str, Any]:
        facts = guard.facts
        encoder = facts.options["encoder"]
        return {"encoder": encoder, "labels": facts.labels, "trained_on": facts.trained_on, "bands": BANDS}

    @app.post("/api/scan")
    def scan(body: Text | Turns) -> dict[str, Any]:
        with one_at_a_time:
            if isinstance(body, Text):
                return guard.scan(body.text).as_json()
            return guard.scan_conversation(body.turns, spans=body.spans).as_json()

    @app.post("/api/rewrite")
    def rewritten(body: Text) -> dict[str, Any]:
        with one_at_a_time:
            return rewrite(body.text, guard, rewriter).as_json()

    @app.post("/api/compare")
    def compare(body: Edit) -> dict[str, Any]:
        with one_at_a_time:
            return {"scan": guard.scan(body.text).as_json(), "changes": changes(body.original, body.text)}

    return app


def _sender(file: Path, kind: str) -> Callable[[], Response]:
    return lambda: FileResponse(file, media_type=kind)


def _refusal(request: Request, hosts: set[str]) -> Response | None:
    """Return the error response for a request that is not allowed, or None.

    Host and Origin are checked since another site can point its name at this machine, or post here from the browser.
    """
    headers = request.headers
    host, length = headers.get("host", "").lower(), headers.get("content-length", "")
    if host not in hosts:
        return _error(400, "This server answers only as 127.0.0.1 or localhost.")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return _error(403, "Other sites may not use this server.")
    if request.method != "POST":
        return None
    if "transfer-encoding" in headers or not length.isdecimal():
        return _error(411, "A request must state its Content-Length.")
    if int(length) > MAX_BYTES:
        return _error(413, f"A request may have {MAX_BYTES:,} bytes. `guard scan` takes longer texts.")
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return _error(415, "Send application/json.")
    return None


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


def serve(guard: Guard, rewriter: Rewriter, port: int) -> None:
    """Serve the dashboard on 127.0.0.1 until Ctrl-C. Port 0 takes any free port."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Name another with --port.") from error
    with listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        # A request's URL could contain a user's text, so there is no access log.
        # If this runs in a thread when Python exits, uvloop's timers can crash the process.
        config = uvicorn.Config(
            application(guard, rewriter, port), loop="asyncio", log_level="critical", access_log=False, ws="none"
        )
        print(f"The dashboard is at http://127.0.0.1:{port}/ until Ctrl-C.", flush=True)
        uvicorn.Server(config).run([listener])
