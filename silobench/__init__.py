"""Silobench: federated learning against in-context learning, on the same users."""

from typing import TYPE_CHECKING

import silo_core  # noqa: F401  First, since it checks that `benchmarks` is ours.

# isort: split
from benchmarks.public import __all__ as __all__
from benchmarks.public import __getattr__ as __getattr__

if TYPE_CHECKING:
    from benchmarks.public import *  # noqa: F403
