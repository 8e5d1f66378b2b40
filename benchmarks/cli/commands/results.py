"""The commands that use a finished run (`report`, `check`, `predict` and `export`), and `costs`."""

import io
import json
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks import catalog
from benchmarks.cli.parsing import NO_CACHE, REPEATABLE, Flags, command, given, show, switch, value
from leaf_data.options import DataOptions
from reports.costs.scenario import Scenario
from silo_core.errors import InputError, MethodError, first_line, unknown
from silo_core.runtime.progress import notice, printable

_DEVICE_HELP = "The user's device, whose speeds turn bytes and FLOPs into time. Default: phone."
_USERS_DEVICE = value("--device", "phone|laptop|FILE.toml", _DEVICE_HELP, default="phone")
_SAVED_METHOD = (
    value("folder", "FOLDER", "A saved method, RUN/models/METHOD, or a run folder for its winner."),
    switch("--offline", "Download nothing."),
    switch("--trust-code", "Allow importing the user's own code that the saved method names."),
)
_SUFFIXES = (".csv", ".jsonl", ".parquet")
_MARKS_OF_OUR_FILES = (b'content="Silobench"', b"Measured with Silobench", b"task,method,model,metric,")
"""Each file that `report` writes holds one of these. Any other file is not overwritten."""


@command(
    value("runs", "RUN", "Run folders to report on, or a folder that holds them.", nargs="+"),
    value("--out", "FILE.html", "File for the page. A .md, .tex or .csv file gets only the table."),
    value("--baseline", "METHOD", "Method that the others are compared with. Default: fedavg, if it ran."),
    value("--add", "NAME=FILE", "Also score a file of predictions. Repeatable.", **REPEATABLE),
    switch("--show-users", "Show users' ids in place of pseudonyms, and examples' ids."),
    switch("--examples", "List the examples on which methods disagree, with users' texts."),
    value("--data", "PATH", "With --examples, where the run's data is now, if it has moved."),
    _USERS_DEVICE,
)
def report(arguments: Namespace) -> None:
    """Print the table of one or more runs and write their page."""
    from benchmarks.results.run import RunData
    from reports.analysis import outside
    from reports.analysis.comparison import Comparison, groups
    from reports.costs.bill import device_named
    from reports.render import plain, table1
    from reports.render.page import PAGE, write_report
    from reports.store.run import RESULTS, results_of, runs_in

    device, folders = device_named(arguments.device), [Path(name).expanduser() for name in arguments.runs]
    runs, page = runs_in(*folders), Path(arguments.out or PAGE).expanduser()
    is_table = page.suffix.lower() in table1.SUFFIXES
    files = page.with_name(f"{page.stem}-files") if len(runs) > 1 and not is_table else None
    if arguments.out is None and len(folders) == 1 and (folders[0] / RESULTS).exists():
        page, files = folders[0] / PAGE, folders[0]
    elif not is_table and page.suffix.lower() not in {".html", ".htm"}:
        raise InputError(f"--out {page} must name an .html file, or for the table alone {', '.join(table1.SUFFIXES)}.")
    elif page.is_file() and (old := page.read_bytes().strip()) and not any(mark in old for mark in _MARKS_OF_OUR_FILES):
        raise InputError(f"{page} already exists, and Silobench did not write it. Name another file with --out.")
    if arguments.examples and is_table:
        raise InputError("--examples adds to a page. Name an .html file with --out.")
    if arguments.data and not arguments.examples:
        raise InputError("--data is only for --examples. A report needs nothing but the run folder.")
    tasks, baseline = groups(runs), arguments.baseline
    if arguments.add and len(tasks) > 1:
        raise InputError("--add needs runs that were scored on the same examples. Name fewer runs.")
    added = [outside.read(assignment, runs) for assignment in arguments.add]
    added_names = {trial.result.name for trial in added}
    known = [added_names | {method.name for run in task for method in results_of(run).methods} for task in tasks]
    if baseline is not None and not any(baseline in names for names in known):
        raise unknown("baseline", baseline, sorted(set().union(*known)))
    baselines = [baseline if baseline in names else None for names in known]
    comparisons = [Comparison(task, name, added) for task, name in zip(tasks, baselines, strict=True)]
    if is_table:
        table1.write(comparisons, page)
    else:
        texts = [RunData(task, arguments.data).texts() for task in tasks] if arguments.examples else []
        write_report(comparisons, page, files, device=device, show_users=arguments.show_users, texts=texts)
    show(*(f"{plain.text(comparison, device)}\n" for comparison in comparisons))
    show(f"Report: {page}" + (" (it contains users' texts)" if arguments.examples else ""))
    if files:
        show(f"Figures, and the table as Markdown, LaTeX and CSV: {files}")


@command(
    value("run", "RUN", "The run folder to check."),
    value("--against", "FILE.json", "JSON file with the expected table.", required=True),
    switch("--update", "Write the run's table to the --against file first."),
)
def check(arguments: Namespace) -> int:
    """Compare a run's accuracy table with an expected one."""
    from reports.analysis import regression
    from reports.store.run import StoredRun
    from reports.tables import markdown

    def declared_defaults(method: str) -> dict[str, Any]:
        fields = catalog.methods()[method].options.model_fields if method in catalog.methods() else {}
        return {name: field.default for name, field in fields.items()}

    run, path = StoredRun(arguments.run), Path(arguments.against).expanduser()
    if arguments.update:
        regression.update(run, path)
    table, as_expected = regression.compare(run, path, declared_defaults)
    print(markdown(table), end="")
    return 0 if as_expected else 1


