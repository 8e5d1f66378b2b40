"""`--dry-run`: estimate each method's running time, by timing a small real batch of each kind of work that it has."""

import io
from contextlib import redirect_stderr
from typing import Any

import numpy as np

from benchmarks.config.settings import Settings
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Plan, is_slow, plan
from leaf_data.federation.sample import Sample
from reports.store.results import Look
from reports.tables import aligned
from reports.units import in_time
from reports.wording.summary import notes_of, scope_of, title_of
from silo_core.errors import MethodError, first_line
from silo_core.runtime import progress
from silo_core.runtime.progress import notice

_FIRST_EXAMPLES, _GROWTH, _ENOUGH_SECONDS = 4, 4, 1.0


def as_text(seeds: list[Settings], offline: bool, allow_remote: bool, use_cache: bool) -> tuple[str, bool]:
    """Return the table of the estimates, and whether a method failed."""
    planned = plan(seeds[0], None, offline=offline, allow_remote=allow_remote)
    results, estimates = planned.results, estimate(planned, use_cache)
    times = [seconds for seconds in estimates.values() if not isinstance(seconds, str)]
    total = f"total for {len(seeds)} seeds" if len(seeds) > 1 else "total", len(seeds) * sum(times)
    rows = [
        [name, f"fails: {seconds}" if isinstance(seconds, str) else in_time(round(float(f"{seconds:.2g}")))]
        for name, seconds in [*estimates.items(), total]
    ]
    lines = [
        title_of(results),
        scope_of(results.data, results.look.folds),
        "",
        *aligned(["method", "estimated time"], rows),
        "",
    ]
    lines.append("Scaled up from a few examples. Nothing was stored.")
    if planned.results.look.planned > 1:
        lines.append("This is the first look. If it leaves the verdict open, the best methods are scored on more.")
    return "\n".join([*lines, "", *notes_of(results)]), len(times) < len(estimates)


def estimate(plan: Plan, use_cache: bool = True) -> dict[str, float | str]:
    """Return for each method its seconds with an empty cache, loading included, or why it cannot run."""
    estimates: dict[str, float | str] = {}
    earlier: dict[str, Fitted] = {}
    with progress.trial() as embedded:
        for name, models in plan.fetch_models().items():
            notice(f"Timing {name}.")
            if not use_cache:
                embedded.clear()
            try:
                if isinstance(models, MethodError):
                    raise models
                fitted = Fitted(plan.methods[name], models, earlier)
                with redirect_stderr(io.StringIO()):
                    estimates[name] = _seconds(plan, fitted, embedded)
                earlier[fitted.planned.key] = fitted
            except Exception as error:
                estimates[name] = first_line(error)
    return estimates


def _seconds(plan: Plan, fitted: Fitted, embedded: dict[object, frozenset[str]]) -> float:
    """Return the time of fitting on all the data, plus that of predicting, scaled up from a part of the sample.

    That part grows until it takes a second. In a trial, fitting and embedding cut their own loops short.
    """
    whole, method = plan.samples_for(fitted.planned, fitted.folders, Look())[0], fitted.planned
    context = plan.context(method.name, use_cache=False)
    with_loading, size = progress.Stopwatch(counts_untimed=True), _FIRST_EXAMPLES
    for one in [fitted, *fitted.parts.values()]:
        one.fit(plan.access(whole), context)
    embedded_before = dict(embedded)
    while True:
        sample, stopwatch = _part_of(whole, size), progress.Stopwatch()
        embedded.clear()
        embedded.update(embedded_before)
        fitted.outcomes[sample.examples] = fitted.predict(plan.access(sample), context)
        is_enough = is_slow(method, fitted.folders) or stopwatch.real_seconds > _ENOUGH_SECONDS
        if sample is whole or (is_enough and size > _FIRST_EXAMPLES):  # the first part includes starting up
            break
        # A run would not predict for this part as well, but it would start up.
        progress.skip((stopwatch.real_seconds if size == _FIRST_EXAMPLES else 0) - stopwatch.seconds)
        size *= _GROWTH
    progress.skip(stopwatch.seconds * (whole.examples / sample.examples - 1))
    model: Any = fitted.model
    if model and model.training and model.training.last_round:
        stopwatch = progress.Stopwatch()
        model.shared_predictions(plan.access(sample).test_inputs())
        progress.skip(stopwatch.seconds * whole.examples / sample.examples * getattr(method.options, "curve_points", 0))
    return with_loading.seconds


def _part_of(whole: Sample, examples: int) -> Sample:
    """Return about so many test examples of the first users, whose histories are shortened as their tests are."""
    if examples >= whole.examples:
        return whole
    view = whole.federation.capped(test=examples)
    users = whole.users[: 1 + np.searchsorted(np.cumsum(view.test_sizes[whole.users]), examples)]
    kept = view.test_sizes[users].sum() / whole.federation.test_sizes[users].sum()
    return Sample(view.capped(train=max(8, round(kept * view.train_sizes[users].max()))), users)
