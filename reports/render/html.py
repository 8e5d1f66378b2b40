"""Writes sections as one self-contained HTML page."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from reports.plots.plot import KINDS, Plot, save
from reports.sections.section import ExampleList, Section, relative_path, unfolded
from reports.wording.decision import PROGRAM
from silo_core.runtime.progress import notice
from silo_core.storage.files import write_text

_PLOT_NAME = re.compile(r'<img id="([\w. -]+)"')


@dataclass(frozen=True)
class PagePart:
    """A part of a page: the report on one task, or the overview of several."""

    title: str
    scope: str
    sections: Sequence[Section | None]
    headline: str = ""
    reasons: Sequence[str] = ()
    names: Sequence[str] = ()
    """The methods' names, which are set in bold in the reasons."""
    prefix: str = ""
    """Put before the names of its anchors and figure files, to keep them apart from those of other parts."""
    has_texts: bool = False
    """Whether it shows users' texts. The page then says so at its top."""


def _pieces(text: str, names: Sequence[str]) -> list[str]:
    """Split a paragraph so that every second piece is a method's name."""
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.split(rf"(?<![\w-])({pattern})(?![\w-])", text) if names else [text]


def write_page(path: Path, parts: Sequence[PagePart], synthetic: bool, figures: Path | None) -> list[str]:
    """Write the page, and return the names of its plots. Call this inside `styled`.

    If `figures` names a folder, each plot's files are saved there, and the files of the plots that only the previous
    page at this path showed are removed. No other file is touched.
    """
    blocks = [(part, block) for part in parts for one in filter(None, part.sections) for block in unfolded(one.blocks)]
    plots = {id(one): save(one, figures, synthetic, part.prefix) for part, one in blocks if isinstance(one, Plot)}
    if missing := sorted(set("".join(saved.missing_letters for saved in plots.values()))):
        notice(
            f"No installed font has the letters {' '.join(missing[:10])}, so the PNG and PDF files in {figures} show "
            "boxes for them. The page and the CSV files have them. Install a font for that script, such as one of "
            "Noto's, delete Matplotlib's font cache, and write the report again."
        )
    jinja = Environment(loader=PackageLoader("reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    has_list = any(isinstance(block, ExampleList) for _, block in blocks)
    script = files("reports").joinpath("templates/examples.js").read_text("utf-8") if has_list else ""
    html = jinja.get_template("report.html").render(
        parts=parts,
        has_texts=has_list or any(part.has_texts for part in parts),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        pieces=_pieces,
        program=PROGRAM,
        synthetic=synthetic,
        figures=figures,
        file_kinds=KINDS,
        saved=lambda plot: plots[id(plot)],
        address=lambda file: quote(relative_path(file, path)),
        kind=lambda block: type(block).__name__,
    )
    names = [saved.name for saved in plots.values()]
    if figures and path.is_file():
        # The old page tells which files are Silobench's. A replaced method must not remain in a plot that is now gone.
        remove_plots(figures, set(_PLOT_NAME.findall(path.read_text("utf-8", "replace"))) - set(names))
    write_text(path, html)
    return names


def remove_plots(figures: Path, names: set[str]) -> None:
    """Delete the PDF, PNG and CSV files of the plots with these names."""
    for name in names:
        for kind in KINDS:
            (figures / f"{name}.{kind}").unlink(missing_ok=True)
