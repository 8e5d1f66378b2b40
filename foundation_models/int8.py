"""8-bit weights with a scale for each row, on any device.

Activations stay in float32. PyTorch's dynamic 8-bit would scale them by the batch, and so mix users.
It saves memory, not time.
"""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Rows = tuple[Tensor, Tensor]


class _Int8(nn.Module):
    codes: Tensor
    scales: Tensor

    def __init__(self, rows: Rows, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("codes", rows[0])
        self.register_buffer("scales", rows[1])
        self.bias = bias
        # Some models ask a layer's weight for its type and device.
        self.weight = nn.Parameter(torch.empty(0), requires_grad=False)


class Int8Linear(_Int8):
    def forward(self, inputs: Tensor) -> Tensor:
        outputs = nn.functional.linear(inputs, self.codes.to(inputs.dtype)) * self.scales
        return outputs if self.bias is None else outputs + self.bias


class Int8Embedding(_Int8):
    def forward(self, ids: Tensor) -> Tensor:
        return self.codes[ids] * self.scales[ids][..., None]


def quantise(model: nn.Module) -> None:
    """Every linear layer and the embedding of tokens. Layers that shared a weight still do."""
    made: dict[nn.Parameter, Rows] = {}
    tokens = model.get_input_embeddings().weight  # type: ignore[operator]
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            is_embedding = type(layer) is nn.Embedding and layer.weight is tokens
            if is_embedding or type(layer) in {nn.Linear, Conv1D}:
                weight = layer.get_parameter("weight")
                if weight not in made:
                    made[weight] = _rounded(weight.detach().T if type(layer) is Conv1D else weight.detach())
                bias = getattr(layer, "bias", None)
                setattr(parent, name, Int8Embedding(made[weight]) if is_embedding else Int8Linear(made[weight], bias))


def _rounded(weight: Tensor) -> Rows:
    scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
    return (weight / scales[:, None]).round().to(torch.int8).contiguous(), scales
