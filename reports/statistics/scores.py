"""Scores computed from predictions: over all examples, for each user, and against another method.

A method's predictions may have three columns that say how the examples were drawn:

- `weight`: for how many users of the data the row's user stands, relative to the others.
- `group`: a name for a text, or a group of --group-column, that several users share. Their errors are not independent.
- `fold`: the fold of a cross-validation. Folds share training examples, so their errors are not independent either.

With `--population fixed`, the users are all that there will be, and only their examples are a sample. That error, and
those of groups and folds, come from a linear approximation of the metric, drawn jointly for all methods.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from reports.statistics.uncertainty import RESAMPLES, Measured, over_classes, over_seeds, resampled_sums, undetectable
from silo_core.metrics import Floats, Metric, Ratios, quotients
from silo_core.seeds import generator

OF_THE_SAMPLE = ("weight", "group", "fold")


def users_of(rows: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """Return the number of each row's user, and the weight of each user. Users are sorted by id."""
    weights = rows["weight"].fillna(1.0).to_numpy() if "weight" in rows else np.ones(len(rows))
    codes, users = pd.factorize(rows["user"], sort=True)
    return codes, pd.Series(np.bincount(codes, weights) / np.bincount(codes), users)


def count_groups(rows: pd.DataFrame) -> int:
    """Return the number of groups. A row without one is a group of its own."""
    return int(rows["group"].nunique() + rows["group"].isna().sum()) if "group" in rows else len(rows)


@dataclass(frozen=True)
class Size:
    """How much a method was scored on."""

    examples: int
    users: int
    groups: int
    folds: int
    weight: float
    """The sum of the users' weights."""
    squared_weights: float

    @classmethod
    def of(cls, rows: pd.DataFrame, weights: pd.Series) -> "Size":
        """Return the size of one method's predictions, whose users have these weights."""
        folds = max(1, rows["fold"].nunique()) if "fold" in rows else 1
        return cls(len(rows), len(weights), count_groups(rows), folds, float(weights.sum()), float(weights @ weights))

    @property
    def effective_users(self) -> int:
        """How many users of equal weight would give as precise a mean (Kish 1965)."""
        return round(self.weight**2 / self.squared_weights)

    @property
    def folds_factor(self) -> float:
        """The variance that overlapping folds add, as a multiple of the examples' own (Nadeau and Bengio 2003)."""
        return self.folds / (self.folds - 1) if self.folds > 1 else 0.0


def weighted_ratios(rows: pd.DataFrame, metric: Metric, groups: np.ndarray, weights: Floats) -> Ratios:
    """Return the ratios of these groups of rows, such as users. Each counts by its weight in the pooled score."""
    ratios = metric.ratios(*_texts(rows, metric), rows["score"].to_numpy(), groups)
    own = weights[ratios.group]
    return replace(ratios, numerator=own * ratios.numerator, denominator=own * ratios.denominator)


def of_examples(rows: pd.DataFrame, metric: Metric, users: np.ndarray, weights: Floats) -> tuple[Ratios, Floats]:
    """Return the ratios of each example, and each example's part of its user's weight."""
    return weighted_ratios(rows, metric, np.arange(len(rows)), weights[users]), (weights / np.bincount(users))[users]


def changes_in_score(ratios: Ratios, pooled: Floats, denominators: np.ndarray) -> Floats:
    """Return for each group by how much the sum of the `pooled` ratios changes if the group counts once more."""
    changes = quotients(ratios.numerator - pooled[ratios.column] * ratios.denominator, denominators[ratios.column])
    return np.bincount(ratios.group, changes).astype(float)


def _influences(rows: pd.DataFrame, metric: Metric) -> Floats:
    """Return for each example by how much the score and the user mean change if it counts once more."""
    (users, weights), scores = users_of(rows), rows["score"].to_numpy()
    ratios, shares = of_examples(rows, metric, users, weights.to_numpy())
    pooled, shares = ratios.pooled(), shares / shares.sum()
    of_score = changes_in_score(ratios, pooled, np.bincount(ratios.column, ratios.denominator)) / len(pooled)
    return np.column_stack([of_score, shares * (scores - shares @ scores)])


def covariances(methods: Sequence[pd.DataFrame], influences: Sequence[Floats]) -> tuple[Floats, Floats, list[int]]:
    """Return the covariance of the errors within users, that of groups, and the first's degrees of freedom.

    Each matrix has two rows for a method: for its score, and for its user mean.
    """
    parts, freedoms = zip(*map(_errors_within_users, methods, influences), strict=True)
    # Resampling users already covers what one user's rows of a group share (Cameron, Gelbach and Miller 2011).
    whole, of_one_user = (
        products(_sums_by_group(rows, own, *more) for rows, own in zip(methods, influences, strict=True))
        for more in ([], ["user"])
    )
    return products(parts), whole - of_one_user, list(freedoms)


