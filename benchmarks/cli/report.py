"""Print a run's table and write its page again, from the run folder alone."""

from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import Parser
from silo_core.errors import InputError


def declare(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder.")
    parser.add_argument("--out", metavar="FILE.html", help="Write the page here, and leave the folder as it is.")


def execute(arguments: Namespace) -> int:
    from reports.page import write_report
    from reports.run import Run, results_of
    from reports.summary import summarise
    from reports.terminal import render

    out = None if arguments.out is None else Path(arguments.out).expanduser()
    if out and out.suffix.lower() not in {".html", ".htm"}:
        raise InputError(f"--out {out} must name an .html file.")
    run = Run(arguments.run)
    print(f"{render(summarise(results_of(run)))}\n\nReport: {write_report(run, out)}")
    return 0
