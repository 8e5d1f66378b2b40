"""Trace a PyTorch model, and write it as an ONNX file with its large layers in float32 or in 8 bits.

In the trace, each large layer is one placeholder node without weights. The tracing is by TorchScript: the newer
exporters take most of a minute for a small language model, which is more than a short run gains.

In 8 bits, each token's activations have their own scale, so no text affects how another is rounded. A few channels of a
transformer's activations are far larger than the rest, and would leave the others no precision. So the activations are
first centred and scaled by channel (SmoothQuant, Xiao et al. 2023), and then mixed by a Hadamard rotation (QuaRot,
Ashkboos et al. 2024). The weights get the inverse, which leaves the product unchanged.
"""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.linalg import hadamard
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from silo_core.runtime.environment import patched

_PLACEHOLDER = "silobench"
"""The domain of the placeholder nodes. Their one attribute is the number of their layer."""
_EXPORTER: dict[str, Any] = {"opset_version": 20, "dynamo": False, "autograd_inlining": False}
_LEAST_TOKENS = 5000
_BLOCK = 64
"""How many channels one rotation mixes."""
_ZERO = np.uint8(128)
"""The code of the activation 0."""
_LARGE_BYTES = 4096
_RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""


class Layer(NamedTuple):
    """A linear layer, or a table of token embeddings."""

    weight: np.ndarray
    """It has a row for each input, or for each token."""
    bias: np.ndarray | None
    inputs: np.ndarray
    """What it was given during the tracing: a row of activations for each token, or the tokens."""
    is_table: bool


