"""Describe a task's data, or export it."""

import json
from argparse import Namespace
from pathlib import Path

from benchmarks import catalog
from benchmarks.cli.parsing import Parser, add_flags, add_task, given
from benchmarks.config.run_options import RunOptions
from benchmarks.config.settings import resolve
from leaf_data.options import DataOptions
from silo_core.runtime.progress import printable


def declare(parser: Parser) -> None:
    """Add the actions `info` and `export`, and their flags, to the parser."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    info = actions.add_parser("info", help="Count users, examples, classes and dropped rows.")
    info.add_argument("--json", action="store_true", help="Print the statistics as one JSON object.")
    export = actions.add_parser("export", help="Write the split of a task, a file or a run folder as LEAF JSON.")
    export.add_argument("--out", metavar="DIR", required=True, help="New or empty folder to write into.")
    for action in (info, export):
        add_task(action)
        action.add_argument("--offline", action="store_true", help="Fail instead of downloading the data.")
        add_flags(action, "run options", RunOptions, only=["preset"])
        add_flags(action, "data options", DataOptions)


def main(arguments: Namespace) -> int:
    """Run the chosen action, and return the exit status."""
    task, config = arguments.task, arguments.config
    if task is not None and task not in catalog.tasks() and (Path(task) / "run.toml").is_file():  # a run folder
        config = Path(task) / "run.toml"
        task = None
    settings = resolve(task, config=config, given=given(arguments, RunOptions, DataOptions), offline=arguments.offline)

    from benchmarks.data import data_info, task_data

    if arguments.action == "export":
        print(printable(data_info.export(settings, Path(arguments.out).expanduser(), offline=arguments.offline)))
    else:
        facts = data_info.describe(task_data.load(settings, offline=arguments.offline))
        print(json.dumps(facts, indent=1) if arguments.json else printable(data_info.render(facts)))
    return 0
