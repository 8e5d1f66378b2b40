"""The first look: run a plan's methods one after the other, and store each result as soon as it is there."""

import errno
import os
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.config.config_file import method_table, read_config, write_config
from benchmarks.data import own_texts
from benchmarks.runner import scoring, sharding
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Plan
from benchmarks.runner.planned_method import Folders, PlannedMethod
from benchmarks.runner.resumption import attempt_at, delete_checkpoints
from benchmarks.runner.saving import Releasing, SavePlan
from benchmarks.runner.scoring import Scores
from foundation_models.hub import revision
from foundation_models.loading import free_large_models
from foundation_models.readability import trained_on
from leaf_data.access import Access
from leaf_data.federation.sample import Sample
from leaf_data.kinds import TEXT_CLASSIFICATION, Kind
from reports.analysis.comparison import Comparison
from reports.store import run_folder
from reports.store.results import Failure, MethodResult
from reports.store.run import SETTINGS, StoredRun
from reports.store.run_folder import RunFolder
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, first_line
from silo_core.outcome import Outcome
from silo_core.plugins import is_import_path
from silo_core.privacy import Ledger, Privacy
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest, results_version
from silo_core.storage.files import checksum, is_out_of_room

_FEW_EXAMPLES = 12
"""On so few test examples, plots of constant answers add nothing to the tables, and drawing them takes half a run."""


def execute(plan: Plan, *, use_cache: bool) -> StoredRun:
    """Run the plan's methods, write the run folder, and return the run."""
    users = scoring.describe_users([plan.sample])
    with run_folder.writing(plan.folder, plan.results, users) as folder:
        earlier = {result.name: method_table(result.method, result.options) for result in folder.results.methods}
        config = replace(plan.config, methods=earlier | _failed_tables(folder) | plan.config.methods)
        write_config(config, plan.folder / SETTINGS)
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
        return folder.finish(list(config.methods))


def _failed_tables(folder: RunFolder) -> dict[str, dict[str, Any]]:
    """Return the stored options of the methods that failed earlier, so that `run.toml` can still try them again."""
    failed, file = {failure.name for failure in folder.results.failures}, folder.path / SETTINGS
    tables = read_config(file).methods if failed and file.is_file() else {}
    return {name: table for name, table in tables.items() if name in failed}


def write_report(run: StoredRun) -> Comparison:
    """Write a run's page, and return its comparison."""
    _write_page(comparison := Comparison([run]))
    return comparison


def _write_page(comparison: Comparison) -> None:
    from reports.render.page import write_page_of

    is_constant = all(entry.result.constant_answer for entry in comparison.entries.values())
    write_page_of(comparison, comparison.runs[0].folder, is_constant and len(comparison.examples) <= _FEW_EXAMPLES)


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
        sample = plan.sample_for(method, models)
        signature = _signature(plan, method, models, sample)
        if self._folder.holds(name, signature):
            notice(f"{name}: already in {plan.folder}.")
            delete_checkpoints(plan.folder, name, signature)
            return
        if not models:
            free_large_models()
        fitted = Fitted(method, models, self.wrapped)
        try:
            result, scored, to_save = self._first_look(fitted, sample, signature)
        except Exception as error:  # one method's fault must not cost the others' results
            self._folder.fail(failure_of(fitted, error))
            return
        self._folder.add(result, scored.predictions, scored.user_costs, to_save.savers)
        delete_checkpoints(plan.folder, name)

    def _first_look(self, fitted: Fitted, sample: Sample, signature: str) -> tuple[MethodResult, Scores, SavePlan]:
        """Fit the method, predict for the sample, and score that. This is what a run does."""
        plan, method, access = self._plan, fitted.planned, self._plan.access(sample)
        with attempt_at(plan.folder, method.name, signature) as attempt:
            context = self.context(method.name, attempt.folder)
            curve = scoring.Curve(sample, plan.results.scoring, context.checkpoints)
            fitted.fit(access, context, curve.add)
            outcome = self.predict(fitted, sample, context)
            seconds = round(attempt.seconds, 3)
        outcome = with_ledger(outcome, fitted.ledger, sample)
        scored = scoring.score(
            method.name, outcome, [sample], plan.results.scoring, bool(plan.results.data.seen_test_examples)
        )
        to_save, spent = self._releasing.save_plan(fitted), fitted.ledger.spent
        training = fitted.model.training if fitted.model else None
        points, warnings = curve.finish(training, outcome, scored, spent and spent[0])
        provenance = _provenance(plan, method, fitted.folders)
        provenance |= {"refit_of": plan.refit_of[method.name]} if plan.refit_of else {}
        result = MethodResult(
            **described(fitted, access.kind),
            client_updates=outcome.client_updates,
            details=outcome.details | scored.details | provenance | to_save.details,
            curve=points,
            warnings=[*outcome.warnings, *warnings],
            remarks=[*outcome.remarks, *to_save.remarks],
            overlap=_overlap(plan, method),
            **on_reading(method, fitted.folders, outcome, access),
            signature=signature,
            seconds=seconds,
            cached=outcome.cached,
            is_random=fitted.ledger.is_random,
            **scored.figures,
        )
        return result, scored, to_save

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
        return replace(
            plan.context(name, self._use_cache),
            engine=plan.engine,
            keep_prompts=plan.settings.run.keep_prompts,
            ray_address=plan.ray_address,
            checkpoints=str(checkpoints),
        )


