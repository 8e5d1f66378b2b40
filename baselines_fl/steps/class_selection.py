"""Choose under DP which classes a released model may name, by a noisy count of the users who have each.

A class list that is read from users' rows is private: a label that one user alone has proves that they took part.
This is the weighted Gaussian mechanism of Gopi et al. (2020), "Differentially private set union".
"""

from collections import Counter

import numpy as np
from scipy.special import ndtri

from baselines_fl.steps.accounting import Budget
from leaf_data.access import Access
from leaf_data.federation.federation import Federation
from leaf_data.grouping import Indices
from silo_core.metrics.label_sets import names_in

MOST_LABELS = 10
"""A user counts for at most so many classes, their commonest."""


def threshold(noise: float, risk: float) -> float:
    """Return the noisy count above which a class passes. Any class of a single user does with a chance of `risk`."""
    labels = np.arange(1, MOST_LABELS + 1)
    return float(np.max(labels**-0.5 - noise * ndtri(-np.expm1(np.log1p(-risk) / labels))))


def record(access: Access, federation: Federation, users: Indices, budget: Budget, random: np.random.Generator) -> None:
    """Count the users of each class if the budget provides for that, and note in the ledger which classes pass."""
    if budget.selection_noise is None:
        return
    counts = Counter[str]()
    labels, ends = federation.train_labels(users), np.cumsum(federation.train_sizes[users])
    if budget.protects_records:
        ends = np.arange(1, len(labels) + 1)
    for start, end in zip([0, *ends], ends, strict=False):
        own = labels[start:end]
        if federation.kind.target == "multi-label":
            own = [name for label in own for name in names_in(label)]
        commonest = Counter(sorted(own)).most_common(MOST_LABELS)
        counts.update({name: len(commonest) ** -0.5 for name, _ in commonest})  # so a user's norm is 1
    least = threshold(budget.selection_noise, budget.selection_risk)
    passing = {name for name, count in counts.items() if count + random.normal(0, budget.selection_noise) > least}
    access.ledger.public_classes = passing.union(access.declared_classes or ())
