"""A method's only way to users' data. It hides test labels, and notes what else was handed out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from leaf_data.examples import Examples
from leaf_data.federation import Cap, Federation
from leaf_data.grouping import Indices
from silo_core.privacy import Ledger, Privacy


@dataclass(frozen=True)
class Silo:
    """What one scored user has on their device."""

    user: str
    train: Examples
    test: Examples


class Access:
    def __init__(self, federation: Federation, scored: Indices) -> None:
        self._federation = federation
        self.scored = scored
        self.kind = federation.kind
        self.classes = federation.classes
        self.ledger = Ledger()

    def silos(self, most_train: Cap = "all") -> Iterator[Silo]:
        """The scored users, in the order in which predictions are expected."""
        federation = self._federation.capped(train=most_train)
        for user, name in zip(self.scored, federation.names(self.scored), strict=True):
            yield Silo(name, federation.train([user]), federation.test([user]).inputs())

    def test_inputs(self) -> Examples:
        """Every silo's test inputs in a row, for work that treats each input alone."""
        return self._federation.test(self.scored).inputs()

    def train_inputs(self, most: Cap = "all") -> Examples:
        """The same for their training examples."""
        return self._federation.capped(train=most).train(self.scored).inputs()

    def pool(self) -> Examples:
        """The raw training data of everyone who is not held out."""
        self.ledger.record(Privacy.POOLED)
        return self._federation.train(self._federation.population)

    def send_away(self) -> None:
        """Note that prompts go to another machine."""
        self.ledger.record(Privacy.REMOTE)

    def federate(self) -> Path:
        """The folder from which federated clients read, each its own slice, to send updates."""
        self.ledger.record(Privacy.FEDERATED)
        return self._federation.folder
