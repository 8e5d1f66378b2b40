"""Predict for each row of a file with a method that a run saved, and write the rows with their predictions."""

import io
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import Parser, add_flags, given
from leaf_data.options import DataOptions
from silo_core.errors import InputError
from silo_core.runtime.progress import notice, printable

_SUFFIXES = (".csv", ".jsonl", ".parquet")


def add_saved_method(parser: Parser) -> None:
    """Add the arguments that name a saved method and say how it is loaded."""
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="A saved method, RUN/models/METHOD, or a run folder for its winner.")
    add("--offline", action="store_true", help="Download nothing.")
    add("--trust-code", action="store_true", help="Allow importing the user's own code that the saved method names.")


def declare(parser: Parser) -> None:
    """Add the arguments of `predict`."""
    add = parser.add_argument
    add_saved_method(parser)
    add("file", metavar="FILE", help="A table with the inputs, and with their users if there is a history.")
    add("--history", metavar="FILE", help="A table with each user's own labelled examples.")
    add("--out", metavar="FILE", help=f"A new {', '.join(_SUFFIXES)} file for the table. Default: print it as CSV.")
    add("--no-cache", action="store_true", help="Neither read nor write cached model outputs.")
    reading = ["user_column", "text_column", "label_column", "context_column", "encoding"]
    add_flags(parser, "data options", DataOptions, only=reading)


def main(arguments: Namespace) -> int:
    """Write the predictions, and return the exit status."""
    from benchmarks.results import prediction_files
    from benchmarks.results.file_predictions import predictions
    from benchmarks.results.model import Model
    from leaf_data.datasets.sources import existing
    from reports.units import counted

    file, history = existing(arguments.file), existing(arguments.history) if arguments.history else None
    inputs = [file, history] if history else [file]
    out, suffix = Path(arguments.out).expanduser().resolve() if arguments.out else None, ".csv"
    if out:
        if (suffix := Path(arguments.out).suffix.lower()) not in _SUFFIXES:
            raise InputError(f"--out {arguments.out} must end with {' or '.join(_SUFFIXES)}.")
        prediction_files.check_replaceable(out, inputs)
    folder = saved_method(arguments.folder)
    model = Model(folder, offline=arguments.offline, trust_code=arguments.trust_code, use_cache=not arguments.no_cache)
    made = predictions(model, file, history, given(arguments, DataOptions))
    content = {".csv": made.as_csv, ".jsonl": made.as_json_lines, ".parquet": made.as_parquet}[suffix]()
    if out:
        prediction_files.check_replaceable(out, inputs)  # again, since predicting can take long
        prediction_files.write(content, out)
        notice(f"Wrote {counted(len(made.table.rows), 'row')} with predictions to {arguments.out}.")
    elif sys.stdout.isatty():
        sys.stdout.write(printable(content.decode()))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding and line ends would change cells
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        sys.stdout.write(content.decode())
    return 0


def saved_method(named: str) -> Path:
    """Return the folder itself, or for a run folder that of its winner."""
    from benchmarks.results.run import Run
    from leaf_data.datasets.sources import existing
    from reports.store.run import RESULTS, results_of

    folder = existing(named)
    if not ((folder / RESULTS).exists() or any(folder.glob(f"*/{RESULTS}"))):
        return folder
    run = Run(folder)
    if (real := results_of(run).real_sites) and not real.own:
        raise InputError(
            f"The models of {folder} are at its sites. Each has them in the folder run/ of its own folder."
        )
    winner, is_decided = run.winner, run.decision and run.decision["decision"] != "undecided"
    notice(
        f"Using {winner.name}, " + ("the run's winner." if is_decided else "the best local method: nothing is decided.")
    )
    if not winner.exists():
        raise InputError(f"{winner.name} is not saved in {folder}. Run it again, with --config {folder / 'run.toml'}.")
    return winner
