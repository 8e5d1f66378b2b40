"""Describe a task's data."""

import json
from argparse import Namespace

from benchmarks.cli.parsing import Parser, add_flags, add_task, given
from benchmarks.run_options import RunOptions
from benchmarks.settings import resolve
from leaf_data.options import DataOptions
from silo_core.progress import printable


def declare(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    info = actions.add_parser("info", help="Count users, examples, classes and dropped rows.")
    add_task(info)
    info.add_argument("--json", action="store_true", help="Print one JSON object.")
    info.add_argument("--offline", action="store_true", help="Download nothing.")
    add_flags(info, "run options", RunOptions, only=["preset"])
    add_flags(info, "data options", DataOptions)


def execute(arguments: Namespace) -> int:
    values = given(arguments, RunOptions, DataOptions)
    settings = resolve(arguments.task, methods=None, options={}, config=arguments.config, given=values)

    from benchmarks import data_info, task_data

    facts = data_info.describe(task_data.load(settings, offline=arguments.offline))
    print(json.dumps(facts, indent=1) if arguments.json else printable(data_info.render(facts)))
    return 0
