"""What a section of a page is given, and the blocks that it is made of."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import Verdict
from reports.costs.bill import Device
from reports.plots.plot import Plot
from reports.tables import Table
from reports.wording.decision import Words, folder_argument
from reports.wording.summary import Summary


@dataclass(frozen=True)
class Report:
    """Everything that a section is given about one task."""

    comparison: Comparison
    """The whole run. Scores are to be taken from `verdict.scored`, which has the examples that decided."""
    verdict: Verdict
    words: Words
    summary: Summary
    device: Device
    """The device on which costs are turned into time."""
    user_names: pd.Series
    """The name to show for each user id: a pseudonym, unless `--show-users` was given."""
    page: Path
    """The file that the page is written to. Links are relative to it."""
    table_files: Mapping[str, Path]
    """The files with the table of every method, by the name of their format."""
    texts: pd.DataFrame | None = None
    """With `--examples`, the columns `text` and `id` for each example. `id` is empty if ids are hidden."""
    few_plots: bool = False
    """Whether to leave out the plots of scores, as a tiny run of constant baselines does."""

    @property
    def folders(self) -> list[str]:
        """The run folders, as a command in the page's own folder names them."""
        return [folder_argument(relative_path(run.folder, self.page)) for run in self.comparison.runs]


class Folded:
    """Blocks that are collapsed until the reader opens them. It is left out if all are."""

    def __init__(self, title: str, *blocks: "Block | None") -> None:
        self.title, self.blocks = title, list(filter(None, blocks))

    def __bool__(self) -> bool:
        return bool(self.blocks)


@dataclass(frozen=True)
class Links:
    """A few words, and links to files, each under its title."""

    text: str
    files: Mapping[str, Path]


@dataclass(frozen=True)
class ExampleList:
    """A list of examples that the reader can search. `templates/examples.js` says what `data` holds."""

    data: dict[str, object]


Block = str | list[str] | Table | Plot | Folded | Links | ExampleList
"""One piece of a section. A string becomes a paragraph, and a list of strings becomes notes in small print.

If a paragraph ends in a command of Silobench, that gets a line of its own.
"""


@dataclass(frozen=True)
class Section:
    """A titled section of a page. `name` is its anchor, and blocks that are None or empty are left out."""

    name: str
    title: str
    blocks: list[Block | None]


def unfolded(blocks: Iterable[Block | None]) -> Iterator[Block | None]:
    """Yield these blocks, and in place of a folded one those that it holds."""
    for block in blocks:
        yield from unfolded(block.blocks) if isinstance(block, Folded) else [block]


def relative_path(file: Path, page: Path) -> str:
    """Return a file's path relative to the page's folder, so that the two can be moved together."""
    try:
        return Path(os.path.relpath(file, page.parent)).as_posix()
    except ValueError:  # on another of Windows' drives
        return file.absolute().as_posix()
