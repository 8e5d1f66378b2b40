"""Load a researcher's own code from an import path such as `mypackage.module:Name`."""

import hashlib
import importlib
import pkgutil
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from silo_core.errors import InputError, first_line

_IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_import_path(text: object) -> bool:
    """Return whether `text` has the form `module:Name`."""
    return isinstance(text, str) and _IMPORT_PATH.fullmatch(text) is not None


def imported(path: str) -> Any:
    """Return the object that an import path names. The current folder is searched too, as under `python -m`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"Cannot import {path}: {type(error).__name__}: {first_line(error)}.") from error


def source_digest(path: str) -> str:
    """Return a hash of the Python files in the import path's package, so that editing them invalidates results."""
    imported(path)
    top = sys.modules[path.partition(":")[0].partition(".")[0]]
    files = sorted(file for folder in getattr(top, "__path__", ()) for file in Path(folder).rglob("*.py"))
    if not files and (module_file := getattr(top, "__file__", None)):
        files = [Path(module_file)]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()[:16]


def require_trust(paths: Iterable[object], is_trusted: bool, action: str) -> None:
    """Refuse to import code that a stored file names, unless it is trusted. The file may come from someone else."""
    for path in () if is_trusted else filter(is_import_path, paths):
        raise InputError(f"{action} would import and run {path}. Allow that with trust_code=True or --trust-code.")
