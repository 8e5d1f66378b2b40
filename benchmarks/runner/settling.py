"""`run` and `decide`: keep scoring the methods that are not ruled out, until a verdict, or the budget or data ends.

`run` does this after its first look, and `decide` goes on from there. Every step follows from the run folders alone,
and is stored as soon as it is done, so either command resumes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from benchmarks.config.config_file import OF_THE_DECISION, RunOptions, read_config, write_config
from benchmarks.config.settings import Settings, resolve
from benchmarks.data import task_data
from benchmarks.runner import later_look
from benchmarks.runner.execution import execute, write_reports
from benchmarks.runner.plan import Plan, plan
from foundation_models.loading import free_models
from leaf_data.federation.federation import Cap
from reports.analysis.comparison import Comparison, groups
from reports.analysis.verdict import decision_of, verdict_of
from reports.costs.bill import DEVICES
from reports.render import page
from reports.store import run_folder
from reports.store.results import Look
from reports.store.run import REFITS, SETTINGS, StoredRun, refits_of, results_of, runs_in, unfinished_methods
from reports.wording import decision as wording
from silo_core.errors import InputError, MethodError, listed
from silo_core.options import Options
from silo_core.runtime.progress import notice
from silo_core.storage.files import private_folder


@dataclass
class Settling:
    """The work of settling the verdict of one run, or of its seeds."""

    folders: Sequence[Path]
    offline: bool
    use_cache: bool
    allow_remote: bool = False
    given: Mapping[str, Any] = field(default_factory=dict)
    """`data` and `device`, if they are no longer those of `run.toml`."""

    def settle(self, further: Cap | None = None) -> tuple[Comparison, bool]:
        """Take the planned looks, and one of `further` examples. Return the results, and whether any work was due."""
        done: list[object] = []
        while True:
            comparison = Comparison([StoredRun(folder) for folder in self.folders])
            decision, look = decision_of(comparison), comparison.results.look
            if decision is None or comparison.results.real_sites:
                break
            is_allowed = look.number < look.planned or further is not None
            may_look = decision.is_open and decision.can_look_again and is_allowed
            refits = decision.to_refit(is_last_look=not may_look) if comparison.results.refits else []
            if decision.behind:
                if (step := (look.number, *decision.behind)) in done:  # they have failed
                    break
                done.append(step)
                self._look(look, decision.behind)
            elif name := next((name for name in refits if name not in done), None):
                done.append(name)
                self._refit(name, look, comparison.results.refits)
            elif may_look and (later := self._data.next_look(look, further or task_data.FURTHER_EXAMPLES)):
                further = further if later.number <= later.planned else None
                names = [entry.name for side in decision.sides for entry in side]
                done.append((later.number, *names))
                self._look(later, names)
            else:
                break
        free_models()
        return comparison, bool(done)

    def _look(self, look: Look, names: Sequence[str]) -> None:
        examples = sum(sample.examples for sample in self._data.samples(look))
        how = f", by {look.folds}-fold cross-validation" if look.folds > 1 else ""
        notice(f"Look {look.number}: scoring {listed(names, 'and')} on {examples:,} test examples{how}.")
        for run in map(StoredRun, self.folders):
            if own := [result.name for result in results_of(run).methods if result.name in names]:
                planned = self._plan(run, own)
                later_look.take(planned, look, own, self.use_cache)
                signatures = [result.signature for result in results_of(run).methods if result.name in own]
                for refit in map(results_of, refits_of(run)):
                    if current := [one.name for one in refit.methods if one.details.get("refit_of") in signatures]:
                        later_look.take(_with_seed(planned, run, refit.seed), look, current, self.use_cache)

    def _refit(self, name: str, look: Look, seeds: int) -> None:
        """Fit a method with further seeds, each in a run folder of its own, and bring those to the present look."""
        free_models()  # most were for other methods
        for run in map(StoredRun, self.folders):
            if name in [result.name for result in results_of(run).methods]:
                notice(f"Fitting {name} with {seeds} more seeds, to measure how much its training varies.")
                planned, first = self._plan(run, [name]), results_of(run).seed + 1
                for again in (_with_seed(planned, run, seed % 2**63) for seed in range(first, first + seeds)):
                    execute(again, use_cache=self.use_cache)
                    later_look.take(again, look, [name], self.use_cache)

    @cached_property
    def _data(self) -> task_data.TaskData:
        return task_data.of_run(StoredRun(self.folders[0]), self.given, offline=self.offline)[1]

    def _plan(self, run: StoredRun, names: Sequence[str]) -> Plan:
        settings = resolve(None, methods=names, config=run.folder / SETTINGS, given=self.given, offline=self.offline)
        settings = replace(settings, task=replace(settings.task, name=results_of(run).task))  # its file may be renamed
        return plan(settings, run.folder, offline=self.offline, allow_remote=self.allow_remote)


def _with_seed(planned: Plan, run: StoredRun, seed: int) -> Plan:
    """Return the plan that fits the same methods with another seed."""
    return replace(
        planned,
        settings=replace(planned.settings, run=planned.settings.run.model_copy(update={"seed": seed})),
        config=replace(planned.config, run=planned.config.run | {"seed": seed}),
        results=planned.results.model_copy(update={"seed": seed}),
        folder=run.folder / REFITS / f"seed-{seed}",
        refit_of={result.name: result.signature for result in results_of(run).methods},
    )


def run_all(plans: Sequence[Plan], use_cache: bool) -> Comparison:
    """Take the first look and the later ones for these seeds, write each one's page, and return their comparison."""
    folders = [execute(one, use_cache=use_cache).folder for one in plans]
    return write_reports(Settling(folders, plans[0].offline, use_cache).settle()[0])


