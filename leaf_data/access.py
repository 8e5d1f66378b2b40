"""A method's only way to users' data. It hides test labels, and records every use in the privacy ledger."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap, Federation
from silo_core.other_sites import ALONE
from silo_core.outcome import by_user
from silo_core.privacy import Ledger, Privacy


@dataclass(frozen=True)
class Silo:
    """What one scored user has on their device."""

    user: str
    train: Examples
    test: Examples


class Access:
    """The data of a run, as one method may use it. `most` always limits each user's training examples."""

    def __init__(self, federation: Federation, scored: Indices, declared_classes: Sequence[str] | None = None) -> None:
        self._federation = self._everyone = federation
        self.declared_classes = declared_classes
        """If the class list was read from users' rows, those of its classes that are public anyway. Else None."""
        self.repeats_selection = False
        """Whether seeded DP selects classes too, as when an audit repeats a training that had a secret seed."""
        self.scored = scored
        self.may_be_scored = scored
        """Those users, and all whom a later look may add. What training leaves on their devices is kept."""
        self.kind, self.classes, self.targets = federation.kind, federation.classes, federation.targets
        self.ledger = Ledger()
        self.others = ALONE
        """In a study of real sites, the way to the totals over all of them. The federation is then this site's."""

    def with_ledger(self, ledger: Ledger) -> "Access":
        """Return access to the same data, whose uses are recorded in this ledger."""
        access = copy(self)
        access.ledger = ledger
        return access

    def histories_as_inputs(self, most: Cap) -> "Access":
        """Return access in which the scored users are new, and are asked about their own training inputs."""
        access = copy(self)
        access.scored = self.scored[self.train_sizes() > 0]
        access._federation = self._federation.training_as_tests(most)
        return access

    def must_select_classes(self, is_secret: bool | None) -> bool:
        """Return whether a DP mechanism has yet to choose which classes a model may name. Seeded noise hides none."""
        is_needed = bool(is_secret) and self.declared_classes is not None
        return (is_needed or self.repeats_selection) and self.ledger.public_classes is None

    def silos(self, most_train: Cap = "all") -> Iterator[Silo]:
        """Yield each scored user's data, in the order in which predictions are expected."""
        federation = self._federation.capped(train=most_train)
        for user, name in zip(self.scored, federation.names(self.scored), strict=True):
            yield Silo(name, federation.train([user]), federation.test([user]).inputs())

    def test_inputs(self) -> Examples:
        """Return all scored users' test inputs, user after user, for work that treats each input alone."""
        return self._federation.test(self.scored).inputs()

    def train_inputs(self, most: Cap = "all") -> Examples:
        """Return all scored users' training inputs, user after user, without labels."""
        return self.own_examples(most).inputs()

    def own_examples(self, most: Cap = "all") -> Examples:
        """Return all scored users' training examples, user after user, with labels."""
        return self._federation.capped(train=most).train(self.scored)

    def train_sizes(self, most: Cap = "all") -> Indices:
        """Return each scored user's number of training examples."""
        return self._federation.capped(train=most).train_sizes[self.scored]

    @property
    def test_sizes(self) -> Indices:
        """Each scored user's number of test examples."""
        return self._federation.test_sizes[self.scored]

    def pool(self, most: Cap = "all") -> Examples:
        """Return the training examples of every user who is not held out. The result's level becomes `pooled`."""
        shared = self.pooled_federation(most)
        return shared.train(shared.population)

    def pooled_federation(self, most: Cap = "all") -> Federation:
        """Return the federation from which `pool` takes its examples. The result's level becomes `pooled`."""
        self.ledger.record(Privacy.POOLED)
        return self._everyone.shared().capped(train=most, test=0)

    def pooled_bytes(self, most: Cap = "all", labels_only: bool = False) -> np.ndarray:
        """Return how many bytes each scored user uploads when training data is pooled."""
        own = self.own_examples(most)
        sizes = np.array([len(label.encode()) for label in own.labels], float)
        if not labels_only and self.kind.inputs == "image":
            sizes += own.column("size")
        elif not labels_only and self.kind.inputs == "table":
            sizes += np.array([len(text.encode()) for text in own.texts]) + 4 * own.numbers.shape[1]
        elif not labels_only:
            texts = zip(own.column("whole"), own.texts, own.column("context"), strict=True)
            sizes += [len(((whole or text) + (passage or "")).encode()) for whole, text, passage in texts]
        return np.where(self._federation.held_out[self.scored], 0.0, by_user(sizes, self.train_sizes(most)))

    def send_away(self) -> None:
        """Record that users' texts go to another machine. The result's level becomes `remote`."""
        self.ledger.record(Privacy.REMOTE)

    def federate(self, private: bool, secure: bool = False) -> Path:
        """Return the federation's folder, from which each federated client reads its own examples.

        The result's level becomes `federated`, or `federated-dp` if `private` is set and the ledger is then given
        the DP mechanism. `secure` says that the server will see only sums, by secure aggregation.
        """
        self.ledger.sent_single_updates |= not secure and self.others.count == 1
        self.ledger.record(Privacy.FEDERATED_DP if private else Privacy.FEDERATED)
        return self._federation.folder
