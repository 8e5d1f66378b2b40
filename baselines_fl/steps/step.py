"""The interface of an update step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from leaf_data.examples import Examples
from leaf_data.kinds import Kind
from silo_core.seeds import generator

Weighted = tuple[Tensor, int]
"""An update, and the number of examples that it was trained on."""


@dataclass(frozen=True)
class MaskingRequest:
    """What the server tells one client in a round of secure aggregation."""

    client: int
    neighbours: list[int]
    """The clients with whom it shares a mask."""
    key_seed: int
    weight: int
    """The client multiplies its update by this."""
    limit: float
    """The largest size of a value after that. With every client within its limit, the sum cannot overflow."""
    unit: float
    """The value that the integer 1 stands for."""
    clip: float = 0.0
    """The longest allowed update, or 0 for no clipping."""
    is_masked: bool = True
    """False if the masks are left out, since they cancel exactly and nothing reads a single update."""


@dataclass(frozen=True)
class StepContext:
    """What an update step is told about the round and the user that it is called for."""

    round: int
    user: str
    """The client's user id. It is empty in `on_aggregate`."""
    start: Tensor
    """The model's weights at the start of the round, in one vector. Do not change them."""
    seed: int
    kind: Kind
    classes: Sequence[str]
    state: dict[str, Tensor] = field(default_factory=dict)
    """On a client only: tensors that this user keeps from round to round. It is the same as `Turn.state`."""
    attack_scale: float | None = None
    """On a client only: how much a simulated attacker scales their update. None for an honest user."""
    masking: MaskingRequest | None = None
    """On a client only, with secure aggregation."""

    def random(self, purpose: str) -> np.random.Generator:
        """Return a random generator that depends only on the run's seed, `purpose`, the round and the user."""
        return generator(self.seed, purpose, self.round, self.user)


class UpdateStep:
    """One change to the clients' updates. Override the methods that you need; each does nothing by default.

    An update is the change of a client's weights in a round, as one float32 vector. Clients and the server have
    separate instances of a step, and may be in separate processes.
    """

    fusable = False
    """True if the step needs no single client's examples or update, so that clients may share one backward pass."""

    def on_examples(self, examples: Examples, where: StepContext) -> Examples:
        """On a client: return the examples to train on in this round."""
        return examples

    def on_client(self, update: Tensor, where: StepContext) -> Tensor:
        """On a client: return the update to send."""
        return update

    def on_server(self, update: Tensor, where: StepContext) -> Tensor:
        """On the server: return one client's update as it is to be aggregated."""
        return update

    def on_aggregate(self, update: Tensor, where: StepContext) -> Tensor:
        """On the server: return the round's mean update as the strategy is to get it."""
        return update

    def state(self) -> dict[str, Any]:
        """Return what the server's instance must keep in a checkpoint: numbers, texts, arrays and tensors."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` returned, when a killed training resumes."""


class Aggregator:
    """The end of the pipeline, which combines a round's updates into one."""

    def aggregate(self, updates: Iterable[Weighted], where: StepContext) -> Weighted | None:
        """Return the mean weighted by examples, with the total of examples. None if no client answered."""
        total, examples = None, 0
        for update, count in updates:
            total = update * count if total is None else total.add_(update, alpha=count)
            examples += count
        return None if total is None else (total.div_(examples), examples)
