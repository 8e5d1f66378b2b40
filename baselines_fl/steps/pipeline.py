"""The steps that every update goes through, in their order.

Custom steps are those that the option `steps` names. On a client: an attack, custom steps, then encoding (compression).
On the server: decoding, custom steps, clipping, aggregation (the mean, or the noisy mean), and last the steps'
`on_aggregate`. So no custom step comes between the clipping and the noise. DP still holds only if such a step carries
nothing from one client's update into another's, or into `on_aggregate`.

With secure aggregation the client clips and masks last, and the server gets only the sum, so no `on_server` runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines_fl.config import federated_options
from baselines_fl.config.federated_options import MEAN_STRATEGIES
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.steps.attacks import Attack
from baselines_fl.steps.compression import Codec
from baselines_fl.steps.differential_privacy import Clipping
from baselines_fl.steps.masking import Masking
from baselines_fl.steps.step import StepContext, UpdateStep
from leaf_data.examples import Examples
from silo_core.errors import InputError


class Pipeline:
    """The update steps that some options ask for."""

    def __init__(self, options: FedAvgOptions, ghost_clipping: bool) -> None:
        self._options = options
        self.steps: list[UpdateStep] = [Attack(options.attack)] if options.attackers else []
        self.steps += _custom_steps(options)
        self.clipping = Clipping(options, ghost_clipping) if options.clip or options.private else None
        if options.secure:
            _refuse_server_steps(self.steps)
        elif self.clipping and not options.protects_records:  # then the client has clipped each record
            self.steps.append(self.clipping)

    @property
    def fusable(self) -> bool:
        """Whether clients may share one backward pass: nothing here, nor the strategy, needs single updates."""
        options = self._options
        needs_single_updates = options.compressed or options.secure or options.strategy not in MEAN_STRATEGIES
        return not needs_single_updates and all(step.fusable for step in self.steps)

    def codec(self, size: int) -> Codec:
        """Return the encoding of an update with `size` values."""
        return Codec(size, self._options.top_k, self._options.bits)

    def update_bytes(self, size: int) -> int:
        """Return the bytes of an encoded update with `size` values, which are the same for every client."""
        if self._options.secure:
            return 4 * (size + 1)  # one more integer says whether a value was cut
        return len(self.codec(size).encode(np.zeros(size, np.float32), np.random.default_rng(0)))

    def on_examples(self, examples: Examples, where: StepContext) -> Examples:
        """Return the examples that a client trains on."""
        for step in self.steps:
            examples = step.on_examples(examples, where)
        return examples

    def on_client(self, update: Tensor, where: StepContext) -> Tensor | bytes | None:
        """Return what a client sends: its update, masked or compressed to bytes if asked, or None if not finite."""
        for step in self.steps:
            update = step.on_client(update, where)
        if not update.sum().isfinite():
            return None
        if self._options.secure:
            return Masking().on_client(update, where)
        if self._options.compressed:
            return self.codec(len(update)).encode(update.cpu().numpy(), where.random("rounding"))
        return update

    def decoded(self, sent: Tensor | bytes, start: Tensor) -> Tensor:
        """Return what a client sent as a vector like `start`."""
        if isinstance(sent, bytes):
            return torch.from_numpy(self.codec(len(start)).decode(sent)).to(start.device)
        return sent

    def bound(self, round_number: int) -> float:
        """Return the longest allowed update in this round, or 0 if whole updates are not clipped."""
        return self.clipping.bound(round_number) if self.clipping and not self._options.protects_records else 0.0

    def on_server(self, update: Tensor, where: StepContext) -> Tensor:
        """Return one client's decoded update, ready to be aggregated."""
        for step in self.steps:
            update = step.on_server(update, where)
        return update

    def on_aggregate(self, update: Tensor, where: StepContext) -> Tensor:
        """Return the round's aggregated update after every step has seen it."""
        for step in self.steps:
            update = step.on_aggregate(update, where)
        return update

    def state(self) -> list[dict[str, Any]]:
        """Return every step's state, for a checkpoint."""
        return [step.state() for step in self.steps]

    def restore(self, states: list[dict[str, Any]]) -> None:
        """Give every step its state from a checkpoint."""
        for step, state in zip(self.steps, states, strict=True):
            step.restore(state)


def _refuse_server_steps(steps: Sequence[UpdateStep]) -> None:
    for step in steps:
        if type(step).on_server is not UpdateStep.on_server:
            raise InputError(
                f"secure cannot go with {type(step).__name__}: its on_server needs single updates, and the server "
                "sees only their sum. Use on_client or on_aggregate."
            )


def _custom_steps(options: FedAvgOptions) -> list[UpdateStep]:
    steps = []
    for path in options.step_paths:
        step = federated_options.make(path, options.step_options.get(path, {}), "step_options")
        if not isinstance(step, UpdateStep):
            raise InputError(f"{path} is not a subclass of silobench.UpdateStep.")
        if type(step).on_aggregate is not UpdateStep.on_aggregate and options.strategy not in MEAN_STRATEGIES:
            raise InputError(
                f"{path} changes the mean update, which strategy={options.strategy} does not use. "
                f"Use one of {', '.join(MEAN_STRATEGIES)}."
            )
        for name in ("on_examples", "on_client", "on_server"):
            if step.fusable and getattr(type(step), name) is not getattr(UpdateStep, name):
                raise InputError(f"{path} has {name}, which a shared backward pass would skip. Set fusable = False.")
        steps.append(step)
    return steps
