"""Scores computed from predictions: over all examples, for each user, and against a baseline.

With `--population fixed`, the users are all that there will be, and only their examples are a sample. Examples are then
resampled within each user by the Poisson bootstrap, on a linear approximation of the metric. An example has the same
weights for every method, so differences are paired even if a method was scored on fewer examples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from reports.statistics.uncertainty import RESAMPLES, Measured, over_classes, over_seeds, resampled_sums, undetectable
from silo_core.metrics.metrics import Floats, Metric, Ratios, quotients
from silo_core.seeds import generator

_EXAMPLES_AT_ONCE = 2000


@dataclass(frozen=True)
class Errors:
    """By how much a method's figures differ from their measured values in each resample."""

    score: Floats
    user_mean: Floats | None
    """None for a pooled metric, since most users have too few examples of each class to resample."""
    freedom: int


def errors_within_users(methods: Sequence[pd.DataFrame], metric: Metric) -> list[Errors]:
    """Return the errors of each method, given its predictions."""
    examples = pd.Index(sorted(set().union(*(rows["example"] for rows in methods))))
    influences, freedoms = np.zeros((len(examples), len(methods), 2)), []
    for number, rows in enumerate(methods):
        users = pd.factorize(rows["user"])[0]
        sizes = np.bincount(users)[users]
        # A user's only example cannot be resampled. Such users form one group, which overstates the error.
        groups = pd.factorize(np.where(sizes > 1, users, -1))[0]
        on_user_mean = rows["score"].to_numpy() / sizes / (users.max() + 1)
        for figure, influence in enumerate([_influence_on_score(rows, metric), on_user_mean]):
            influences[examples.get_indexer(rows["example"]), number, figure] = _centred(influence, groups)
        freedoms.append(len(rows) - int(groups.max()) - 1)
    random, errors = generator(0, "bootstrap within users"), np.zeros((RESAMPLES, len(methods), 2))
    for first in range(0, len(examples), _EXAMPLES_AT_ONCE):
        part = influences[first : first + _EXAMPLES_AT_ONCE]
        errors += np.tensordot(random.poisson(size=(RESAMPLES, len(part))) - 1.0, part, 1)
    return [
        Errors(errors[:, number, 0], None if metric.is_pooled else errors[:, number, 1], freedom)
        for number, freedom in enumerate(freedoms)
    ]


def mixed(over_users: Measured, within_users: Floats, freedom: int, share: float) -> Measured:
    """Return a figure with the error of a two-stage sample: a `share` of the users, then some examples of each.

    If every user was scored, only the error within users remains (Cochran 1977, chapter 10).
    """
    between = over_users.resampled - over_users.value
    resampled = over_users.value + np.sqrt(1 - share) * between + np.sqrt(share) * within_users
    return replace(over_users, resampled=resampled, users=freedom + 1 if share == 1 else over_users.users)


def _influence_on_score(rows: pd.DataFrame, metric: Metric) -> Floats:
    """Return by how much the score over all examples changes if an example counts once more."""
    texts: list[list[str]] = [rows[name].tolist() if metric.is_pooled else [] for name in ("label", "prediction")]
    ratios = metric.ratios(texts[0], texts[1], rows["score"].to_numpy(), np.arange(len(rows)))
    pooled, totals = ratios.pooled(), np.bincount(ratios.column, ratios.denominator)
    changes = quotients(ratios.numerator - pooled[ratios.column] * ratios.denominator, totals[ratios.column])
    return np.bincount(ratios.group, changes) / len(pooled)


def _centred(values: Floats, groups: np.ndarray) -> Floats:
    """Return the values minus their group's mean, scaled so that their squares estimate the variance without bias."""
    sizes = np.bincount(groups)
    deviations = values - (np.bincount(groups, values) / sizes)[groups]
    return np.asarray(deviations * np.sqrt(sizes / np.maximum(sizes - 1, 1))[groups])


