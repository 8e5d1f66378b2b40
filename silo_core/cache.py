"""The cache folder, and entries in it that are built once and named by all that went into them."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from silo_core.errors import InputError
from silo_core.files import write_text

MANIFEST = "manifest.json"


def cache_root() -> Path:
    """`$SILOBENCH_CACHE`, else the platform's cache folder."""
    from platformdirs import user_cache_path

    named = os.environ.get("SILOBENCH_CACHE")
    return Path(named).expanduser().absolute() if named else user_cache_path("silobench")


def cache_folder(name: str) -> Path:
    """A part of the cache that only its owner can read, since it derives from users' text."""
    folder = cache_root() / name
    try:
        cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write the cache {cache_root()}: {error.strerror}. Set SILOBENCH_CACHE to another folder."
        ) from error
    return folder


def digest(value: object) -> str:
    """A short stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def cached_folder(name: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for this key. An unfinished or cut-off one is built again."""
    from filelock import FileLock

    folder = cache_folder(name) / digest(key)
    with FileLock(folder.with_suffix(".lock")):
        if not _whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            write_text(folder / MANIFEST, json.dumps(_sizes(folder)))
    return folder


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != MANIFEST}


def _whole(folder: Path) -> bool:
    try:
        return json.loads((folder / MANIFEST).read_bytes()) == _sizes(folder)
    except (OSError, ValueError):
        return False
