"""The command `audit`."""

import re
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import OFFLINE, Flags, command, given, show, switch, value
from leaf_data.options import DataOptions
from privacy_audit.options import AuditOptions
from silo_core.errors import InputError

_DATA_FLAGS = ["data", "split_seed", "attributes", "user_column", "text_column", "label_column", "encoding"]


@command(
    value("subject", "DATASET|RUN", "What to audit: ag-news, blog, trustpilot, your table, or a run folder."),
    value("--out", "DIR", "Output folder: new, or an old audit's. Default: RUN/audit or runs/audit-NAME."),
    value("--methods", "A,B", "For a run: the methods to audit. Default: all that saved a model."),
    switch("--updates", "For a run: train again, and measure what the server learns."),
    switch("--canaries", "For a run with DP: train again, and measure a lower bound on ε."),
    switch("--examples", "With --updates: show and store some users' recovered texts."),
    switch("--trust-code", "For a run: import the user-defined code that it names."),
    OFFLINE,
    Flags("audit options", AuditOptions),
    Flags("data options", DataOptions, _DATA_FLAGS),
)
def audit(arguments: Namespace) -> None:
    """Measure what leaks: from a model trained on a data set, from the models of a run, or from its updates."""
    options, data_flags = AuditOptions.with_preset(given(arguments, AuditOptions)), given(arguments, DataOptions)
    data, folder = DataOptions.parse(data_flags, "the data"), Path(arguments.subject).expanduser()

    from benchmarks.audit import DATASETS, AuditRequest, is_in_run, of_dataset, of_run
    from privacy_audit.report import page
    from reports.analysis.comparison import Comparison
    from reports.render.page import write_page_of
    from reports.store.run import RESULTS, StoredRun, results_of

    is_run = arguments.subject not in DATASETS and (folder / RESULTS).is_file()
    if is_run and (unused := data_flags.keys() - {"data", "attributes"}):
        raise InputError(f"--{min(unused).replace('_', '-')} has no use in the audit of a run. Leave it out.")
    if not is_run and (for_runs := [flag for flag in ("methods", "updates", "canaries") if getattr(arguments, flag)]):
        raise InputError(f"--{for_runs[0]} has no use in the audit of a data set. Name a run folder, or leave it out.")
    if arguments.examples and not arguments.updates:
        raise InputError("--examples shows what --updates recovers. Give both, or neither.")
    default = folder / "audit" if is_run else Path("runs") / f"audit-{re.sub(r'[^A-Za-z0-9]+', '-', folder.name)[:40]}"
    page.check_folder(out := default if arguments.out is None else Path(arguments.out).expanduser())
    if not is_run:
        page.write(found := of_dataset(arguments.subject, data, options, offline=arguments.offline), out)
        return print(f"{page.text(found)}\n\nReport: {out / page.PAGE}")
    methods = [name.strip() for name in arguments.methods.split(",")] if arguments.methods else None
    flags = {name: getattr(arguments, name) for name in ("updates", "canaries", "examples", "offline", "trust_code")}
    found = of_run(run := StoredRun(folder), data, options, AuditRequest(methods, out, **flags))
    page.write(found, out, results_of(run))
    print(f"{page.text(found, results_of(run))}\n")
    if is_in_run(run, out):
        show(f"The run's report has the figures of its current results: {write_page_of(Comparison([run]), folder)}")
    show(f"Report: {out / page.PAGE}" + (" (it and audit.json contain users' texts)" if found.has_texts else ""))
