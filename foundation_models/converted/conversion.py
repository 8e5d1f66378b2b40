"""`precision=auto`: convert a model once, keep it in the cache, and run it in 8 bits if that passes a check.

Nothing is timed, so a busy machine makes the same choice as a quiet one.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from foundation_models.converted.public_texts import CHECKS
from foundation_models.hub import revision
from foundation_models.loading import return_memory
from silo_core.costs import Shape
from silo_core.errors import InputError, MethodError, first_line
from silo_core.runtime.environment import tidy
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cached_folder, code_version

Job = TypeVar("Job")
Result = TypeVar("Result")

FLOAT32, W8A8 = "float32", "w8a8"
LEAST_WEIGHTS, _MOST_PARAMETERS = 5e6, 6e8
"""With fewer weights in its blocks a model gains too little, and a larger one would take many GB of the cache."""
_EXACT = 1e-6
"""The most by which a graph in float32 may differ from PyTorch, in the measure of `Recipe.distance`."""
_FACTS = "facts.json"


class Converted:
    """A converted model in the cache. Each graph is loaded when it is first needed, and threads may share it."""

    def __init__(self, folder: Path, sizes: Mapping[str, int], sessions: dict[str, Any]) -> None:
        self.sizes = sizes
        """The bytes of each graph that passed its check, by its precision."""
        self.precision = W8A8 if W8A8 in sizes else FLOAT32
        self._folder, self._sessions = folder, sessions

    def file(self, precision: str) -> Path:
        """Return the file of the graph in this precision."""
        return self._folder / f"{precision}.onnx"

    def graph(self, precision: str) -> Callable[..., list[np.ndarray]]:
        """Return a function from that graph's inputs, by name, to its outputs. It takes one core."""
        if precision not in self._sessions:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            # Without VNNI instructions, sums of 8-bit products overflow unless the weights are made unsigned.
            options.add_session_config_entry("session.x64quantprecision", "1")
            options.intra_op_num_threads, options.enable_mem_pattern, options.log_severity_level = 1, False, 4
            self._sessions[precision] = onnxruntime.InferenceSession(
                self.file(precision), options, ["CPUExecutionProvider"]
            )
        return lambda **inputs: list(self._sessions[precision].run(None, inputs))


def on_all_cores(work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Return `work(job)` for each job. A core for each batch is faster than all cores for each operator."""
    results = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for result in pool.map(work, jobs):
            results.append(result)
            tidy()
    return results


@dataclass
class Recipe:
    """How a loaded PyTorch model is converted, and how the result is checked."""

    module: nn.Module | None
    """It is dropped once it is traced, to free its memory."""
    example: Mapping[str, Tensor]
    """Its inputs for the calibration text."""
    outputs: Sequence[str]
    outputs_in_8_bits: Sequence[str]
    """Those that are computed in 8 bits too. If there are none, only float32 is written."""
    expected: np.ndarray
    """PyTorch's result for each of the `texts`."""
    found: Callable[[Converted, Sequence[str]], np.ndarray]
    distance: Callable[[np.ndarray, np.ndarray], float]
    limit: float
    """The largest distance that is allowed in 8 bits."""
    rounds_tables: bool = True
    """Whether token embeddings are in 8 bits too. That saves no time, but makes an export small."""
    texts: Sequence[str] = CHECKS


def is_worth_converting(shape: Shape, device: str) -> bool:
    """Return whether `auto` takes ONNX Runtime for a model of this size on this device."""
    return device == "cpu" and shape.reading >= LEAST_WEIGHTS and shape.parameters <= _MOST_PARAMETERS


def converted(name: str, folder: Path, variant: object, recipe: Callable[[], Recipe]) -> Converted | None:
    """Return the model in `folder` as ONNX graphs, or None if it does not convert. `variant` tells recipes apart."""
    libraries = list(map(version, ["torch", "transformers", "sentence-transformers", "onnxruntime"]))
    machine = torch.cpu.get_capabilities().get("cpu_name")
    key = [revision(folder), variant, code_version("foundation_models"), libraries, machine]
    sessions: dict[str, Any] = {}  # those of the check are not loaded again
    try:
        cached = cached_folder("converted", key, partial(_convert, name, recipe, sessions))
    except InputError as error:  # a saved model needs no cache
        notice(f"{name} runs on PyTorch. {error}")
        return None
    sizes = json.loads((cached / _FACTS).read_bytes())
    return Converted(cached, sizes, sessions) if sizes else None


class _Refused(Exception):
    """A graph failed its check."""


def _convert(name: str, load: Callable[[], Recipe], sessions: dict[str, Any], folder: Path) -> None:
    from foundation_models.converted import graphs, tracing

    def write(traced: tracing.Traced, precision: str, outputs: Sequence[str]) -> int:
        def rounds(layer: tracing.Layer) -> bool:
            return precision == W8A8 and (recipe.rounds_tables or not layer.is_table)

        return graphs.write(traced, folder / f"{precision}.onnx", outputs, rounds)

    notice(f"Converting {name} for ONNX Runtime. That is done once.")
    passed: dict[str, int] = {}
    try:
        recipe = load()
        assert recipe.module
        traced = tracing.trace(recipe.module, recipe.example, recipe.outputs)
        wanted = {FLOAT32: recipe.outputs} | ({W8A8: recipe.outputs_in_8_bits} if recipe.outputs_in_8_bits else {})
        written = on_all_cores(lambda precision: write(traced, precision, wanted[precision]), wanted)
        recipe.module = None
        traced.layers.clear()
        return_memory()
        for precision, size in zip(wanted, written, strict=True):
            _check(Converted(folder, passed | {precision: size}, sessions), recipe)
            passed[precision] = size
        if recipe.outputs_in_8_bits == recipe.outputs:  # then float32 is seldom needed
            del sessions[FLOAT32]
    except (OSError, MemoryError, MethodError):  # these say nothing about the conversion
        raise
    except Exception as error:  # an architecture can fail to trace or to run in any way
        outcome = "takes float32, since in 8 bits it" if passed else "runs on PyTorch, since converted it"
        notice(f"{name} {outcome} {error if isinstance(error, _Refused) else f'fails ({first_line(error)})'}.")
    for file in folder.iterdir():
        if file.stem not in passed:
            sessions.pop(file.stem, None)
            with suppress(PermissionError):  # Windows keeps a file that is still mapped
                file.unlink()
    (folder / _FACTS).write_text(json.dumps(passed), encoding="utf-8")


def _check(model: Converted, recipe: Recipe) -> None:
    """Raise `_Refused` unless the graph agrees with PyTorch, and answers a text the same alone and in a batch."""
    mates = [text.replace(" the ", " a ") for text in CHECKS]  # they have the same lengths, and so share batches
    found = recipe.found(model, [*recipe.texts, *mates])[: len(recipe.texts)]
    distance, limit = recipe.distance(recipe.expected, found), recipe.limit if model.precision == W8A8 else _EXACT
    if not distance <= limit:
        raise _Refused(f"differs from PyTorch by {distance:.2g}, where {limit:g} is allowed")
    alone = np.concatenate([recipe.found(model, [text]) for text in recipe.texts[:4]])
    if not recipe.distance(alone, found[: len(alone)]) <= _EXACT:
        raise _Refused("answers a text differently when it is in a batch with others")
