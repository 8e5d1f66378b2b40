"""Run a plan's methods one after the other, and store each result as soon as it is there."""

import os
import traceback
from dataclasses import replace

from benchmarks import pretrained, scoring
from benchmarks.config_file import write_config
from benchmarks.declarations import Assignment
from benchmarks.estimate import warn_if_long
from benchmarks.plan import Plan
from benchmarks.pretrained import Folders
from benchmarks.settings import Variant
from foundation_models.hub import revision
from foundation_models.loading import release
from foundation_models.overlap import trained_on
from leaf_data.access import Access
from reports import run_folder
from reports.results import MethodResult
from reports.run import SETTINGS, Run
from reports.run_folder import RunFolder
from silo_core.cache import digest
from silo_core.clock import Stopwatch
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, first_line
from silo_core.metrics import METRICS
from silo_core.progress import notice


def carry_out(plan: Plan, *, use_cache: bool) -> Run:
    users = scoring.describe_users(plan.federation, plan.scored)
    with run_folder.writing(plan.folder, plan.results, users) as folder:
        earlier = {result.name: {"method": result.method, **result.options} for result in folder.results.methods}
        config = replace(plan.config, methods=earlier | plan.config.methods)
        write_config(config, plan.folder / SETTINGS)
        models = pretrained.gather(plan.settings, plan.options, offline=plan.offline)
        warn_if_long(plan)
        try:
            for variant in plan.settings.variants:
                _attempt(plan, variant, models[variant.name], folder, use_cache)
        finally:
            release()
        run = folder.finish(list(config.methods))
        from reports.page import write_report

        write_report(run)
    return run


def _attempt(plan: Plan, variant: Variant, models: Folders | MethodError, folder: RunFolder, use_cache: bool) -> None:
    if isinstance(models, MethodError):
        wanted = (variant.name, variant.method.name, plan.options[variant.name].model_dump())
        if wanted in [(result.name, result.method, result.options) for result in folder.results.methods]:
            notice(f"{variant.name}: keeping the result that is in {plan.folder}.")
        else:
            folder.fail(variant.name, str(models))
        return
    run, options, method = plan.settings.run, plan.options[variant.name], variant.method
    context = Context(variant.name, run.seed, plan.device, run.engine, use_cache, run.keep_prompts)
    signature = _signature(plan, variant, models)
    if folder.holds(variant.name, signature):
        notice(f"{variant.name}: already in {plan.folder}.")
        return
    if not models:
        release()
    access, stopwatch = Access(plan.federation, plan.scored), Stopwatch()
    try:
        outcome = method.run(Assignment(access, plan.templates[variant.name], options, models, context))
        seconds = stopwatch.seconds
        scored = scoring.score(variant.name, outcome, plan.federation, plan.scored, METRICS[plan.results.metric])
    except Exception as error:  # one method's fault must not cost the others' results
        if os.environ.get("SILOBENCH_DEBUG"):
            traceback.print_exc()
        known = isinstance(error, MethodError | InputError)
        reason = (str(error) if known else f"{type(error).__name__}: {first_line(error)}").rstrip(".")
        notice(f"{variant.name} failed: {reason}.")
        folder.fail(variant.name, reason)
        return
    result = MethodResult(
        name=variant.name,
        method=method.name,
        privacy=access.ledger.level,
        options=options.model_dump(),
        seconds=round(seconds, 3),
        cached=outcome.cached,
        client_updates=outcome.client_updates,
        details=outcome.details | scored.details | _circumstances(plan, variant, models),
        overlap=None if plan.data.demo else trained_on(getattr(options, "model", ""), plan.results.task),
        signature=signature,
        **scored.figures,
    )
    folder.add(result, scored.predictions, outcome.user_costs)


def _circumstances(plan: Plan, variant: Variant, models: Folders) -> dict[str, str]:
    """What a result depends on besides its options."""
    facts = {"revision": " ".join(map(revision, models.values()))} if models else {}
    if variant.method.federated:
        facts["engine"] = plan.settings.run.engine
    return facts | {"device": plan.device} if facts else {}


def _signature(plan: Plan, variant: Variant, models: Folders) -> str:
    keeps_prompts = plan.settings.run.keep_prompts and "shots" in variant.method.options.model_fields
    return digest(
        [
            plan.config.methods[variant.name],
            plan.templates[variant.name].model_dump(),
            _circumstances(plan, variant, models),
            keeps_prompts,
            plan.data.options.split_seed,
            plan.results.versions.get("silobench"),
        ]
    )
