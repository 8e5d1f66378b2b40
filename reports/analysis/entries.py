"""`Entry`: one method in a comparison, with its estimate as the mean over its seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from reports.statistics.scores import Estimate, Scored, on_shared, paired
from reports.store.results import REFIT, CurvePoint, MethodResult, Results
from silo_core.metrics.metrics import Metric


@dataclass
class Trial:
    """One method's result with one seed."""

    result: MethodResult
    seed: int | None
    rows: pd.DataFrame
    """Its predictions, in the comparison's order of examples. The index is each example's position in that order."""
    costs: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass
class Entry:
    """One method in a comparison, with all its seeds."""

    result: MethodResult
    """Its result, with figures that are means over the seeds."""
    trials: list[Trial]
    estimate: Estimate
    population: int = 0
    """The number of users that there will be, or 0 for any number."""
    _pairs: dict[str, tuple[Estimate, Estimate] | None] = field(default_factory=dict, repr=False)

    def beside(self, other: "Entry", metric: Metric) -> tuple[Estimate, Estimate] | None:
        """Return its estimate and another method's, on the users that both have. None if they share no example."""
        if self.estimate.by_user.empty:  # those of real sites are drawn jointly
            return self.estimate, other.estimate
        own, theirs = (Scored([trial.rows for trial in entry.trials], entry.estimate) for entry in (self, other))
        if other.name not in self._pairs:
            self._pairs[other.name] = pair = paired(own, theirs, metric, self.population)
            other._pairs[self.name] = pair and pair[::-1]
        return self._pairs[other.name]

    def minus(self, other: "Entry", metric: Metric) -> Estimate | None:
        """Return the paired difference from another method, or None if they share no example."""
        pair = self.beside(other, metric)
        return pair and pair[0].minus(pair[1])

    @property
    def name(self) -> str:
        """The method's name, which is unique in the comparison."""
        return self.result.name

    @property
    def privacy(self) -> str:
        """The method's privacy level."""
        return self.result.privacy

    @property
    def may_be_finalist(self) -> bool:
        """False if its model was trained on the task's data, or does not know the texts' language."""
        return not (self.result.overlap or self.result.unknown_language)

    @property
    def labels(self) -> pd.Series:
        """The label of each example that it was scored on. A slow method has fewer than the comparison."""
        return self.trials[0].rows["label"]

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Each user's costs, as the mean over the seeds: a row for each user and a column for each known cost."""
        return pd.concat([trial.costs for trial in self.trials]).groupby(level=0).mean()


def entries_of(named: Mapping[str, list[Trial]], metric: Metric, population: int) -> dict[str, Entry]:
    """Score each method's trials. Seeds that have reached different looks count on the examples that all have."""
    named = dict(named)
    for name, trials in named.items():
        if len({len(trial.rows) for trial in trials}) > 1:
            shared = on_shared([trial.rows for trial in trials], "example")
            named[name] = [replace(trial, rows=rows) for trial, rows in zip(trials, shared, strict=True)]
    estimates = iter(Estimate.of_each([trial.rows for own in named.values() for trial in own], metric, population))
    return {name: _entry(name, trials, [next(estimates) for _ in trials], population) for name, trials in named.items()}


def summed_entries(results: Results, path: str) -> dict[str, Entry]:
    """Return the methods of a study of real sites on a part of its examples, if it has that."""
    if not (results.real_sites and (moments := results.real_sites.parts.get(path)) and moments.methods):
        return {}
    users = max(means.size.users for means in moments.methods.values())
    population = round(results.population_size * users / results.data.scored_users)
    estimates, entries = moments.estimates(results.scoring, population), {}
    for result in results.methods:
        if seeds := [own for name, own in estimates.items() if name.partition(REFIT)[0] == result.name]:
            entries[result.name] = _entry(
                result.name, [Trial(result, None, pd.DataFrame())] * len(seeds), seeds, population
            )
    return entries


def _entry(name: str, trials: list[Trial], estimates: list[Estimate], population: int) -> Entry:
    """Merge one method's seeds."""
    estimate, results = Estimate.mean(estimates), [trial.result for trial in trials]
    changes: dict[str, Any] = {"name": name, "difference": None, **estimate.figures()}
    if len(trials) > 1:
        curves = pd.DataFrame([{point.round: point.score for point in result.curve} for result in results]).mean()
        changes |= {
            "seeds": len(trials),
            "look": min(result.look for result in results),
            "score_sd": float(np.std([seed.score.value for seed in estimates], ddof=1)),
            "user_mean_sd": float(np.std([seed.user_mean.value for seed in estimates], ddof=1)),
            "seconds": float(np.mean([result.seconds for result in results])),
            "cached": any(result.cached for result in results),
            "curve": [CurvePoint(round=number, score=score) for number, score in curves.sort_index().items()],
            "costs": pd.DataFrame([result.costs for result in results]).mean().to_dict(),
            "details": _mean_details([result.details for result in results]),
            "code": " ".join(sorted({result.code for result in results})),
            "remarks": list(dict.fromkeys(remark for result in results for remark in result.remarks)),
            "warnings": list(dict.fromkeys(warning for result in results for warning in result.warnings)),
        }
    return Entry(results[0].model_copy(update=changes), trials, estimate, population)


def _mean_details(details: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge the details of several seeds. Numbers are averaged, and other values are the first seed's."""
    merged = dict(details[0])
    for key, first in details[0].items():
        values: list[Any] = [seed.get(key) for seed in details]
        if key == "metrics":
            merged[key] = _mean_details(values)
        elif key == "tuned_learning_rate":
            merged["tuned_learning_rates"] = sorted(set(values) - {None})
        elif all(type(value) in {int, float} for value in values):
            merged[key] = round(np.mean(values)) if isinstance(first, int) else float(np.mean(values))
    return merged
