"""Stored embeddings and answers, so that no model works twice on one input."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing

from silo_core.cache import cache_folder, digest

_LOCK_WAIT_SECONDS = 120


class Memo:
    """`scope` names all that decides a result besides the input: model, revision, precision, settings.

    Inputs are stored as digests, so the cache holds no user's text but what a model wrote.
    """

    def __init__(self, scope: object, enabled: bool) -> None:
        self._path = cache_folder("results") / f"{digest(scope)}.sqlite" if enabled else None
        self._computed: set[bytes] = set()
        self.served = False
        """Whether work done before this object existed has been used."""

    def through(self, inputs: Sequence[object], compute: Callable[[list[int]], Sequence[bytes]]) -> list[bytes]:
        """A result for each input. `compute` gets the places of those that are new, each once."""
        keys = [hashlib.sha256(json.dumps(value).encode()).digest() for value in inputs]
        known = self._read(keys)
        self.served |= not known.keys() <= self._computed
        places = {key: place for place, key in enumerate(keys) if key not in known}
        if places:
            fresh = dict(zip(places, compute(list(places.values())), strict=True))
            self._write(fresh)
            self._computed.update(fresh)
            known |= fresh
        return [known[key] for key in keys]

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(str(self._path), timeout=_LOCK_WAIT_SECONDS)
        try:
            connection.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        if self._path is None:
            return {}
        try:
            with closing(self._connect()) as store:
                rows = (store.execute("SELECT * FROM results WHERE key = ?", [key]).fetchone() for key in keys)
                return dict(row for row in rows if row)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in {sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT}:
                raise
            self._path.unlink(missing_ok=True)
            return {}

    def _write(self, results: dict[bytes, bytes]) -> None:
        if self._path is not None:
            with closing(self._connect()) as store, store:
                store.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", results.items())
