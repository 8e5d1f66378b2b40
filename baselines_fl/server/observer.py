"""An observer on the server, with which an audit sees what the server receives."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Received:
    """What the server has of one user's update, before it clips or adds noise."""

    user: int
    start: Tensor
    """The weights that the user was sent."""
    update: Tensor
    """The user's update. With secure aggregation, the sum of the round's updates; in training, scaled to their mean."""
    without_user: Tensor | None = None
    """With secure aggregation, the same sum without this user. No server has it: it serves as a control."""


@dataclass(frozen=True)
class ServerObserver:
    """What an audit sees of a training, and the canaries that it plants."""

    wanted: Mapping[int, Collection[int]] = field(default_factory=dict)
    """The users whose updates go to `receive`, by round."""
    receive: Callable[[Received], None] = lambda received: None
    after_round: Callable[[int, Tensor], None] = lambda number, weights: None
    canaries: Mapping[int, Callable[[int], Tensor]] = field(default_factory=dict)
    """Users who send what their function gives for a round's number, in place of their update."""

    def wants(self, round_number: int, user: int) -> bool:
        """Return whether this update is observed."""
        return user in self.wanted.get(round_number, ())


NOBODY = ServerObserver()
