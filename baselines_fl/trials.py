"""Trials: federated trainings without some held-out training examples, which then score a learning rate."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from torch import Tensor

from baselines_fl.client.trainer import Trainer
from baselines_fl.config.job import Job
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.engines.choice import Connect
from baselines_fl.models.learner import Learner, predict
from baselines_fl.models.networks.head import HeadsForRates
from baselines_fl.server.cohorts import Cohorts
from baselines_fl.server.round_runner import Diverged, Roles
from baselines_fl.server.server_app import serve
from baselines_fl.server.usage import UsageCounts
from leaf_data.federation.building import tuning_examples, validation_of
from leaf_data.targets import Targets
from silo_core.metrics.across_sites import pooled_score

_LENGTH_DIVISOR, _MIN_ROUNDS = 5, 20
"""A head is cheap, and its trial has all the rounds. A whole model's has a fifth of them, and at least 20."""
_BY_WEIGHT = ("fedavg", "fedavgm", "fedadam", "fedyogi")
"""The strategies that treat each weight by itself, and leave the clients' loss as it is."""


def has_one_pass(options: FedAvgOptions) -> bool:
    """Return whether all trials can train as one model: heads, of which nothing mixes one weight with another."""
    alters_updates = any(
        [options.clip, options.compressed, options.attackers, options.steps, options.client, options.secure]
    )
    return options.frozen and options.optimizer == "sgd" and options.strategy in _BY_WEIGHT and not alters_updates


def rounds_of(options: FedAvgOptions) -> int:
    """Return the length of one trial."""
    return (
        options.rounds if options.frozen else min(options.rounds, max(_MIN_ROUNDS, options.rounds // _LENGTH_DIVISOR))
    )


def scores(
    job: Job, rates: list[float], targets: Targets, roles: Roles, connect: Connect, usages: list[UsageCounts]
) -> tuple[list[float | None], int]:
    """Return what `Sites.evaluate` does, and add each trial's counts to `usages`.

    The trials have the same cohorts and attackers as the training. Attackers' held-out examples are not scored.
    """
    federation, options, context = job.open_federation(), job.options, job.context
    validation = validation_of(federation)
    job = job.changed(rounds=rounds_of(options))
    job = job.model_copy(update={"federation": validation.folder})
    attacking = np.searchsorted(federation.population, roles.attackers)
    cohorts = Cohorts(validation, job.options, context.seed)
    roles = Roles(cohorts, attacking[:0], attacking, others=roles.others, site_weight=roles.site_weight)
    held_out = tuning_examples(validation, np.setdiff1d(roles.cohorts.everyone(), attacking), context.seed)

    def train(trial: Job, title: str) -> tuple[Learner, Tensor, UsageCounts]:
        trainer = Trainer(trial.model_copy(update={"context": replace(context, name=f"{context.name}: {title}")}))
        result = serve(trainer, connect(trainer), roles, None)
        result.states.close()
        return trainer.learner, result.weights, result.usage

    def score(learner: Learner, weights: Tensor) -> float:
        learner.load_flat(weights)
        metric, made = targets.metric(context.metric), predict(learner, held_out.inputs())[0]
        return pooled_score(metric, made, held_out.answers, targets.classes, roles.others)

    def one_rate(number: int, rate: float) -> float | None:
        with suppress(Diverged):
            learner, weights, usage = train(
                job.changed(learning_rate=rate), f"trial {number} of {len(rates)}, rate {rate:g}"
            )
            usages.append(usage)
            return score(learner, weights)
        return None

    if not (examples := round(float(roles.others.total("the number of held-out examples", len(held_out))))):
        return [], 0
    # The trials, their scores, and then the training.
    roles.others.expect((1 if has_one_pass(options) else len(rates)) * rounds_of(options) + len(rates) + options.rounds)
    if has_one_pass(options):
        with suppress(Diverged):  # separate trials then show which rates diverge
            together = job.model_copy(update={"rate_factors": tuple(rate / options.learning_rate for rate in rates)})
            heads, weights, usage = train(together, f"trials 1 to {len(rates)} of {len(rates)}")
            assert isinstance(heads, HeadsForRates)
            usage.upload_bytes /= len(rates)  # the costs are those of separate trials
            usages.extend([usage] * len(rates))
            head = Trainer(job).learner
            return [score(head, own) for own in heads.copies(weights)], examples
    return [one_rate(*trial) for trial in enumerate(rates, 1)], examples
