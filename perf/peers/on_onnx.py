"""Our models on ONNX Runtime: in float32, with 8-bit products, and with 8-bit products in blocks of 32."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from foundation_models.language.interface import Request
from foundation_models.language.local import LocalModel
from foundation_models.language.tree import TreeRunner

NAME = f"ONNX Runtime {onnxruntime.__version__}"
_BATCH_TOKENS = 1024
logging.disable(logging.WARNING)  # importing its quantisers turns on every library's log


def _sessions(module: nn.Module, example: dict[str, Tensor]) -> dict[str, onnxruntime.InferenceSession]:
    """Export the module, and return a session with all graph optimisations for each precision."""
    axes = {
        name: {n: torch.export.Dim.DYNAMIC for n, size in enumerate(value.shape) if size > 1}
        for name, value in example.items()
    }
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise go on spinning while the next scorer is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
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
        return {f"{NAME}, {name}": onnxruntime.InferenceSession(file, options) for name, file in files.items()}


class _TreePass(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")

    def forward(self, tokens: Tensor, depths: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
        return self.model(tokens, mask, depths, use_cache=False, logits_to_keep=rows).logits[0]


class _Trees(TreeRunner):
    """Our prefix trees, with each pass on ONNX Runtime. So the peer too computes a shared instruction once a pass."""

    def __init__(self, model: LocalModel, session: onnxruntime.InferenceSession) -> None:
        super().__init__(model.network, model.window, 128)  # `log_probabilities` doubles that
        self._session = session

    def _forward(self, tokens: list[int], depths: list[int], visible: np.ndarray, cache: Any, rows: np.ndarray) -> Any:
        mask = np.where(visible, 0, -1e30).astype(np.float32)[None, None]
        inputs = {"tokens": np.array([tokens]), "depths": np.array([depths]), "mask": mask, "rows": rows}
        return torch.from_numpy(self._session.run(None, inputs)[0])


def scorers(folder: Path, model: LocalModel) -> dict[str, Callable[[Sequence[Request]], Any]]:
    """Return for each precision a function that scores requests as `model.score` does."""

    def score(trees: _Trees, requests: Sequence[Request]) -> Any:
        return trees.log_probabilities([model.branches(*one) for one in requests]).view(len(requests), -1).tolist()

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
    """Return for each precision a function that embeds texts, in batches of equal length that need no padding."""
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def embed(session: onnxruntime.InferenceSession, texts: list[str]) -> np.ndarray:
        rows, vectors = tokenizer(texts, truncation=True, max_length=128)["input_ids"], {}
        for length in set(map(len, rows)):
            alike = [number for number, row in enumerate(rows) if len(row) == length]
            for batch in np.array_split(alike, -(-len(alike) * length // _BATCH_TOKENS)):
                found = session.run(None, {"tokens": np.array([rows[number] for number in batch])})[0]
                vectors |= dict(zip(batch.tolist(), found, strict=True))
        return np.stack([vectors[number] for number in range(len(rows))])

    sessions = _sessions(_MeanState(folder), {"tokens": torch.arange(5, 32).view(3, 9)})
    return {name: partial(embed, session) for name, session in sessions.items()}
