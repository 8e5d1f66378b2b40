"""The server's side of the Flower app: run a Flower strategy, round after round."""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import QFedAvg
from torch import Tensor

from baselines_fl.client.states import ClientStates
from baselines_fl.client.trainer import Trainer
from baselines_fl.models.learner import finite
from baselines_fl.server import strategies
from baselines_fl.server.cohort_grid import CohortGrid
from baselines_fl.server.gossip import Gossip
from baselines_fl.server.round_runner import Diverged, Engine, Roles, RoundRunner
from baselines_fl.server.server_checkpoint import ServerCheckpoint
from baselines_fl.server.usage import UsageCounts
from baselines_fl.steps.accounting import Budget
from silo_core.runtime.memory import keep_freed, tidy
from silo_core.runtime.progress import progress
from silo_core.seeds import derive

Observer = Callable[[int, list[int], Tensor], None]
"""Called after each round with its number, its cohort and the new weights. On resuming, the last call is repeated."""


@dataclass
class TrainingResult:
    """What federated training leaves: the final weights, the usage counts and the clients' states."""

    weights: Tensor
    usage: UsageCounts
    states: ClientStates
    warnings: list[str]
    peers: dict[int, ArrayRecord]
    """In decentralised training, the model of each user who holds one at the end."""
    destroyed_in: int | None = None
    """The round in which training diverged after an attack, if it did. `weights` are then the last ones."""


def serve(
    trainer: Trainer,
    engine: Engine,
    roles: Roles,
    budget: Budget | None,
    observe: Observer = lambda number, cohort, weights: None,
) -> TrainingResult:
    """Run all rounds, from the learner's present weights or from the job's checkpoint."""
    job = trainer.job
    # Flower would print ten lines a round.
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    keep_freed()
    runner = RoundRunner(trainer, engine, roles, budget)
    grid, strategy = CohortGrid(runner), strategies.build(job.options, roles.cohorts.size, job.context.seed)
    result = TrainingResult(trainer.learner.flat(), runner.usage, runner.states, runner.warnings, peers={})
    checkpoint = ServerCheckpoint(job, strategy, runner)
    done, start, resumed = checkpoint.restore(runner.initial_record())
    grid.cohort = roles.cohorts(done) if done else []

    def after_round(rounds_since_start: int, arrays: ArrayRecord) -> None:
        number = done + rounds_since_start
        result.weights = weights = runner.weights_of(arrays)
        if not finite(weights):
            raise Diverged(f"the model is not finite after round {number}; lower the learning rates")
        if number:
            observe(number, grid.cohort, weights)
            roles.observer.after_round(number, weights)
            advance(1 if rounds_since_start else done)
        if rounds_since_start:
            checkpoint.offer(number, arrays)
        tidy()
        if number < job.options.rounds:
            grid.begin(number + 1, roles.cohorts(number + 1), arrays)
            _seed_globals(derive(job.context.seed, "strategy", number + 1))
            if job.options.strategy == "qfedavg" and isinstance(strategy, QFedAvg):
                strategy.client_learning_rate = job.learning_rate(number + 1)

    try:
        bar = progress(job.context.name, job.options.rounds, "rounds", may_stop=True)
        with bar as advance, _restoring_globals(), np.errstate(over="ignore", invalid="ignore"):
            resumed.start(
                grid, start, job.options.rounds - done, train_config=checkpoint.config, evaluate_fn=after_round
            )
    except Diverged as error:
        if not runner.usage.attacks:
            raise
        result.destroyed_in, reason = grid.round, str(error).partition(";")[0]
        cause = f"by the attack or by too high a learning rate ({reason})"
        result.warnings.insert(0, f"the model was destroyed in round {grid.round}, {cause}")
    if isinstance(strategy, Gossip):
        result.peers = dict(zip(grid.cohort, strategy.models, strict=True))
    return result


def _seed_globals(seed: int) -> None:
    """Seed the global generators, from which Flower's strategies sample nodes and noise."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def _restoring_globals() -> Iterator[None]:
    """Restore the state of the global generators afterwards."""
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
