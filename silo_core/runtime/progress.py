"""Progress bars and notices. Both go to standard error, so that standard output holds only results."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from silo_core.runtime import clock

_TIMED_SECONDS = 1.0
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Return the text with its control characters escaped, so that it cannot send commands to a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def notice(message: str) -> None:
    """Print a message for the user to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


class _TimedEnough(BaseException):
    """Leaves a loop in a trial. It is no `Exception`, so that no handler in the loop takes it for a fault."""


@contextmanager
def progress(what: str, total: int | None, unit: str, may_stop: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a progress bar titled `what`, and yield a function that advances it by a number of units.

    With `may_stop`, a dry run leaves the block once it has timed some units, and goes on after it.
    """
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 15.0  # a log file should get a line now and then, not several a second
    units = {"unit": unit, "unit_scale": True} if unit == "B" else {"unit": f" {unit}"}
    timing = {"mininterval": interval, "maxinterval": max(interval, 10.0)}
    since: list[tuple[clock.Stopwatch, int]] = []

    def advance_in_trial(count: int) -> None:
        bar.update(count)
        if not since:  # the first unit includes starting up
            since.append((clock.Stopwatch(), bar.n))
        elif (seconds := since[0][0].seconds) > _TIMED_SECONDS:
            clock.skip(seconds / (bar.n - since[0][1]) * (bar.total - bar.n))
            raise _TimedEnough

    bar = tqdm(desc=printable(what), total=total, dynamic_ncols=True, file=sys.stderr, **units, **timing)
    with bar, suppress(_TimedEnough):
        yield advance_in_trial if may_stop and clock.present_trial() is not None else bar.update
