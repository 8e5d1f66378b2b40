"""Membership inference by the loss (Yeom et al. 2018): what was trained on tends to get its label with more confidence.

It is the simplest attack, so what it finds is a lower bound on what leaks.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from privacy_audit.black_box import Victim
from privacy_audit.records import Records
from privacy_audit.results import Membership
from reports.statistics import interval
from silo_core.metrics import Floats
from silo_core.seeds import generator

LEAST = 10
_RESAMPLES, _FALSE_POSITIVES = 500, 0.01


@dataclass(frozen=True)
class Candidates:
    records: Records
    is_member: np.ndarray


def by_example(victim: Victim, candidates: Candidates) -> Membership | None:
    return measure(_confidences(victim, candidates.records), candidates.is_member, candidates.records.groups)


def by_user(victim: Victim, candidates: Candidates) -> Membership | None:
    """A user's signal is the mean over their examples."""
    groups = candidates.records.groups
    sizes = np.bincount(groups)
    signals = np.bincount(groups, _confidences(victim, candidates.records)) / sizes
    return measure(signals, np.bincount(groups, candidates.is_member) > 0, np.arange(len(sizes)))


def measure(signals: Floats, is_member: np.ndarray, users: np.ndarray) -> Membership | None:
    """None if either side is too small."""
    members, others = int(is_member.sum()), int((~is_member).sum())
    if min(members, others) < LEAST:
        return None
    false, true, _ = roc_curve(is_member, signals, drop_intermediate=False)
    count, random = users.max() + 1, generator(0, "membership")
    weights = (np.bincount(random.integers(count, size=count), minlength=count)[users] for _ in range(_RESAMPLES))
    resampled = [
        roc_auc_score(is_member, signals, sample_weight=w)
        for w in weights
        if w[is_member].any() and w[~is_member].any()
    ]
    return Membership(
        auc=roc_auc_score(is_member, signals),
        auc_ci95=interval(np.array(resampled), count),
        tpr_at_1_percent_fpr=true[false <= _FALSE_POSITIVES].max(),
        members=members,
        non_members=others,
    )


def _confidences(victim: Victim, records: Records) -> Floats:
    """The log-probability of each true label."""
    if not len(records):
        return np.zeros(0)
    return np.log(victim.probabilities(records.texts)[np.arange(len(records)), records.labels].clip(min=1e-300))
