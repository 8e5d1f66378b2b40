"""Sections as one page that needs nothing beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from reports.plots.plot import KINDS, Plot, save
from reports.sections.section import Section
from silo_core.files import write_text


@dataclass(frozen=True)
class Part:
    """All about one task, or about all of them."""

    title: str
    scope: str
    sections: Sequence[Section | None]
    headline: str = ""
    reasons: Sequence[str] = field(default_factory=list)
    prefix: str = ""
    """Before the names of its anchors and files."""


def write_page(path: Path, parts: Sequence[Part], synthetic: bool, figures: Path | None) -> list[str]:
    """Call it inside `styled`. Returns the names of the plots."""
    plots = {
        id(block): (part.prefix + block.name, save(block, figures, synthetic, part.prefix))
        for part in parts
        for section in filter(None, part.sections)
        for block in section.blocks
        if isinstance(block, Plot)
    }
    environment = Environment(
        loader=PackageLoader("reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    html = environment.get_template("report.html").render(
        parts=parts, synthetic=synthetic, picture=lambda plot: plots[id(plot)], kind=lambda block: type(block).__name__
    )
    write_text(path, html)
    return [name for name, _ in plots.values()]


def remove_plots(figures: Path, names: set[str]) -> None:
    for name in names:
        for kind in KINDS:
            (figures / f"{name}.{kind}").unlink(missing_ok=True)
