"""Build the strategy that the options name: one of Flower's, gossip between neighbours, or the user's own.

Gossip is decentralised averaging (Lian et al. 2017; Sun et al. 2021). Its network has one model for each user of a
cohort. In a round each model is trained by one user, who then averages it with their neighbours' on a newly drawn ring.
If the cohort is everyone, a model stays with its user. Otherwise it is passed on to a user of the next round, as in
gossip learning (Ormándi et al. 2013).
"""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from baselines_fl.config import federated_options
from baselines_fl.config.options import FedAvgOptions
from silo_core.plugins import is_import_path
from silo_core.seeds import generator

# The grid shows just the cohort, all of which trains. It may be empty, and Flower must not wait for more.
_WHOLE_COHORT = {"fraction_evaluate": 0.0, "min_train_nodes": 0, "min_available_nodes": 0}


def neighbourhoods(ring: list[int], neighbours: int) -> dict[int, list[int]]:
    """Return, for each peer, the peers up to `neighbours / 2` places away on the ring, including itself."""
    reach = range(-(min(neighbours, len(ring)) // 2), min(neighbours, len(ring)) // 2 + 1)
    return {peer: sorted({ring[(position + step) % len(ring)] for step in reach}) for position, peer in enumerate(ring)}


class Gossip(FedAvg):
    """A simulated peer-to-peer network. It computes nothing that the peers could not compute without a server."""

    def __init__(self, neighbours: int, seed: int) -> None:
        super().__init__(fraction_evaluate=0.0)
        self._neighbours, self._seed = neighbours, seed
        self.models: list[ArrayRecord] = []
        """The network's models, in the order of the last cohort's users."""
        self._slots: dict[int, int] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Send each user of the cohort one of the network's models."""
        self._slots = {node: slot for slot, node in enumerate(sorted(grid.get_node_ids()))}
        self.models = self.models or [arrays] * len(self._slots)
        return [Message(RecordDict({"arrays": self.models[slot]}), node, "train") for node, slot in self._slots.items()]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Average each trained model with its neighbours', and return the first, which is the one shown and saved.

        The model of a user who drops out stays as it was.
        """
        trained = {self._slots[reply.metadata.src_node_id]: reply.content for reply in replies}
        ring = generator(self._seed, "ring", server_round).permutation(sorted(trained)).tolist()
        for slot, around in neighbourhoods(ring, self._neighbours).items():
            self.models[slot] = aggregate_arrayrecords([trained[peer] for peer in around], "num-examples")
        return self.models[0], None


def build(options: FedAvgOptions, cohort: int, seed: int) -> flower.Strategy:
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
    return strategy_class(**_WHOLE_COHORT, **settings)
