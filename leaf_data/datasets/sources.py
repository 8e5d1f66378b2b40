"""What all data sets share: their description as a `Source`, finding their files, and helpers for demo data."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leaf_data.downloads import DownloadError, HubFiles, WebFile
from leaf_data.options import DEMO
from leaf_data.readers.corpus import CorpusWriter
from silo_core.errors import InputError
from silo_core.options import is_on
from silo_core.runtime.progress import notice

USING_DEMO = "Using synthetic demo data instead."


@dataclass(frozen=True)
class Source:
    """A data set: how to read its files, where to download them, and how to generate a demo of it."""

    name: str
    """Also the name of its folder under `$SILOBENCH_DATA` and in the cache."""
    read: Callable[[Path, CorpusWriter], None] | None
    """Adds the examples at a path to a writer. With None, the path is read as a table of texts and answers."""
    home: WebFile | HubFiles | None
    """Where the files are downloaded from. None for data that is only generated."""
    demo: Callable[[CorpusWriter], None] | None = None
    """Adds synthetic examples to a writer. None for a source that is never loaded as a corpus."""
    variant: str = ""
    """Distinguishes sources that read the same files in different ways."""
    terms: str = ""
    """A notice to show before the download, such as its licence."""
    of_a_task: bool = True
    """Whether it belongs to a task, so that the command `fetch` can download it."""

    def how_to_get(self) -> str:
        """Return a sentence that tells the user how to get the real data."""
        if self.home is None:
            return "--data takes a table of your own."
        fetch = f"run `silobench fetch {self.name}`, or " if self.of_a_task else ""
        return f"For the real data, {fetch}{self.home.by_hand()}."


def locate(
    source: Source, named: str | None, *, offline: bool, demo_allowed: bool, announce_demo: bool = True
) -> Path | None:
    """Return the path of the source's files, or None if its demo data is to be used.

    It tries `named` (the value of --data), `$SILOBENCH_DATA`, the cache and a download, in that order. A failed
    download is an error unless `demo_allowed`. A caller that may still not use the demo data turns `announce_demo` off.
    """
    if named == DEMO:
        return None
    if named is not None:
        return existing(named)
    if root := os.environ.get("SILOBENCH_DATA"):
        if not Path(root).expanduser().is_dir():
            raise InputError(f"SILOBENCH_DATA is {root}, which is not a folder. Correct or unset it.")
        if (folder := Path(root).expanduser() / source.name).exists():
            return folder.resolve()
    if source.home is None:
        return None
    if cached := source.home.cached(source.name):
        return cached
    if offline or is_on(os.environ.get("HF_HUB_OFFLINE")):
        switch = "--offline" if offline else "HF_HUB_OFFLINE"
        problem = f"The {source.name} data is not on this machine, and {switch} forbids a download."
        raise InputError(f"{problem} {source.how_to_get()}")
    if source.terms:
        notice(source.terms)
    try:
        return source.home.fetch(source.name)
    except DownloadError as error:
        problem = f"Cannot get the {source.name} data: {error}."
        if not demo_allowed:
            raise InputError(f"{problem} By hand: {source.home.by_hand()}.") from error
        notice(f"{problem} {USING_DEMO}" if announce_demo else problem)
        return None


def existing(named: str) -> Path:
    """Return the absolute form of a path that the user gave, or raise `InputError` if nothing is there."""
    path = Path(named).expanduser()
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{named} does not exist. Check the path of the data.") from None
    except OSError as error:
        raise InputError(f"Cannot read {named}: {error.strerror}.") from error
    return path.resolve()


def phrases(listed: str) -> list[str]:
    """Return the phrases of a text in which `|` separates them."""
    return [phrase.strip() for phrase in listed.split("|")]


def pick(random: np.random.Generator, choices: Sequence[str]) -> str:
    """Return one of the choices at random."""
    return str(choices[int(random.integers(len(choices)))])
