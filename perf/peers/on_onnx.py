"""Our models as PyTorch exports them, on ONNX Runtime and on OpenVINO, in each precision that those offer.

Each gets a core for each batch, as we do, which is their fastest setting.
"""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from foundation_models.converted.conversion import on_all_cores
from foundation_models.language.interface import Request
from foundation_models.language.local import LocalModel
from foundation_models.language.tree import TreeRunner
from perf.ratios import has_bfloat16

Graph = Callable[[dict[str, np.ndarray]], np.ndarray]
_BATCH_TOKENS = 512
logging.disable(logging.WARNING)  # importing its quantisers turns on every library's log


def _sessions(module: nn.Module, example: dict[str, Tensor]) -> dict[str, Graph]:
    """Export the module, and return it with all graph optimisations for each runtime and precision."""
    axes = {
        name: {n: torch.export.Dim.DYNAMIC for n, size in enumerate(value.shape) if size > 1}
        for name, value in example.items()
    }
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        files = {name: f"{folder}/{n}.onnx" for n, name in enumerate(["float32", "8 bits", "8 bits in blocks"])}
        program = torch.onnx.export(module.eval(), kwargs=example, dynamic_shapes=axes, verbose=False)
        for node in program.model.graph:  # the quantisers transpose some weights, and infer the shapes again
            for value in [*node.inputs, *node.outputs]:
                if value is not None and not (
                    value.is_graph_input() or value.is_graph_output() or value.is_initializer()
                ):
                    value.shape = None
        program.save(files["float32"])
        quantize_dynamic(files["float32"], files["8 bits"], ["MatMul"], per_channel=True, reduce_range=True)
        blocks = MatMulNBitsQuantizer(files["float32"], bits=8, block_size=32, is_symmetric=True, accuracy_level=4)
        blocks.process()
        blocks.model.save_model_to_file(files["8 bits in blocks"])
        sessions = {
            f"ONNX Runtime, {name}": onnxruntime.InferenceSession(file, options) for name, file in files.items()
        }
        graphs = {name: lambda inputs, own=own: own.run(None, inputs)[0] for name, own in sessions.items()}
        precisions = {"float32": "f32"} | ({"bfloat16": "bf16"} if has_bfloat16() else {})
        return graphs | {f"OpenVINO, {name}": _on_openvino(files["float32"], hint) for name, hint in precisions.items()}


def _on_openvino(file: str, precision: str) -> Graph:
    settings = {"INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": torch.get_num_threads()}
    core, idle = openvino.Core(), SimpleQueue()
    core.set_property({"ENABLE_MMAP": False})
    model = core.compile_model(file, "CPU", settings)
    for _ in range(torch.get_num_threads()):
        idle.put(model.create_infer_request())

    def run(inputs: dict[str, np.ndarray]) -> np.ndarray:
        outputs = (request := idle.get()).infer(inputs)[0]
        idle.put(request)
        return outputs

    return run


class _TreePass(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")

    def forward(self, tokens: Tensor, depths: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
        return self.model(tokens, mask, depths, use_cache=False, logits_to_keep=rows).logits[0]


class _Trees(TreeRunner):
    """Our prefix trees, with each pass on the peer. So the peer too computes a shared instruction once a pass."""

    def __init__(self, model: LocalModel, graph: Graph) -> None:
        super().__init__(model.network, model.window)
        self._pass_tokens = 128  # `log_probabilities` doubles that
        self._graph = graph

    def _forward(self, tokens: list[int], depths: list[int], visible: np.ndarray, cache: Any, rows: np.ndarray) -> Any:
        mask = np.where(visible, 0, -1e30).astype(np.float32)[None, None]
        inputs = {"tokens": np.array([tokens]), "depths": np.array([depths]), "mask": mask, "rows": rows}
        return torch.from_numpy(self._graph(inputs))


def scorers(folder: Path, model: LocalModel) -> dict[str, Callable[[Sequence[Request]], Any]]:
    """Return for each peer a function that scores requests as `model.score` does."""

    def score(trees: _Trees, requests: Sequence[Request]) -> Any:
        branches = model.branches(requests)
        parts = on_all_cores(trees.log_probabilities, [branches[n : n + 32] for n in range(0, len(requests), 32)])
        return torch.cat(parts).view(len(requests), -1).tolist()

    example = {"tokens": torch.arange(9)[None], "depths": torch.arange(9)[None], "mask": torch.zeros(1, 1, 9, 9)}
    sessions = _sessions(_TreePass(folder), example | {"rows": torch.arange(3)})
    return {name: partial(score, _Trees(model, session)) for name, session in sessions.items()}


class _MeanState(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(folder)

    def forward(self, tokens: Tensor) -> Tensor:
        return nn.functional.normalize(self.model(tokens).last_hidden_state.mean(dim=1))


def encoders(folder: Path) -> dict[str, Callable[[list[str]], np.ndarray]]:
    """Return for each peer a function that embeds texts, in batches of equal length that need no padding."""
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def embed(graph: Graph, texts: list[str]) -> np.ndarray:
        rows = tokenizer(texts, truncation=True, max_length=128)["input_ids"]
        batches = []
        for length in set(map(len, rows)):
            alike = [number for number, row in enumerate(rows) if len(row) == length]
            batches += np.array_split(alike, min(len(alike), -(-len(alike) * length // _BATCH_TOKENS)))
        parts = on_all_cores(lambda batch: graph({"tokens": np.array([rows[number] for number in batch])}), batches)
        return np.concatenate(parts)[np.argsort(np.concatenate(batches))]

    sessions = _sessions(_MeanState(folder), {"tokens": torch.arange(5, 32).view(3, 9)})
    return {name: partial(embed, session) for name, session in sessions.items()}
