"""A metric over the examples of several sites, from sums that each computes by itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from silo_core.metrics.metrics import Accepted, Floats, Metric, Ratios, quotients
from silo_core.other_sites import OtherSites


def in_class_order(ratios: Ratios, classes: Sequence[str]) -> Ratios:
    """Return the ratios with the columns that they have at every site, whichever classes occur there."""
    places = np.array([classes.index(name) for name in ratios.names], np.intp)
    return replace(ratios, column=places[ratios.column]) if len(places) else ratios


def column_sums(ratios: Ratios | None, metric: Metric, classes: Sequence[str]) -> Floats:
    """Return five sums for each column: of numerators, denominators, examples, groups with an example, and entries.

    A site without examples has no `ratios`. Numerators are in units of the metric's span, so that they stay small.
    """
    width = len(classes) if metric.by_class else 1
    if ratios is None:
        return np.zeros((5, width))
    parts = [ratios.numerator / metric.span, ratios.denominator, ratios.examples, ratios.examples > 0, None]
    return np.array([np.bincount(in_class_order(ratios, classes).column, part, width) for part in parts], float)


def score_of(sums: Floats, metric: Metric) -> float:
    """Return the metric from the total of all sites' `column_sums`."""
    return metric.span * float(quotients(sums[0], sums[1])[sums[4] > 0].mean())


def pooled_score(
    metric: Metric, predictions: Sequence[str], accepted: Accepted, classes: Sequence[str], others: OtherSites
) -> float:
    """Return `Metric.of` for the examples of all sites together."""
    if others.count == 1:
        return metric.of(predictions, accepted)
    ratios = metric.as_one_group(predictions, accepted) if len(predictions) else None
    return score_of(others.total(f"sums for the {metric.title}", column_sums(ratios, metric, classes)), metric)
