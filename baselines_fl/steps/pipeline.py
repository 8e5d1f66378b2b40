"""The steps that every update goes through, in their order.

Custom steps are those that the option `steps` names. On a client: an attack, custom steps, then encoding (compression).
On the server: decoding, custom steps, clipping, aggregation (the mean, or the noisy mean), and last the steps'
`on_aggregate`. So no custom step comes between the clipping and the noise. DP still holds only if such a step carries
nothing from one client's update into another's, or into `on_aggregate`.

With secure aggregation the client clips and masks last, and the server gets only the sum, so no `on_server` runs.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from baselines_fl.config import federated_options
from baselines_fl.config.federated_options import MEAN_STRATEGIES, USE_A_MEAN
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.steps.attacks import Attack
from baselines_fl.steps.differential_privacy import clip_bound, clipped
from baselines_fl.steps.secure_aggregation import masked_update
from baselines_fl.steps.step import StepContext, UpdateStep
from leaf_data.examples import Examples
from silo_core.errors import InputError

_BUCKET = 1024
"""How many values share one scale in quantisation."""


@dataclass(frozen=True)
class Codec:
    """The encoding of an update of `size` values: the largest `top_k` share of them, in `bits` bits each.

    It follows Aji and Heafield (2017) and Alistarh et al. (2017). The length of its bytes is the size of the upload.
    """

    size: int
    top_k: float | None = None
    bits: int | None = None

    @property
    def kept(self) -> int:
        """How many values are sent."""
        return self.size if self.top_k is None else max(1, round(self.top_k * self.size))

    def encode(self, update: NDArray[np.float32], random: np.random.Generator) -> bytes:
        """Return the positions of the kept values, unless all are kept, followed by those values."""
        positions, count = b"", self.kept
        if count < self.size:
            sizes = np.abs(update)
            nonzero = sizes[sizes > 0]  # an embedding's update is mostly zeros, which would slow the selection
            threshold = np.partition(nonzero, -count)[-count] if len(nonzero) >= count else 0
            chosen = sizes > threshold
            chosen[np.flatnonzero(sizes == threshold)[: count - chosen.sum()]] = True  # of equal values, the first
            # Send a bit for each value, or an index for each kept one, whichever is shorter.
            places = np.packbits(chosen) if self.size < 32 * count else np.flatnonzero(chosen).astype("<u4")
            positions, update = places.tobytes(), update[chosen]
        return positions + (_quantised(update, self.bits, random) if self.bits else update.astype("<f4").tobytes())

    def decode(self, payload: bytes) -> NDArray[np.float32]:
        """Return the update that `encode` made these bytes of, with zeros for the values left out."""
        chosen: np.ndarray | slice
        if self.kept == self.size:
            split, chosen = 0, slice(None)
        elif self.size < 32 * self.kept:
            split = math.ceil(self.size / 8)
            chosen = np.unpackbits(np.frombuffer(payload[:split], np.uint8), count=self.size).view(bool)
        else:
            split, chosen = 4 * self.kept, np.frombuffer(payload, "<u4", self.kept)
        update, values = np.zeros(self.size, np.float32), payload[split:]
        update[chosen] = _dequantised(values, self.kept, self.bits) if self.bits else np.frombuffer(values, "<f4")
        return update


def _quantised(values: NDArray[np.float32], bits: int, random: np.random.Generator) -> bytes:
    """Return the buckets' scales and the values' codes. Rounding is random and unbiased, and zero stays zero."""
    levels = 2 ** (bits - 1) - 1
    buckets = np.pad(values, (0, -len(values) % _BUCKET)).reshape(-1, _BUCKET)
    scales = np.abs(buckets).max(axis=1, keepdims=True)
    exact = (np.divide(buckets, scales, out=np.zeros_like(buckets), where=scales > 0) * levels).ravel()[: len(values)]
    below = np.floor(exact)
    codes = (below + (random.random(len(values), np.float32) < exact - below) + levels).astype("<u2")
    if bits < 16:
        groups = np.pad(codes, (0, -len(codes) % (8 // bits))).reshape(-1, 8 // bits)
        codes = sum(groups[:, slot] << bits * slot for slot in range(8 // bits)).astype(np.uint8)  # type: ignore[union-attr]
    return scales.astype("<f4").tobytes() + codes.tobytes()


def _dequantised(payload: bytes, count: int, bits: int) -> NDArray[np.float32]:
    levels, split = 2 ** (bits - 1) - 1, 4 * math.ceil(count / _BUCKET)
    codes = np.frombuffer(payload[split:], "<u2" if bits == 16 else np.uint8)
    if bits < 8:
        codes = np.stack([codes >> shift & 2**bits - 1 for shift in range(0, 8, bits)], axis=1).ravel()
    scales = np.repeat(np.frombuffer(payload[:split], "<f4"), _BUCKET)[:count]
    return (codes[:count].astype(np.float32) - levels) / levels * scales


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
