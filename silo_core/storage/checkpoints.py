"""Checkpoints, from which an interrupted method resumes. Each is an `.npz` archive, which has checksums."""

import io
import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from silo_core.runtime.progress import notice
from silo_core.storage.files import atomic

_ARRAY = "__array__"
LEAST_SECONDS = 1.0
"""The shortest interval between two periodic saves."""
_INTERVAL_PER_WRITE_TIME = 50
"""The interval is also at least this many times as long as the last save took."""


class Checkpoint:
    """A file that stores a state made of dictionaries, lists, JSON values and NumPy arrays. Nothing is pickled.

    With `folder=None` it stores nothing, so callers need no special case for runs without checkpoints.
    """

    def __init__(self, folder: str | None, name: str) -> None:
        self.path = Path(folder, name) if folder else None
        self._next = time.monotonic() + LEAST_SECONDS

    def load(self) -> Any:
        """Return the saved state, or None if there is none or the file is damaged."""
        if self.path is None or not self.path.exists():
            return None
        content = io.BytesIO(self.path.read_bytes())
        with suppress(Exception), np.load(content, allow_pickle=False) as arrays:  # damage shows as many kinds of error
            return json.loads(
                arrays["state"].tobytes(), object_hook=lambda own: arrays[own[_ARRAY]] if _ARRAY in own else own
            )
        notice(f"The checkpoint {self.path} is damaged, so that work is done again.")
        return None

    def offer(self, state: Callable[[], Any], *, last: bool = False) -> bool:
        """Save `state()` if a save is due or `last` is set, and return whether it was saved."""
        if self.path is None or not (last or time.monotonic() >= self._next):
            return False
        start = time.monotonic()
        self.save(state())
        self._next = time.monotonic() + max(LEAST_SECONDS, _INTERVAL_PER_WRITE_TIME * (time.monotonic() - start))
        return True

    def save(self, state: Any) -> None:
        """Save the state now, replacing the file atomically."""
        if self.path is None:
            return
        arrays: dict[str, Any] = {}

        def placeholder(array: np.ndarray) -> dict[str, str]:
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
                raise TypeError(f"a checkpoint cannot hold {type(array).__name__}")
            arrays[name := str(len(arrays))] = array
            return {_ARRAY: name}

        text = json.dumps(state, default=placeholder).encode()
        with atomic(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, state=np.frombuffer(text, np.uint8), **arrays)
