"""What a killed training resumes from: the state of a strategy or an optimiser as plain values, and clients' states.

Pickle would store these too, but would also run whatever code a run folder from elsewhere holds.
"""

import inspect
import random
import zlib
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp.strategy import Strategy
from safetensors.torch import load, save

from silo_core.storage.cache import scratch
from silo_core.storage.files import write_bytes

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, ArrayRecord, ConfigRecord, MetricRecord)}


class NotSerialisable(TypeError):
    """A value cannot be stored in a checkpoint. The message is the name of its type."""


def serialise(value: Any) -> Any:
    """Return a value in storable form: a number, a text or None as it is, and anything else as [type, content]."""
    kind = type(value).__name__
    if value is None or type(value) in {bool, int, float, str}:
        return value
    if _SEQUENCES.get(kind) is type(value):
        return [kind, list(map(serialise, value))]
    if _MAPPINGS.get(kind) is type(value):
        return [kind, [[serialise(key), serialise(item)] for key, item in value.items()]]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["ndarray" if isinstance(value, np.ndarray) else "scalar", np.asarray(value)]
    if type(value) is Array:
        return [kind, value.numpy()]
    if type(value) is torch.Tensor and value.dtype != torch.bfloat16:
        return [kind, [value.detach().cpu().numpy(), str(value.device)]]
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return ["Generator", value.bit_generator.state]
    if type(value) is random.Random:
        return [kind, serialise(value.getstate())]
    if isinstance(value, Strategy):
        # Functions are left out: the strategy gets them back when it is built again.
        attributes = {name: item for name, item in vars(value).items() if not inspect.isroutine(item)}
        return ["Strategy", {name: serialise(item) for name, item in attributes.items()}]
    raise NotSerialisable(kind)


def deserialise(state: Any, into: Any = None) -> Any:
    """Return the value that `serialise` stored. A strategy is restored `into` one built with the same settings."""
    if not isinstance(state, list):
        return state
    kind, content = state
    if kind in _SEQUENCES:
        templates = into if isinstance(into, list | tuple) and len(into) == len(content) else [None] * len(content)
        return _SEQUENCES[kind](map(deserialise, content, templates))
    if kind in _MAPPINGS:
        existing = into if isinstance(into, dict) else {}
        return _MAPPINGS[kind](
            {deserialise(key): deserialise(item, existing.get(deserialise(key))) for key, item in content}
        )
    if kind == "Strategy":
        vars(into).update({name: deserialise(item, vars(into).get(name)) for name, item in content.items()})
        return into
    if kind == "Generator":
        generator = np.random.default_rng()
        generator.bit_generator.state = content
        return generator
    if kind == "Random":
        source = random.Random()
        source.setstate(deserialise(content))
        return source
    if kind == "Tensor":
        return torch.from_numpy(content[0]).to(content[1])
    if kind == "Array":
        return Array(content)
    return content[()] if kind == "scalar" else content


class ClientStates:
    """The state that clients keep between rounds, in one file each, so that memory does not grow with the users.

    A changed state gets a new file. The file that the last checkpoint refers to is kept until the next checkpoint.
    """

    def __init__(self, device: torch.device, checkpoints: str | None) -> None:
        self._device, self._checkpoints, self._closing = device, checkpoints, ExitStack()
        self.keeps_checkpointed = checkpoints is not None
        self._files: dict[int, tuple[int, int]] = {}
        """For each user, the round and the checksum of their state."""
        self._changed: set[int] = set()
        """The users whose state has changed since the last checkpoint."""
        self._outdated: list[Path] = []

    @cached_property
    def _folder(self) -> Path:
        return Path(self._checkpoints, "states") if self._checkpoints else self._closing.enter_context(scratch())

    def _file(self, user: int, version: tuple[int, int]) -> Path:
        return self._folder / f"{user}-{version[0]}-{version[1]}"

    def get(self, user: int) -> dict[str, torch.Tensor]:
        """Return a user's state, which is empty if they have none."""
        stored = load(self._file(user, self._files[user]).read_bytes()) if user in self._files else {}
        return {name: value.to(self._device) for name, value in stored.items()}

    def put(self, user: int, round_number: int, state: dict[str, torch.Tensor]) -> None:
        """Replace a user's state."""
        if old := self._files.pop(user, None):
            if self.keeps_checkpointed and user not in self._changed:
                self._outdated.append(self._file(user, old))
            else:
                self._file(user, old).unlink()
        if state:
            content = save({name: v.detach().clone(memory_format=torch.contiguous_format) for name, v in state.items()})
            self._files[user] = round_number, zlib.crc32(content)
            self._changed.add(user)
            write_bytes(self._file(user, self._files[user]), content)

    def state(self) -> np.ndarray:
        """Return a row of user, round and checksum for each state, for a checkpoint."""
        return np.array([(user, *version) for user, version in self._files.items()], np.int64)

    def mark_checkpointed(self) -> None:
        """Delete the files that only the previous checkpoint needed. Call it after saving a new one."""
        current = {self._file(user, self._files[user]) for user in self._changed & self._files.keys()}
        for file in set(self._outdated) - current:
            file.unlink(missing_ok=True)
        self._outdated, self._changed = [], set()

    def restore(self, state: np.ndarray) -> bool:
        """Go back to what `state` returned. Return False, and change nothing, if a file is missing or damaged."""
        files = {user: (number, checksum) for user, number, checksum in state.tolist()}
        for user, version in files.items():
            if not (file := self._file(user, version)).is_file() or zlib.crc32(file.read_bytes()) != version[1]:
                return False
        self._files = files
        return True

    def close(self) -> None:
        """Delete the temporary folder that holds the states of a run without checkpoints."""
        self._closing.close()
