"""Folders in the cache: those that are built once and named by a hash of what made them, and temporary ones."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from silo_core.errors import InputError
from silo_core.runtime.environment import cache_root
from silo_core.storage.files import checksum, is_out_of_room, write_text

MANIFEST = "manifest.json"
PARTS = {
    "downloads": "downloaded data sets",
    "corpora": "examples parsed from data files",
    "federations": "examples split into users, and training and test data",
    "results": "embeddings and language models' answers, including paid ones",
    "converted": "pretrained models as ONNX graphs",
    "first-guard": "the small guard that is built if none was trained",
    "audit": "models trained by audits",
    "scratch": "temporary files of running commands",
}
"""The sub-folders of the cache, and what each holds."""
_PREDICTING_PACKAGES = """baselines_fl baselines_icl table_models benchmarks.data benchmarks.declarations
benchmarks.methods benchmarks.runner foundation_models inference_guard leaf_data prompts silo_core""".split()
"""The packages that can change a prediction. Those that only choose options or read results are left out."""


def cache_folder(name: str) -> Path:
    """Return a sub-folder of the cache, creating it if needed. It holds users' data, so only its owner can read it."""
    folder = cache_root() / name
    try:
        cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
    except OSError as error:
        if is_out_of_room(error):
            raise
        remedy = "Set SILOBENCH_CACHE to another folder"
        raise InputError(f"Cannot write the cache {cache_root()}: {error.strerror}. {remedy}.") from error
    return folder


def digest(value: object) -> str:
    """Return a short, stable hash of any value that can be written as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


@cache
def code_version(*names: str) -> str:
    """Return a hash of the source of these Silobench packages or modules, such as "leaf_data" or "prompts.template".

    It is part of cache keys, so that changed code never reuses what earlier code stored.
    """
    files = []
    for name in names:
        path = Path(__file__).parents[2].joinpath(*name.split("."))
        files += sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    return digest([checksum(file) for file in files])


def cached_folder(name: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key` in the sub-folder `name`. `build` fills it if it is missing, partial or damaged."""
    from filelock import FileLock

    folder = cache_folder(name) / digest(key)
    with FileLock(folder.with_suffix(".lock")):
        if not _is_intact(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            write_text(folder / MANIFEST, json.dumps(_checksums(folder)))
    return folder


def _checksums(folder: Path) -> dict[str, str]:
    return {file.name: checksum(file) for file in folder.iterdir() if file.name != MANIFEST}


def _is_intact(folder: Path) -> bool:
    try:
        return json.loads((folder / MANIFEST).read_bytes()) == _checksums(folder)
    except (OSError, ValueError):
        return False


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder. A file lock marks it as in use, and the system releases that if the process dies."""
    from filelock import FileLock

    with sweeping():
        folder = cache_folder("scratch") / uuid.uuid4().hex
        lock = FileLock(folder.with_suffix(".lock"), thread_local=False).acquire()
    try:
        with lock:
            folder.mkdir()
            yield folder
    finally:
        _remove(folder)


@contextmanager
def sweeping() -> Iterator[int]:
    """Remove the temporary folders of killed processes, and yield how many are in use. None is made in the block."""
    from filelock import FileLock, Timeout

    parent, busy = cache_folder("scratch"), 0
    with FileLock(parent / ".sweeping"):
        for folder in {entry.with_suffix("") for entry in parent.iterdir() if not entry.name.startswith(".")}:
            try:
                with FileLock(folder.with_suffix(".lock"), timeout=0):
                    pass
                _remove(folder)
            except Timeout:
                busy += 1
        yield busy


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def results_version() -> str:
    """Return a hash that changes when any Python file that can affect a prediction changes."""
    return code_version(*_PREDICTING_PACKAGES)[:16]
