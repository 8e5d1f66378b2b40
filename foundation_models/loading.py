"""Choose the device on which models run, and load them quietly, so that few stay in memory at a time."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar, cast

from foundation_models.hub import weight_bytes
from silo_core.errors import InputError, MethodError, first_line
from silo_core.runtime.environment import keep_freed, return_freed
from silo_core.runtime.progress import notice, untimed

Model = TypeVar("Model")

_SMALL_BYTES = 450e6
"""Models stay in memory together while their weight files have at most so many bytes in all."""
_resident: dict[Hashable, tuple[Any, int]] = {}


def resident(key: Hashable, name: str, folder: Path, load: Callable[[], Model]) -> Model:
    """Return the model for `key`, calling `load` unless it is in memory. Others are released first to make room."""
    if key not in _resident:
        with untimed():
            free_models(but=_SMALL_BYTES - (size := weight_bytes(folder)))
            _resident[key] = loaded(name, load), size
    return cast(Model, _resident[key][0])


def loaded(name: str, load: Callable[[], Model]) -> Model:
    """Return `load()`, with its errors turned into `MethodError`. The caller keeps it beside the resident models."""
    with loading(name):
        keep_freed()
        model = load()
        return_memory()
    return model


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Read a model's files in the block: quietly, outside the method's time, and with errors as `MethodError`."""
    with untimed():
        silence_transformers()
        try:
            yield
        except MethodError:
            raise
        except Exception as error:
            raise MethodError(f"the model {name} does not load: {first_line(error)}") from error


def free_models(but: float = -1) -> None:
    """Free the resident models, the oldest first, until the others' weight files have at most `but` bytes."""
    while _resident and sum(size for _, size in _resident.values()) > but:
        del _resident[next(iter(_resident))]
        return_memory()


def free_large_models() -> None:
    """Free a model that is too large to be kept for later methods."""
    free_models(but=_SMALL_BYTES)


def return_memory() -> None:
    """Return freed memory to the system. Otherwise the process would grow with each model."""
    gc.collect()
    return_freed()


def silence_transformers() -> None:
    """Turn off the warnings and progress bars of transformers."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def choose_device(named: str) -> str:
    """Return the named device, or raise `InputError`. `auto` is the first that works of CUDA, MPS and the CPU."""
    if named != "auto":
        if named != "cpu" and (problem := _test_device(named)):
            raise InputError(f"Cannot use --device {named}: {problem}. Try auto or cpu.")
        return named
    import torch

    for device in compress(("cuda", "mps"), (torch.cuda.is_available(), torch.backends.mps.is_available())):
        if not (problem := _test_device(device)):
            return device
        notice(
            f"PyTorch sees a {device} device but cannot use it ({problem}), so models run on the CPU. "
            "To use the GPU, install a build of PyTorch that supports it."
        )
    return "cpu"


def _test_device(device: str) -> str | None:
    """Return why a small computation fails on the device, or None. PyTorch may have no kernels for a visible GPU."""
    import torch

    try:
        torch.ones(1, device=device).add(1).item()
    except Exception as error:  # PyTorch has another kind of error for each kind of missing device
        return first_line(error)[:120]
    return None
