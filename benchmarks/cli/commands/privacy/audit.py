"""Measure what leaks: from a model trained on a data set, from the models of a run, or from its updates."""

import re
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import Parser, add_flags, given
from leaf_data.options import DataOptions
from privacy_audit.options import AuditOptions
from silo_core.errors import InputError

_DATA_FLAGS = ["data", "split_seed", "attributes", "user_column", "text_column", "label_column", "encoding"]


def declare(parser: Parser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    add("subject", metavar="DATASET|RUN", help="What to audit: ag-news, blog, trustpilot, your table, or a run folder.")
    add("--out", metavar="DIR", help="Output folder: new, or an old audit's. Default: RUN/audit or runs/audit-NAME.")
    add("--methods", metavar="A,B", help="For a run: the methods to audit. Default: all that saved a model.")
    add("--updates", action="store_true", help="For a run: train again, and measure what the server learns.")
    add("--canaries", action="store_true", help="For a run with DP: train again, and measure a lower bound on ε.")
    add("--examples", action="store_true", help="With --updates: show and store some users' recovered texts.")
    add("--trust-code", action="store_true", help="For a run: import the user-defined code that it names.")
    add("--offline", action="store_true", help="Download no data and no models.")
    add_flags(parser, "audit options", AuditOptions)
    add_flags(parser, "data options", DataOptions, only=_DATA_FLAGS)


def main(arguments: Namespace) -> int:
    """Run the audit, write its report and print its tables. Return the exit status."""
    options = AuditOptions.with_preset(given(arguments, AuditOptions))
    data_flags = given(arguments, DataOptions)
    data = DataOptions.parse(data_flags, "the data")

    from benchmarks.audit import dataset_audit
    from privacy_audit.report import page
    from reports.store.run import RESULTS

    folder = Path(arguments.subject).expanduser()
    is_run = arguments.subject not in dataset_audit.DATASETS and (folder / RESULTS).is_file()
    if is_run and (unused := data_flags.keys() - {"data", "attributes"}):
        raise InputError(f"--{min(unused).replace('_', '-')} has no use in the audit of a run. Leave it out.")
    if not is_run and (for_runs := [flag for flag in ("methods", "updates", "canaries") if getattr(arguments, flag)]):
        raise InputError(f"--{for_runs[0]} has no use in the audit of a data set. Name a run folder, or leave it out.")
    if arguments.examples and not arguments.updates:
        raise InputError("--examples shows what --updates recovers. Give both, or neither.")
    default = folder / "audit" if is_run else Path("runs") / f"audit-{re.sub(r'[^A-Za-z0-9]+', '-', folder.name)[:40]}"
    out = default if arguments.out is None else Path(arguments.out).expanduser()
    page.check_folder(out)
    if is_run:
        _audit_run(arguments, folder, out, data, options)
    else:
        audit = dataset_audit.of_dataset(arguments.subject, data, options, offline=arguments.offline)
        page.write(audit, out)
        print(f"{page.text(audit)}\n\nReport: {out / page.PAGE}")
    return 0


def _audit_run(arguments: Namespace, folder: Path, out: Path, data: DataOptions, options: AuditOptions) -> None:
    from benchmarks.audit import run_audit
    from privacy_audit.report import page
    from reports.analysis.comparison import Comparison
    from reports.render.page import write_page_of
    from reports.store.run import StoredRun, results_of

    methods = [name.strip() for name in arguments.methods.split(",")] if arguments.methods else None
    flags = {name: getattr(arguments, name) for name in ("updates", "canaries", "offline", "trust_code")}
    run, request = StoredRun(folder), run_audit.AuditRequest(methods=methods, **flags)
    run_audit.earlier_audit(run, out, request.is_of_training)  # whatever it refuses is refused before the long work
    audit = run_audit.of_run(run, data, options, request)
    audit = run_audit.joined(audit, run_audit.earlier_audit(run, out, request.is_of_training), run, arguments.examples)
    page.write(audit, out, results_of(run))
    print(f"{page.text(audit, results_of(run))}\n")
    if run_audit.is_in_run(run, out):
        print(
            f"The run's report has the figures of its current results: {write_page_of(Comparison([run]), run.folder)}"
        )
    print(f"Report: {out / page.PAGE}" + (" (it and audit.json contain users' texts)" if audit.has_texts else ""))
