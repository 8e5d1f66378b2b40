"""Trace a PyTorch model into an ONNX graph in which each large layer is one placeholder node, without its weights.

`graphs.py` fills those in, in float32 or in 8 bits. The tracing is by TorchScript: the newer exporters of PyTorch and
transformers take most of a minute for a small language model, which is more than a short run gains.
"""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from silo_core.runtime.environment import patched

PLACEHOLDER = "silobench"
"""The domain of the placeholder nodes. Their one attribute is the number of their layer."""
_OPSET, _LEAST_TOKENS = 20, 5000


@dataclass
class Layer:
    """A linear layer, or a table of token embeddings."""

    weight: np.ndarray
    """It has a row for each input, or for each token."""
    bias: np.ndarray | None
    inputs: np.ndarray
    """What it was given during the tracing: a row of activations for each token, or the tokens."""
    is_table: bool


@dataclass
class Traced:
    """A graph with placeholders, and the layers that they stand for."""

    model: onnx.ModelProto
    layers: list[Layer]


class _Placeholder(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, number: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
        return compute(inputs)

    @staticmethod
    def symbolic(graph: Any, inputs: Any, number: int, compute: Any) -> Any:
        rank = inputs.type().dim() or 2 + (inputs.type().scalarType() != "Long")
        sizes = [None] * (rank + (inputs.type().scalarType() == "Long"))
        output = graph.op(f"{PLACEHOLDER}::Layer", inputs, number_i=number)
        return output.setType(inputs.type().with_dtype(torch.float32).with_sizes(sizes))


def trace(module: nn.Module, example: Mapping[str, Tensor], outputs: Sequence[str]) -> Traced:
    """Return the graph of `module(**example)`, with these names for its outputs. Every axis may have any length."""
    layers: list[Layer] = []

    def compute(layer: Any, inputs: Tensor) -> Tensor:
        weight, bias = layer.weight.detach().numpy(), getattr(layer, "bias", None)
        bias, is_table = None if bias is None else bias.detach().numpy(), type(layer) is nn.Embedding
        layers.append(Layer(weight.T if type(layer) is nn.Linear else weight, bias, inputs.numpy().copy(), is_table))
        return type(layer).forward(layer, inputs)

    def forward(layer: nn.Module, inputs: Tensor) -> Tensor:
        return _Placeholder.apply(inputs, len(layers), partial(compute, layer))

    axes = {name: {axis: f"{name}_{axis}" for axis in range(value.ndim)} for name, value in example.items()}
    with ExitStack() as stack, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for layer in module.modules():
            if type(layer) in {nn.Linear, Conv1D} or (
                type(layer) is nn.Embedding and len(layer.weight) > _LEAST_TOKENS
            ):
                stack.enter_context(patched(layer, "forward", partial(forward, layer)))
        file: Any = io.BytesIO()
        torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            file,
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
            autograd_inlining=False,
        )
    return Traced(onnx.load_from_string(file.getvalue()), layers)
