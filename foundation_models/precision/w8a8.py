"""Linear layers with 8-bit weights, multiplied by 8-bit activations (`W8A8Linear`) or in float32 (`Int8Linear`).

In `W8A8Linear`, each token's activations have their own scale, so no text affects how another is rounded. A few
channels of a transformer's activations are far larger than the rest, and would leave the others no precision. So the
activations are first centred and scaled by channel (SmoothQuant, Xiao et al. 2023), and then mixed by a Hadamard
rotation (QuaRot, Ashkboos et al. 2024). The weights get the inverse, which leaves the product unchanged.

`Int8Linear` has a scale for each row of weights, and works on any device. It saves memory, not time. PyTorch's dynamic
quantisation would scale activations per batch, so one user's result would depend on other users' inputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from foundation_models.cpu_linear import replaceable_layers
from foundation_models.precision import attention

_BLOCK = 32
"""How many channels one rotation mixes."""
_ZERO = 128
"""The unsigned code of the activation 0."""
_USUAL_ROWS, _TILE = 256, 2048
Quantised = tuple[Tensor, Tensor]
"""A matrix as 8-bit integers, and the scale of each row."""


@dataclass
class _SharedInput:
    """The layers that read the same tensor, as query, key and value do, and its statistics on public text."""

    layers: list[tuple[nn.Module, str]] = field(default_factory=list)
    """Each layer's parent, and its name there."""
    centre: Tensor = field(default_factory=lambda: torch.zeros(0))
    spread: Tensor = field(default_factory=lambda: torch.zeros(0))

    def measure(self, inputs: Tensor) -> None:
        """Store each channel's median and its spread. Every token counts the same, however large its values are."""
        rows = inputs.flatten(0, -2)
        self.centre = rows.median(dim=0).values
        self.spread = nn.functional.normalize(rows - self.centre, dim=1).square().mean(dim=0).sqrt()


