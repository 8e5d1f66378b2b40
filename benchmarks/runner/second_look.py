"""`decide`: score the two finalists of a run on test examples that played no part in choosing them.

Their saved models predict, so nothing is fitted again and no privacy budget is spent. The results go into a run folder
inside the run's own. So a stopped second look resumes like any run, and a report finds it from the folders alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.config.config_file import read_config, write_config
from benchmarks.config.run_options import OF_THE_DECISION, RunOptions
from benchmarks.config.settings import resolve
from benchmarks.data import task_data
from benchmarks.runner.execution import execute
from benchmarks.runner.plan import plan
from benchmarks.runner.planned_method import PlannedMethod
from leaf_data.federation.sample import SECOND_LOOK_BUDGET
from reports.analysis.comparison import Comparison, groups
from reports.analysis.verdict import verdict_of
from reports.costs.bill import DEVICES
from reports.store import run_folder
from reports.store.results import DataFacts, MethodResult
from reports.store.run import SECOND_LOOK, SETTINGS, StoredRun, results_of, runs_in, unfinished_methods
from reports.wording import decision
from silo_core.errors import InputError, MethodError, listed
from silo_core.runtime.progress import notice


class Permissions(NamedTuple):
    """What the flags --offline, --allow-remote and --no-cache say."""

    offline: bool
    allow_remote: bool
    use_cache: bool


def decide_runs(folders: Sequence[Path], given: Mapping[str, Any], permissions: Permissions) -> tuple[Comparison, Path]:
    """Take the second look for the runs in these folders, and write their reports again.

    Return their comparison, and the path of the last page.
    """
    from reports.render.page import write_page_of

    runs = runs_in(*folders)
    comparison = _look_again(runs, given, permissions)
    pages = [write_page_of(Comparison([run]), run.folder) for run in comparison.runs]
    parents = {run.folder.parent for run in runs}
    if len(runs) > 1 and len(parents) == 1 and (parents <= set(folders) or runs[0].folder.name.startswith("seed-")):
        pages.append(write_page_of(comparison, parents.pop()))
    return comparison, pages[-1]


def _look_again(runs: Sequence[StoredRun], given: Mapping[str, Any], permissions: Permissions) -> Comparison:
    """Take the second look, if any test examples are left, and return the runs' comparison.

    `given` may have the options `OF_THE_DECISION`, which the runs then keep, and `second_look`, `data` and
    `device`.
    """
    if len(groups(runs)) > 1:
        raise InputError("These runs were scored on different examples. Decide each of them alone.")
    rules = RunOptions.parse({name: given[name] for name in OF_THE_DECISION & given.keys()}, "decide")
    changes, comparison = rules.model_dump(exclude_unset=True), Comparison(runs)
    # --repeats decides on which examples the finalists are chosen.
    comparison.results = comparison.results.model_copy(update=changes)
    for run in runs:
        if names := unfinished_methods(run):
            raise InputError(
                f"{run.folder} has not finished {listed(names, 'and')}. Wait for it, or resume it with "
                f"`run --config {run.folder / SETTINGS} --out {run.folder}`."
            )
    verdict = verdict_of(comparison)
    if verdict.decision is None:
        reasons = decision.sentences(comparison, verdict, DEVICES["phone"], [str(run.folder) for run in runs])
        raise InputError(" ".join(reasons))
    finalists = (verdict.decision.first.local, verdict.decision.first.federated)
    for run in runs:
        results = results_of(run).model_copy(update=changes)
        firsts = [trial.result for entry in finalists for trial in entry.trials if trial.result in results.methods]
        if firsts:
            stored = results.model_dump(include=OF_THE_DECISION)
            results = results.model_copy(
                update={"data": _run_on_unused_examples(run, firsts, stored | dict(given), permissions)}
            )
        if results != results_of(run):
            with run_folder.writing(run.folder, results, run.users) as folder:
                config = read_config(run.folder / SETTINGS)
                write_config(replace(config, run=config.run | changes), run.folder / SETTINGS)
                folder.finish([method.name for method in results.methods])
    return Comparison([StoredRun(run.folder) for run in runs])


def _run_on_unused_examples(
    run: StoredRun, firsts: list[MethodResult], given: dict[str, Any], permissions: Permissions
) -> DataFacts:
    """Score the methods of these results on the test examples that it left out, if there are any.

    Return the run's facts about its data, with the numbers of unused examples.
    """
    config, folder, stored = run.folder / SETTINGS, run.folder / SECOND_LOOK, results_of(run).data
    names = [result.name for result in firsts]
    _, data = task_data.of_run(run, given | {"second_look": None}, offline=permissions.offline)
    facts = data.facts(data.sample())
    if facts.scored_fingerprint != stored.scored_fingerprint:
        raise InputError(
            f"The scored examples are no longer those of {run.folder}, so unused ones are not known. Make a new run."
        )
    if not facts.unused_examples:
        notice(f"{run.folder} has no unused test examples that stand for all its users, so there is no second look.")
        return stored.model_copy(
            update=facts.model_dump(include={"available_examples", "unused_users", "unused_examples"})
        )
    earlier = read_config(folder / SETTINGS).data.get("second_look") if (folder / SETTINGS).is_file() else None
    if earlier and str(given.get("second_look", earlier)) != str(earlier):
        raise InputError(f"{folder} was made with --examples {earlier}. Leave the flag out, or remove that folder.")
    given = {"second_look": earlier or SECOND_LOOK_BUDGET} | given
    settings = resolve(None, methods=names, config=config, given=given, offline=permissions.offline)
    planned = plan(settings, folder, offline=permissions.offline, allow_remote=permissions.allow_remote)
    for result in firsts:
        _require_unchanged(run, result.name, planned.methods[result.name], result.details)
    planned = replace(planned, first_look={result.name: result for result in firsts})
    failures = execute(planned, use_cache=permissions.use_cache).failures
    if errors := [f"{name}: {failures[name]}" for name in names if name in failures]:
        raise MethodError("; ".join(errors))
    return stored


def _require_unchanged(run: StoredRun, name: str, method: PlannedMethod, details: Mapping[str, Any]) -> None:
    """Refuse a method whose code, wording or files are not those that its stored `details` record."""
    for what, version in method.versions.items():
        if details.get(what, version) != version:
            raise InputError(
                f"A file that {name} reads ({what}) has changed since its result was made. Renew the result with "
                f"`run --config {run.folder / SETTINGS} --out {run.folder}`."
            )
    for key, part in method.parts.items():
        _require_unchanged(run, name, part, details.get("parts", {}).get(key, {}))
