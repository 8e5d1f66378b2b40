"""`OtherSites`: how code that sees one site's data adds its numbers to those of the other sites.

In a study of real sites, every site runs the same program on its own file, and gets the same totals. A simulation has
all data in one place, so its numbers are the totals already. `benchmarks/sites/secure_sums.py` has the real class.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from silo_core.privacy import PrivateRelease

Result = TypeVar("Result")

LEAST_COUNT = 10
"""A count of fewer examples than this is withheld from whatever sites share."""


class OtherSites:
    """The sites of a study. This class is for data that is all in one place."""

    count = 1
    """The number of sites, with this one."""

    def total(self, what: str, values: ArrayLike, has_noise: bool = False) -> NDArray[np.float64]:
        """Return the sum of every site's `values`. `what` describes them in the site's log, and holds no data."""
        return np.asarray(values, float)

    def together(self, jobs: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
        """Return each job's result. Real sites send the sums that the jobs ask for side by side, in one message."""
        return {name: job() for name, job in jobs.items()}

    def spend(self, fitting: str, release: PrivateRelease) -> None:
        """Record the whole privacy budget of a fitting, before the first of its noisy sums is sent."""

    def expect(self, exchanges: int) -> None:
        """Say how many sums a training is about to ask for, one after the other."""

    def secret(self, purpose: str) -> int | None:
        """Return a seed that only this site knows, and that stays the same when it resumes. A simulation has none."""
        return None


ALONE = OtherSites()
