"""The server's side of the Flower app: run a Flower strategy, round after round, with checkpoints.

On every engine, a strategy sees only the round's seeded cohort, under stable ids. Shown every node, Flower would list
them all each round, sample them unseeded, and wait for ever for a cohort that is too large.
"""

import logging
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import QFedAvg, Strategy
from torch import Tensor

from baselines_fl.client.states import ClientStates
from baselines_fl.client.trainer import Trainer
from baselines_fl.config.job import Job
from baselines_fl.models.learner import finite
from baselines_fl.serialisation import NotSerialisable, deserialise, serialise
from baselines_fl.server import strategies
from baselines_fl.server.round_runner import Diverged, Engine, Roles, RoundRunner
from baselines_fl.server.strategies import Gossip
from baselines_fl.server.usage import UsageCounts
from baselines_fl.steps.accounting import Budget
from silo_core.errors import MethodError
from silo_core.runtime.environment import keep_freed, tidy
from silo_core.runtime.progress import notice, progress
from silo_core.seeds import derive
from silo_core.storage.checkpoints import Checkpoint

_FIRST_NODE = 2  # Flower keeps 0 for no node and 1 for the server
Observer = Callable[[int, list[int], Tensor], None]
"""Called after each round with its number, its cohort and the new weights. On resuming, the last call is repeated."""


class CohortGrid(Grid):
    """A Flower grid whose nodes are one round's cohort. It hands their messages to `run_round`."""

    def __init__(self, run_round: Callable[[int, dict[int, Message], ArrayRecord], list[Message]]) -> None:
        self._run_round, self._arrays, self._first_call = run_round, ArrayRecord(), False
        self.round = 0
        self.cohort: list[int] = []

    def begin(self, round_number: int, cohort: list[int], arrays: ArrayRecord) -> None:
        """Start a round with this cohort and these weights."""
        self.round, self.cohort, self._arrays, self._first_call = round_number, cohort, arrays, True

    def get_node_ids(self) -> list[int]:
        """Return the node ids of the round's cohort."""
        return [user + _FIRST_NODE for user in self.cohort]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Train the clients and return their replies. Requests to evaluate get no reply.

        The first call in a round runs it even without messages, since under DP an empty round adds noise too.
        """
        training = (message for message in messages if message.metadata.message_type.startswith("train"))
        by_user = dict(sorted({m.metadata.dst_node_id - _FIRST_NODE: m for m in training}.items()))
        if by_user.keys() - set(self.cohort):
            raise MethodError(f"in round {self.round} the strategy wrote to a node that is not in the cohort")
        if not self._first_call and not by_user:
            return []
        self._first_call = False
        return self._run_round(self.round, by_user, self._arrays)

    def _unsupported(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("a strategy may use only get_node_ids and send_and_receive of this grid")

    set_run = create_message = push_messages = pull_messages = _unsupported
    run = property(_unsupported)


class ServerCheckpoint:
    """Saves and restores the server's state."""

    def __init__(self, job: Job, strategy: Strategy, runner: RoundRunner) -> None:
        self._job, self._strategy, self._runner = job, strategy, runner
        self._checkpoint = Checkpoint(job.checkpoints, "server")
        self.config = ConfigRecord()
        """The settings that the strategy sends with the weights. It may change them from round to round."""
        if type(strategy).start is not Strategy.start:
            self._stop_saving("the strategy has its own `start`")

    def restore(self, arrays: ArrayRecord) -> tuple[int, ArrayRecord, Strategy]:
        """Return the number of finished rounds, the model after them, and a strategy that starts at the next round."""
        state = self._checkpoint.load()
        if state is None or not self._runner.states.restore(state["states"]):
            return 0, arrays, self._strategy
        self._runner.usage.restore(state["usage"])
        self._runner.pipeline.restore(deserialise(state["steps"]))
        self.config = deserialise(state["config"])
        notice(f"{self._job.context.name}: going on after round {state['round']:,}.")
        resumed = _ResumedStrategy(deserialise(state["strategy"], self._strategy), state["round"])
        return state["round"], deserialise(state["arrays"]), resumed

    def offer(self, number: int, arrays: ArrayRecord) -> None:
        """Save the state after round `number`, if a save is due or this is the last round."""

        def state() -> dict[str, Any]:
            steps = self._runner.pipeline.state()
            parts = {"arrays": arrays, "strategy": self._strategy, "config": self.config, "steps": steps}
            return {name: serialise(part) for name, part in parts.items()} | {
                "round": number,
                "states": self._runner.states.state(),
                # With a secret seed, which users were drawn is never stored.
                "usage": self._runner.usage.state(anonymous=bool(self._job.options.secret_seed)),
            }

        try:
            if self._checkpoint.offer(state, last=number == self._job.options.rounds):
                self._runner.states.mark_checkpointed()
        except NotSerialisable as error:
            self._stop_saving(f"the strategy or an update step keeps a {error}")

    def _stop_saving(self, reason: str) -> None:
        if self._checkpoint.path:
            notice(f"{self._job.context.name}: {reason}, so no further checkpoint is written.")
        self._checkpoint, self._runner.states.keeps_checkpointed = Checkpoint(None, ""), False


class _ResumedStrategy(Strategy):
    """A strategy whose round numbers continue after `done`. Flower restarts at 1, and FedAdam uses the number."""

    def __init__(self, strategy: Strategy, done: int) -> None:
        self._strategy, self._done = strategy, done

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._strategy.configure_train(self._done + server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self._strategy.aggregate_train(self._done + server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._strategy.configure_evaluate(self._done + server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return self._strategy.aggregate_evaluate(self._done + server_round, replies)

    def summary(self) -> None:
        self._strategy.summary()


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