def run(
    seeds: list[Settings], out: str | Path | None, has_seeds: bool, offline: bool, allow_remote: bool, use_cache: bool
) -> tuple[Comparison, Path]:
    """Do what `run` does. Return the comparison, and the path of its page. `has_seeds` asks for folders `seed-N`."""
    planned = partial(plan, offline=offline, allow_remote=allow_remote)
    if not has_seeds:
        comparison = run_all([planned(seeds[0], out)], use_cache)
        return comparison, comparison.runs[0].folder / page.PAGE
    parent = Path(out or f"{planned(seeds[0], None).folder}-seeds").expanduser()
    run_folder.check_parent(parent, lambda name: name.startswith("seed-"))
    # Every seed is planned first, so that bad input is found before the first one runs.
    comparison = run_all([planned(one, parent / f"seed-{one.run.seed}") for one in seeds], use_cache)
    private_folder(parent)
    return comparison, page.write_page_of(comparison, parent)


def decide(
    folders: Sequence[Path], given: Mapping[str, Any], offline: bool, allow_remote: bool, use_cache: bool
) -> tuple[Comparison, Path]:
    """Do what `decide` does for the runs in these folders. Return their comparison, and the path of its page.

    `given` may have the options `OF_THE_DECISION`, which the runs then keep, and `examples`, `data` and `device`.
    """
    runs, given = runs_in(*folders), {name: value for name, value in given.items() if value is not None}
    rules = RunOptions.parse({name: given[name] for name in OF_THE_DECISION & given.keys()}, "decide")
    further = _Further.parse({"examples": given.get("examples", task_data.FURTHER_EXAMPLES)}, "decide").examples
    _require_a_decision(runs)
    has_changed = [_keep(run, rules.model_dump(exclude_unset=True)) for run in runs]
    where = {name: given[name] for name in given.keys() & {"data", "device"}}
    settling = Settling([run.folder for run in runs], offline, use_cache, allow_remote, where)
    comparison, is_scored = settling.settle(further)

    parents = {run.folder.parent for run in runs}
    are_siblings = len(runs) > 1 and len(parents) == 1
    is_joint = are_siblings and (parents <= set(folders) or runs[0].folder.name.startswith("seed-"))
    file = (runs[0].folder.parent if is_joint else runs[-1].folder) / page.PAGE
    if is_scored or any(has_changed) or not file.exists():
        write_reports(comparison)
        if is_joint:
            page.write_page_of(comparison, file.parent)
    else:
        notice("There is nothing more to score, so the run stays as it is.")
    decision = decision_of(comparison)
    if failed := [one for one in comparison.results.failures if decision and one.name in decision.behind]:
        raise MethodError("; ".join(f"{failure.name}: {failure.error}" for failure in failed))
    return comparison, file


class _Further(Options):
    examples: PositiveInt | Literal["all"]


def _require_a_decision(runs: Sequence[StoredRun]) -> None:
    """Raise `InputError` unless these runs have finished, and compare a local method with a federated one."""
    if len(groups(runs)) > 1:
        raise InputError("These runs were scored on different examples. Decide each of them alone.")
    for run in runs:
        if names := unfinished_methods(run):
            raise InputError(
                f"{run.folder} has not finished {listed(names, 'and')}. Wait for it, or resume it with "
                f"`run --config {run.folder / SETTINGS} --out {run.folder}`."
            )
    if decision_of(comparison := Comparison(runs)) is None:
        folders = [str(run.folder) for run in runs]
        raise InputError(" ".join(wording.sentences(comparison, verdict_of(comparison), DEVICES["phone"], folders)))


def _keep(run: StoredRun, rules: dict[str, Any]) -> bool:
    """Store these options of the decision in the run, and return whether that changed it."""
    results = results_of(run).model_copy(update=rules)
    if results == results_of(run):
        return False
    if results.real_sites:
        run_folder.write_totals(run.folder, results)
        return True
    with run_folder.writing(run.folder, results, run.users) as folder:
        config = read_config(run.folder / SETTINGS)
        write_config(replace(config, run=config.run | rules), run.folder / SETTINGS)
        folder.finish([method.name for method in results.methods])
    return True
