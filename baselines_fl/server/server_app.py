"""The server's side of the Flower app: run a Flower strategy, round after round, with checkpoints.

On every engine, a strategy sees only the round's seeded cohort, under stable ids. Shown every node, Flower would list
them all each round, sample them unseeded, and wait for ever for a cohort that is too large.
"""

import logging
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import FedAvg, QFedAvg, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords
from torch import Tensor

from baselines_fl.client.trainer import ALL_WEIGHTS, Trainer, to_record
from baselines_fl.config import federated_options
from baselines_fl.config.federated_options import MEAN_STRATEGIES
from baselines_fl.config.job import Job
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.costs import UsageCounts
from baselines_fl.models.learner import finite
from baselines_fl.serialisation import ClientStates, NotSerialisable, deserialise, serialise
from baselines_fl.server.round_runner import Diverged, Engine, Roles, RoundRunner
from baselines_fl.steps.accounting import Budget
from silo_core.errors import MethodError
from silo_core.plugins import is_import_path
from silo_core.runtime.environment import keep_freed, tidy
from silo_core.runtime.progress import notice, progress
from silo_core.seeds import derive, generator
from silo_core.storage.checkpoints import Checkpoint

_FIRST_NODE = 2  # Flower keeps 0 for no node and 1 for the server
Observer = Callable[[int, list[int], Tensor], None]
"""Called after each round with its number, its cohort and the new weights. On resuming, the last call is repeated."""


class CohortGrid(Grid):
    """A Flower grid whose nodes are one round's cohort. It hands their messages to `run_round`."""

    def __init__(self, run_round: Callable[[int, dict[int, Message], ArrayRecord], list[Message]]) -> None:
        self._run_round = run_round
        self.begin(0, [], ArrayRecord())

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

    def restore(self, arrays: ArrayRecord) -> tuple[int, ArrayRecord, Any]:
        """Return the number of finished rounds, the model after them, and a strategy that starts at the next round."""
        state = self._checkpoint.load()
        if state is None or not self._runner.states.restore(state["states"]):
            return 0, arrays, self._strategy
        self._runner.usage.restore(state["usage"])
        for step, own in zip(self._runner.pipeline.steps, deserialise(state["steps"]), strict=True):
            step.restore(own)
        self.config = deserialise(state["config"])
        notice(f"{self._job.context.name}: going on after round {state['round']:,}.")
        resumed = _ResumedStrategy(deserialise(state["strategy"], self._strategy), state["round"])
        return state["round"], deserialise(state["arrays"]), resumed

    def offer(self, number: int, arrays: ArrayRecord) -> None:
        """Save the state after round `number`, if a save is due or this is the last round."""

        def state() -> dict[str, Any]:
            steps = [step.state() for step in self._runner.pipeline.steps]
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


