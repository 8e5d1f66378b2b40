"""Assembles `report.html` from the verdict and the sections that `reports.sections.SECTIONS` lists."""

import pkgutil
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import Verdict, verdict_of
from reports.costs.bill import DEVICES, Device
from reports.plots.plot import Plot, styled
from reports.render import table1
from reports.render.html import PagePart, write_page
from reports.sections import SECTIONS
from reports.sections.section import Report, Section, relative_path
from reports.store.run import pseudonyms
from reports.tables import Table
from reports.wording import decision
from reports.wording.decision import PROGRAM
from reports.wording.summary import summary_of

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
    exports = {title: files / TABLES / f"table1{suffix}" for suffix, title in table1.SUFFIXES.items()} if files else {}
    reports = []
    for comparison, own_texts in zip_longest(comparisons, texts):
        summary, user_names = summary_of(comparison, verdict := verdict_of(comparison)), _user_ids(comparison, verdict)
        if not (show_users or comparison.results.real_sites):
            user_names, summary = pseudonyms(comparison.runs[0].folder, user_names.index), summary.without_ids()
            # An example's id often holds its user's, and leads to the user in the data even if it does not.
            own_texts = None if own_texts is None else own_texts.assign(id="")
        folders = [relative_path(run.folder, page) for run in comparison.runs]
        words = decision.words(comparison, verdict, device, folders, user_names)
        facts = comparison, verdict, words, summary, device, user_names
        reports.append(Report(*facts, page, exports, own_texts, few_plots))
    with styled():
        parts = [_part(report) for report in reports]
        if len(parts) > 1:
            for index, title in enumerate(table1.titles(comparisons)):
                slug = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[:40]
                parts[index] = replace(parts[index], prefix=f"{index + 1}-{slug}-")
        if len(parts) > 1 or lead:
            parts.insert(0, _overview(reports, lead))
        write_page(page, parts, comparisons[0].demo, files / FIGURES if files else None)
    for path in exports.values():
        table1.write(comparisons, path, [report.verdict for report in reports])


def _user_ids(comparison: Comparison, verdict: Verdict) -> pd.Series:
    return comparison.users.index.union(verdict.scored.users.index).to_series()


def _part(report: Report) -> PagePart:
    title, scope = report.summary.title, report.summary.scope
    if not report.comparison.entries:
        return PagePart(title, scope, [Section("results", "Results", [report.summary.notes])], "No method finished")
    sections = [pkgutil.resolve_name(path)(report) for path in SECTIONS]
    # A page may be shared, so its commands name folders from the page's own.
    reasons = [*report.words.choice, *report.words.next_step]
    reasons = [reason.replace(f": {PROGRAM}", f" (in this page's folder): {PROGRAM}") for reason in reasons]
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
        scored = table1.as_scored(comparisons, [report.verdict for report in reports])
        sections.append(Section("table1", "Every task and method", [table1.table(scored)]))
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