class _Quantiser(nn.Module):
    """Turns a layer's input into 8-bit codes, once for all the layers that read it."""

    factors: Tensor
    shifts: Tensor
    rotation: Tensor

    def __init__(self, seen: _SharedInput, weights: Tensor) -> None:
        super().__init__()
        # These factors minimise the product of the activations' and the weights' norms, and so the rounding error.
        factors = (_floored(weights.square().mean(dim=0).sqrt()) / _floored(seen.spread)).sqrt()
        block = math.gcd(_BLOCK, len(factors))
        self.register_buffer("factors", factors)
        self.register_buffer("shifts", -seen.centre * factors)
        self.register_buffer("rotation", torch.from_numpy(hadamard(block)).float() / math.sqrt(block))
        self._needs_tiles = attention.needs_tiles(self._rotate_blocks, block, _TILE, fewest=len(factors) // block)
        self._latest: tuple[Tensor, Tensor, Tensor] | None = None

    def rotated(self, rows: Tensor) -> Tensor:
        """Return the rows with each block of channels rotated."""
        blocks = rows.reshape(-1, len(self.rotation))
        blocks = (
            attention.in_tiles(self._rotate_blocks, blocks, _TILE) if self._needs_tiles else self._rotate_blocks(blocks)
        )
        return blocks.view(-1, len(self.factors))

    def _rotate_blocks(self, blocks: Tensor) -> Tensor:
        return blocks @ self.rotation

    def forward(self, inputs: Tensor, is_last_reader: bool) -> tuple[Tensor, Tensor]:
        """Return the codes, with a row for each token, and each row's scale."""
        if self._latest and self._latest[0] is inputs:
            _, codes, scales = self._latest
        else:
            rows = self.rotated(torch.addcmul(self.shifts, inputs, self.factors))
            scales = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
            scales = scales.clamp_(min=1e-12).div_(127)
            # Converting rounds down, and PyTorch does it seven times as fast by way of int16.
            codes = rows.mul_(1 / scales).add_(_ZERO + 0.5).to(torch.int16).to(torch.uint8)
        self._latest = None if is_last_reader else (inputs, codes, scales)
        return codes, scales


def _floored(values: Tensor) -> Tensor:
    """Return the values raised to a tenth of their mean, since a channel may be quiet on the public text alone."""
    return values.clamp(min=0.1 * float(values.mean()) + 1e-12)


class W8A8Linear(nn.Module):
    """A frozen linear layer whose products are in 8 bits. Its input and output are float32."""

    def __init__(self, plain: nn.Linear, quantiser: _Quantiser, is_last_reader: bool) -> None:
        super().__init__()
        self._quantiser, self._is_last_reader = quantiser, is_last_reader
        weight = quantiser.rotated(plain.weight / quantiser.factors)
        # Without VNNI, the CPU adds two neighbouring products in 16 bits. With these scales that cannot overflow.
        pairs = (weight[:, ::2] + weight[:, 1::2]).abs().amax(dim=1)
        self._scales = torch.maximum(weight.abs().amax(dim=1), pairs).clamp(min=1e-12) / 127
        codes = weight.div_(self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(codes, [_USUAL_ROWS, plain.in_features])
        self._zeros = torch.zeros(plain.out_features, dtype=torch.long)
        self._bias = plain(-quantiser.shifts / quantiser.factors)
        # Some models ask a layer's weight for its type and device.
        self.weight = torch.empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer."""
        codes, scales = self._quantiser(inputs, self._is_last_reader)
        products = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, _ZERO, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, products, scales, out=products).view(*inputs.shape[:-1], -1)


@torch.no_grad()
def quantise(model: nn.Module, read_public_text: Callable[[], object]) -> int:
    """Replace the model's remaining plain layers in its repeated blocks by `W8A8Linear`, and return the bytes saved.

    `read_public_text` makes one forward pass, on which the channels' sizes are measured.
    """
    saved = 0
    for seen in _shared_inputs(model, read_public_text):
        layers = [getattr(parent, name) for parent, name in seen.layers]
        quantiser = _Quantiser(seen, torch.cat([layer.weight for layer in layers]))
        for (parent, name), layer in zip(seen.layers, layers, strict=True):
            setattr(parent, name, W8A8Linear(layer, quantiser, is_last_reader=layer is layers[-1]))
            saved += 3 * layer.weight.numel()
    return saved


def _shared_inputs(model: nn.Module, read_public_text: Callable[[], object]) -> list[_SharedInput]:
    places = {getattr(parent, name): (parent, name) for parent, name in replaceable_layers(model)}
    found: list[_SharedInput] = []
    latest: list[Tensor] = []

    def observe(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if layer not in places or arguments[0].shape[-1] % 2:
            return
        if not latest or latest[0] is not arguments[0]:
            latest[:] = arguments[:1]
            found.append(_SharedInput())
            found[-1].measure(arguments[0])
        found[-1].layers.append(places.pop(layer))

    hooks = [layer.register_forward_pre_hook(observe) for layer in places]
    try:
        read_public_text()
    finally:
        for hook in hooks:
            hook.remove()
    return found


class _Int8(nn.Module):
    codes: Tensor
    scales: Tensor

    def __init__(self, weight: Quantised, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("codes", weight[0])
        self.register_buffer("scales", weight[1])
        self.bias = bias
        # Some models ask a layer's weight for its type and device.
        self.weight = nn.Parameter(torch.empty(0), requires_grad=False)


class Int8Linear(_Int8):
    """A linear layer with 8-bit weights."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer in the inputs' precision."""
        outputs = nn.functional.linear(inputs, self.codes.to(inputs.dtype)) * self.scales
        return outputs if self.bias is None else outputs + self.bias


class Int8Embedding(_Int8):
    """An embedding table with 8-bit weights."""

    def forward(self, ids: Tensor) -> Tensor:
        """Return the float vector of each token."""
        return self.codes[ids] * self.scales[ids][..., None]


def quantise_weights(model: nn.Module) -> None:
    """Replace every linear layer and the token embedding by an 8-bit one. Layers that shared weights still do."""
    quantised: dict[nn.Parameter, Quantised] = {}
    tokens = model.get_input_embeddings().weight  # type: ignore[operator]
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            is_embedding = type(layer) is nn.Embedding and layer.weight is tokens
            if is_embedding or type(layer) in {nn.Linear, Conv1D}:
                weight = layer.get_parameter("weight")
                if weight not in quantised:
                    quantised[weight] = _quantise_rows(weight.detach().T if type(layer) is Conv1D else weight.detach())
                replacement = Int8Embedding if is_embedding else Int8Linear
                setattr(parent, name, replacement(quantised[weight], getattr(layer, "bias", None)))


def _quantise_rows(weight: Tensor) -> Quantised:
    scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
    return (weight / scales[:, None]).round().to(torch.int8).contiguous(), scales
