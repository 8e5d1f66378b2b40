"""The checkpoint of a federated training: the model, the strategy's state, clients' states and the usage counts."""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from baselines_fl.config.job import Job
from baselines_fl.serialisation import NotSerialisable, deserialise, serialise
from baselines_fl.server.round_runner import RoundRunner
from silo_core.runtime.progress import notice
from silo_core.storage.checkpoints import Checkpoint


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
