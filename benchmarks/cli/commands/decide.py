"""Go on with a run whose verdict is open: score its best methods on more test examples, or apply another margin."""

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
    add(
        "--examples",
        metavar="N|all",
        help="Test examples to add, or as many as there are already if that is more. Default: 6000.",
    )
    add("--no-cache", action="store_true", help="Neither read nor write cached model outputs.")
    add("--offline", action="store_true", help="Download nothing; use only local data and models.")
    add("--allow-remote", action="store_true", help="Allow sending users' texts to another machine.")
    add_flags(parser, "run options", RunOptions, only=[*sorted(OF_THE_DECISION), "device"])
    add_flags(parser, "data options", DataOptions, only=["data"])


def main(arguments: Namespace) -> int:
    """Settle the verdict as far as it goes, and print it."""
    from benchmarks.runner.settling import decide
    from reports.analysis.verdict import decision_of
    from reports.render import plain

    folders, flags = [Path(name).expanduser() for name in arguments.runs], given(arguments, RunOptions, DataOptions)
    flags |= {"examples": arguments.examples} if arguments.examples is not None else {}
    comparison, page = decide(
        folders, flags, offline=arguments.offline, allow_remote=arguments.allow_remote, use_cache=not arguments.no_cache
    )
    decision = decision_of(comparison)
    if arguments.json and decision:
        print(json.dumps(decision.as_json(), indent=1))
    else:
        print(f"{plain.verdict_text(comparison)}\n\nReport: {printable(str(page))}")
    return 0
