"""The first look: run a plan's methods one after the other, and store each result as soon as it is there.

A method that was stopped resumes from its checkpoints, and its running time adds up over all attempts.
"""

import errno
import os
import shutil
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.config.config_file import method_table, read_config, write_config
from benchmarks.data import own_texts
from benchmarks.runner import scoring, sharding
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Folders, Plan, PlannedMethod
from benchmarks.runner.saving import Releasing
from foundation_models.hub import revision
from foundation_models.loading import free_large_models
from foundation_models.readability import trained_on
from leaf_data.access import Access
from leaf_data.federation.sample import Sample
from leaf_data.kinds import TEXT_CLASSIFICATION, Kind
from reports.analysis.comparison import Comparison
from reports.render import page
from reports.store import run_folder
from reports.store.results import Failure, Look, MethodResult
from reports.store.run import SETTINGS, StoredRun
from reports.store.run_folder import RunFolder
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, first_line
from silo_core.outcome import Outcome
from silo_core.plugins import is_import_path
from silo_core.privacy import Ledger, Privacy
from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.cache import digest, results_version
from silo_core.storage.checkpoints import LEAST_SECONDS, Checkpoint
from silo_core.storage.files import checksum, is_out_of_room

CHECKPOINTS = "checkpoints"
_FEW_EXAMPLES = 12
"""On so few test examples, plots of constant answers add nothing to the tables, and drawing them takes half a run."""


def execute(plan: Plan, *, use_cache: bool) -> StoredRun:
    """Run the plan's methods, write the run folder, and return the run."""
    users = scoring.describe_users([plan.sample])
    with run_folder.writing(plan.folder, plan.results, users) as folder:
        earlier = {result.name: method_table(result.method, result.options) for result in folder.results.methods}
        # `run.toml` keeps the methods that failed earlier, so that it can still try them again.
        failed, file = {failure.name for failure in folder.results.failures}, plan.folder / SETTINGS
        stored = read_config(file).methods if failed and file.is_file() else {}
        tables = earlier | {name: table for name, table in stored.items() if name in failed} | plan.config.methods
        write_config(replace(plan.config, methods=tables), file)
        models = plan.fetch_models()
        if plan.device == "cpu" and plan.settings.run.preset == "paper":
            notice("On the CPU, the preset paper may take hours. --dry-run gives an estimate.")
        execution = Execution(plan, folder, use_cache)
        try:
            for name, method in plan.methods.items():
                if not isinstance(found := models[name], MethodError):
                    execution.run(method, found)
                elif earlier.get(name) == method.table():
                    notice(f"{name}: keeping the result that is in {plan.folder}.")
                else:
                    folder.fail(Failure(name=name, error=str(found), privacy=method.expected_privacy))
        finally:
            free_large_models()
        return folder.finish(list(tables))


def write_report(run: StoredRun) -> Comparison:
    """Write a run's page, and return its comparison."""
    return write_reports(Comparison([run]))


def write_reports(comparison: Comparison) -> Comparison:
    """Write the page of each run in a comparison, and return that comparison."""
    for run in comparison.runs:
        _write_page(comparison if len(comparison.runs) == 1 else Comparison([run]))
    return comparison


def _write_page(comparison: Comparison) -> None:
    is_constant = all(entry.result.constant_answer for entry in comparison.entries.values())
    page.write_page_of(comparison, comparison.runs[0].folder, is_constant and len(comparison.examples) <= _FEW_EXAMPLES)