def failure_of(fitted: Fitted, error: Exception) -> Failure:
    """Announce a method's error, and return the record of it. An error of the disk is raised again."""
    if is_out_of_room(error) or getattr(error, "errno", None) == errno.EIO:
        raise error  # the next method would meet the same disk
    if os.environ.get("SILOBENCH_DEBUG"):
        traceback.print_exception(error)
    is_known, method, level = isinstance(error, MethodError | InputError), fitted.planned, fitted.ledger.level
    reason = (str(error) if is_known else f"{type(error).__name__}: {first_line(error)}").rstrip(".")
    notice(f"{method.name} failed: {reason}.")
    return Failure(
        name=method.name, error=reason, privacy=method.expected_privacy or (None if level == Privacy.LOCAL else level)
    )


def on_reading(method: PlannedMethod, models: Folders, outcome: Outcome, access: Access) -> dict[str, Any]:
    """Return the fields of a result which say that its models could not read the test inputs."""
    found, inputs = dict[str, Any](), len(outcome.predictions)
    if method.language and own_texts.cannot_read(method.models, outcome.details, inputs):
        found["unknown_language"] = method.language
    if access.kind in TEXT_CLASSIFICATION and 2 * outcome.details.get("truncated_inputs", 0) > inputs:
        readers = [dict(part.options) for part in method.with_parts() if not is_import_path(part.source)]
        found["is_cut_alike"] = any(
            own_texts.are_cut_alike(
                frozenset(access.test_inputs().texts), options["max_tokens"], models.get(options["model"])
            )
            for options in readers
            if {"model", "max_tokens"} <= options.keys()
        )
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
    """Return the outcome with what the ledger, the record of the method's use of users' data, knows.

    The bytes of federated sums are added to its costs.
    """
    for cost, of_sums in {"upload_bytes": ledger.upload_bytes, "download_bytes": ledger.download_bytes}.items():
        if np.ndim(of_sums):
            total = np.add(of_sums[sample.users], outcome.user_costs.get(cost, 0)).tolist()
            outcome = replace(outcome, user_costs=outcome.user_costs | {cost: total})
    if ledger.participant_upload_bytes:
        sent = ledger.participant_upload_bytes + outcome.details.get("participant_upload_bytes", 0)
        outcome = replace(outcome, details=outcome.details | {"participant_upload_bytes": sent})
    if ledger.is_secure:
        outcome = replace(outcome, details=outcome.details | {"secure_aggregation": True})
    if ledger.spent:
        private = {"delta": ledger.spent[1], "seeded_noise": ledger.has_seeded_noise}
        outcome = replace(outcome, details=outcome.details | private)
    return outcome


def _overlap(plan: Plan, method: PlannedMethod) -> str | None:
    """Return the data of this task that one of the method's models is known to have been trained on."""
    if plan.data.demo:
        return None
    # In a user's own method, the option `model` may mean anything.
    built_in = [part for part in method.with_parts() if not is_import_path(part.source)]
    found = (trained_on(getattr(part.options, "model", ""), plan.results.task) for part in built_in)
    return next(filter(None, found), None)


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
