"""Write an audit as text for the terminal, and as a folder with `audit.json`, a page and its figures."""

import textwrap
from pathlib import Path

from privacy_audit.options import MEMBERSHIP_OPTIONS
from privacy_audit.report import findings, membership_findings, plots, quoted
from privacy_audit.results import Audit
from reports.plots.plot import styled
from reports.render.html import PagePart, remove_plots, write_page
from reports.render.page import FIGURES, PAGE
from reports.render.terminal import aligned
from reports.sections.leaks import updates_blocks
from reports.sections.section import Folded, Section
from reports.store import run_folder
from reports.store.audit import AUDIT
from reports.store.results import Results
from reports.tables import Table
from reports.wording import leaks
from silo_core.runtime.progress import printable
from silo_core.storage.files import private_folder, write_text

_LIMITS = [
    "Intervals resample authors. They do not cover the seed of the training, and each holds for one figure. The "
    "headline uses wider ones, which hold for all copies at once, and for all membership attacks at once.",
    "These attacks give lower bounds. Finding no leak does not prove that there is none.",
]


def check_folder(folder: Path) -> None:
    """Raise `InputError` unless the folder is new or holds an earlier audit."""
    run_folder.check_parent(folder, lambda name: name == AUDIT)


def write(audit: Audit, folder: Path, results: Results | None = None) -> None:
    """Write `audit.json`, the page and its figures into the folder. `results` are those of the audited run."""
    private_folder(folder)
    write_text(folder / AUDIT, audit.model_dump_json(indent=1) + "\n")
    used = {name: value for name, value in audit.settings.items() if audit.copies or name in MEMBERSHIP_OPTIONS}
    settings = [[name, str(value)] for name, value in used.items() if value not in (None, [])]
    limits = _LIMITS if audit.victims else []
    with styled():
        sections = [
            Section("updates", "What the server learns", updates_blocks(audit.updates, results) if results else []),
            Section("recovered", "Recovered texts", [findings.recovered(audit)]),
            Section("canaries", "Measured ε", [leaks.canaries_table(audit.canaries)]),
            Section("victims", "Accuracy beside leakage", [findings.victims(audit), audit.notes + limits]),
            Section("membership", "Membership inference", [membership_findings.table(audit)]),
            Section("extraction", "Extraction", [findings.copies(audit)]),
            Section("attributes", "Attribute inference", [plots.privacy(audit), findings.controls(audit)]),
            Section("defences", "Defences", [findings.defences(audit), plots.trade_off(audit)]),
            Section("analyses", "Analyses", [findings.overlaps(audit), plots.sharpness(audit), plots.skew(audit)]),
            Section("quoted", "The paper's figures, quoted", [quoted.table(audit.dataset)]),
            Section("settings", "Settings", [Folded("Options", Table(["option", "value"], settings, 2))]),
        ]
        filled = [section for section in sections if any(section.blocks)]
        title, scope = findings.title(audit), findings.scope(audit)
        part = PagePart(
            title, scope, filled, findings.headline(audit), findings.sentences(audit), has_texts=audit.has_texts
        )
        drawn = write_page(folder / PAGE, [part], audit.demo, folder / FIGURES)
    remove_plots(folder / FIGURES, plots.NAMES - set(drawn))


def text(audit: Audit, results: Results | None = None) -> str:
    """Return the audit's main tables and findings as plain text."""
    lines = [findings.title(audit), findings.scope(audit)]
    of_updates = leaks.updates_table(audit.updates, results) if results else None
    builders = (findings.victims, membership_findings.table, findings.copies, findings.defences, findings.recovered)
    for table in filter(
        None, [of_updates, leaks.canaries_table(audit.canaries), *(build(audit) for build in builders)]
    ):
        lines += ["", *aligned(table.header, table.rows, table.text_columns)]
    paragraphs = [f"{findings.headline(audit)}.", *findings.sentences(audit), *audit.notes]
    paragraphs += leaks.updates_notes(audit.updates, results) if results else []
    lines += ["", *(textwrap.fill(paragraph, 120, break_on_hyphens=False) for paragraph in paragraphs)]
    return printable("\n".join(lines))
