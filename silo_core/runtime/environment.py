"""Settings of the whole process: environment variables, when freed memory is returned, and patches to libraries."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NO_TELEMETRY = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "USE_HUB_KERNELS": "0",
}
"""The variables that stop Flower, Ray, ONNX Runtime and the Hugging Face hub from sending usage data.

The last stops transformers from downloading and running code from the hub when a model trains on a GPU.
"""
_SHORT_WAITS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
"""For GNU's OpenMP, and for that of Intel and LLVM."""
_INTERVAL_SECONDS = 2.0
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in malloc.h
_last_return = 0.0


def limit_spinning() -> None:
    """Let PyTorch's idle threads sleep after some microseconds, unless the user has chosen how they wait.

    By default they spin for milliseconds. On a busy machine, that takes the core from the thread that they wait for.
    """
    if not os.environ.keys() & {"OMP_WAIT_POLICY", *_SHORT_WAITS}:
        os.environ.update(_SHORT_WAITS)


def cache_root() -> Path:
    """Return Silobench's cache folder: `$SILOBENCH_CACHE` if it is set, else the platform's usual place."""
    from platformdirs import user_cache_path

    named = os.environ.get("SILOBENCH_CACHE")
    return Path(named).expanduser().absolute() if named else user_cache_path("silobench")


def keep_freed() -> None:
    """Let glibc reuse freed blocks of up to 32 MB. It would otherwise page in each layer's tensors anew."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 128 * 2**20)


def return_freed() -> None:
    """Return freed memory now. glibc otherwise keeps it, and its heap grows when tensors keep changing size."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def tidy() -> None:
    """Return freed memory at most every two seconds, for use in loops. Paging it in again takes time."""
    global _last_return
    if time.monotonic() - _last_return > _INTERVAL_SECONDS:
        return_freed()
        _last_return = time.monotonic()


@contextmanager
def patched(owner: object, name: str, value: object) -> Iterator[None]:
    """Set `owner.name` to `value` inside the block. It must exist, so that a library that renames it is noticed."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
