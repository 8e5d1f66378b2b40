"""Assembles `report.html` from the verdict and the sections that `reports.sections.SECTIONS` lists."""

import pkgutil
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import verdict_of
from reports.costs.bill import DEVICES, Device
from reports.plots.plot import Plot, styled
from reports.render import table1
from reports.render.html import PagePart, write_page
from reports.sections import SECTIONS
from reports.sections.section import Report, Section, relative_path
from reports.tables import Table
from reports.wording import decision
from reports.wording.decision import PROGRAM
from reports.wording.summary import summarise

PAGE, FIGURES, TABLES = "report.html", "figures", "tables"


@dataclass(frozen=True)
class Lead:
    """The top of a study's page: its title, its question, a function that draws its figure, and its own tables."""

    title: str
    question: str
    plot: Callable[[], Plot]
    tables: Sequence[Table] = ()


def write_report(
    comparisons: Sequence[Comparison],
    page: Path,
    files: Path | None,
    *,
    device: Device = DEVICES["phone"],
    show_users: bool = False,
    lead: Lead | None = None,
    texts: Sequence[pd.DataFrame] = (),
    few_plots: bool = False,
) -> None:
    """Write one page for these comparisons. If `files` names a folder, write `figures/` and `tables/` in it.

    `texts` has `Report.texts` for each comparison, if the page is to list examples.
    """
    reports = [
        replace(_report(comparison, device, show_users, page), few_plots=few_plots) for comparison in comparisons
    ]
    if texts:
        # An example's id often holds its user's, and leads to the user in the data even if it does not.
        texts = texts if show_users else [own.assign(id="") for own in texts]
        reports = [replace(report, texts=own) for report, own in zip(reports, texts, strict=True)]
    with styled():
        parts = [_part(report) for report in reports]
        if len(parts) > 1:
            for index, title in enumerate(table1.titles(comparisons)):
                slug = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[:40]
                parts[index] = replace(parts[index], prefix=f"{index + 1}-{slug}-")
        if len(parts) > 1 or lead:
            parts.insert(0, _overview(reports, lead))
        write_page(page, parts, comparisons[0].demo, files / FIGURES if files else None)
    if files:
        for suffix in table1.SUFFIXES:
            table1.write(comparisons, files / TABLES / f"table1{suffix}")


def _report(comparison: Comparison, device: Device, show_users: bool, page: Path) -> Report:
    summary = summarise(comparison.results, comparison.seeds, comparison.title)
    user_names = comparison.users.index.to_series()
    if not (show_users or comparison.results.real_sites):
        user_names, summary = comparison.pseudonyms, summary.without_ids()
    return Report(comparison, verdict_of(comparison), summary, device, user_names, page)


def _part(report: Report) -> PagePart:
    title, scope = report.summary.title, report.summary.scope
    if not report.comparison.entries:
        return PagePart(title, scope, [Section("results", "Results", [report.summary.notes])], "No method finished")
    sections = [pkgutil.resolve_name(path)(report) for path in SECTIONS]
    folders = [relative_path(run.folder, report.page) for run in report.comparison.runs]
    reasons = decision.sentences(report.comparison, report.verdict, report.device, folders, report.user_names)
    # A page may be shared, so its commands name folders from the page's own.
    reasons = [reason.replace(f": {PROGRAM}", f". In this page's folder: {PROGRAM}") for reason in reasons]
    return PagePart(title, scope, sections, decision.headline(report.verdict), reasons, list(report.comparison.entries))


def _overview(reports: Sequence[Report], lead: Lead | None) -> PagePart:
    """Return the top of a page that shows a study or several tasks."""
    comparisons = [report.comparison for report in reports]
    sections = [Section("study-result", "Result", [lead.plot(), *lead.tables])] if lead else []
    if len(reports) > 1:
        if any(report.verdict.decision for report in reports):
            header = ["task", "verdict", "best local", "best federated", "gain from federating [95% CI]"]
            rows = list(map(_verdict_row, table1.titles(comparisons), reports))
            sections.append(Section("verdicts", "Verdicts", [Table(header, rows, 2)]))
        sections.append(Section("table1", "Every task and method", [table1.table(comparisons)]))
    title = lead.title if lead else f"{sum(len(comparison.runs) for comparison in comparisons)} runs"
    if comparisons[0].demo:
        title += " on synthetic demo data"
    return PagePart(title, lead.question if lead else "Each task's own report follows below.", sections)


def _verdict_row(task: str, report: Report) -> list[str]:
    headline = decision.headline(report.verdict).partition(":")[0]
    if report.verdict.decision is None:
        return [task, headline, "", "", ""]
    gap, units = report.verdict.decision.gap, report.comparison.units
    best = [
        f"{entry.name} {units.number(score)}" for entry, score in zip((gap.first, gap.second), gap.scores, strict=True)
    ]
    return [task, headline, *best[::-1], units.with_interval(gap.value, gap.interval, "+")]


def write_page_of(comparison: Comparison, folder: Path, few_plots: bool = False) -> Path:
    """Write the page, figures and tables of a run, or of its seeds, into their folder. Return the page's path."""
    write_report([comparison], folder / PAGE, folder, few_plots=few_plots)
    return folder / PAGE
