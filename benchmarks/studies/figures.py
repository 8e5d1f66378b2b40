"""The figures and tables that studies declare. Their code is imported only when they are made."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any


def own(path: str, *arguments: Any, **axis: Any) -> Callable[..., Any]:
    """Return the function at this import path, which gets the comparisons, `arguments`, and an `Axis` if given."""

    def make(comparisons: Any) -> Any:
        from reports.plots.studies.scores import Axis

        return pkgutil.resolve_name(path)(comparisons, *arguments, *([Axis(**axis)] if axis else []))

    return make


dots = partial(own, "reports.plots.studies.scores:by_task")
"""`dots(title)` shows each method's score, grouped by task."""
lines = partial(own, "reports.plots.studies.scores:against")
"""`lines(title, place, **axis)`: `place` gives the name of a result's line and its x, or None for a horizontal line."""
across_runs = partial(own, "reports.plots.studies.scores:across_runs")
"""`across_runs(title, places, **axis)` has a line for each method. `places` has the x of each step, by its name."""
