"""Estimates of how much work a training is, for `--dry-run` and the warning about long runs."""

import math
from typing import Any

from baselines_fl.config.options import AloneOptions, CentralOptions, FedAvgOptions, RidgeOptions, TrainingOptions
from baselines_fl.methods.tuning import rate_search
from baselines_fl.model_families import family_of, is_pretrained
from baselines_fl.steps.pipeline import Pipeline
from leaf_data.federation.federation import Federation
from leaf_data.federation.validation import HELD_OUT
from leaf_data.grouping import Indices
from silo_core.workload import Workload

_TRIAL_ROUNDS, _TRIAL_STEPS = 4, 10
# Training on more examples than this, counted once for each pass, may take hours on a CPU.
_MANY_IF_PRETRAINED, _MANY_FROM_SCRATCH = 5000, 2_000_000
_SLOWER_UNFUSED = 10
"""How many times longer an example takes when clients cannot share a backward pass."""
_ONE_PASS_COST = 2
"""Training a head at all of tuning's rates takes about as long as so many trainings at one rate."""
_HEAD_SECONDS, _SMALL_MODEL_SECONDS = 4e-6, 2e-4
"""The time to train on one example, on two CPU cores."""


def federated(options: FedAvgOptions, federation: Federation, scored: Indices) -> Workload:
    """Return the workload of federated training, with its tuning."""
    view, users = federation.capped(train=options.max_examples), federation.population
    trained = options.rounds * min(options.cohort, len(view)) * options.epochs
    trained *= view.capped(train=options.round_examples).train_sizes.mean()
    is_fused = Pipeline(options, family_of(options, federation.kind).ghost_clipping).fusable
    taking_part = len(users) if options.train_users == "all" else min(len(users), options.train_users)
    ever_drawn = 1 if options.secret_seed else 1 - (1 - min(1, options.cohort / taking_part)) ** options.rounds
    rounds = options.rounds
    if options.tune:
        trials = _ONE_PASS_COST if rate_search.has_one_pass(options) else len(rate_search.FACTORS)
        rounds += round(trials * rate_search.trial_length(options.rounds, options.frozen) * (1 - HELD_OUT))
    return _workload(
        options,
        trained,
        trainings=rounds / options.rounds,
        slowness=1 if is_fused else _SLOWER_UNFUSED,
        embedded=round(ever_drawn * taking_part * view.train_sizes[users].mean()),
        trial_options={
            "rounds": min(_TRIAL_STEPS if options.frozen else _TRIAL_ROUNDS, options.rounds),
            "curve_points": 1,
            "tune": False,
            "secret_seed": False,
        },
        totals={"rounds": rounds, "predictions": (options.curve_points + 1) * federation.test_sizes[scored].sum()},
    )


def central(options: CentralOptions, federation: Federation, scored: Indices) -> Workload:
    """Return the workload of training on the pool, with its tuning."""
    sizes = federation.capped(train=options.max_examples).train_sizes[federation.population]
    pool = round(sizes.mean() * len(sizes))
    trainings = 1 + len(rate_search.FACTORS) if options.tune else 1
    return _workload(
        options,
        options.epochs * pool,
        embedded=pool,
        trainings=trainings,
        trial_options={"epochs": 1, "least_steps": _TRIAL_STEPS, "tune": False},
        trial_users=options.batch_size,
        totals={"steps": trainings * options.passes(pool) * math.ceil(pool / options.batch_size)},
    )


def ridge(options: RidgeOptions, federation: Federation, scored: Indices) -> Workload:
    """Return the workload of federated ridge regression, whose time goes into embedding."""
    sizes = federation.capped(train=options.max_examples).train_sizes[federation.population]
    embedded = round(sizes.mean() * min(len(sizes), options.cohort))
    trial = {"cohort": _TRIAL_STEPS, "epsilon": None, "delta": None, "secret_seed": False}
    return Workload(repeats_embeddings=True, embedded_examples=embedded, trial_options=trial)


def local_only(options: AloneOptions, federation: Federation, scored: Indices) -> Workload:
    """Return the workload of training each scored user alone."""
    own = int(federation.capped(train=options.max_examples).train_sizes[scored].sum())
    return _workload(options, options.epochs * own, embedded=own)


def _workload(
    options: TrainingOptions, trained: float, embedded: int, trainings: float = 1, slowness: float = 1, **more: Any
) -> Workload:
    """Return a workload. `trained` counts an example once for each pass, and `trainings` includes tuning's trials."""
    # A head's trial keeps each user's real number of examples, since that decides how long a round takes.
    if options.frozen:
        seconds = trainings * trained * _HEAD_SECONDS
        return Workload(repeats_embeddings=True, embedded_examples=embedded, training_seconds=seconds, **more)
    if is_pretrained(options.model):
        return Workload(
            is_long=bool(trained * slowness > _MANY_IF_PRETRAINED), tuned_examples=trainings * trained, **more
        )
    seconds = trainings * trained * _SMALL_MODEL_SECONDS
    return Workload(is_long=bool(trained * slowness > _MANY_FROM_SCRATCH), training_seconds=seconds, **more)
