"""Stop before a user's own module is imported in place of one of Silobench's packages.

Those have common names, such as `prompts` and `reports`, and Python looks in the working folder first.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = (
    "baselines_fl baselines_icl benchmarks foundation_models inference_guard leaf_data privacy_audit prompts reports "
    "table_models"
)


def refuse_other_modules() -> None:
    """Exit with one line that names the file, if another module would be found for one of these names."""
    root = Path(__file__).resolve().parents[1]
    for name in _PACKAGES.split():
        spec = find_spec(name)  # this runs nothing
        if spec is None or spec.origin is None:  # a folder without `__init__.py` gives way to a package on the path
            sys.path.append(str(root))
        elif Path(spec.origin).resolve().parent != (root / name).resolve():
            advice = "Rename it, work in another folder, or use the command `silobench`"
            print(f"Error: {spec.origin} has the name of Silobench's package {name}. {advice}.", file=sys.stderr)
            raise SystemExit(2)
