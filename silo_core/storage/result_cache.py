"""A cache of embeddings and language models' answers, so that no model processes the same input twice."""

import errno
import hashlib
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from silo_core.context import Context
from silo_core.runtime.progress import notice, untimed
from silo_core.storage.cache import cache_folder, digest

Result = TypeVar("Result")
_WAIT_SECONDS = 120
_DAMAGED = {sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR}
_UNWRITABLE = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}
_UNSTORED_BYTES = 100e6
_unstored: dict[Path | None, dict[bytes, bytes]] = {}
"""The results that were computed while a cache was `read_only`, by its file."""


class ResultCache:
    """A table in SQLite from inputs to a model's results. Threads and processes may share it.

    `scope` identifies everything besides the input that determines a result: model, revision, precision, settings.
    Inputs are stored only as hashes, so the file holds no user's text unless a model repeated it. Without `use_cache`,
    results are kept in the `checkpoints` folder, if there is one, until the method ends.
    """

    def __init__(self, scope: object, use_cache: bool, checkpoints: str | None = None) -> None:
        folder = cache_folder("results") if use_cache else checkpoints
        self._path = Path(folder, f"{digest(scope)}.sqlite") if folder else None
        self._use_cache, self._writes = use_cache, True
        self._thread_lock = threading.Lock()
        self._computed: set[bytes] = set()
        self.served = False
        """Whether any result came from the cache and was not computed through this object."""

    @classmethod
    def of(cls, scope: object, context: Context) -> "ResultCache":
        """Return the cache that a method's context allows."""
        folder = context.outputs or context.checkpoints
        if folder and not context.use_cache:  # an inner method or a fold may not have made its folder yet
            Path(folder).mkdir(parents=True, exist_ok=True)
        return cls(scope, context.use_cache, folder)

    def through(self, inputs: Sequence[object], compute: Callable[[list[int]], Sequence[bytes]]) -> list[bytes]:
        """Return a result for each input. `compute` is given the indices of the distinct inputs that are not stored."""
        keys = [hashlib.sha256(json.dumps(value).encode()).digest() for value in inputs]
        known = self._use(lambda store: _read(store, keys)) or {}
        if self._use_cache and known.keys() - self._computed:
            self.served = True
        missing = {key: index for index, key in enumerate(keys) if key not in known}
        if missing:
            unstored = _unstored.get(self._path, {})
            new = {key: index for key, index in missing.items() if key not in unstored}
            self.served |= len(new) < len(missing)
            fresh = dict(zip(new, compute(list(new.values())), strict=True)) if new else {}
            fresh |= {key: unstored[key] for key in missing.keys() - new.keys()}
            self._computed.update(fresh)
            rows = [(key, value, zlib.crc32(key + value)) for key, value in fresh.items()]
            if self._writes:
                self._use(lambda store: store.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", rows))
            elif self._use_cache and len(unstored) * len(rows[0][1]) < _UNSTORED_BYTES:
                _unstored.setdefault(self._path, unstored).update(fresh)
            known |= fresh
        return [known[key] for key in keys]

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """Store no new result within the block. Some stay in memory, so that this process computes them once."""
        self._writes = False
        try:
            yield
        finally:
            self._writes = True

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the cache for the block, so that other runs wait for its answers instead of paying for them too."""
        if not (self._use_cache and self._path):
            yield
            return
        lock = FileLock(self._path.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            notice("Waiting for another run that uses the same served model, to reuse its answers.")
            with untimed():
                held = lock.acquire()
        with held:
            yield

    def _use(self, work: Callable[[sqlite3.Connection], Result], retry: bool = True) -> Result | None:
        """Return `work(connection)`, run in one transaction. A damaged file is replaced by an empty one."""
        if self._path is None:
            return None
        version = _file_version(self._path)
        try:
            with self._thread_lock, closing(sqlite3.connect(self._path, timeout=_WAIT_SECONDS)) as store, store:
                store.text_factory = bytes
                store.execute("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, value BLOB, crc INTEGER)")
                return work(store)
        except (sqlite3.DatabaseError, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if number := _UNWRITABLE.get(code):
                raise OSError(number, os.strerror(number), str(self._path)) from error
            if code not in _DAMAGED or not retry:
                raise
        with FileLock(self._path.with_suffix(".mending")):
            if _file_version(self._path) == version:  # else another run has replaced it already
                self._path.unlink(missing_ok=True)
        return self._use(work, retry=False)


def _file_version(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        stat = path.stat()
        return stat.st_ino, stat.st_mtime_ns
    return None


def _read(store: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the stored values of these keys. Each has a checksum, since SQLite does not notice a changed byte."""
    found = {}
    for key in keys:
        for value, crc in store.execute("SELECT value, crc FROM answers WHERE key = ?", [key]):
            if isinstance(value, bytes) and zlib.crc32(key + value) == crc:
                found[key] = value
    return found