def _errors_within_users(rows: pd.DataFrame, influences: Floats) -> tuple[pd.DataFrame, int]:
    """Return each example's part in the error from which examples its user has, and that error's degrees of freedom."""
    users = pd.factorize(rows["user"])[0]
    # A user's only example shows nothing of that. Such users are taken as one, which overstates the error.
    users = pd.factorize(np.where(np.bincount(users)[users] > 1, users, -1))[0]
    parts = np.column_stack([_centred(column, users) for column in influences.T])
    return pd.DataFrame(parts, rows["example"]), len(rows) - int(users.max()) - 1


def _sums_by_group(rows: pd.DataFrame, influences: Floats, *more: str) -> pd.DataFrame:
    """Return the influences summed over each group, or over each group's rows with equal values in `more` columns."""
    groups = rows["group"].to_numpy() if "group" in rows else np.full(len(rows), None)
    return pd.DataFrame(influences).groupby([groups, *(rows[name].to_numpy() for name in more)]).sum()


def products(parts: Iterable[pd.DataFrame]) -> Floats:
    """Return the sums of products of the tables' columns, over the rows with equal labels."""
    table = pd.concat(list(parts), axis=1).fillna(0).to_numpy(float)
    return np.asarray(table.T @ table)


def drawn(covariance: Floats, purpose: str) -> list[Floats]:
    """Return for each method the normal errors of its two figures in every resample. No variance is below zero."""
    values, directions = np.linalg.eigh(covariance)
    root = directions * np.sqrt(values.clip(min=0)) @ directions.T
    return np.hsplit(generator(0, purpose).normal(size=(RESAMPLES, len(root))) @ root, len(root) // 2)


def _centred(values: Floats, groups: np.ndarray) -> Floats:
    """Return the values minus their group's mean, scaled so that their squares estimate the variance without bias."""
    sizes = np.bincount(groups)
    deviations = values - (np.bincount(groups, values) / sizes)[groups]
    return np.asarray(deviations * np.sqrt(sizes / np.maximum(sizes - 1, 1))[groups])


@dataclass(frozen=True)
class Estimate:
    """A method's scores: for each user, as the mean over users, and over all examples."""

    by_user: pd.Series
    """It is empty for real sites, which keep their users' scores."""
    user_mean: Measured
    score: Measured
    size: Size

    @classmethod
    def of(cls, rows: pd.DataFrame, metric: Metric) -> "Estimate":
        """Score one method's predictions."""
        return cls.of_each([rows], metric)[0]

    @classmethod
    def of_each(cls, methods: Sequence[pd.DataFrame], metric: Metric, population: int = 0) -> list["Estimate"]:
        """Score several methods' predictions. Those for the same users get the same resamples.

        `population` is the number of users that there are, or 0 if they stand for any number of others.
        """
        estimates = [cls._over_users(rows, metric, population == 1) for rows in methods]
        if not any(population or one.size.folds > 1 or one.size.groups < one.size.examples for one in estimates):
            return estimates
        within, of_groups, freedoms = covariances(methods, [_influences(rows, metric) for rows in methods])
        return with_other_errors(estimates, within, of_groups, freedoms, metric, population)

    @classmethod
    def _over_users(cls, rows: pd.DataFrame, metric: Metric, is_only_user: bool) -> "Estimate":
        """Score one method's predictions, with the error from which users were drawn."""
        codes, weights = users_of(rows)
        ratios, size = weighted_ratios(rows, metric, codes, weights.to_numpy()), Size.of(rows, weights)
        by_user, users = pd.Series(ratios.scores(), weights.index), size.effective_users

        def ratio(above: np.ndarray, below: np.ndarray) -> Measured:
            value, sums = float(quotients(above.sum(), below.sum())), resampled_sums(np.column_stack([above, below]))
            return Measured(value, quotients(sums[:, 0], sums[:, 1], value), users, limits=metric.limits)

        user_mean = ratio(by_user.to_numpy() * weights.to_numpy(), weights.to_numpy())
        if metric.by_class:
            score = replace(over_classes(ratios, is_only_user), users=users)
        else:
            score = ratio(np.bincount(ratios.group, ratios.numerator), np.bincount(ratios.group, ratios.denominator))
        least = metric.span * undetectable(len(rows))
        return cls(by_user, replace(user_mean, least_half_width=least), replace(score, least_half_width=least), size)

    @classmethod
    def mean(cls, seeds: Sequence["Estimate"]) -> "Estimate":
        """Return the mean of one method's estimates over its seeds."""
        return cls(
            sum(seed.by_user for seed in seeds) / len(seeds),
            over_seeds([seed.user_mean for seed in seeds]),
            over_seeds([seed.score for seed in seeds]),
            seeds[0].size,
        )

    def minus(self, other: "Estimate") -> "Estimate":
        """Return the paired difference from another method's estimate for the same users."""
        user_mean, score = self.user_mean.minus(other.user_mean), self.score.minus(other.score)
        return Estimate(self.by_user - other.by_user, user_mean, score, self.size)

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


def with_other_errors(
    estimates: Sequence[Estimate],
    within: Floats,
    of_groups: Floats,
    freedoms: Sequence[int],
    metric: Metric,
    population: int,
) -> list[Estimate]:
    """Return estimates that had only the error from drawing users, with the errors that `covariances` describes."""
    found = []
    draws = drawn(within, "errors within users"), drawn(of_groups, "errors of groups")
    for estimate, within_users, shared, freedom in zip(estimates, *draws, freedoms, strict=True):
        size = estimate.size
        share, folds = min(1.0, size.users / population) if population else 0.0, size.folds_factor
        errors = np.sqrt(share + folds) * within_users + np.sqrt(1 + folds) * shared
        units = min(freedom + 1 if share == 1 else estimate.score.users, size.groups)
        score, user_mean = (
            _two_stage(figure, share, own, units)
            for figure, own in zip((estimate.score, estimate.user_mean), errors.T, strict=True)
        )
        # Most users have too few examples of each class for the errors of a pooled metric's user mean.
        found.append(replace(estimate, user_mean=estimate.user_mean if metric.is_pooled else user_mean, score=score))
    return found


def _texts(rows: pd.DataFrame, metric: Metric) -> tuple[list[str], list[str]]:
    """Return the labels and the predictions, which only a pooled metric reads."""
    return (rows["label"].tolist(), rows["prediction"].tolist()) if metric.is_pooled else ([], [])


def _two_stage(over_users: Measured, share: float, other_errors: Floats, units: int) -> Measured:
    """Return a figure for a sample of a `share` of the users, and then of their examples (Cochran 1977, chapter 10)."""
    between = np.sqrt(1 - share) * (over_users.resampled - over_users.value)
    return replace(over_users, resampled=over_users.value + between + other_errors, users=units)


def by_user(predictions: pd.DataFrame, metric: Metric, methods: Sequence[str]) -> pd.DataFrame:
    """Return each user's score, with a row for each user and a column for each method."""
    columns = {}
    for name in methods:
        rows = predictions[predictions["method"] == name]
        users, weights = users_of(rows)
        columns[name] = pd.Series(weighted_ratios(rows, metric, users, weights.to_numpy()).scores(), weights.index)
    return pd.DataFrame(columns).rename_axis("user")


def on_shared(methods: Sequence[pd.DataFrame], column: str) -> list[pd.DataFrame]:
    """Return the predictions for the users or the examples that all have, with the smallest sample's weights."""
    smallest = min(methods, key=lambda rows: rows["user"].nunique())
    shared, weights = reduce(set.intersection, (set(rows[column]) for rows in methods)), users_of(smallest)[1]
    parts = [rows[rows[column].isin(shared)] for rows in methods]
    return [rows.assign(weight=rows["user"].map(weights)) for rows in parts]


@dataclass(frozen=True)
class Scored:
    """A method's predictions with each of its seeds, and the estimate from them."""

    seeds: Sequence[pd.DataFrame]
    estimate: Estimate


def paired(first: Scored, second: Scored, metric: Metric, population: int) -> tuple[Estimate, Estimate] | None:
    """Return two methods' estimates, so that they can be subtracted, or None if they have no example in common.

    A method that was ruled out early has fewer users, and a slow one fewer examples of each. The user mean is taken on
    the users that both have. The pooled score depends on each user's number of examples, and is taken on shared ones.
    """

    def again(column: str) -> tuple[Estimate, Estimate]:
        estimates = Estimate.of_each(on_shared([*first.seeds, *second.seeds], column), metric, population)
        return Estimate.mean(estimates[: len(first.seeds)]), Estimate.mean(estimates[len(first.seeds) :])

    has_same_users = first.estimate.by_user.index.equals(second.estimate.by_user.index)
    if has_same_users and len(first.seeds[0]) == len(second.seeds[0]):
        return first.estimate, second.estimate
    if not first.seeds[0]["example"].isin(second.seeds[0]["example"]).any():
        return None
    (one, other), pooled = (first.estimate, second.estimate) if has_same_users else again("user"), again("example")
    return replace(one, score=pooled[0].score), replace(other, score=pooled[1].score)
