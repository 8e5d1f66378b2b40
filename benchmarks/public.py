"""The whole public Python surface, which the packages `silobench` and `benchmarks` both offer.

The names are imported when first used, so that the command line starts at once.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

import silo_core  # noqa: F401  First, since it checks the packages' names and switches off telemetry.

if TYPE_CHECKING:  # for editors and type checkers, which cannot follow `__getattr__`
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

_MODULE_OF = {
    "run": "benchmarks.api",
    "decide": "benchmarks.api",
    "personalising": "benchmarks.methods.adapted",
    "WrapperOptions": "baselines_icl.options",
    "OwnData": "leaf_data.personalising",
    "Run": "benchmarks.results.run",
    "Guard": "inference_guard.scan.guard",
    "Model": "benchmarks.results.model",
    "Turn": "baselines_fl.client.trainer",
    "Learner": "baselines_fl.models.learner",
    "InputError": "silo_core.errors",
    "Method": "benchmarks.declarations",
    "Assignment": "benchmarks.declarations",
    "Needs": "benchmarks.declarations",
    "Part": "benchmarks.declarations",
    "Task": "benchmarks.declarations",
    "Preset": "benchmarks.declarations",
    "Kind": "leaf_data.kinds",
    "UpdateStep": "baselines_fl.steps.step",
    "Options": "silo_core.options",
    "Outcome": "silo_core.outcome",
}
if not TYPE_CHECKING:  # a type checker would read a computed `__all__` as empty
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    """Import and return a public name. Python calls this for a name that the module does not define."""
    if name not in _MODULE_OF:
        raise AttributeError(f"Silobench has no public name {name!r}")
    return pkgutil.resolve_name(f"{_MODULE_OF[name]}:{name}")
