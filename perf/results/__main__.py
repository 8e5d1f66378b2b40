"""Run the benchmarks and studies that have not finished, then write docs/results.md, docs/claims.md and docs/map.png.

The same command resumes after a kill or a failure. A row whose job has not finished keeps its text.
"""

import argparse
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from perf.results import claims, jobs, pages, tables
from perf.results.figures import Runs, Unfinished
from silo_core.errors import InputError


def main(arguments: list[str] | None = None, docs: Path = jobs.ROOT / "docs") -> int:
    """Return 1 if a job failed or a finished one could not be read, and otherwise 0."""
    parser = argparse.ArgumentParser(prog="python -m perf.results", description=__doc__)
    add = parser.add_argument
    add("--runs", type=Path, default=Path("runs/results"), metavar="FOLDER", help="Default: runs/results.")
    add("--only", metavar="A,B", help=f"Run only these jobs, of: {', '.join(jobs.COMMANDS)}.")
    add("--write-only", action="store_true", help="Run no job.")
    add("--device", default="cpu", help="Where models run: cpu, the default, or cuda, cuda:N or mps.")
    add("--machine", help="A short name for this machine in the tables. Default: the device, as in CPU.")
    given = parser.parse_args(arguments)
    usual = [name for name in jobs.COMMANDS if given.device != "cpu" or name not in jobs.FOR_A_GPU]
    names = [name.strip() for name in given.only.split(",")] if given.only else usual
    if unknown := [name for name in names if name not in jobs.COMMANDS]:
        parser.error(f"There is no job {unknown[0]!r}. The jobs are {', '.join(jobs.COMMANDS)}.")

    errors, machine = [], given.machine or given.device.upper()
    for name in [] if given.write_only else names:
        if not jobs.is_done(given.runs, name) and not jobs.run(given.runs, name, given.device, machine):
            errors.append(f"The job {name} failed. The same command resumes it.")
    errors += pages.write(docs / "results.md", tables.TABLES, given.runs)
    errors += pages.write(docs / "claims.md", claims.TABLES, given.runs)
    with suppress(Unfinished, InputError):  # the map's table has reported an error already
        shutil.copyfile(Runs(given.runs).path("map/figures/study.png"), docs / "map.png")
    if unfinished := [name for name in jobs.COMMANDS if not jobs.is_done(given.runs, name)]:
        print(f"These jobs have not finished, so their rows keep their text: {', '.join(unfinished)}.")
    for error in errors:
        print(error, file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
