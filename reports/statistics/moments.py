"""`Moments`: all that a verdict needs of the predictions at real sites. It comes from two sums over the sites.

The first sum gives each method's score and user mean. The second gives the covariances of their errors, as in
`scores.py`. Nobody has all users to resample, so the error from drawing users is taken as normal too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pandas as pd
from pydantic import BaseModel

from reports.statistics import scores
from reports.statistics.scores import Estimate, Size
from reports.statistics.uncertainty import Measured, stretch, undetectable, unseen_variance
from silo_core.metrics import Floats, Metric, column_sums, in_class_order, quotients, score_of
from silo_core.other_sites import OtherSites


class Means(BaseModel):
    """One method's figures over all sites."""

    score: float
    user_mean: float
    size: Size
    small_class_variance: float
    freedom: int = 0
    """The degrees of freedom of the error within users."""


class Moments(BaseModel):
    """Each method's figures, and the covariances of their errors: a row for each score and each user mean."""

    methods: dict[str, Means]
    between_users: list[list[float]]
    within_users: list[list[float]]
    of_groups: list[list[float]]

    def estimates(self, metric: Metric, population: int) -> dict[str, Estimate]:
        """Return what `Estimate.of_each` would for the joined predictions."""
        found = []
        for means, errors in zip(
            self.methods.values(), scores.drawn(np.array(self.between_users), "errors of users"), strict=True
        ):
            size, least = means.size, metric.span * undetectable(means.size.examples)
            score, user_mean = (
                Measured(value, value + own, size.effective_users, limits=metric.limits, least_half_width=least)
                for value, own in zip((means.score, means.user_mean), errors.T, strict=True)
            )
            score = replace(score, small_class_variance=means.small_class_variance)
            found.append(Estimate(pd.Series(dtype=float), user_mean, score, size))
        within, of_groups = np.array(self.within_users), np.array(self.of_groups)
        freedoms = [means.freedom for means in self.methods.values()]
        found = scores.with_other_errors(found, within, of_groups, freedoms, metric, population)
        return dict(zip(self.methods, found, strict=True))


def moments_of(
    methods: Mapping[str, pd.DataFrame],
    folds: Mapping[str, int],
    metric: Metric,
    classes: Sequence[str],
    others: OtherSites,
    least: int,
) -> Moments:
    """Return the moments of all sites' predictions, from this site's, which may be none.

    A method with fewer than `least` examples at all sites together is left out.
    """
    jobs = {name: partial(_means, rows, folds[name], metric, classes, others, least) for name, rows in methods.items()}
    found = {name: own for name, own in others.together(jobs).items() if own}
    here = [name for name in found if len(methods[name])]
    matrices, freedoms = np.zeros((3, 2 * len(found), 2 * len(found))), np.zeros(len(found))
    if here:
        places = np.array([list(found).index(name) for name in here])
        cells = (2 * places[:, None] + [0, 1]).ravel()
        *own, freedoms[places] = scores.covariances([methods[name] for name in here], [found[name][1] for name in here])
        matrices[:, cells[:, None], cells] = [scores.products(found[name][2] for name in here), *own]
    scale = max((means.size.examples for means, _, _ in found.values()), default=1) / metric.span**2
    total = others.total("sums of products of the methods' errors", np.append(scale * matrices, freedoms))
    for (means, _, _), freedom in zip(found.values(), total[matrices.size :], strict=True):
        means.freedom = round(freedom)
    between, within, of_groups = (total[: matrices.size].reshape(matrices.shape) / scale).tolist()
    every = {name: means for name, (means, _, _) in found.items()}
    return Moments(methods=every, between_users=between, within_users=within, of_groups=of_groups)


def _means(
    rows: pd.DataFrame, folds: int, metric: Metric, classes: Sequence[str], others: OtherSites, least: int
) -> tuple[Means, Floats, pd.DataFrame] | None:
    """Return a method's means over all sites, and the influence on them of each example here, and of each user."""
    own, ratios = np.zeros(8), None
    if len(rows):
        (codes, weights), marks = scores.users_of(rows), rows["score"].to_numpy()
        ratios = scores.weighted_ratios(rows, metric, codes, weights.to_numpy())
        of_examples, parts = scores.of_examples(rows, metric, codes, weights.to_numpy())
        own[:] = *astuple(Size.of(rows, weights)), weights @ ratios.scores() / metric.span, parts @ marks / metric.span
    total = others.total("sums of scores", np.append(own, column_sums(ratios, metric, classes)))
    size, sums = Size(*map(round, total[:3]), folds, *total[4:6]), total[8:].reshape(5, -1)  # type: ignore[call-arg]
    if size.examples < least:
        return None
    (user_mean, mean_mark), columns = metric.span * total[6:8] / size.weight, np.count_nonzero(sums[4])
    small = unseen_variance(sums[2], sums[2] if size.users == 1 else sums[3]) / columns**2 if metric.by_class else 0
    means = Means(score=score_of(sums, metric), user_mean=user_mean, size=size, small_class_variance=small)
    if ratios is None:
        return means, np.zeros((0, 2)), pd.DataFrame()
    pooled, widening = metric.span * quotients(sums[0], sums[1]), stretch(sums[3], size.users) ** metric.by_class
    examples = [
        scores.changes_in_score(in_class_order(of_examples, classes), pooled, columns * sums[1]),
        parts * (marks - mean_mark) / size.weight,
    ]
    users = [
        scores.changes_in_score(in_class_order(ratios, classes), pooled, columns * sums[1] / widening),
        weights.to_numpy() * (ratios.scores() - user_mean) / size.weight,
    ]
    return means, np.column_stack(examples), pd.DataFrame(np.column_stack(users), weights.index)
