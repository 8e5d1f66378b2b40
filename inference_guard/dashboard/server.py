"""`guard serve`: a page and a JSON API that can be reached only from this machine."""

import re
from collections.abc import Awaitable, Callable
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field

from inference_guard.options import BANDS
from inference_guard.rewriting import Rewriter, rewrite
from inference_guard.scan.guard import Guard, well_formed
from inference_guard.scan.results import Scan, accumulated
from inference_guard.serving import local_application

_TOKEN = re.compile(r"\[(?:\.\.\.|[A-Z_]+\d+)\]|[\w']+|\s+|[^\w\s\x00-\x7f]+|.")
"""A mask or a placeholder, a word, a gap, a run of symbols such as an emoji, or one sign."""
_SENTENCE = re.compile(r"[^.\n]+[.\n]*|[.\n]+")
_MAX_BY_WORDS = 5000
"""A text with more characters is compared by sentences, since words would take too long."""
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
    unit = _TOKEN if max(len(original), len(text)) <= _MAX_BY_WORDS else _SENTENCE
    old, new = unit.findall(well_formed(original)), unit.findall(well_formed(text))
    passages = []
    # Gaps count as junk, so that a changed phrase is not broken up at every space.
    for action, old_start, old_end, new_start, new_end in SequenceMatcher(str.isspace, old, new).get_opcodes():
        before, after = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        found = {"kept": after} if action == "equal" else {"removed": before, "added": after}
        passages += [{"kind": kind, "text": words} for kind, words in found.items() if words]
    return passages


class _Text(BaseModel, extra="forbid"):
    text: str


class _Turns(BaseModel, extra="forbid"):
    turns: list[str] = Field(min_length=1)
    spans: bool = True


class _Scored(BaseModel):
    scans: list[Scan] = Field(min_length=1)
    texts: list[int]  # equal turns have the same number


class _Edit(BaseModel, extra="forbid"):
    original: str
    text: str


def application(guard: Guard, rewriter: Rewriter, port: int) -> FastAPI:
    """Return the web application. It accepts only requests addressed to `port` on this machine."""
    app = local_application(port, lambda message: {"error": message})

    @app.middleware("http")
    async def with_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    wrong_body = {"error": 'Send {"text": "..."}, or to /api/scan {"turns": ["..."]}.'}
    app.add_exception_handler(RequestValidationError, lambda *_: JSONResponse(wrong_body, 422))
    for route, kind in _FILES.items():
        app.add_api_route(route, _sender(Path(__file__).parent / "templates" / (route[1:] or "dashboard.html"), kind))

    @app.get("/api/model")
    def model() -> dict[str, Any]:
        facts, encoder = guard.facts, guard.facts.options["encoder"]
        return {"encoder": encoder, "labels": facts.labels, "trained_on": facts.trained_on, "bands": BANDS}

    @app.post("/api/scan")
    def scan(body: _Text | _Turns) -> dict[str, Any]:
        if isinstance(body, _Text):
            return guard.scan(body.text).as_json()
        return guard.scan_conversation(body.turns, spans=body.spans).as_json()

    @app.post("/api/total")
    def total(body: _Scored) -> dict[str, Any]:
        return accumulated([str(number) for number in body.texts], body.scans).as_json()

    @app.post("/api/rewrite")
    def rewritten(body: _Text) -> dict[str, Any]:
        return rewrite(body.text, guard, rewriter).as_json()

    @app.post("/api/compare")
    def compare(body: _Edit) -> dict[str, Any]:
        return {"scan": guard.scan_any(body.text).as_json(), "changes": changes(body.original, body.text)}

    return app


def _sender(file: Path, kind: str) -> Callable[[], Response]:
    return lambda: FileResponse(file, media_type=kind)
