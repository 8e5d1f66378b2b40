"""`precision=int8`: layers with 8-bit weights, multiplied in float32. That saves memory on any device, but no time.

PyTorch's dynamic quantisation would scale activations per batch, so one user's result would depend on others' inputs.
"""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Quantised = tuple[Tensor, Tensor]
"""A matrix as 8-bit integers, and the scale of each row."""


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
