"""A researcher's own code, named by an import path such as `mypackage.module:Name`."""

import hashlib
import importlib
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from silo_core.errors import InputError, first_line

_IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_import_path(text: object) -> bool:
    return isinstance(text, str) and _IMPORT_PATH.fullmatch(text) is not None


def imported(path: str) -> Any:
    """The current folder is searched too, as it is under `python -m`."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"Cannot import {path}: {type(error).__name__}: {first_line(error)}.") from error


def source_digest(path: str) -> str:
    """Changes when the Python files of its package do, so that edited code meets no stale result."""
    imported(path)
    top = sys.modules[path.partition(":")[0].partition(".")[0]]
    files = sorted(file for folder in getattr(top, "__path__", ()) for file in Path(folder).rglob("*.py"))
    files = files or [Path(file) for file in [getattr(top, "__file__", None)] if file]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()[:16]
