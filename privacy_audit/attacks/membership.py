"""Membership inference by the loss, compared with that of reference models that never saw the example's user.

A model tends to have a lower loss on what it was trained on, but also on what is easy. So the signal is how far
the victim's loss lies below the loss that the references lead one to expect. With many references that is offline LiRA
(Carlini et al. 2022), and with few it is difficulty calibration (Watson et al. 2022). Both give a lower bound on what
leaks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from privacy_audit.results import CHANCE, Membership, measured
from reports.statistics.uncertainty import Measured, interval, resampled_sums
from silo_core.metrics.metrics import Floats

MIN_CANDIDATES = 10
"""An attack needs this many members, and as many non-members."""
_FALSE_POSITIVE_RATE = 0.01
_MAX_GROUPS = 10
_MIN_GROUP_SIZE = 20
LIRA_REFERENCES = 4
"""A candidate needs this many references for the spread of their losses to say anything."""
_LEAST_SPREAD = 0.3
"""No candidate's spread counts as less than about this share of the mean spread, since few references estimate it."""


@dataclass(frozen=True)
class MembershipAttack:
    """How well one membership attack did. `tpr` is its true positive rate at 1% false positives."""

    auc: Measured
    tpr: Measured
    uncalibrated_auc: float
    members: int
    non_members: int
    reference_models: int


def by_example(losses: Floats, references: Floats, is_member: np.ndarray, users: np.ndarray) -> MembershipAttack | None:
    """Attack each example, and score the attack. Return None if there are too few members or non-members.

    `references` has the untrained model's losses in its first column, and a trained reference's in each other.
    """
    members, others = int(is_member.sum()), int((~is_member).sum())
    if min(members, others) < MIN_CANDIDATES:
        return None
    trained = references.shape[1] - 1
    signals = (lira if trained >= LIRA_REFERENCES else calibrated)(losses, references)
    auc, tpr = auc_and_tpr(signals, is_member, users)
    models = 2 * trained  # a candidate's references are the half of the models that never saw its user
    return MembershipAttack(auc, tpr, float(roc_auc_score(is_member, -losses)), members, others, models)


def by_user(losses: Floats, references: Floats, is_member: np.ndarray, users: np.ndarray) -> MembershipAttack | None:
    """Attack each user by their mean losses, as `by_example` attacks an example."""
    _, firsts, groups, sizes = np.unique(users, return_index=True, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(groups, column) / sizes for column in (losses, *references.T)])
    return by_example(means[:, 0], means[:, 1:], is_member[firsts], np.arange(len(sizes)))


def lira(losses: Floats, references: Floats) -> Floats:
    """Return by how many of the references' standard deviations each of the victim's losses lies below their mean.

    That ranks the candidates as the one-sided likelihood test of offline LiRA does. The references train centrally and
    without noise, so they may learn more or less than the victim. Weighted least squares therefore first maps their
    mean loss to the victim's, over all candidates. Membership is not used.
    """
    trained = references[:, 1:]
    spread = trained.std(axis=1, ddof=1)
    spread = np.hypot(spread, _LEAST_SPREAD * spread.mean() or 1.0)
    known = np.column_stack([references[:, 0], trained.mean(axis=1)])
    expected = LinearRegression().fit(known, losses, spread**-2).predict(known)
    # Where the references explain everything, rounding errors must not rank the candidates.
    return np.asarray((expected - losses).round(6) / spread)


def calibrated(losses: Floats, references: Floats) -> Floats:
    """Return how far each of the victim's losses lies below that of equally hard candidates. Membership is not used.

    The candidates are grouped by difficulty, by the last column of `references`. In each group, least
    squares predicts the victim's loss from the references' losses, and the signal is the standardised residual.
    The plain difference of the losses would do only if victim and reference had learnt equally much, and one line
    through all candidates would leave the easy ones a little above the hard ones.
    """
    difficulty = references[:, -1]
    count = np.clip(len(losses) // _MIN_GROUP_SIZE, 1, _MAX_GROUPS)
    groups = np.searchsorted(np.quantile(difficulty, np.arange(1, count) / count), difficulty)
    signals = np.zeros(len(losses))
    for group in np.unique(groups):
        inside = groups == group
        expected = LinearRegression().fit(references[inside], losses[inside]).predict(references[inside])
        # Where the references explain everything, rounding errors must not rank the candidates.
        residuals = (expected - losses[inside]).round(6)
        if np.ptp(residuals) > 0:
            signals[inside] = (residuals - np.median(residuals)) / residuals.std()
    return signals


def auc_and_tpr(signals: Floats, is_member: np.ndarray, users: np.ndarray) -> tuple[Measured, Measured]:
    """Return the AUC, and the true positive rate at 1% false positives.

    Each resample of the users finds its own threshold.
    """
    user_numbers, thresholds = (np.unique(values, return_inverse=True)[1] for values in (users, -signals))
    rates = []
    for side in (~is_member, is_member):
        # For each user and falling threshold, how many of their candidates reach it. None reaches the first.
        reached = np.zeros((user_numbers.max() + 1, thresholds.max() + 2))
        np.add.at(reached, (user_numbers[side], thresholds[side] + 1), 1)
        sums = np.vstack([reached.sum(axis=0), resampled_sums(reached)]).cumsum(axis=1)
        rates.append(sums / sums[:, -1:].clip(min=1))
    has_both_sides = (rates[0][:, -1] > 0) & (rates[1][:, -1] > 0)
    # The first row is the ROC curve of the candidates as they are, and the others those of the resamples.
    false, true = (rate[has_both_sides] for rate in rates)
    aucs = np.trapezoid(true, false, axis=1)
    true_rates = true.max(axis=1, where=false <= _FALSE_POSITIVE_RATE, initial=0)
    return measured(aucs, user_numbers), measured(true_rates, user_numbers)


def summary(attack: MembershipAttack | None, all_attacks: Sequence[MembershipAttack]) -> Membership | None:
    """Return the attack as `audit.json` stores it.

    Whether the AUC is above chance is judged by an interval that holds for `all_attacks` at once (Bonferroni).
    """
    if attack is None:
        return None
    wide = interval(attack.auc.resampled, attack.auc.users, level=1 - 0.05 / len(all_attacks))
    return Membership(
        auc=attack.auc.value,
        auc_ci95=attack.auc.interval(),
        tpr_at_1_percent_fpr=attack.tpr.value,
        tpr_ci95=attack.tpr.interval(),
        uncalibrated_auc=attack.uncalibrated_auc,
        above_chance=wide is not None and wide[0] > CHANCE,
        members=attack.members,
        non_members=attack.non_members,
        reference_models=attack.reference_models,
    )
