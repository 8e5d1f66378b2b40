"""What `sites run` does: add up the sites' masked messages, and write the results that they send at the end.

It keeps nothing of the exchanges. When it starts again, it asks each site for its latest message.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.runner.execution import write_report
from benchmarks.sites.link.messages import INTEGER, Envelope, Stop
from benchmarks.sites.link.superlink import SuperLink
from benchmarks.sites.study import Study
from reports.analysis.comparison import Comparison
from reports.store import run_folder
from reports.store.results import Results
from reports.store.run import StoredRun
from reports.units import in_time
from silo_core.errors import InputError, MethodError, listed
from silo_core.runtime.progress import notice
from silo_core.storage.files import write_text

_TOLD = "sites-told-of-the-end.txt"
_POLL_SECONDS, _PARTING_SECONDS, _REJOINING_SECONDS = 0.02, 10, 120
_TIMED_EXCHANGES, _NOTICE_SECONDS = 8, 60


def coordinate(study: Study, folder: Path, server: SuperLink, out: Path, wait: float) -> Comparison:
    """Serve the study in `folder` until it ends, and write its run folder. A site may be away for `wait` seconds."""
    names, fingerprint, seconds = list(study.keys), study.fingerprint(folder), min(wait, _REJOINING_SECONDS)
    stored = run_folder.stored_results(out)
    if stored and (stored.data.fingerprint != fingerprint or not stored.real_sites or stored.real_sites.own):
        raise InputError(f"{out} holds another run. Name a new folder with --out.")
    if not stored:
        run_folder.write_totals(out, _serve(names, fingerprint, server, wait))
        seconds = _PARTING_SECONDS
    # A site that was killed at the very end has yet to hear that the study is done.
    told = (folder / _TOLD).read_text().split() if (folder / _TOLD).exists() else []
    absent = _part(server, [name for name in names if name not in told], Envelope(kind="done"), seconds)
    write_text(folder / _TOLD, " ".join(name for name in names if name not in absent))
    return write_report(StoredRun(out))


def _serve(names: list[str], fingerprint: str, server: SuperLink, wait: float) -> Results:
    forecast, message = _Forecast(), Envelope(kind="ask")
    try:
        while True:
            replies = _exchange(server, names, message, wait)
            first = min(replies.values(), key=lambda reply: reply.number)
            if any(reply.number != first.number for reply in replies.values()):
                if (message.kind, message.number) == ("ask", first.number):
                    raise Stop("step", names)
                message = Envelope(kind="ask", number=first.number)
            elif all(reply.kind == "result" for reply in replies.values()):
                notice(f"The study took {first.number + 1:,} exchanges.")
                return _results(first.body, fingerprint, names)
            else:
                message = Envelope(kind="answer", number=first.number, body=_answer(replies))
                forecast.note(first)
    except Stop as stop:
        _part(server, names, stop.envelope, _PARTING_SECONDS)
        raise stop.error() from None


def _exchange(server: SuperLink, names: list[str], message: Envelope, wait: float) -> dict[str, Envelope]:
    """Send every site the message, and return their replies."""
    replies, away_since, missed = dict[str, Envelope](), dict[str, float](), set[str]()
    for name in names:
        server.send(name, message)
    while waited_for := [name for name in names if name not in replies]:
        for name in waited_for:
            if reply := server.receive(name):
                if reply.kind == "stop":
                    raise Stop.of(reply, names)
                replies[name] = reply
        away = {name: away_since.get(name, time.monotonic()) for name in waited_for if not server.is_online(name)}
        if not missed.issuperset(away):
            missed.update(away)
            notice(f"Waiting for {listed(list(away), 'and')} to join, for up to {wait:g} s.")
        if (away_since := away) and time.monotonic() > min(away.values()) + wait:
            absent = listed(list(away), "and")
            raise MethodError(f"{absent} did not join in {wait:g} s. The same commands resume the study")
        time.sleep(_POLL_SECONDS)
    return {name: replies[name] for name in names}


def _answer(replies: Mapping[str, Envelope]) -> bytes:
    """Return the sum of the sites' masked numbers, or all that they share with each other."""
    kinds = {reply.kind for reply in replies.values()}
    with suppress(ValueError):
        if kinds == {"sum"}:
            parts = np.stack([np.frombuffer(reply.body, INTEGER) for reply in replies.values()])
            return bytes(parts.sum(0, INTEGER).tobytes())
        if kinds == {"share"}:
            return json.dumps({name: json.loads(reply.body) for name, reply in replies.items()}).encode()
    raise Stop("step", list(replies))


def _results(body: bytes, fingerprint: str, names: list[str]) -> Results:
    try:
        results = Results.model_validate_json(body)
    except ValueError:
        raise Stop("step", names) from None
    if results.data.fingerprint != fingerprint:
        raise InputError("The sites have run other settings than those in the coordinator's study.toml. Restore it.")
    return results


def _part(server: SuperLink, names: list[str], message: Envelope, seconds: float) -> list[str]:
    """Send the last message, and return the sites that have not fetched it in so many seconds."""
    end = time.monotonic() + seconds
    for name in names:
        server.send(name, message)
    while names and time.monotonic() < end:
        names = [name for name in names if not (server.receive(name) or server.has_fetched(name))]
        time.sleep(_POLL_SECONDS)
    return names


class _Forecast:
    """Says how long a training will take, from the time of its exchanges so far."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._next_notice = self._left = 0.0

    def note(self, reply: Envelope) -> None:
        """Count an exchange."""
        now = time.monotonic()
        if not 0 < reply.left < self._left:  # another training
            self._times, self._next_notice = [], now
        self._left, self._times = reply.left, [*self._times, now]
        if len(self._times) > _TIMED_EXCHANGES and now >= self._next_notice:
            each, self._next_notice = float(np.median(np.diff(self._times))), now + _NOTICE_SECONDS
            total = in_time(each * reply.left)
            notice(f"The training has {reply.left:,} more exchanges, of {each:.2g} s each: about {total}.")
