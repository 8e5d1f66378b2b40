"""A comparison's table and verdict for the terminal, and as a piece of HTML for Jupyter."""

import textwrap

from jinja2 import Environment, PackageLoader, StrictUndefined

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import Verdict, verdict_of
from reports.costs.bill import DEVICES, Device
from reports.tables import Table, aligned
from reports.wording import decision
from reports.wording.decision import PROGRAM
from reports.wording.summary import summary_of
from silo_core.runtime.progress import printable


def text(comparison: Comparison, device: Device = DEVICES["phone"]) -> str:
    """Return the comparison's title, table, notes and verdict as plain text."""
    summary = summary_of(comparison, verdict := verdict_of(comparison))
    blocks = [[summary.title, summary.scope], aligned(summary.table.header, summary.table.rows), summary.notes]
    table = printable("\n\n".join("\n".join(lines) for lines in blocks if lines))
    return f"{table}\n\n{verdict_text(comparison, device, verdict)}".rstrip()


def table_text(table: Table) -> str:
    """Return a table and its caption as plain text."""
    lines = [*aligned(table.header, table.rows, table.text_columns), textwrap.fill(table.caption, 120)]
    return printable("\n".join(lines))


def verdict_text(comparison: Comparison, device: Device = DEVICES["phone"], verdict: Verdict | None = None) -> str:
    """Return the verdict as plain text, or "" if the run was not asked for a local and a federated method."""
    verdict = verdict or verdict_of(comparison)
    if not (verdict.decision or (verdict.obstacle and comparison.entries)):
        return ""
    lines = [f"{decision.headline(verdict)}."]
    for paragraph in decision.sentences(comparison, verdict, device, [str(run.folder) for run in comparison.runs]):
        # A command gets a line of its own, so that it can be copied.
        words, program, arguments = paragraph.partition(PROGRAM)
        lines.append(textwrap.fill(words, 120, break_on_hyphens=False))
        if program:
            lines.append(f"    {program}{arguments}")
    return printable("\n".join(lines))


def html(comparison: Comparison) -> str:
    """Return the verdict, the main table and its notes. They take the notebook's own style."""
    summary = summary_of(comparison, verdict := verdict_of(comparison)).without_ids()
    folders = [str(run.folder) for run in comparison.runs]
    jinja = Environment(loader=PackageLoader("reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return jinja.get_template("notebook.html").render(
        headline=decision.headline(verdict),
        reasons=decision.sentences(comparison, verdict, DEVICES["phone"], folders, comparison.pseudonyms),
        summary=summary,
    )
