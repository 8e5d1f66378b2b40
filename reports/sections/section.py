"""What a section of a page is given, and the blocks that it is made of."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import Verdict
from reports.costs.bill import Device
from reports.plots.plot import Plot
from reports.tables import Table
from reports.wording.summary import Summary


@dataclass(frozen=True)
class Report:
    """Everything that a section is given about one task."""

    comparison: Comparison
    verdict: Verdict
    summary: Summary
    device: Device
    """The device on which costs are turned into time."""
    user_names: pd.Series
    """The name to show for each user id: a pseudonym, unless `--show-users` was given."""
    page: Path
    """The file that the page is written to. Links are relative to it."""
    texts: pd.DataFrame | None = None
    """With `--examples`, the columns `text` and `id` for each example. `id` is empty if ids are hidden."""
    few_plots: bool = False
    """Whether to leave out the plots of scores, as a tiny run of constant baselines does."""


@dataclass(frozen=True)
class Folded:
    """A table that is collapsed until the reader opens it."""

    title: str
    table: Table


@dataclass(frozen=True)
class Command:
    """A shell command, and the file that it reads, to which the page links."""

    text: str
    file: Path


@dataclass(frozen=True)
class ExampleList:
    """A list of examples that the reader can search. `templates/examples.js` says what `data` holds."""

    data: dict[str, object]


Block = str | list[str] | Table | Plot | Folded | Command | ExampleList
"""One piece of a section. A string becomes a paragraph, and a list of strings becomes notes in small print."""


@dataclass(frozen=True)
class Section:
    """A titled section of a page. `name` is its anchor, and blocks that are None or empty are left out."""

    name: str
    title: str
    blocks: list[Block | None]


def relative_path(file: Path, page: Path) -> str:
    """Return a file's path relative to the page's folder, so that the two can be moved together."""
    try:
        return Path(os.path.relpath(file, page.parent)).as_posix()
    except ValueError:  # on another of Windows' drives
        return file.absolute().as_posix()
