"""The state that clients keep between rounds. It is stored on disk, so that memory does not grow with the users."""

import zlib
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from baselines_fl.models.learner import Weights
from silo_core.storage.cache import scratch
from silo_core.storage.files import write_bytes


class ClientStates:
    """Every user's state, one file each.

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

    def get(self, user: int) -> Weights:
        """Return a user's state, which is empty if they have none."""
        stored = load(self._file(user, self._files[user]).read_bytes()) if user in self._files else {}
        return {name: value.to(self._device) for name, value in stored.items()}

    def put(self, user: int, round_number: int, state: Weights) -> None:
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