class Execution:
    """Takes the methods of one run through fitting, predicting, scoring and saving."""

    def __init__(self, plan: Plan, folder: RunFolder, use_cache: bool) -> None:
        self._plan, self._folder, self._use_cache = plan, folder, use_cache
        self._releasing = Releasing(plan, use_cache)
        self.wrapped: dict[str, Fitted] = {}
        """The finished methods that another one wraps, by their key. The wrapper does not fit them again."""

    def run(self, method: PlannedMethod, models: Folders) -> None:
        """Store the method's result or its failure, unless the run folder already has that result."""
        plan, name = self._plan, method.name
        sample = plan.samples_for(method, models, Look())[0]
        signature = _signature(plan, method, models, sample)
        if self._folder.holds(name, signature):
            notice(f"{name}: already in {plan.folder}.")
            delete_checkpoints(plan.folder, name, signature)
            return
        if not models:
            free_large_models()
        fitted = Fitted(method, models, self.wrapped)
        try:
            finished = self._first_look(fitted, sample, signature)
        except Exception as error:  # one method's fault must not cost the others' results
            return self._folder.fail(failure_of(fitted, error))
        self._folder.add(*finished)
        delete_checkpoints(plan.folder, name)

    def _first_look(self, fitted: Fitted, sample: Sample, signature: str) -> tuple[MethodResult, Any, Any, Any]:
        """Fit the method, predict for the sample and score that. Return what `RunFolder.add` takes."""
        plan, method, access = self._plan, fitted.planned, self._plan.access(sample)
        with attempt_at(plan.folder, method.name, signature) as (checkpoints, clock):
            context = self.context(method.name, checkpoints)
            curve = scoring.Curve(sample, plan.results.scoring, context.checkpoints)
            fitted.fit(access, context, curve.add)
            outcome = self.predict(fitted, sample, context)
            seconds = round(clock(), 3)
        outcome = with_ledger(outcome, fitted.ledger, sample)
        marks_seen = bool(plan.results.data.seen_test_examples)
        scored = scoring.score(method.name, outcome, [sample], plan.results.scoring, marks_seen)
        to_save, spent = self._releasing.save_plan(fitted), fitted.ledger.spent
        training = fitted.model.training if fitted.model else None
        points, warnings = curve.finish(training, outcome, scored, spent and spent[0])
        provenance = _provenance(plan, method, fitted.folders)
        provenance |= {"refit_of": plan.refit_of[method.name]} if plan.refit_of else {}
        known_data = (trained_on(options.get("model", ""), plan.results.task) for options in _built_in_options(method))
        result = MethodResult(
            **described(fitted, access.kind),
            client_updates=outcome.client_updates,
            details=outcome.details | scored.details | provenance | to_save.details,
            curve=points,
            warnings=[*outcome.warnings, *warnings],
            remarks=[*outcome.remarks, *to_save.remarks],
            overlap=None if plan.data.demo else next(filter(None, known_data), None),
            **on_reading(method, fitted.folders, outcome, access),
            signature=signature,
            seconds=seconds,
            cached=outcome.cached,
            is_random=fitted.ledger.is_random,
            **scored.figures,
        )
        return result, scored.predictions, outcome.user_costs, to_save.savers

    def predict(self, fitted: Fitted, sample: Sample, context: Context) -> Outcome:
        """Return the outcome for the sample. It is kept if another method of this run wraps this one."""
        plan, method = self._plan, fitted.planned
        if plan.ray_address and method.needs.shards:
            outcome = sharding.predict(fitted, sample, context)
        else:
            outcome = fitted.predict(plan.access(sample), context)
        scoring.check_outcome(outcome, sample)
        if any(part.key == method.key for other in plan.methods.values() for part in other.parts.values()):
            self.wrapped[method.key] = fitted
            fitted.outcomes[sample.examples] = outcome
        return outcome

    def context(self, name: str, checkpoints: Path) -> Context:
        """Return the context in which a method works on the run's engine."""
        plan = self._plan
        context = replace(plan.context(name, self._use_cache), engine=plan.engine, ray_address=plan.ray_address)
        return replace(context, keep_prompts=plan.settings.run.keep_prompts, checkpoints=str(checkpoints))


def failure_of(fitted: Fitted, error: Exception) -> Failure:
    """Announce a method's error, and return the record of it. An error of the disk is raised again."""
    if is_out_of_room(error) or getattr(error, "errno", None) == errno.EIO:
        raise error  # the next method would meet the same disk
    if os.environ.get("SILOBENCH_DEBUG"):
        traceback.print_exception(error)
    is_known, method, level = isinstance(error, MethodError | InputError), fitted.planned, fitted.ledger.level
    reason = (str(error) if is_known else f"{type(error).__name__}: {first_line(error)}").rstrip(".")
    notice(f"{method.name} failed: {reason}.")
    privacy = method.expected_privacy or (None if level == Privacy.LOCAL else level)
    return Failure(name=method.name, error=reason, privacy=privacy)


def on_reading(method: PlannedMethod, models: Folders, outcome: Outcome, access: Access) -> dict[str, Any]:
    """Return the fields of a result which say that its models could not read the test inputs."""
    found, inputs = dict[str, Any](), len(outcome.predictions)
    if method.language and own_texts.cannot_read(method.models, outcome.details, inputs):
        found["unknown_language"] = method.language
    if access.kind in TEXT_CLASSIFICATION and 2 * outcome.details.get("truncated_inputs", 0) > inputs:
        texts = frozenset(access.test_inputs().texts)
        readers = [own for own in _built_in_options(method) if {"model", "max_tokens"} <= own.keys()]
        cuts = [(options["max_tokens"], models.get(options["model"])) for options in readers]
        found["is_cut_alike"] = any(own_texts.are_cut_alike(texts, *cut) for cut in cuts)
    return found