@command(
    *_SAVED_METHOD,
    value("file", "FILE", "A table with the inputs, and with their users if there is a history."),
    value("--history", "FILE", "A table with each user's own labelled examples."),
    value("--out", "FILE", f"A new {', '.join(_SUFFIXES)} file for the table. Default: print it as CSV."),
    NO_CACHE,
    Flags("data options", DataOptions, ["user_column", "text_column", "label_column", "context_column", "encoding"]),
)
def predict(arguments: Namespace) -> None:
    """Predict for each row of a file with a method that a run saved, and write the rows with their predictions."""
    from benchmarks.results import file_predictions
    from benchmarks.results.model import Model
    from benchmarks.results.run import saved_method
    from leaf_data.datasets.sources import existing
    from reports.units import counted

    file, history = existing(arguments.file), existing(arguments.history) if arguments.history else None
    inputs = [file, history] if history else [file]
    out, suffix = Path(arguments.out).expanduser().resolve() if arguments.out else None, ".csv"
    if out:
        if (suffix := Path(arguments.out).suffix.lower()) not in _SUFFIXES:
            raise InputError(f"--out {arguments.out} must end with {' or '.join(_SUFFIXES)}.")
        file_predictions.check_replaceable(out, inputs)
    folder = saved_method(existing(arguments.folder))
    model = Model(folder, offline=arguments.offline, trust_code=arguments.trust_code, use_cache=not arguments.no_cache)
    made = file_predictions.predictions(model, file, history, given(arguments, DataOptions))
    content = {".csv": made.as_csv, ".jsonl": made.as_json_lines, ".parquet": made.as_parquet}[suffix]()
    if out:
        file_predictions.check_replaceable(out, inputs)  # again, since predicting can take long
        file_predictions.write(content, out)
        notice(f"Wrote {counted(len(made.table.rows), 'row')} with predictions to {arguments.out}.")
    elif sys.stdout.isatty():
        sys.stdout.write(printable(content.decode()))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding and line ends would change cells
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        sys.stdout.write(content.decode())


@command(*_SAVED_METHOD, value("--out", "DIR", "A new folder for the files.", required=True))
def export(arguments: Namespace) -> None:
    """Write a saved method as files for an app: an ONNX graph, plain data, a JavaScript module and a page to try it."""
    from benchmarks.export.folder import export
    from benchmarks.results.run import saved_method
    from leaf_data.datasets.sources import existing

    out = Path(arguments.out).expanduser().resolve()
    export(saved_method(existing(arguments.folder)), out, offline=arguments.offline, trust_code=arguments.trust_code)
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    show(f"Wrote {size / 1e6:,.1f} MB to {out}. To try it, run this and open http://127.0.0.1:8000/ in a browser:")
    show(f"    python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(out))}")


@command(
    switch("--json", "Print the costs as JSON in place of a table."),
    switch("--offline", "Read models' configurations only from the cache."),
    _USERS_DEVICE,
    Flags("the scenario", Scenario),
)
def costs(arguments: Namespace) -> None:
    """Calculate what in-context and federated learning cost a user, without running them.

    Default: the paper's Table 3.
    """
    from foundation_models.architectures import shape_of
    from foundation_models.hub import obtain_config
    from reports.costs import formulas
    from reports.costs.bill import BreakEven, device_named
    from reports.tables import aligned
    from silo_core.outcome import Shape

    def shape(side: str) -> Shape | None:
        if (model := named.get(f"{side}_model")) is None:
            return None
        if f"{side}_parameters" in named:
            raise InputError(f"Give --{side}-model or --{side}-parameters, not both.")
        try:
            return shape_of(obtain_config(model, offline=arguments.offline), generates=None)
        except Exception as error:  # transformers has many ways to refuse a configuration
            reason = error if isinstance(error, MethodError) else f"{model} is no transformer ({first_line(error)})"
            raise InputError(f"Cannot size the model: {reason}. Give --{side}-parameters.") from error

    named = given(arguments, Scenario)
    scenario, device = Scenario.parse(named, "costs"), device_named(arguments.device)
    icl, fl = formulas.bills(scenario, shape("icl"), shape("fl"))
    if arguments.json:
        settings = scenario.model_dump(exclude={"icl_parameters", "fl_parameters"})
        return print(json.dumps(formulas.as_json(icl, fl, device) | {"scenario": settings}, indent=1))
    table = formulas.as_table(icl, fl, device)
    show(
        *aligned(table.header, table.rows, 1),
        f"\nOn the {device.describe()}. Times are lower bounds: peak speeds, and no latency.",
        f"FL: {scenario.rounds:,} rounds, and {scenario.steps:,} steps in all of {scenario.batch_size:,} examples with "
        f"{scenario.fl_tokens:,} tokens. ICL: {scenario.icl_tokens:,} tokens. Weights have {scenario.bits} bits.",
        *BreakEven.between(icl, fl, device).sentences("ICL", "FL"),
    )
    if not named:
        show("These are the settings of the paper's Table 3. Its 40 GB for FL are the traffic each way.")
