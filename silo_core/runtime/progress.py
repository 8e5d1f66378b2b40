"""Show the progress of a method's work, and measure its time without imports and the loading of models.

A dry run is a trial: each long loop does a little of its work, and moves the clock on by what the rest would take.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_excluded_seconds = _skipped_seconds = 0.0
_paused_at: float | None = None
"""The clock's reading while it is paused; None while it runs."""
_trial: dict[object, frozenset[str]] | None = None
_TIMED_SECONDS = 1.0
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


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


def printable(text: str) -> str:
    """Return the text with its control characters escaped, so that it cannot send commands to a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def notice(message: str) -> None:
    """Print a message for the user to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


class _TimedEnough(BaseException):
    """Leaves a loop in a trial. It is no `Exception`, so that no handler in the loop takes it for a fault."""


@contextmanager
def progress(
    what: str, total: int | None, unit: str, may_stop: bool = False, delay: float = 0
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar titled `what`, and yield a function that advances it by a number of units.

    With `may_stop`, a dry run leaves the block once it has timed some units, and goes on after it. The bar
    appears after `delay` seconds, and that of a single user, as at a real site, only if that is slow.
    """
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 15.0  # a log file should get a line now and then, not several a second
    units = {"unit": unit, "unit_scale": True} if unit == "B" else {"unit": f" {unit}"}
    delay = 2 if (total, unit) == (1, "users") else delay
    timing = {"mininterval": interval, "maxinterval": max(interval, 10.0), "delay": delay}
    since: list[tuple[Stopwatch, int]] = []

    def advance_in_trial(count: int) -> None:
        bar.update(count)
        if not since:  # the first unit includes starting up
            since.append((Stopwatch(), bar.n))
        elif (seconds := since[0][0].seconds) > _TIMED_SECONDS:
            skip(seconds / (bar.n - since[0][1]) * (bar.total - bar.n))
            raise _TimedEnough

    bar = tqdm(desc=printable(what), total=total, leave=False, dynamic_ncols=True, file=sys.stderr, **units, **timing)
    with bar, suppress(_TimedEnough):
        yield advance_in_trial if may_stop and present_trial() is not None else bar.update
