"""The whole public Python surface, which the packages `silobench` and `benchmarks` both offer.

Only type checkers run the imports below. `__getattr__` follows one when its name is first used, so that the command
line starts at once.
"""

import ast
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import silo_core  # noqa: F401  First, since it checks the packages' names and switches off telemetry.

if TYPE_CHECKING:
    from baselines_fl.client.trainer import Turn as Turn
    from baselines_fl.models.learner import Learner as Learner
    from baselines_fl.steps.step import UpdateStep as UpdateStep
    from baselines_icl.options import WrapperOptions as WrapperOptions
    from benchmarks.api import decide as decide
    from benchmarks.api import run as run
    from benchmarks.declarations import Assignment as Assignment
    from benchmarks.declarations import Method as Method
    from benchmarks.declarations import Needs as Needs
    from benchmarks.declarations import Part as Part
    from benchmarks.declarations import Preset as Preset
    from benchmarks.declarations import Task as Task
    from benchmarks.methods.adapted import personalising as personalising
    from benchmarks.results.model import Model as Model
    from benchmarks.results.run import Run as Run
    from inference_guard.scan.guard import Guard as Guard
    from leaf_data.kinds import Kind as Kind
    from leaf_data.personalising import OwnData as OwnData
    from silo_core.errors import InputError as InputError
    from silo_core.options import Options as Options
    from silo_core.outcome import Outcome as Outcome

_IMPORTS = [node for node in ast.walk(ast.parse(Path(__file__).read_bytes())) if isinstance(node, ast.ImportFrom)]
_MODULE_OF = {alias.name: node.module for node in _IMPORTS for alias in node.names if alias.asname}
if not TYPE_CHECKING:  # a type checker would read a computed `__all__` as empty
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    """Import and return a public name. Python calls this for a name that the module does not define."""
    if name not in _MODULE_OF:
        raise AttributeError(f"Silobench has no public name {name!r}")
    return pkgutil.resolve_name(f"{_MODULE_OF[name]}:{name}")