class _Placeholder(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, number: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
        return compute(inputs)

    @staticmethod
    def symbolic(graph: Any, inputs: Any, number: int, compute: Any) -> Any:
        rank = inputs.type().dim() or 2 + (inputs.type().scalarType() != "Long")
        sizes = [None] * (rank + (inputs.type().scalarType() == "Long"))
        output = graph.op(f"{_PLACEHOLDER}::Layer", inputs, number_i=number)
        return output.setType(inputs.type().with_dtype(torch.float32).with_sizes(sizes))


def trace(module: nn.Module, example: Mapping[str, Tensor], outputs: Sequence[str]) -> tuple[Any, list[Layer]]:
    """Return the graph of `module(**example)`, with these names for its outputs, and the placeholders' layers."""
    layers: list[Layer] = []

    def compute(layer: Any, inputs: Tensor) -> Tensor:
        weight, bias = layer.weight.detach().numpy(), getattr(layer, "bias", None)
        bias, is_table = None if bias is None else bias.detach().numpy(), type(layer) is nn.Embedding
        layers.append(Layer(weight.T if type(layer) is nn.Linear else weight, bias, inputs.numpy().copy(), is_table))
        return type(layer).forward(layer, inputs)

    def forward(layer: nn.Module, inputs: Tensor) -> Tensor:
        return _Placeholder.apply(inputs, len(layers), partial(compute, layer))

    axes = {name: {axis: f"{name}_{axis}" for axis in range(value.ndim)} for name, value in example.items()}
    interface: dict[str, Any] = {"input_names": list(example), "output_names": outputs, "dynamic_axes": axes}
    with ExitStack() as stack, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for layer in module.modules():
            is_large_table = type(layer) is nn.Embedding and len(layer.weight) > _LEAST_TOKENS
            if is_large_table or type(layer) in {nn.Linear, Conv1D}:
                stack.enter_context(patched(layer, "forward", partial(forward, layer)))
        file: Any = io.BytesIO()
        torch.onnx.export(module.eval(), tuple(example.values()), file, **interface, **_EXPORTER)
    return onnx.load_from_string(file.getvalue()), layers


class _Graph:
    """The nodes and constants of a graph in the making. Large constants go straight into the file of weights."""

    def __init__(self, weights: BinaryIO) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._weights = weights

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An input is such a name, or an array."""
        names = [value if isinstance(value, str) else self._constant(np.asarray(value)) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"value {len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, values: np.ndarray) -> str:
        name, file = f"constant {len(self.constants)}", self._weights
        if values.nbytes <= _LARGE_BYTES:
            self.constants.append(numpy_helper.from_array(values, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = TensorProto(name=name, dims=values.shape, data_type=kind, data_location=TensorProto.EXTERNAL)
        file.write(bytes(-file.tell() % _LARGE_BYTES))
        for key, value in {"location": Path(file.name).name, "offset": file.tell(), "length": values.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        file.write(np.ascontiguousarray(values).data)
        self.constants.append(tensor)
        return name


def write(model: Any, layers: list[Layer], file: Path, outputs: Sequence[str], linear: bool, tables: bool) -> int:
    """Write the part of the graph that computes these outputs, with its weights beside it. Return their bytes.

    `linear` and `tables` say whether linear layers and token embeddings are in 8 bits.
    """
    source, needed, kept = model.graph, set(outputs), []
    for node in reversed(source.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
    readers: dict[str, dict[str, Layer]] = defaultdict(dict)  # query, key and value read the same tensor
    for node in reversed(kept):
        if node.domain == _PLACEHOLDER:
            readers[node.input[0]][node.output[0]] = layers[node.attribute[0].i]
    with file.with_suffix(".weights").open("wb") as weights:
        graph = _Graph(weights)
        for node in reversed(kept):
            if node.domain != _PLACEHOLDER:
                graph.nodes.append(node)
            elif reading := readers.pop(node.input[0], None):
                own = list(reading.values())
                is_rounded = tables if own[0].is_table else linear
                results = (_in_8_bits if is_rounded else _in_float32)(graph, node.input[0], own)
                graph.nodes += [helper.make_node("Identity", [a], [b]) for a, b in zip(results, reading, strict=True)]
        size = weights.tell()
    constants = [*(tensor for tensor in source.initializer if tensor.name in needed), *graph.constants]
    named = [output for output in source.output if output.name in outputs]
    domains = [one for one in model.opset_import if not one.domain] + [helper.make_opsetid(_RUNTIME, 1)]
    whole = helper.make_graph(graph.nodes, file.stem, source.input, named, constants)
    onnx.save(helper.make_model(whole, opset_imports=domains, ir_version=model.ir_version), file)
    return size + file.stat().st_size


def _in_float32(graph: _Graph, inputs: str, layers: list[Layer]) -> list[str]:
    def of(layer: Layer) -> str:
        if layer.is_table:
            halves = layer.weight.astype(np.float16)  # many checkpoints have no more bits than that
            parts = zip(np.array_split(halves, 64), np.array_split(layer.weight, 64), strict=True)  # to save memory
            table = halves if all(np.allclose(*pair, 0, 1e-7) for pair in parts) else layer.weight
            return graph.add("Cast", graph.add("Gather", table, inputs), to=TensorProto.FLOAT)
        product = graph.add("MatMul", inputs, layer.weight)
        return product if layer.bias is None else graph.add("Add", product, layer.bias)

    return list(map(of, layers))


def _in_8_bits(graph: _Graph, inputs: str, layers: list[Layer]) -> list[str]:
    add, results = graph.add, []
    if layers[0].is_table:
        for codes, scales in (_rounded(layer.weight) for layer in layers):
            rows = add("Cast", add("Gather", codes, inputs), to=TensorProto.FLOAT)
            results.append(add("Mul", rows, add("Gather", scales, inputs)))
        return results
    width = len(layers[0].weight)
    seen, block = layers[0].inputs.reshape(-1, width), math.gcd(_BLOCK, width)
    centre, rotation = np.median(seen, axis=0), hadamard(block, np.float32) / math.sqrt(block)
    # Every token counts the same, however large its values are.
    squares = (seen - centre) ** 2
    spread = np.mean(squares / squares.sum(axis=1, keepdims=True).clip(min=1e-12), axis=0)
    # These factors minimise the product of the activations' and the weights' norms, and so the rounding error.
    sizes = sum(np.einsum("io,io->i", layer.weight, layer.weight) for layer in layers)
    factors = np.sqrt(_floored(np.sqrt(sizes)) / _floored(np.sqrt(spread)))

    blocks = add("Reshape", add("Mul", add("Sub", inputs, centre), factors), [-1, block])
    rotated = add("Reshape", add("MatMul", blocks, rotation), add("Shape", inputs))
    steps = add("Max", add("ReduceMax", add("Abs", rotated), [-1]), np.float32(1e-12))
    activations = add("QuantizeLinear", add("Div", rotated, steps), np.float32(1 / 127), _ZERO)
    for layer in layers:
        rows = (layer.weight.T / factors).reshape(-1, block) @ rotation
        codes, scales = _rounded(rows.reshape(-1, width))
        operands = activations, codes.T, np.float32(1 / 127), scales[:, 0], _ZERO
        bias = centre @ layer.weight + (0 if layer.bias is None else layer.bias)
        results.append(add("Add", add("Mul", add("MatMulIntegerToFloat", *operands, domain=_RUNTIME), steps), bias))
    return results


def _rounded(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values as 8-bit integers, and the scale by which each row is multiplied."""
    scales = abs(values).max(axis=1, keepdims=True).clip(min=1e-12) / 127
    return np.rint(values / scales).astype(np.int8), scales


def _floored(values: np.ndarray) -> np.ndarray:
    """Return the values raised to a tenth of their mean, since a channel may be quiet on the public text alone."""
    return values.clip(min=0.1 * values.mean() + 1e-12)


def as_one_file(file: Path) -> bytes:
    """Return a written graph with its weights inside. Large float32 matrices are stored in 16 bits."""
    model = onnx.load(file)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1 and min(tensor.dims[:2]) > _BLOCK:
            name, halves = tensor.name, numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(halves, f"{name} in 16 bits"))
            model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    return bytes(model.SerializeToString())
