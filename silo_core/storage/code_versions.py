"""The version of the code that made a result, so that changed code never reuses an older result."""

from silo_core.storage.cache import code_version

_PREDICTING_PACKAGES = (
    "baselines_fl",
    "baselines_icl",
    "benchmarks.data",
    "benchmarks.declarations",
    "benchmarks.methods",
    "benchmarks.runner",
    "foundation_models",
    "inference_guard",
    "leaf_data",
    "prompts",
    "silo_core",
)
"""The packages that can change a prediction. Those that only choose options or read results are left out."""


def results_version() -> str:
    """Return a hash that changes when any Python file that can affect a prediction changes."""
    return code_version(*_PREDICTING_PACKAGES)[:16]
