"""Other linear layers for a frozen model: faster ones for the CPU, and smaller ones for `precision=int8`.

PyTorch multiplies with MKL, which repacks the weights at every call, and so is slow for few rows. oneDNN packs them
once, with the same float32 arithmetic. PyTorch's compiler does the same, but needs a C++ toolchain and minutes.

Layers with 8-bit weights multiply in float32, which saves memory on any device, but no time. PyTorch's dynamic
quantisation would scale activations per batch, so one user's result would depend on others' inputs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_USUAL_ROWS = 256
_SAFE = ("Llama", "Qwen2", "Qwen3MLP", "GPTNeo", "T5", "Bert", "DistilBert", "MPNet", "Roberta")
"""The architectures that are known never to compute with a layer's `weight` directly."""


class PackedLinear(nn.Module):
    """A frozen linear layer whose weights are stored in oneDNN's packed layout."""

    def __init__(self, plain: nn.Linear, differentiable: bool) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(plain.weight.detach(), _USUAL_ROWS)
        self.bias = plain.bias
        # Some models ask a layer's weight for its type and device.
        self.weight = plain.weight if differentiable else torch.empty(0)
        self._differentiable = differentiable

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer, with the unpacked weights if they were kept and the input needs a gradient.

        They are also used while oneDNN is turned off, as it is when FLOPs are counted.
        """
        if self._differentiable and (inputs.requires_grad or not torch.backends.mkldnn.enabled):
            return nn.functional.linear(inputs, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


def pack_linear_layers(model: nn.Module, differentiable: bool = False) -> None:
    """Replace the linear layers in a model's repeated blocks by `PackedLinear`, if the CPU supports it.

    Other layers stay, since they may share their weights with an embedding. Packed layers pass no gradient. With
    `differentiable`, the unpacked weights are kept too, for inputs that need one.
    """
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return
    blocks = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    for parent in [module for block in blocks for module in block.modules() if type(module).__name__.startswith(_SAFE)]:
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Linear and layer.weight.dtype == torch.float32 and layer.weight.is_cpu:
                setattr(parent, name, PackedLinear(layer, differentiable))


class _Int8(nn.Module):
    """A linear layer or an embedding table, with its matrix as 8-bit `codes` and a scale for each row."""

    def __init__(self, codes: Tensor, scales: Tensor, bias: Tensor | None, is_embedding: bool) -> None:
        super().__init__()
        self.codes, self.scales, self.bias, self._is_embedding = nn.Buffer(codes), nn.Buffer(scales), bias, is_embedding
        # Some models ask a layer's weight for its type and device.
        self.weight = nn.Parameter(torch.empty(0), requires_grad=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if self._is_embedding:
            return self.codes[inputs] * self.scales[inputs][..., None]
        outputs = nn.functional.linear(inputs, self.codes.to(inputs.dtype)) * self.scales
        return outputs if self.bias is None else outputs + self.bias


def quantise_weights(model: Any) -> None:
    """Replace every linear layer and the token embedding by an 8-bit one. Layers that shared weights still do."""
    quantised, tokens = {}, model.get_input_embeddings().weight
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            is_embedding = type(layer) is nn.Embedding and layer.weight is tokens
            if is_embedding or type(layer) in {nn.Linear, Conv1D}:
                if layer.weight not in quantised:
                    rows = layer.weight.detach().T if type(layer) is Conv1D else layer.weight.detach()
                    scales = rows.abs().amax(dim=1).clamp(min=1e-12) / 127
                    quantised[layer.weight] = (rows / scales[:, None]).round().to(torch.int8).contiguous(), scales
                setattr(parent, name, _Int8(*quantised[layer.weight], getattr(layer, "bias", None), is_embedding))
