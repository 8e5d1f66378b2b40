"""`precision=auto`: convert a model once, keep it in the cache, and run it in 8 bits if that passes a check.

Nothing is timed, so a busy machine makes the same choice as a quiet one. The texts on which a model is calibrated and
checked are made-up constants, so they reveal nothing.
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

from foundation_models.hub import revision
from foundation_models.loading import return_memory
from silo_core.errors import InputError, MethodError, first_line
from silo_core.outcome import Shape
from silo_core.runtime.environment import tidy
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cached_folder, code_version

CALIBRATION = (
    "Say whether the message is a complaint, a question or praise.\n\n"
    "Message: third time this week the 8:15 is cancelled... seriously?? @citybus #fail\nKind: complaint\n\n"
    "Message: omg best concert EVER :) can't stop smiling, thank u all\nKind: praise\n\n"
    "Message: Does anybody know how to mount a USB disk under Linux? I get error 32.\nKind: question\n\n"
    "The council voted 7 to 2 on Monday to repair the bridge, which was built in 1931 and carries about 4,000 cars a "
    "day. Work is expected to cost $2.5 million. Critics said that the money would be better spent on schools.\n\n"
    "Q: Why do leaves change colour in autumn?\nA: The tree stops making chlorophyll, so other pigments show.\n\n"
    "Dear Sam, I'm so sorry to hear about your father. We are thinking of you; call whenever you like. Love, Jo\n\n"
    "lol no i havent slept yet, exam at 9 and my cat ate my notes http://example.org/a1b2 wish me luck\n\n"
    "For sale: road bike, 56 cm frame, new tyres. The pitcher threw six innings, and the team still lost. "
    "She believes that faith and reason need not conflict. The patient was given 20 mg twice daily."
)
"""The text on which the sizes of a model's activations are measured."""

CHECKS = (
    "Review: The soup was cold and the waiter ignored us for an hour.\nThe reviewer felt",
    "cant wait for the weekend!!! beach with my sisters, then pizza",
    "Astronomers have found water vapour around a planet 120 light years away, a study reports.",
    "Question: My password reset link has expired. What should I do?\nAnswer: Ask for a new one.",
    "Shares fell 4% after the company cut its forecast for the second quarter.",
    "i really miss my old dog today :( the house is so quiet",
    "Preheat the oven, then mix the flour, the butter and two eggs in a large bowl.",
    "Who won the match last night? I fell asleep before the second half.",
)
"""Other texts, on which a converted model must agree with PyTorch."""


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
            providers = ["CPUExecutionProvider"]
            self._sessions[precision] = onnxruntime.InferenceSession(self.file(precision), options, providers)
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
    from foundation_models.converted import graphs

    def write(precision: str) -> int:
        rounds, file = precision == W8A8, folder / f"{precision}.onnx"
        return graphs.write(traced, layers, file, wanted[precision], rounds, rounds and recipe.rounds_tables)

    notice(f"Converting {name} for ONNX Runtime. That is done once.")
    passed: dict[str, int] = {}
    try:
        recipe = load()
        assert recipe.module
        traced, layers = graphs.trace(recipe.module, recipe.example, recipe.outputs)
        wanted = {FLOAT32: recipe.outputs} | ({W8A8: recipe.outputs_in_8_bits} if recipe.outputs_in_8_bits else {})
        written = on_all_cores(write, wanted)
        recipe.module = None
        layers.clear()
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
