"""`--dry-run`: run each method on a few examples, and scale each kind of work up to the whole run."""

import io
from contextlib import redirect_stderr
from time import perf_counter
from typing import Any

import numpy as np

from baselines_fl.cohorts import Cohorts
from baselines_fl.options import FROM_SCRATCH, FedAvgOptions
from benchmarks import pretrained
from benchmarks.declarations import Assignment
from benchmarks.plan import Plan
from benchmarks.settings import Variant
from leaf_data.access import Access
from reports.terminal import aligned
from silo_core.clock import Stopwatch, take_meter
from silo_core.context import Context
from silo_core.errors import MethodError, first_line
from silo_core.progress import notice

_SAMPLE_TESTS, _SAMPLE_TESTS_OF_A_USER = 24, 12
_SAMPLE_ROUNDS = 4
_MANY_INPUTS, _MANY_PASSES = 5000, 2_000_000
_CHEAPER_EMBEDDINGS = 10  # than an input of the slowest method


def estimate(plan: Plan) -> dict[str, float | str]:
    """For each method, its seconds without the cache and with loading its model, or why it cannot run."""
    models = pretrained.gather(plan.settings, plan.options, offline=plan.offline)
    estimates: dict[str, float | str] = {}
    for variant in plan.settings.variants:
        notice(f"Timing {variant.name}.")
        model = models[variant.name]
        try:
            with redirect_stderr(io.StringIO()):
                estimates[variant.name] = (
                    str(model) if isinstance(model, MethodError) else _seconds(plan, variant, model)
                )
        except Exception as error:
            estimates[variant.name] = first_line(error)
    return estimates


def warn_if_long(plan: Plan) -> None:
    """The presets that suit a laptop stay far below these sizes."""
    slow = [variant.name for variant in plan.settings.variants if _is_long(plan, variant)]
    if plan.device == "cpu" and slow:
        notice(f"On the CPU, {' and '.join(slow)} may take hours at this size. --dry-run gives an estimate.")


def _is_long(plan: Plan, variant: Variant) -> bool:
    options: Any = plan.options[variant.name]
    if not variant.method.pretrained(options, plan.federation.kind) and not variant.method.federated:
        return False
    if not isinstance(options, FedAvgOptions):
        inputs = plan.results.data.test_examples + _embedded_training_examples(plan, variant) / _CHEAPER_EMBEDDINGS
        return inputs > _MANY_INPUTS or plan.settings.run.preset == "paper"
    sizes = plan.federation.capped(train=options.max_examples).capped(train=options.round_examples).train_sizes
    passes = options.rounds * min(options.cohort, len(sizes)) * options.epochs * sizes.mean()
    return bool(passes > (_MANY_PASSES if options.model in FROM_SCRATCH else _MANY_INPUTS))


def render(estimates: dict[str, float | str], seeds: int) -> list[str]:
    rows = [
        [name, _duration(value) if isinstance(value, float) else f"fails: {value}"] for name, value in estimates.items()
    ]
    total = seeds * sum(value for value in estimates.values() if isinstance(value, float))
    rows.append(["total" + f" for {seeds} seeds" * (seeds > 1), _duration(total)])
    return [*aligned(["method", "estimated time"], rows), "", "Scaled up from a few examples. Nothing was stored."]


def _seconds(plan: Plan, variant: Variant, model: pretrained.Folders) -> float:
    options, sample = plan.options[variant.name], plan.federation.capped(test=_SAMPLE_TESTS_OF_A_USER)
    scored = plan.scored[: 1 + np.searchsorted(np.cumsum(sample.test_sizes[plan.scored]), _SAMPLE_TESTS)]
    fields = type(options).model_fields
    small: dict[str, Any] = {"rounds": min(_SAMPLE_ROUNDS, getattr(options, "rounds", 1)), "curve_points": 1}
    if variant.method.embeds_training:
        small["max_examples"] = 2
    trial = options.model_copy(update={name: value for name, value in small.items() if name in fields})
    context = Context(variant.name, plan.settings.run.seed, plan.device, "local", use_cache=False)
    take_meter()
    start, stopwatch = perf_counter(), Stopwatch()
    variant.method.run(Assignment(Access(sample, scored), plan.templates[variant.name], trial, model, context))
    loading = perf_counter() - start - stopwatch.seconds
    meter, tests = take_meter(), plan.results.data.test_examples
    whole = {
        "prompts": meter.get("prompts", (0, 0))[0] * tests / sample.test_sizes[scored].sum(),
        "inputs": tests + _embedded_training_examples(plan, variant),
        "rounds": getattr(options, "rounds", 0),
        "predictions": (getattr(options, "curve_points", 0) + 1) * tests,
    }
    return float(loading + sum(seconds / count * whole[unit] for unit, (count, seconds) in meter.items() if count))


def _embedded_training_examples(plan: Plan, variant: Variant) -> int:
    options: Any = plan.options[variant.name]
    if not variant.method.embeds_training and not getattr(options, "uses_encoder", False):
        return 0
    sizes = plan.federation.capped(train=getattr(options, "max_examples", "all")).train_sizes
    if variant.method.federated:
        return int(
            sizes[Cohorts(plan.federation, options.cohort, plan.settings.run.seed).everyone(options.rounds)].sum()
        )
    return int(sizes[plan.scored].sum())


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:z.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