def described(fitted: Fitted, kind: Kind) -> dict[str, Any]:
    """Return the fields of a result that say what its method is, and which privacy it has."""
    planned, method, spent = fitted.planned, fitted.planned.method, fitted.ledger.spent
    best = {"ordinal": "median rating", "number": "median"}.get(kind.target, "commonest label")
    return {
        "name": planned.name,
        "method": planned.source,
        "privacy": fitted.ledger.level,
        "epsilon": spent and spent[0],
        "options": planned.options.model_dump(mode="json"),
        "summary": method.describe(planned.options) if method.describe else method.summary,
        "constant_answer": method.constant_answer and method.constant_answer.replace("commonest label", best),
        "code": results_version(),
    }


def with_ledger(outcome: Outcome, ledger: Ledger, sample: Sample) -> Outcome:
    """Return the outcome with what its method's ledger records: the bytes of federated sums, and their privacy."""
    costs, details = dict(outcome.user_costs), dict(outcome.details)
    for cost, of_sums in {"upload_bytes": ledger.upload_bytes, "download_bytes": ledger.download_bytes}.items():
        if np.ndim(of_sums):
            costs[cost] = np.add(of_sums[sample.users], costs.get(cost, 0)).tolist()
    if sent := ledger.participant_upload_bytes:
        details["participant_upload_bytes"] = sent + details.get("participant_upload_bytes", 0)
    if ledger.is_secure:
        details["secure_aggregation"] = True
    if ledger.spent:
        details |= {"delta": ledger.spent[1], "seeded_noise": ledger.has_seeded_noise}
    return replace(outcome, user_costs=costs, details=details)


def _built_in_options(method: PlannedMethod) -> list[dict[str, Any]]:
    """Return the options of a method and its parts. Those of a user's own methods may mean anything."""
    return [dict(part.options) for part in method.with_parts() if not is_import_path(part.source)]


def _provenance(plan: Plan, method: PlannedMethod, models: Folders) -> dict[str, Any]:
    """Return what a result depends on besides its options. It is stored in the result's details."""
    facts: dict[str, Any] = dict(method.versions)
    if method.needs.models:
        facts["revision"] = " ".join(revision(models[model]) for model in dict.fromkeys(method.needs.models))
    if method.needs.engine:
        facts["engine"] = plan.engine
    if method.parts:
        facts["parts"] = {name: part.table() | _provenance(plan, part, models) for name, part in method.parts.items()}
    if facts or method.needs.device:
        facts["device"] = plan.device
    return facts


def _signature(plan: Plan, method: PlannedMethod, models: Folders, sample: Sample) -> str:
    """Return a hash of everything that decides the result. A stored result with the same hash is reused."""
    files = [Path(getattr(part.options, option) or "") for part in method.with_parts() for option in part.needs.paths]
    contents = [checksum(file) for file in files if file.is_file()]
    keeps_prompts = plan.settings.run.keep_prompts and any(part.needs.wording for part in method.with_parts())
    settings = [method.table(), method.template.model_dump(), keeps_prompts, plan.data.options.split_seed]
    refit_of = plan.refit_of.get(method.name)
    return digest([settings, _provenance(plan, method, models), sample.examples, refit_of, contents, results_version()])


@contextmanager
def attempt_at(run: Path, name: str, signature: str) -> Iterator[tuple[Path, Callable[[], float]]]:
    """Start or resume a method in a run folder. Yield its folder of checkpoints, and a clock of all its attempts.

    Each signature has its own folder, so a method never resumes from checkpoints that other settings made.
    """
    (run / CHECKPOINTS).mkdir(mode=0o700, exist_ok=True)
    folder = (run / CHECKPOINTS / name / signature).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    clock, stop = Checkpoint(str(folder), "seconds"), threading.Event()
    if earlier := clock.load() or 0.0:
        notice(f"{name}: resuming from its checkpoints.")
    stopwatch = Stopwatch()

    def save_seconds() -> None:
        while not stop.wait(LEAST_SECONDS):
            with suppress(OSError):  # the method's own next write will say that the disk is full
                clock.save(earlier + stopwatch.seconds)

    saver = threading.Thread(target=save_seconds, daemon=True)
    saver.start()
    try:
        yield folder, lambda: earlier + stopwatch.seconds
    finally:
        stop.set()
        saver.join()


def delete_checkpoints(run: Path, name: str, signature: str = "") -> None:
    """Delete a method's checkpoints: all of them, or only those with this signature."""
    shutil.rmtree(run / CHECKPOINTS / name / signature, ignore_errors=True)
    for folder in (run / CHECKPOINTS / name, run / CHECKPOINTS):
        with suppress(OSError):  # it stays if it holds other checkpoints
            folder.rmdir()
