"""A later look: score methods of a run on more test examples, and put those scores in place of the earlier ones.

The saved models predict, so nothing is fitted again and no privacy budget is spent. Only cross-validation fits, on its
other folds, and those models are never saved. Costs and learning curves stay those of the first look.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from benchmarks.runner import saving, scoring
from benchmarks.runner.execution import Execution, attempt_at, delete_checkpoints, failure_of
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Plan, PlannedMethod
from benchmarks.runner.sharding import joined
from foundation_models.loading import free_large_models
from reports.store import run_folder
from reports.store.results import Look, MethodResult
from reports.store.run import SETTINGS, StoredRun, results_of, scored_model
from silo_core.errors import MethodError

_OF_THE_FIRST_SAMPLE = {"shared_score", "shared_user_mean", "users_worse", "users_better"}
"""Details that a loaded model may not give again, and that would then contradict the new scores."""


def take(plan: Plan, look: Look, names: Collection[str], use_cache: bool) -> None:
    """Bring the plan's run folder to this look, and score those of these methods that it has and that are behind."""
    run = StoredRun(plan.folder)
    with run_folder.writing(plan.folder, results_of(run), run.users) as folder:
        if folder.results.look.number < look.number:
            samples = plan.data.samples(look)
            facts = plan.data.facts(samples)
            facts.scored_fingerprint = folder.results.data.scored_fingerprint
            folder.begin(look, facts, scoring.describe_users(samples))
        behind = [result for result in folder.results.methods if result.name in names and result.look < look.number]
        methods = {result.name: plan.methods[result.name] for result in behind}
        plan = replace(plan, methods=methods, results=folder.results)
        models, executions = plan.fetch_models(), [Execution(plan, folder, use_cache) for _ in range(look.folds)]
        try:
            for result in behind:
                found = models[result.name]
                folders = {} if isinstance(found, MethodError) else found
                by_fold = [Fitted(plan.methods[result.name], folders, execution.wrapped) for execution in executions]
                try:
                    if isinstance(found, MethodError):
                        raise found
                    renewed, scored = _scored_again(plan, look, result, by_fold, executions)
                except Exception as error:  # one method's fault must not cost the others' results
                    failure = failure_of(by_fold[0], error).model_copy(update={"privacy": result.privacy})
                    folder.fail(failure, keeps_result=True)
                    continue
                tables = run.predictions.query("method == @result.name"), scored.predictions
                old, new = (len(rows) / rows["user"].nunique() for rows in tables)
                renewed.costs = dict(result.costs)
                if "inference_flops" in result.costs:  # the FLOPs of a user's predictions grow with their number
                    renewed.costs["inference_flops"] = result.costs["inference_flops"] * new / old
                folder.renew(renewed, scored.predictions)
                delete_checkpoints(plan.folder, result.name)
        finally:
            free_large_models()
        folder.finish([result.name for result in folder.results.methods])


def _scored_again(
    plan: Plan, look: Look, result: MethodResult, by_fold: list[Fitted], executions: list[Execution]
) -> tuple[MethodResult, scoring.Scores]:
    """Return a method's result and scores in this look."""
    name, first, outcomes = result.name, by_fold[0], []
    _require_unchanged(plan, first.planned, result.details)
    samples = plan.samples_for(first.planned, first.folders, look)
    with attempt_at(plan.folder, name, f"{result.signature}-look-{look.number}") as (checkpoints, clock):
        for fold, (sample, fitted, execution) in enumerate(zip(samples, by_fold, executions, strict=False)):
            context = execution.context(name, checkpoints / f"fold-{fold}")
            if fold:
                context = replace(context, name=f"{name}: fold {fold + 1}")
                fitted.fit(plan.access(sample), context)
            else:
                saved = scored_model(plan.folder, name)
                saving.restore(fitted, saved, context, offline=plan.offline, trust_code=True)
                if fitted.model:  # a wrapper needs it, and `models/` has it only for inner methods
                    fitted.model.label_prior = result.details.get("label_prior")
                for model in saving.changed_models(fitted, saved):
                    raise MethodError(f"{model} is not the version that the run used. Restore it, or repeat the run")
            outcome = execution.predict(fitted, sample, context)
            # A loaded model does not count by itself how many inputs were cut or unreadable.
            models = [one.model for one in saving.used(fitted) if one.model]
            counts = models[0].reading(sample.federation.test(sample.users).inputs()) if models else {}
            outcomes.append(replace(outcome, details=counts | outcome.details))
        seconds = round(result.seconds + clock(), 3)

    outcome, data = joined(outcomes), plan.results.data
    scored = scoring.score(name, outcome, samples, plan.results.scoring, bool(data.seen_test_examples))
    details = {key: value for key, value in result.details.items() if key not in _OF_THE_FIRST_SAMPLE}
    changes = {"details": details | outcome.details | scored.details, "seconds": seconds, "look": look.number}
    changes["cached"] = result.cached or outcome.cached
    return result.model_copy(update=scored.figures | changes), scored


def _require_unchanged(plan: Plan, method: PlannedMethod, details: Mapping[str, Any]) -> None:
    """Refuse a method whose code, wording or files are not those that its stored `details` record."""
    for what, version in method.versions.items():
        if details.get(what, version) != version:
            raise MethodError(
                f"a file that it reads ({what}) has changed since its result was made. Renew the result with "
                f"`run --config {plan.folder / SETTINGS} --out {plan.folder}`"
            )
    for key, part in method.parts.items():
        _require_unchanged(plan, part, details.get("parts", {}).get(key, {}))
