"""The steps that every update goes through, in their order.

Custom steps are those that the option `steps` names. On a client: an attack, custom steps, then encoding (compression).
On the server: decoding, custom steps, clipping, aggregation (the mean, or the noisy mean), and last the steps'
`on_aggregate`. So no custom step comes between the clipping and the noise. DP still holds only if such a step carries
nothing from one client's update into another's, or into `on_aggregate`.

With secure aggregation the client clips and masks last, and the server gets only the sum, so no `on_server` runs.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from baselines_fl.config import federated_options
from baselines_fl.config.federated_options import MEAN_STRATEGIES, USE_A_MEAN
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.steps.attacks import Attack
from baselines_fl.steps.compression import Codec
from baselines_fl.steps.differential_privacy import clip_bound, clipped
from baselines_fl.steps.secure_aggregation import masked_update
from baselines_fl.steps.step import StepContext, UpdateStep
from leaf_data.examples import Examples
from silo_core.errors import InputError


class Pipeline:
    """The update steps that some options ask for."""

    def __init__(self, options: FedAvgOptions) -> None:
        self._options, self._codec = options, partial(Codec, top_k=options.top_k, bits=options.bits)
        self.steps: list[UpdateStep] = [Attack(options.attack)] if options.attackers else []
        self.steps += [_custom_step(path, options) for path in options.step_paths]
        self.clips_updates = bool(options.clip or options.private) and not options.protects_records
        """Whether whole updates are clipped. If DP protects records, the client has clipped each of those."""
        needs_single_updates = options.compressed or options.secure or options.strategy not in MEAN_STRATEGIES
        self.fusable = not needs_single_updates and all(step.fusable for step in self.steps)
        """Whether clients may share one backward pass: no step, nor the strategy, needs single updates."""

    def update_bytes(self, size: int) -> int:
        """Return the bytes of an encoded update with `size` values, which are the same for every client."""
        if self._options.secure:
            return 4 * (size + 1)  # one more integer says whether a value was cut
        return len(self._codec(size).encode(np.zeros(size, np.float32), np.random.default_rng(0)))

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
            assert where.masking
            return masked_update(update, where.masking, is_honest=where.attack_scale is None)
        if self._options.compressed:
            return self._codec(len(update)).encode(update.cpu().numpy(), where.random("rounding"))
        return update

    def decoded(self, sent: Tensor | bytes, start: Tensor) -> Tensor:
        """Return what a client sent as a vector like `start`."""
        if isinstance(sent, bytes):
            return torch.from_numpy(self._codec(len(start)).decode(sent)).to(start.device)
        return sent

    def bound(self, round_number: int) -> float:
        """Return the longest allowed update in this round, or 0 if whole updates are not clipped."""
        return clip_bound(self._options, round_number) if self.clips_updates else 0.0

    def on_server(self, update: Tensor, where: StepContext) -> Tensor:
        """Return a decoded update, ready to be aggregated. It is clipped last, so nothing gets past the bound."""
        for step in self.steps:
            update = step.on_server(update, where)
        return clipped(update, self.bound(where.round)) if self.clips_updates else update

    def on_aggregate(self, update: Tensor, where: StepContext) -> Tensor:
        """Return the round's aggregated update after every step has seen it."""
        for step in self.steps:
            update = step.on_aggregate(update, where)
        return update


def _custom_step(path: str, options: FedAvgOptions) -> UpdateStep:
    step = federated_options.make(path, options.step_options.get(path, {}), "step_options")
    if not isinstance(step, UpdateStep):
        raise InputError(f"{path} is not a subclass of silobench.UpdateStep.")

    def has(hook: str) -> bool:
        return getattr(type(step), hook) is not getattr(UpdateStep, hook)

    if has("on_aggregate") and options.strategy not in MEAN_STRATEGIES:
        reason = f"{path} changes the mean update, which strategy={options.strategy} does not use"
        raise InputError(f"{reason}. {USE_A_MEAN}")
    for hook in filter(has, ("on_examples", "on_client", "on_server") if step.fusable else ()):
        raise InputError(f"{path} has {hook}, which a shared backward pass would skip. Set fusable = False.")
    if has("on_server") and options.secure:
        raise InputError(
            f"secure cannot go with {type(step).__name__}: its on_server needs single updates, and the server "
            "sees only their sum. Use on_client or on_aggregate."
        )
    return step
