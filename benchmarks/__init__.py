"""Silobench: federated learning against in-context learning, on the same users.

The names below are the whole public Python surface. They are imported when first used, so that the
command line starts at once.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from silo_core.errors import InputError

if TYPE_CHECKING:
    from benchmarks.api import run
    from reports.run import Run

__all__ = ["InputError", "Run", "run"]
_LAZY = {"run": "benchmarks.api:run", "Run": "reports.run:Run"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'benchmarks' has no attribute {name!r}")
    return pkgutil.resolve_name(_LAZY[name])
