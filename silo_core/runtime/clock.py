"""Measure the time of a method's own work, excluding imports and the loading of models.

A dry run is a trial: each long loop does a little of its work, and moves the clock on by what the rest would take.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_excluded_seconds = _skipped_seconds = 0.0
_paused_at: float | None = None
"""The clock's reading while it is paused; None while it runs."""
_trial: dict[object, frozenset[str]] | None = None


@contextmanager
def untimed() -> Iterator[None]:
    """Pause every `Stopwatch` inside the block. Blocks may be nested."""
    global _excluded_seconds, _paused_at
    outer_pause, start = _paused_at, _now()
    _paused_at = start
    try:
        yield
    finally:
        _excluded_seconds = time.perf_counter() - start
        _paused_at = outer_pause


def _now() -> float:
    return time.perf_counter() - _excluded_seconds if _paused_at is None else _paused_at


class Stopwatch:
    """A timer that starts when it is created. Without `counts_untimed`, it leaves out time in `untimed` blocks."""

    def __init__(self, counts_untimed: bool = False) -> None:
        self._read = time.perf_counter if counts_untimed else _now
        self._start, self._skipped_before = self._read(), _skipped_seconds

    @property
    def real_seconds(self) -> float:
        """The seconds that have really passed."""
        return self._read() - self._start

    @property
    def seconds(self) -> float:
        """The seconds counted so far, with those that a trial has skipped."""
        return self.real_seconds + _skipped_seconds - self._skipped_before


@contextmanager
def trial() -> Iterator[dict[object, frozenset[str]]]:
    """Make the block a trial. Yield its record of the inputs that each encoder counts as embedded already."""
    global _trial
    _trial = {}
    try:
        yield _trial
    finally:
        _trial = None


def present_trial() -> dict[object, frozenset[str]] | None:
    """Return what `trial` yielded, or None outside a trial."""
    return _trial


def skip(seconds: float) -> None:
    """Move every `Stopwatch` on, by the time of work that a trial leaves out."""
    global _skipped_seconds
    _skipped_seconds += seconds
