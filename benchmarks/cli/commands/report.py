"""Print the table of one or more runs and write their page."""

from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import Parser, add_device
from silo_core.errors import InputError, unknown
from silo_core.runtime.progress import printable

_MARKS_OF_OUR_FILES = (b'content="Silobench"', b"Measured with Silobench", b"task,method,model,metric,")
"""Each file that `report` writes holds one of these. Any other file is not overwritten."""


def declare(parser: Parser) -> None:
    """Add the arguments of `report`."""
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="Run folders to report on, or a folder that holds them.")
    add("--out", metavar="FILE.html", help="File for the page. A .md, .tex or .csv file gets only the table.")
    add("--baseline", metavar="METHOD", help="Method that the others are compared with. Default: fedavg, if it ran.")
    add("--add", action="append", default=[], metavar="NAME=FILE", help="Also score a file of predictions. Repeatable.")
    add("--show-users", action="store_true", help="Show users' ids in place of pseudonyms, and examples' ids.")
    add("--examples", action="store_true", help="List the examples on which methods disagree, with users' texts.")
    add("--data", metavar="PATH", help="With --examples, where the run's data is now, if it has moved.")
    add_device(parser)


def main(arguments: Namespace) -> int:
    """Write the page or table, print the results, and return the exit status."""
    from benchmarks.results.run import RunData
    from reports.analysis import outside
    from reports.analysis.comparison import Comparison, groups
    from reports.costs.bill import device_named
    from reports.render import plain, table1
    from reports.render.page import write_report
    from reports.store.run import results_of, runs_in

    device = device_named(arguments.device)
    folders = [Path(name).expanduser() for name in arguments.runs]
    runs = runs_in(*folders)
    page, files = _places(arguments, folders, len(runs))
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
    if arguments.examples and page.suffix.lower() in table1.SUFFIXES:
        raise InputError("--examples adds to a page. Name an .html file with --out.")
    if arguments.data and not arguments.examples:
        raise InputError("--data is only for --examples. A report needs nothing but the run folder.")
    if page.suffix.lower() in table1.SUFFIXES:
        table1.write(comparisons, page)
    else:
        texts = [RunData(task, arguments.data).texts() for task in tasks] if arguments.examples else []
        write_report(comparisons, page, files, device=device, show_users=arguments.show_users, texts=texts)
    print("\n\n".join(plain.text(comparison, device) for comparison in comparisons))
    print(printable(f"\nReport: {page}" + (" (it contains users' texts)" if arguments.examples else "")))
    if files:
        print(printable(f"Figures, and the table as Markdown, LaTeX and CSV: {files}"))
    return 0


def _places(arguments: Namespace, folders: list[Path], runs: int) -> tuple[Path, Path | None]:
    """Return the path of the page, and the folder for its figures and tables if it gets one."""
    from reports.render.page import PAGE
    from reports.render.table1 import SUFFIXES
    from reports.store.run import RESULTS

    if arguments.out is None and len(folders) == 1 and (folders[0] / RESULTS).exists():
        return folders[0] / PAGE, folders[0]
    page = Path(arguments.out or PAGE).expanduser()
    if page.suffix.lower() not in {".html", ".htm", *SUFFIXES}:
        raise InputError(f"--out {page} must name an .html file, or for the table alone {', '.join(SUFFIXES)}.")
    content = page.read_bytes() if page.is_file() else b""
    if content.strip() and not any(mark in content for mark in _MARKS_OF_OUR_FILES):
        raise InputError(f"{page} already exists, and Silobench did not write it. Name another file with --out.")
    is_page = page.suffix.lower() not in SUFFIXES
    return page, page.with_name(f"{page.stem}-files") if is_page and runs > 1 else None
