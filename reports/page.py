"""`report.html`: one page that needs nothing beside it."""

import warnings
from pathlib import Path

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from reports.plots import curves, violins
from reports.plots.plot import STYLE, save
from reports.run import Run, results_of
from reports.summary import summarise
from silo_core.files import write_text
from silo_core.privacy import MEANINGS

PAGE, FIGURES = "report.html", "figures"


def write_report(run: Run, page: Path | None = None) -> Path:
    """Write the run folder's page and figures, or with `page` only that file."""
    results = results_of(run)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        plots = [violins.by_user(run), curves.learning(results)] if results.methods else []
        figures = None if page else run.folder / FIGURES
        # A replaced or failed method must not live on in a plot that is no longer drawn.
        for name in {"users", "learning"} - {plot.name for plot in plots if plot} if figures else ():
            for kind in ("pdf", "png", "csv"):
                (run.folder / FIGURES / f"{name}.{kind}").unlink(missing_ok=True)
        pictures = [(plot, save(plot, figures, results.data.demo)) for plot in plots if plot]
    levels = {method.privacy for method in results.methods}
    environment = Environment(loader=PackageLoader("reports"), autoescape=True, undefined=StrictUndefined)
    html = environment.get_template("report.html").render(
        results=results,
        summary=summarise(results),
        pictures=pictures,
        meanings={level: meaning for level, meaning in MEANINGS.items() if level in levels},
    )
    write_text(page := page or run.folder / PAGE, html)
    return page
