"""Run a study. Each step has its own run folder, so a stopped study can resume."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.config.settings import Settings, resolve
from benchmarks.data import task_data
from benchmarks.declarations import LoadedStep, Step, Study
from benchmarks.runner import execution
from benchmarks.runner.plan import allows_dp, plan
from leaf_data.datasets.sources import USING_DEMO
from leaf_data.options import DEMO
from reports.analysis.comparison import Comparison
from reports.render.page import PAGE, TABLES, Lead, write_report
from reports.store import run_folder
from reports.store.run import StoredRun
from reports.tables import Table, markdown
from silo_core.errors import InputError, quoted
from silo_core.runtime.progress import notice
from silo_core.storage.files import private_folder, write_text

MethodOptions = Mapping[str, Mapping[str, Any]]
_NAME_FILE, _HELD_OUT = "study.txt", "held-out"


def execute(
    study: Study, out: Path, flags: Mapping[str, Any], options: MethodOptions, *, offline: bool
) -> tuple[list[Comparison], list[Table]]:
    """Run the study's steps in folders under `out`, and write its page. Return each step's results, and its tables.

    `flags` has the user's run and data options, and `options` their options by method or variant.
    """
    if study.steps_from_data:
        study = replace(study, steps=study.steps_from_data(_loaded(study.steps[0], flags, offline)))
    variants = [pair for step in study.steps for pair in step.methods_under(flags.get("preset")).items()]
    known = {name for variant, own in variants for name in (variant, own.get("method"))}
    if others := sorted(options.keys() - known):
        raise InputError(f"Options are set for {quoted(others[0])}, which this study does not run.")
    names = {folder for step in study.steps for folder in step.folders} | {_NAME_FILE, _HELD_OUT}
    run_folder.check_parent(out, lambda name: name in names)
    stored_name = (out / _NAME_FILE).read_text("utf-8", "replace").strip() if (out / _NAME_FILE).is_file() else ""
    if not run_folder.is_vacant(out) and stored_name != study.name:
        raise InputError(f"{out} does not hold the study {study.name}. Name a new folder with --out.")
    steps = _steps_to_run(study, out, flags, options, offline)
    private_folder(out)
    write_text(out / _NAME_FILE, study.name + "\n")

    def run(step: Step, folder: Path, given: Mapping[str, Any], chosen: MethodOptions, draw: int = 0) -> StoredRun:
        settings = _settings(step, given, options, chosen, offline)
        settings = replace(settings, run=settings.run.model_copy(update={"seed": settings.run.seed + draw}))
        planned = plan(settings, folder, offline=offline, allow_remote=False)
        stored = execution.execute(replace(planned, releases_seeded_noise=False), use_cache=True)
        return execution.write_report(stored).runs[0]

    comparisons, numbers, total = [], count(1), sum(step.draws for step, _ in steps)
    for step, given in steps:
        runs = []
        for draw, folder in enumerate(step.folders):
            notice(f"{study.name}, run {next(numbers)} of {total}: {folder}")
            # The run on held-out examples goes into a subfolder, so that `report` does not show it as a result.
            chosen = step.choose(run(step.first, out / _HELD_OUT / folder, given, {}, draw)) if step.first else {}
            runs.append(run(step, out / folder, given, chosen, draw))
        comparisons.append(Comparison(runs, title=step.name))
    return comparisons, write_page(study, comparisons, out)


def write_page(study: Study, comparisons: Sequence[Comparison], out: Path) -> list[Table]:
    """Write the study's page, figure and tables, and return the tables."""
    finished = [comparison for comparison in comparisons if comparison.entries]
    tables = {name: make(finished) for name, make in study.tables.items() if finished}
    lead = Lead(f"Study: {study.name}", study.question, partial(study.figure, finished), list(tables.values()))
    write_report(comparisons, out / PAGE, out, lead=lead if finished else None)
    for name, table in tables.items():
        write_text(out / TABLES / f"{name}.md", markdown(table))
    return list(tables.values())


def _loaded(step: Step, flags: Mapping[str, Any], offline: bool) -> LoadedStep:
    settings = resolve(step.task, given={**step.data, **flags}, offline=offline)
    data = task_data.load(settings, offline=offline)
    data.sample()  # refuses data in which nobody can be scored
    eligible, metric = data.sampler.eligible, task_data.choose_metric(settings, data.federation)
    return LoadedStep(step, data.federation, eligible, settings.preset.methods, metric, allows_dp(settings, data))


def _steps_to_run(
    study: Study, out: Path, flags: Mapping[str, Any], options: MethodOptions, offline: bool
) -> list[tuple[Step, Mapping[str, Any]]]:
    """Return the steps to run, each with its flags.

    A study never mixes real and synthetic data. It runs the steps that have real data, or else all on demo data.
    """
    real = {}
    for step in study.steps:
        stored = run_folder.stored_results(out / step.folders[0])
        settings, may_be_demo = _settings(step, flags, options, {}, offline), not stored or stored.data.demo
        if step.task not in real:
            path = task_data.find(settings, offline=offline, demo_allowed=may_be_demo, announce_demo=False)
            real[step.task] = path is not None
    if not any(real.values()):
        if flags.get("data") != DEMO:
            notice(USING_DEMO)
        return [(step, {**flags, "data": DEMO}) for step in study.steps]
    for task, is_real in real.items():
        if not is_real:
            notice(f"{task} is left out: its real data is not available, and the other tasks run on real data.")
    return [(step, flags) for step in study.steps if real[step.task]]


def _settings(
    step: Step, flags: Mapping[str, Any], options: MethodOptions, chosen: MethodOptions, offline: bool = False
) -> Settings:
    """Return a step's settings. The options that were `chosen` override the study's, and the user's override both."""
    methods = {
        name: {**own, **chosen.get(name, {}), **options.get(own.get("method", name), {}), **options.get(name, {})}
        for name, own in step.methods_under(flags.get("preset")).items()
    }
    given = {"looks": 1, **step.data, **flags}  # a figure needs every method on the same users
    return resolve(step.task, methods=list(methods), options=methods, given=given, offline=offline)
