"""Let a stopped method resume: give it a folder for checkpoints, and add up its running time over all attempts."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.checkpoints import LEAST_SECONDS, Checkpoint

CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Attempt:
    """One start of a method, which may continue the work of earlier ones."""

    folder: Path
    """Where the method keeps its checkpoints."""
    earlier_seconds: float
    stopwatch: Stopwatch

    @property
    def seconds(self) -> float:
        """The running time of this attempt and all earlier ones."""
        return self.earlier_seconds + self.stopwatch.seconds


@contextmanager
def attempt_at(run: Path, name: str, signature: str) -> Iterator[Attempt]:
    """Start or resume the method `name` in the run folder `run`, and save its running time at intervals.

    Each signature has its own folder, so a method never resumes from checkpoints that other settings made.
    """
    (run / CHECKPOINTS).mkdir(mode=0o700, exist_ok=True)
    folder = (run / CHECKPOINTS / name / signature).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    clock, stop = Checkpoint(str(folder), "seconds"), threading.Event()
    if earlier := clock.load():
        notice(f"{name}: resuming from its checkpoints.")
    current = Attempt(folder, earlier or 0.0, Stopwatch())

    def save_seconds() -> None:
        while not stop.wait(LEAST_SECONDS):
            with suppress(OSError):  # the method's own next write will say that the disk is full
                clock.save(current.seconds)

    saver = threading.Thread(target=save_seconds, daemon=True)
    saver.start()
    try:
        yield current
    finally:
        stop.set()
        saver.join()


def delete_checkpoints(run: Path, name: str, signature: str = "") -> None:
    """Delete a method's checkpoints: all of them, or only those with this signature."""
    shutil.rmtree(run / CHECKPOINTS / name / signature, ignore_errors=True)
    for folder in (run / CHECKPOINTS / name, run / CHECKPOINTS):
        with suppress(OSError):  # it stays if it holds other checkpoints
            folder.rmdir()
