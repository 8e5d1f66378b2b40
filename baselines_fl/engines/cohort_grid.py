"""The grid that a strategy sees on every engine: only the round's seeded cohort, under stable ids.

Shown every node, Flower would list them all each round, sample them unseeded, and wait for ever for a
cohort that is too large.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from flwr.app import Message
from flwr.serverapp import Grid

from baselines_fl.cohorts import Cohorts

Exchange = Callable[[int, dict[int, Message]], list[Message]]
"""Takes the round and each user's message, in the users' order, and returns replies in that order."""

_FIRST_NODE = 2  # Flower keeps 0 for no node and 1 for the server


class CohortGrid(Grid):
    def __init__(self, cohorts: Cohorts, exchange: Exchange) -> None:
        self._cohorts, self._exchange = cohorts, exchange
        self._round = 0
        self.cohort: list[int] = []

    def begin(self, round_number: int) -> None:
        self._round, self.cohort = round_number, self._cohorts(round_number)

    def get_node_ids(self) -> list[int]:
        return [user + _FIRST_NODE for user in self.cohort]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        by_user = {message.metadata.dst_node_id - _FIRST_NODE: message for message in messages}
        return self._exchange(self._round, dict(sorted(by_user.items()))) if by_user else []

    def _unsupported(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("a strategy may use only get_node_ids and send_and_receive of this grid")

    set_run = create_message = push_messages = pull_messages = _unsupported
    run = property(_unsupported)
