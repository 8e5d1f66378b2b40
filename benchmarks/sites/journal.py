"""A site's record of its exchanges: the log for people, and the state from which it resumes.

A message is stored before it is sent, and so is the answer when it arrives. A site that starts again repeats its
program with the stored answers. It sends nothing anew that it has sent before, so no privacy is spent twice.
"""

import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from benchmarks.sites.link.messages import Envelope, Stop
from benchmarks.sites.link.supernode import SuperNode
from silo_core.errors import InputError
from silo_core.storage.files import private_folder, write_bytes

LOG, STATE = "sent.jsonl", "state"
_PARTING_SECONDS = 10


def secret_of(folder: Path) -> bytes:
    """Return the site's secret, from which its masks and its noise follow. It is made at the site, on first use."""
    private_folder(folder / STATE)
    if not (file := folder / STATE / "secret").exists():
        write_bytes(file, secrets.token_bytes(32))
    return file.read_bytes()


class Journal(ExitStack):
    """The exchanges of the site in `folder`. `basis` is a hash of all that decides what it sends."""

    def __init__(self, folder: Path, names: list[str], basis: str, connection: SuperNode) -> None:
        super().__init__()
        self._state, self._log, self._names, self._connection = folder / STATE, folder / LOG, names, connection
        try:
            self.enter_context(FileLock(self._state / "lock").acquire(timeout=0))
        except Timeout:
            raise InputError(f"Another `sites join` is using {folder}. End that one first.") from None
        if not (file := self._state / "basis").exists() or file.read_text() != basis:
            if self._log.exists() and '"kind": "sum"' in self._log.read_text(encoding="utf-8"):
                self.close()
                changed = "with other data, other flags or another Silobench"
                cause = changed if file.exists() else f"and {STATE}/ is gone"
                raise InputError(
                    f"{folder} has sent sums of this study {cause}. Sending them anew would reveal more, and spend "
                    "ε again. Restore what it had, or start a new study."
                )
            for old in self._state.glob("[0-9]*"):
                old.unlink()
            write_bytes(file, basis.encode())
        self.number = 0
        """The number of the next exchange."""
        self._asked, self._is_stopped = -1, False

    def exchange(self, kind: Any, body: Callable[[], bytes], contents: dict[str, Any], left: int = 0) -> bytes:
        """Send this site's next message, and return the answer. `contents` describes it in the log."""
        number, self.number = self.number, self.number + 1
        sent, answer = self._state / f"{number}.{kind}", self._state / f"{number}.answer"
        if answer.exists():
            return answer.read_bytes()
        if not sent.exists():
            self._record(number, kind, content := body(), contents)
            write_bytes(sent, content)
        while True:
            if self._connection.owes_a_reply:
                # A site that is behind needs an earlier message again.
                earlier = [*self._state.glob(f"{self._asked}.sum"), *self._state.glob(f"{self._asked}.share"), sent][0]
                own: dict[str, Any] = {"kind": earlier.suffix[1:], "number": int(earlier.stem), "left": left}
                self._connection.reply(Envelope(body=earlier.read_bytes(), **own))
            reply = self._connection.receive()
            assert reply
            if reply.kind == "stop":
                self._is_stopped = True
                raise Stop.of(reply, self._names)
            if reply.kind == "done" and kind == "result":
                write_bytes(answer, b"")
                return b""
            self._asked = reply.number + (reply.kind == "answer")
            if reply.kind == "answer" and reply.number == number:
                write_bytes(answer, reply.body)
                (self._state / f"{number - 2}.sum").unlink(missing_ok=True)  # no site is so far behind
                return reply.body

    def take_back(self) -> None:
        """Forget the last exchange, which was no sum, so that it is made anew when the site starts again."""
        for suffix in ("answer", "share"):
            (self._state / f"{self.number - 1}.{suffix}").unlink(missing_ok=True)

    def stop(self, stop: Stop) -> None:
        """Tell the coordinator that this site cannot go on, if it is waiting for it."""
        if self._connection.owes_a_reply and not self._is_stopped:
            self._connection.reply(stop.envelope)
            self._connection.receive(_PARTING_SECONDS)

    def _record(self, number: int, kind: str, body: bytes, contents: dict[str, Any]) -> None:
        entry = {"exchange": number, "time": datetime.now(UTC).isoformat(timespec="seconds"), "kind": kind}
        entry |= {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
        with self._log.open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry | contents, ensure_ascii=False) + "\n")
