"""Write an audit as text for the terminal, and as a folder with `audit.json`, a page and its figures.

The page also quotes figures from He et al. (2022), Tables 1 to 3, in percent. None of those was measured here.
"""

import textwrap
from pathlib import Path

from privacy_audit.options import MEMBERSHIP_OPTIONS
from privacy_audit.report import findings, plots
from privacy_audit.results import Audit
from reports.plots.plot import styled
from reports.render.html import PagePart, remove_plots, write_page
from reports.render.page import FIGURES, PAGE
from reports.sections.leaks import updates_blocks
from reports.sections.section import Folded, Links, Section
from reports.store import run_folder
from reports.store.audit import AUDIT
from reports.store.results import Results
from reports.store.run import RESULTS
from reports.tables import Table, aligned
from reports.wording import leaks
from silo_core.runtime.progress import printable
from silo_core.storage.files import private_folder, write_text

_SOURCE = 'He, Chen, Lyu and Xu, "Extracted BERT Model Leaks More Information than You Think!" (2022)'
_COLUMNS = {"ag-news": 0, "blog": 1, "trustpilot": 2}
_FIGURES = {
    "victim's accuracy": (79.99, 97.07, 85.53),
    "same-domain copy's accuracy": (80.10, 95.64, 86.53),
    "accuracy of a copy from reviews x1": (69.94, 88.16, 85.15),
    "accuracy of a copy from news x1": (71.95, 83.13, 84.15),
    "privacy against the majority guess": (49.94, 49.57, 38.15),
    "privacy against plain BERT": (69.39, 44.03, 49.38),
    "privacy against the same-domain copy": (15.68, 34.41, 36.19),
    "privacy against a copy from reviews x1": (17.93, 34.34, 35.97),
    "privacy against a copy from news x1": (15.76, 33.88, 36.92),
}
_LIMITS = [
    "Intervals resample authors. They do not cover the seed of the training, and each holds for one figure. The "
    "headline uses wider ones, which hold for all copies at once, and for all membership attacks at once.",
    "These attacks give lower bounds. Finding no leak does not prove that there is none.",
]


def _quoted_table(dataset: str) -> Table | None:
    """Return the paper's figures for a data set, or None if the paper did not use it."""
    if dataset not in _COLUMNS:
        return None
    rows = [[name, f"{values[_COLUMNS[dataset]]:.2f}"] for name, values in _FIGURES.items()]
    caption = f"Quoted from {_SOURCE}, for BERT-base on their split. They were not measured here."
    return Table(["figure", "quoted %"], rows, caption=caption)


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
    is_in_run = results and (folder.parent / RESULTS).is_file()
    run_page = Links("The verdict is in", {"the run's report": folder.parent / PAGE}) if is_in_run else None
    with styled():
        sections = [
            Section("prevention", "What would prevent it", [*findings.prevention(audit), run_page]),
            Section("updates", "What the server learns", updates_blocks(audit.updates, results) if results else []),
            Section("recovered", "Recovered texts", [findings.recovered(audit)]),
            Section("canaries", "Measured ε", [leaks.canaries_table(audit.canaries)]),
            Section("victims", "Accuracy beside leakage", [findings.victims(audit), audit.notes + limits]),
            Section("membership", "Membership inference", [findings.membership_table(audit)]),
            Section("extraction", "Extraction", [findings.copies(audit)]),
            Section("attributes", "Attribute inference", [plots.privacy(audit), findings.controls(audit)]),
            Section("defences", "Defences", [findings.defences(audit), plots.trade_off(audit)]),
            Section("analyses", "Analyses", [findings.overlaps(audit), plots.sharpness(audit), plots.skew(audit)]),
            Section("quoted", "The paper's figures, quoted", [_quoted_table(audit.dataset)]),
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
    builders = (findings.victims, findings.membership_table, findings.copies, findings.defences, findings.recovered)
    for table in filter(
        None, [of_updates, leaks.canaries_table(audit.canaries), *(build(audit) for build in builders)]
    ):
        lines += ["", *aligned(table.header, table.rows, table.text_columns)]
    paragraphs = [f"{findings.headline(audit)}.", *findings.sentences(audit), *findings.prevention(audit)]
    paragraphs += audit.notes
    paragraphs += leaks.updates_notes(audit.updates, results) if results else []
    lines += ["", *(textwrap.fill(paragraph, 120, break_on_hyphens=False) for paragraph in paragraphs)]
    return printable("\n".join(lines))