@dataclass(frozen=True)
class Estimate:
    """A method's scores: for each user, as the mean over users, and over all examples."""

    by_user: pd.Series
    user_mean: Measured
    score: Measured

    @classmethod
    def of(cls, rows: pd.DataFrame, metric: Metric) -> "Estimate":
        """Score one method's predictions."""
        return cls.of_each([rows], metric)[0]

    @classmethod
    def of_each(cls, methods: Sequence[pd.DataFrame], metric: Metric, population_share: float = 0) -> list["Estimate"]:
        """Score several methods' predictions for the same users, who are resampled once for all methods.

        With a `population_share`, the users are that share of a fixed population.
        """
        if not methods:
            return []
        found = [_ratios(rows, metric) for rows in methods]
        # A row for each user, with their score, its numerator and its denominator.
        tables = [
            np.column_stack(
                [own.scores(), *(np.bincount(own.group, sums) for sums in (own.numerator, own.denominator))]
            )
            for _, own in found
        ]
        resamples = np.hsplit(resampled_sums(np.hstack(tables)), len(tables))
        estimates = []
        for rows, (users, ratios), table, sums in zip(methods, found, tables, resamples, strict=True):
            user_mean = Measured(float(table[:, 0].mean()), sums[:, 0] / len(users), len(users), limits=metric.limits)
            if metric.by_class:
                score = over_classes(ratios)
            else:
                value = float(ratios.pooled()[0])
                score = Measured(value, quotients(sums[:, 1], sums[:, 2], value), len(users), limits=metric.limits)
            least = metric.span * undetectable(len(rows))
            user_mean, score = (replace(figure, least_half_width=least) for figure in (user_mean, score))
            estimates.append(cls(pd.Series(table[:, 0], users), user_mean, score))
        if population_share:
            errors = errors_within_users(methods, metric)
            return [one._within(error, population_share) for one, error in zip(estimates, errors, strict=True)]
        return estimates

    def _within(self, errors: Errors, share: float) -> "Estimate":
        user_mean = self.user_mean
        if errors.user_mean is not None:
            user_mean = mixed(user_mean, errors.user_mean, errors.freedom, share)
        return Estimate(self.by_user, user_mean, mixed(self.score, errors.score, errors.freedom, share))

    @classmethod
    def mean(cls, seeds: Sequence["Estimate"]) -> "Estimate":
        """Return the mean of one method's estimates over its seeds."""
        return cls(
            sum(seed.by_user for seed in seeds) / len(seeds),
            over_seeds([seed.user_mean for seed in seeds]),
            over_seeds([seed.score for seed in seeds]),
        )

    def minus(self, other: "Estimate") -> "Estimate":
        """Return the paired difference from another method's estimate for the same users."""
        user_mean, score = self.user_mean.minus(other.user_mean), self.score.minus(other.score)
        return Estimate(self.by_user - other.by_user, user_mean, score)

    def compared(self, metric: Metric) -> Measured:
        """Return the figure on which methods are compared: the score for a pooled metric, else the user mean."""
        return self.score if metric.is_pooled else self.user_mean

    def figures(self) -> dict[str, Any]:
        """Return the score, the user mean and their intervals, under their keys in `results.json`."""
        return {
            "score": self.score.value,
            "score_ci95": self.score.interval(),
            "user_mean": self.user_mean.value,
            "ci95": self.user_mean.interval(),
        }


def _ratios(rows: pd.DataFrame, metric: Metric) -> tuple[pd.Index, Ratios]:
    """Return one method's users, sorted by id, and the sums from which each user's score is computed."""
    groups, users = pd.factorize(rows["user"], sort=True)
    texts: list[list[str]] = [rows[name].tolist() if metric.is_pooled else [] for name in ("label", "prediction")]
    return users, metric.ratios(texts[0], texts[1], rows["score"].to_numpy(), groups)


def by_user(predictions: pd.DataFrame, metric: Metric, methods: Sequence[str]) -> pd.DataFrame:
    """Return each user's score, with a row for each user and a column for each method."""
    columns = {}
    for name in methods:
        users, ratios = _ratios(predictions[predictions["method"] == name], metric)
        columns[name] = pd.Series(ratios.scores(), users)
    return pd.DataFrame(columns).rename_axis("user")


def on_shared_examples(
    difference: Estimate, first: list[pd.DataFrame], second: list[pd.DataFrame], metric: Metric, population_share: float
) -> Estimate:
    """Return the difference of two methods, with that of the pooled score taken on the examples that both have.

    A pooled score depends on how many examples each user has, and a slow method may have fewer. `first` and `second`
    are the methods' predictions with each seed.
    """
    if len(first[0]) == len(second[0]):
        return difference
    fewer = min(first[0], second[0], key=len)["example"]
    estimates = Estimate.of_each(
        [rows[rows["example"].isin(fewer)] for rows in first + second], metric, population_share
    )
    shared = Estimate.mean(estimates[: len(first)]).minus(Estimate.mean(estimates[len(first) :]))
    return replace(difference, score=shared.score)
