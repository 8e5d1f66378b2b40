"""Settle a run's decision: score its best local and best federated method on test examples that it has not used."""

import json
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import Parser, add_flags, given
from benchmarks.config.run_options import OF_THE_DECISION, RunOptions
from leaf_data.options import DataOptions
from silo_core.runtime.progress import printable


def declare(parser: Parser) -> None:
    """Add the arguments of `decide`."""
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="The run folder, or the folder of its seeds.")
    add("--json", action="store_true", help="Print the decision as JSON.")
    add("--examples", dest="second_look", metavar="N|all", help="Most test examples to score. Default: 6000.")
    add("--no-cache", action="store_true", help="Neither read nor write cached model outputs.")
    add("--offline", action="store_true", help="Download nothing; use only local data and models.")
    add("--allow-remote", action="store_true", help="Allow sending users' texts to another machine.")
    add_flags(parser, "run options", RunOptions, only=[*OF_THE_DECISION, "device"])
    add_flags(parser, "data options", DataOptions, only=["data"])


def main(arguments: Namespace) -> int:
    """Take the second look, write the reports again, and print the decision."""
    from benchmarks.runner.second_look import Permissions, decide_runs
    from reports.analysis.verdict import verdict_of
    from reports.render import plain

    folders, flags = [Path(name).expanduser() for name in arguments.runs], given(arguments, RunOptions, DataOptions)
    permissions = Permissions(arguments.offline, arguments.allow_remote, not arguments.no_cache)
    comparison, page = decide_runs(folders, flags, permissions)
    decision = verdict_of(comparison).decision
    if arguments.json and decision:
        print(json.dumps(decision.as_json(), indent=1))
    else:
        print(f"{plain.verdict_text(comparison)}\n\nReport: {printable(str(page))}")
    return 0
