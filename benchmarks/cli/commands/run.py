"""Run methods on the same users, print a table of their scores and write a run folder."""

from argparse import Namespace
from typing import TYPE_CHECKING

from benchmarks.cli.parsing import Parser, add_flags, add_methods, add_task, settings_of
from benchmarks.config.run_options import RunOptions
from leaf_data.options import DataOptions
from silo_core.errors import InputError
from silo_core.runtime.progress import printable

if TYPE_CHECKING:
    from benchmarks.runner.plan import Plan


def declare(parser: Parser) -> None:
    """Add the arguments of `run`."""
    add_task(parser)
    add_methods(parser)
    parser.add_argument("--out", metavar="DIR", help="The run folder: a new one, or one to resume or add methods to.")
    parser.add_argument("--seeds", metavar="0,1,2", help="Repeat the run for each seed, in folders seed-N under --out.")
    parser.add_argument("--no-cache", action="store_true", help="Neither read nor write cached model outputs.")
    parser.add_argument("--offline", action="store_true", help="Download nothing; use only local data and models.")
    parser.add_argument("--allow-remote", action="store_true", help="Allow sending users' texts to another machine.")
    parser.add_argument("--dry-run", action="store_true", help="Only estimate each method's running time.")
    add_flags(parser, "run options", RunOptions)
    add_flags(parser, "data options", DataOptions)


def main(arguments: Namespace) -> int:
    """Plan and execute a run for each seed, and print the results. Return 3 if a method failed, else 0."""
    runs = [settings_of(arguments, seed=seed) for seed in _seeds(arguments)]

    # Imported only now, so that `--help` and usage errors need not wait for heavy libraries.
    from benchmarks import api
    from benchmarks.runner.plan import plan
    from benchmarks.runner.settling import run_all
    from reports.analysis.comparison import Comparison, groups
    from reports.render import plain
    from reports.render.page import PAGE

    network = {"offline": arguments.offline, "allow_remote": arguments.allow_remote}
    if arguments.dry_run:
        return _dry_run(plan(runs[0], None, **network), len(runs), not arguments.no_cache)
    if arguments.seeds is not None and arguments.out is not None:
        plans = api.plans_of_seeds(runs, arguments.out, **network)
    else:
        plans = [plan(settings, arguments.out, **network) for settings in runs]
    done = []
    for comparison in run_all(plans, use_cache=not arguments.no_cache):
        done += comparison.runs
        print(f"\n{plain.text(comparison)}\n\nReport: {done[-1].folder / PAGE}")
    if len(done) > 1 and len(groups(done)) == 1:
        print(f"\n{plain.text(Comparison(done))}")
        if arguments.out is not None:
            print(f"\nReport: {api.write_joint_report(done)}")
    return 3 if any(run.failures for run in done) else 0


def _dry_run(planned: "Plan", seeds: int, use_cache: bool) -> int:
    from benchmarks.runner.dry_run import estimate
    from reports.tables import aligned
    from reports.units import in_time
    from reports.wording.summary import summarise

    def rough(seconds: float | str) -> str:
        return f"fails: {seconds}" if isinstance(seconds, str) else in_time(round(float(f"{seconds:.2g}")))

    summary, estimates = summarise(planned.results), estimate(planned, use_cache)
    total = seeds * sum(value for value in estimates.values() if not isinstance(value, str))
    rows = [[name, rough(value)] for name, value in estimates.items()]
    rows.append([f"total for {seeds} seeds" if seeds > 1 else "total", rough(total)])
    table = [*aligned(["method", "estimated time"], rows), "", "Scaled up from a few examples. Nothing was stored."]
    if planned.results.look.planned > 1:
        table.append(
            "This is the first look. If it leaves the verdict open, the best methods are scored on more examples."
        )
    print(printable("\n".join([summary.title, summary.scope, "", *table, "", *summary.notes])))
    # The estimate of a method that failed is its error message.
    return 3 if any(isinstance(seconds, str) for seconds in estimates.values()) else 0


def _seeds(arguments: Namespace) -> list[str | None]:
    if arguments.seeds is None:
        return [arguments.seed]
    if arguments.seed is not None:
        raise InputError("Give --seed or --seeds, not both.")
    return list(dict.fromkeys(seed.strip() for seed in arguments.seeds.split(",")))
