"""Time a method's own work, without imports and the loading of its model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_untimed_seconds = 0.0


@contextmanager
def untimed() -> Iterator[None]:
    """Stop every running `Stopwatch` for the length of the block."""
    global _untimed_seconds
    before, start = _untimed_seconds, time.perf_counter()
    try:
        yield
    finally:
        _untimed_seconds = before + time.perf_counter() - start


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.perf_counter() - _untimed_seconds

    @property
    def seconds(self) -> float:
        return time.perf_counter() - _untimed_seconds - self._start
