"""Compare a run's accuracy table with an expected one."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks import catalog
from benchmarks.cli.parsing import Parser


def declare(parser: Parser) -> None:
    """Add the arguments of `check`."""
    parser.add_argument("run", metavar="RUN", help="The run folder to check.")
    parser.add_argument("--against", metavar="FILE.json", required=True, help="JSON file with the expected table.")
    parser.add_argument("--update", action="store_true", help="Write the run's table to the --against file first.")


def main(arguments: Namespace) -> int:
    """Print the differences from the expected table. Return 0 if the run is as expected, and otherwise 1."""
    from reports.analysis import regression
    from reports.store.run import StoredRun
    from reports.tables import markdown

    run, path = StoredRun(arguments.run), Path(arguments.against).expanduser()
    if arguments.update:
        regression.update(run, path)
    table, as_expected = regression.compare(run, path, _defaults)
    print(markdown(table), end="")
    return 0 if as_expected else 1


def _defaults(method: str) -> dict[str, Any]:
    """Return the declared default of each option of a built-in method, and nothing for any other method."""
    fields = catalog.methods()[method].options.model_fields if method in catalog.methods() else {}
    return {name: field.default for name, field in fields.items()}
