"""Keep the findings of several audits of one run together, and show them in the run's report."""

from pathlib import Path
from typing import Any

from privacy_audit.results import Audit
from reports.store.audit import AUDIT, AUDIT_FOLDER, run_digest
from reports.store.run import Run, results_of
from silo_core.errors import InputError
from silo_core.storage import migrations
from silo_core.storage.stored import read_stored


def earlier_audit(run: Run, folder: Path, must_join: bool) -> Audit | None:
    """Return the audit of this run that the folder holds, if any. With `must_join`, refuse any other audit."""
    if not (folder / AUDIT).is_file():
        return None

    def upgrade(content: dict[str, Any], path: Path) -> dict[str, Any]:
        return migrations.audit(content, run_digest(run)) if is_in_run(run, folder) else content

    earlier = read_stored(folder / AUDIT, Audit, "Remove it, or give --out.", upgrade)
    is_of_this_run = earlier.run == run_digest(run)
    if must_join and not is_of_this_run:
        raise InputError(f"{folder} holds an audit that is not known to be of this run. Name a new folder with --out.")
    return earlier if is_of_this_run else None


def is_in_run(run: Run, folder: Path) -> bool:
    """Return whether this is the folder in which the run's report looks for an audit."""
    return folder.resolve() == (run.folder / AUDIT_FOLDER).resolve()


def joined(new: Audit, earlier: Audit | None, run: Run, keeps_examples: bool) -> Audit:
    """Return the new audit, with the earlier one's findings that it does not replace.

    Findings on updates and canaries are replaced method by method, and dropped once their result is. The audit of the
    saved models is replaced only as a whole, since its methods share one split of the data.
    Users' texts stay only with `keeps_examples`, and only in the new findings.
    """
    signatures = {result.name: result.signature for result in results_of(run).methods}
    for victim in new.victims:
        victim.signature = signatures[victim.name]
    earlier = earlier or Audit(dataset=new.dataset, demo=new.demo)
    audit = earlier if earlier.victims and not new.victims else new
    for victim in audit.victims:
        note = f"The audit of the saved model of {victim.name} may be of an earlier training. `audit RUN` renews it."
        if victim.signature != signatures.get(victim.name) and note not in audit.notes:
            audit.notes.append(note)
    updates = {name: one for name, one in earlier.updates.items() if one.signature == signatures.get(name)}
    canaries = {name: one for name, one in earlier.canaries.items() if one.signature == signatures.get(name)}
    for name, leaks in (updates | new.updates).items():
        if not (keeps_examples and name in new.updates):
            leaks.examples = []
    parts = {"run": run_digest(run), "updates": updates | new.updates, "canaries": canaries | new.canaries}
    return audit.model_copy(update=parts)


def rewrite_report(run: Run) -> Path:
    """Write the run's page again, and return its path."""
    from reports.analysis.comparison import Comparison
    from reports.render.page import PAGE, write_report

    write_report([Comparison([run])], run.folder / PAGE, run.folder)
    return run.folder / PAGE