class _ResumedStrategy:
    """A strategy whose round numbers continue after `done`. Flower restarts at 1, and FedAdam uses the number."""

    start = Strategy.start

    def __init__(self, strategy: Strategy, done: int) -> None:
        self._strategy, self._done, self.summary = strategy, done, strategy.summary

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Pass on the calls of `start` to configure and to aggregate. Each has the round as its first argument."""
        return lambda number, *arguments: getattr(self._strategy, name)(self._done + number, *arguments)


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
    trainer: Trainer, engine: Engine, roles: Roles, budget: Budget | None, observe: Observer = lambda *facts: None
) -> TrainingResult:
    """Run all rounds, from the learner's present weights or from the job's checkpoint."""
    job = trainer.job
    logging.getLogger("flwr").setLevel(logging.CRITICAL)  # it would print ten lines a round
    keep_freed()
    runner = RoundRunner(trainer, engine, roles, budget)
    grid, strategy = CohortGrid(runner), build_strategy(job.options, roles.cohorts.size, job.context.seed)
    result = TrainingResult(trainer.learner.flat(), runner.usage, runner.states, runner.warnings, peers={})
    checkpoint = ServerCheckpoint(job, strategy, runner)
    is_mean = job.options.strategy in MEAN_STRATEGIES
    first = to_record({ALL_WEIGHTS: result.weights} if is_mean else trainer.learner.weights())
    done, start, resumed = checkpoint.restore(first)
    grid.cohort = roles.cohorts(done) if done else []

    def after_round(rounds_since_start: int, arrays: ArrayRecord) -> None:
        number = done + rounds_since_start
        result.weights = weights = runner.flat(arrays, may_have_changed=True)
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
            # Flower's strategies sample nodes and noise from the global generators.
            random.seed(seed := derive(job.context.seed, "strategy", number + 1))
            np.random.seed(seed % 2**32)
            if job.options.strategy == "qfedavg" and isinstance(strategy, QFedAvg):
                strategy.client_learning_rate = job.learning_rate(number + 1)

    python_state, numpy_state, left = random.getstate(), np.random.get_state(), job.options.rounds - done
    try:
        bar = progress(job.context.name, job.options.rounds, "rounds", may_stop=True)
        with bar as advance, np.errstate(over="ignore", invalid="ignore"):
            resumed.start(grid, start, left, train_config=checkpoint.config, evaluate_fn=after_round)
    except Diverged as error:
        if not runner.usage.attacks:
            raise
        result.destroyed_in, reason = grid.round, str(error).partition(";")[0]
        cause = f"by the attack or by too high a learning rate ({reason})"
        result.warnings.insert(0, f"the model was destroyed in round {grid.round}, {cause}")
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    if isinstance(strategy, Gossip):
        result.peers = dict(zip(grid.cohort, strategy.models, strict=True))
    return result


def neighbourhoods(ring: list[int], neighbours: int) -> dict[int, list[int]]:
    """Return, for each peer, the peers up to `neighbours / 2` places away on the ring, including itself."""
    reach = range(-(min(neighbours, len(ring)) // 2), min(neighbours, len(ring)) // 2 + 1)
    return {peer: sorted({ring[(position + step) % len(ring)] for step in reach}) for position, peer in enumerate(ring)}


class Gossip(FedAvg):
    """Decentralised averaging (Lian et al. 2017; Sun et al. 2021). It computes nothing that needs a server.

    The network has one model for each user of a cohort. In a round each model is trained by one user, who then averages
    it with their neighbours' on a newly drawn ring. If the cohort is everyone, a model stays with its user. Otherwise
    it is passed on to a user of the next round, as in gossip learning (Ormándi et al. 2013).
    """

    def __init__(self, neighbours: int, seed: int) -> None:
        super().__init__(fraction_evaluate=0.0)
        self._neighbours, self._seed = neighbours, seed
        self.models: list[ArrayRecord] = []
        """The network's models, in the order of the last cohort's users."""
        self._slots: dict[int, int] = {}

    def configure_train(self, server_round: int, arrays: ArrayRecord, config: Any, grid: Grid) -> list[Message]:
        """Send each user of the cohort one of the network's models."""
        self._slots = {node: slot for slot, node in enumerate(sorted(grid.get_node_ids()))}
        self.models = self.models or [arrays] * len(self._slots)
        return [Message(RecordDict({"arrays": self.models[slot]}), node, "train") for node, slot in self._slots.items()]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, None]:
        """Average each trained model with its neighbours', and return the first, which is the one shown and saved.

        The model of a user who drops out stays as it was.
        """
        trained = {self._slots[reply.metadata.src_node_id]: reply.content for reply in replies}
        ring = generator(self._seed, "ring", server_round).permutation(sorted(trained)).tolist()
        for slot, around in neighbourhoods(ring, self._neighbours).items():
            self.models[slot] = aggregate_arrayrecords([trained[peer] for peer in around], "num-examples")
        return self.models[0], None


def build_strategy(options: FedAvgOptions, cohort: int, seed: int) -> Strategy:
    """Return the strategy for rounds of `cohort` users."""
    if is_import_path(options.strategy):
        own = federated_options.strategy(options)
        # Flower's wrappers, such as those for DP, keep the strategy that samples in `strategy`.
        for part in (own, getattr(own, "strategy", None)):
            for name in ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes"):
                if getattr(part, name, 0) > cohort:
                    setattr(part, name, cohort)
        return own
    if options.strategy == "decentralised":
        return Gossip(options.neighbours or 0, seed)
    rate, momentum, tolerance = options.server_learning_rate, options.server_momentum, options.tolerance or 0.0
    adaptive = {"eta": rate, "beta_1": momentum}
    choices: dict[str, tuple[Any, dict[str, Any]]] = {
        "fedavg": (flower.FedAvg, {}),
        "fedavgm": (flower.FedAvgM, {"server_learning_rate": rate, "server_momentum": momentum}),
        "fedprox": (flower.FedProx, {"proximal_mu": options.proximal_mu}),
        "fedadam": (flower.FedAdam, adaptive),
        "fedyogi": (flower.FedYogi, adaptive),
        "qfedavg": (flower.QFedAvg, {"client_learning_rate": options.learning_rate, "q": options.fairness}),
        "median": (flower.FedMedian, {}),
        "trimmed-mean": (flower.FedTrimmedAvg, {"beta": tolerance}),
        "krum": (flower.Krum, {"num_malicious_nodes": int(tolerance * cohort)}),
    }
    strategy_class, settings = choices[options.strategy]
    # The grid shows just the cohort, all of which trains. It may be empty, and Flower must not wait for more.
    return strategy_class(fraction_evaluate=0.0, min_train_nodes=0, min_available_nodes=0, **settings)
