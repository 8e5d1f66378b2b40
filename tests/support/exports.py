"""Open an export in a browser that reaches nothing else, and compare its predictions with Python's."""

import threading
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

_PREDICT = """async ([history, inputs]) => {
  window.model ??= await (await import("./silobench.js")).load();
  const image = (text) => new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt())]);
  const given = (one) => model.description.inputs === "image" ? image(one) : one;
  const mine = await model.forUser(history.map(([input, label]) => ({ input: given(input), label })));
  return Promise.all(inputs.map((input) => mine.predict(given(input))));
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def opened(browser, folder):
    """Yield the export's page once its model is loaded. It must ask for nothing but its own files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        page, address, asked = browser.new_page(), f"http://127.0.0.1:{server.server_port}/", []
        page.on("request", lambda request: asked.append(request.url))
        page.set_default_timeout(120_000)
        try:
            page.goto(address)
            page.locator("#status:has-text('Loaded'), #problem:not(:empty)").wait_for()
            assert not page.inner_text("#problem")
            yield page
        finally:
            page.close()
            server.shutdown()
    assert all(url.startswith((address, "blob:", "data:")) for url in asked), asked


def in_browser(page, inputs, examples=(), labels=()):
    """Return the predictions, written as Python's are, and the probabilities, of a user with these examples."""
    inputs, examples = (
        [b64encode(x).decode() if isinstance(x, bytes) else x for x in own] for own in (inputs, examples)
    )
    answers = page.evaluate(_PREDICT, [list(map(list, zip(examples, labels, strict=True))), inputs])
    made = [answer["prediction"] for answer in answers]
    probabilities = np.array([answer.get("probabilities", []) for answer in answers])
    return ["|".join(sorted(one)) if isinstance(one, list) else one for one in made], probabilities
