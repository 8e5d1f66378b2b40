"""Basics that every package uses. Importing it switches telemetry off, and checks the names of the packages."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from silo_core.runtime.environment import NO_TELEMETRY, limit_spinning

_PACKAGES = """baselines_fl baselines_icl benchmarks foundation_models inference_guard leaf_data privacy_audit prompts
reports table_models"""


def _refuse_other_modules() -> None:
    """Exit before a user's own module, such as prompts.py in the working folder, is imported in place of a package."""
    root = Path(__file__).resolve().parents[1]
    for name in _PACKAGES.split():
        spec = find_spec(name)  # this runs nothing
        if spec is None or spec.origin is None:  # a folder without `__init__.py` gives way to a package on the path
            sys.path.append(str(root))
        elif Path(spec.origin).resolve().parent != (root / name).resolve():
            advice = "Rename it, work in another folder, or use the command `silobench`"
            print(f"Error: {spec.origin} has the name of Silobench's package {name}. {advice}.", file=sys.stderr)
            raise SystemExit(2)


# This must happen before those libraries are imported, because they read the variables once. Workers inherit them.
os.environ.update(NO_TELEMETRY)
limit_spinning()
_refuse_other_modules()
