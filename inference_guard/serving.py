"""What the dashboard and the proxy share: a web server that can be reached only from this machine, and logs no text."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from silo_core.errors import InputError, MethodError
from silo_core.runtime.progress import notice

MAX_BYTES = 20_000_000
ErrorBody = Callable[[str], dict[str, Any]]
"""Turns a message into the JSON of an error response."""


def local_application(port: int, error_body: ErrorBody, **settings: Any) -> FastAPI:
    """Return an application without routes, which accepts only requests addressed to `port` on this machine."""
    # FastAPI's documentation pages are off, since they load scripts from other sites.
    app = FastAPI(openapi_url=None, **settings)
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    def error(status: int, message: str) -> Response:
        return JSONResponse(error_body(message), status)

    def admitting(inner: ASGIApp) -> ASGIApp:
        async def admit(scope: Scope, receive: Receive, send: Send) -> None:
            refusal = _refusal(scope["method"], Headers(scope=scope), hosts) if scope["type"] == "http" else None
            await (error(*refusal) if refusal else inner)(scope, receive, send)

        return admit

    def failed(_: Any, cause: Exception) -> Response:
        notice(f"A request failed with {type(cause).__name__}.")  # its message might quote the text
        return error(500, "The guard failed, so the text was neither scored nor sent.")

    app.add_middleware(admitting)
    app.add_exception_handler(InputError, lambda _, cause: error(422, str(cause)))
    app.add_exception_handler(MethodError, lambda _, cause: error(503, f"The guard cannot do this: {cause}."))
    app.add_exception_handler(Exception, failed)
    return app


def _refusal(method: str, headers: Headers, hosts: set[str]) -> tuple[int, str] | None:
    """Return the status and the message for a request that is not allowed, or None.

    Host and Origin are checked since another site can point its name at this machine, or post here from the browser.
    """
    host, length = headers.get("host", "").lower(), headers.get("content-length", "")
    if host not in hosts:
        return 400, "This server answers only as 127.0.0.1 or localhost."
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "Other sites may not use this server."
    if method != "POST":
        return None
    if "transfer-encoding" in headers or not length.isdecimal():
        return 411, "A request must state its Content-Length."
    if int(length) > MAX_BYTES:
        return 413, f"A request may have {MAX_BYTES:,} bytes."
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return 415, "Send application/json."
    return None


def serve(application: Callable[[int], FastAPI], port: int, announcement: str) -> None:
    """Serve on 127.0.0.1 until Ctrl-C. Port 0 takes any free port. The address replaces `{}` in the announcement."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Name another with --port.") from error
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each answer's body waits for 40 ms
        port = listener.getsockname()[1]
        # A request's URL could contain a user's text, so there is no access log.
        # If this runs in a thread when Python exits, uvloop's timers can crash the process.
        quiet: dict[str, Any] = {"log_level": "critical", "access_log": False}
        config = uvicorn.Config(application(port), loop="asyncio", ws="none", timeout_graceful_shutdown=2, **quiet)
        print(announcement.format(f"http://127.0.0.1:{port}"), flush=True)
        uvicorn.Server(config).run([listener])
