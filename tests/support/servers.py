"""A real HTTP server on loopback."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer):
    """`answer(handler)` gives (status, body) or (status, body, headers). Yields the address and the paths asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            asked.append(self.path)
            status, body, *more = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(more[0] if more else {})}.items():
                self.send_header(name, str(value))
            with suppress(ConnectionError):  # the client may have given up
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_POST = do_HEAD = respond

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", asked
    finally:
        server.shutdown()
        server.server_close()
