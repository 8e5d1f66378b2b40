"""What users keep on their devices between rounds. It lies on disk, so that memory does not grow with the users."""

import tempfile
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load, save

from baselines_fl.learners.learner import Weights
from silo_core.cache import cache_folder


class States:
    """The files go when this object does."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._keeping: set[int] = set()

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=cache_folder("scratch"))

    def get(self, user: int) -> Weights:
        stored = load(Path(self._folder.name, str(user)).read_bytes()) if user in self._keeping else {}
        return {name: value.to(self._device) for name, value in stored.items()}

    def put(self, user: int, state: Weights) -> None:
        self._keeping.discard(user)
        if state:
            own = {name: value.detach().clone(memory_format=torch.contiguous_format) for name, value in state.items()}
            Path(self._folder.name, str(user)).write_bytes(save(own))
            self._keeping.add(user)

    def close(self) -> None:
        if "_folder" in vars(self):
            self._folder.cleanup()
