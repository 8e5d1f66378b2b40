"""Figures from the jobs' run folders, with Silobench's own scoring and intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import silobench
from perf.results import jobs
from reports.analysis.comparison import Comparison
from reports.statistics.scores import Estimate, on_shared
from reports.statistics.uncertainty import Measured, resampled_sums
from reports.store.run import RESULTS, StoredRun
from reports.units import Interval, Units

DECISIONS = {"local": "Stay local", "federate": "Federate", "undecided": "Not decided"}


class Unfinished(Exception):
    """A figure needs a job that has not finished."""


@dataclass(frozen=True)
class Figure:
    """A value with its 95% interval, and how a page writes the two."""

    value: float
    interval: Interval | None
    text: str

    def __str__(self) -> str:
        return self.text


def figure(value: float, interval: Interval | None, sign: str = "+", units: Units | None = None) -> Figure:
    """Return a figure that is written in percent or points, unless `units` are given."""
    return Figure(value, interval, (units or Units()).with_interval(value, interval, sign))


def shown(measured: Measured, sign: str = "+") -> Figure:
    """Return a difference of scores as a figure, or with an empty `sign` a score."""
    return figure(measured.value, measured.interval(), sign)


def exact(value: float, text: str) -> Figure:
    """Return a count, or the value of a formula."""
    return Figure(value, (value, value), text)


class Runs:
    """The folder of the jobs. A `place` in it is a job's name, or for a step of a study "JOB/STEP".

    `used` collects the jobs that were read, in order, so that a row can name their commands.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: list[str] = []

    def path(self, place: str) -> Path:
        """Return the path of something that a finished job wrote."""
        job = place.partition("/")[0].removesuffix(".log")
        if not jobs.is_done(self.folder, job):
            raise Unfinished(job)
        if job not in self.used:
            self.used.append(job)
        _refuse_demo_data(self.folder / job)
        return self.folder / place

    def comparison(self, place: str) -> Comparison:
        """Return the methods of a run, as the means over its seeds or draws."""
        return _comparison(self.path(place))

    def decision(self, place: str) -> dict[str, Any]:
        """Return a run's verdict, as `decide --json` prints it."""
        return _decision(self.path(place))

    def score(self, place: str, method: str) -> Measured:
        """Return a method's score on the examples that all methods of its run have."""
        names = list(self.comparison(place).entries)
        return dict(zip(names, self.paired(*((place, name) for name in names)), strict=True))[method]

    def own_score(self, place: str, method: str) -> Measured:
        """Return a method's score on all the examples that it has."""
        return self.paired((place, method))[0]

    def paired(self, *methods: tuple[str, str]) -> list[Measured]:
        """Return the scores of methods, each given as (place, name), on the examples that all of them have.

        A run rules methods out early and scores the others on more examples, so their own scores do not compare.
        """
        comparison = self.comparison(methods[0][0])
        seeds = [[trial.rows for trial in self.comparison(place).entries[name].trials] for place, name in methods]
        rows = on_shared([one for own in seeds for one in own], "example")
        estimates = iter(Estimate.of_each(rows, comparison.metric, comparison.results.population_size))
        return [Estimate.mean([next(estimates) for _ in own]).compared(comparison.metric) for own in seeds]

    def minus(self, place: str, first: str, second: str) -> Measured:
        """Return the paired difference of two methods of one run."""
        one, other = self.paired((place, first), (place, second))
        return one.minus(other)

    def by_user(self, place: str) -> pd.DataFrame:
        """Return each user's score under each method, and the entropy of their labels."""
        comparison = self.comparison(place)
        return comparison.user_scores().join(comparison.users["label_entropy"])

    def machine(self, job: str) -> str:
        """Return the name of the machine that ran a job."""
        file = self.folder / f"{job}.machine"
        return file.read_text(encoding="utf-8").strip() if file.exists() else "unknown machine"


@cache
def _refuse_demo_data(job: Path) -> None:
    """Raise `InputError` if a job fell back on synthetic data, as a run does when it finds no real data."""
    for file in [*job.glob(RESULTS), *job.glob(f"*/{RESULTS}")]:
        data = StoredRun(file.parent).results["data"]
        if data["demo"] and not data["is_generated"]:
            raise silobench.InputError(
                f"{job} ran on synthetic data. Fetch the real data, and remove that folder and {job.name}.done."
            )


@cache
def _comparison(folder: Path) -> Comparison:
    draws = sorted(folder.parent.glob(f"{folder.name}-draw-*"))
    seeds = [] if (folder / RESULTS).exists() else sorted(file.parent for file in folder.glob(f"*/{RESULTS}"))
    return Comparison([StoredRun(one) for one in draws or seeds or [folder]])


@cache
def _decision(folder: Path) -> dict[str, Any]:
    if (decision := silobench.Run(folder).decision) is None:
        raise silobench.InputError(f"{folder} has no verdict, since it lacks a local or a federated method.")
    return decision


def unpaired(first: Measured, second: Measured) -> Measured:
    """Return the difference of two figures that were measured on different users or examples."""
    # All figures get the same resamples. In reverse order, the second's are independent of the first's.
    difference = first.minus(replace(second, resampled=second.resampled[::-1]))
    return replace(difference, users=min(first.users, second.users))


def from_means(statistic: Callable[..., np.ndarray], *columns: pd.Series) -> Measured:
    """Return a function of the means of these columns, which have a value for each user."""
    terms = np.column_stack(columns).astype(float) / len(columns[0])
    values = statistic(*np.vstack([terms.sum(axis=0), resampled_sums(terms)]).T)
    return Measured(float(values[0]), values[1:], len(terms), limits=(-np.inf, np.inf))


def mean(by_user: pd.Series) -> Measured:
    """Return the mean over the users who have a value."""
    return from_means(lambda value: value, by_user.dropna())


def deviation(by_user: pd.Series) -> Measured:
    """Return the standard deviation over users."""
    return from_means(lambda value, square: np.sqrt(square - value**2), by_user, by_user**2)


def slope(x: pd.Series, y: pd.Series) -> Measured:
    """Return the slope of the least-squares line through the users."""
    return from_means(lambda x, y, xx, xy: (xy - x * y) / (xx - x**2), x, y, x * x, x * y)
