"""The verdict: the decision between local and federated methods, and the comparisons that qualify it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from reports.analysis import obstacles
from reports.analysis.comparison import Comparison, Entry
from reports.analysis.decision import Basis, Decision, Gap, basis_of, best_minus_best, decision_of, margin_of
from reports.analysis.obstacles import Obstacle

_COLUMNS = ["run", "users", "examples_a_user", "epsilon", "local", "federated", "gain", "gain_ci95_low"]
_COLUMNS += ["gain_ci95_high", "decision", "inputs"]


@dataclass(frozen=True)
class Verdict:
    """The comparisons on which a report's headline and first paragraphs rest."""

    gap: Gap | None
    """The best local method minus the best federated one. None if the run lacks either, and then so is `decision`."""
    decision: Decision | None
    private: Entry | None
    """The best method with differential privacy (DP)."""
    private_gap: Gap | None
    """The best local method minus `private`, unless `gap` already compares those."""
    privacy_cost: Gap | None
    """The same method without DP, or failing that the best federated one without DP, minus `private`."""
    unbeaten: list[Gap]
    """The best local or federated method minus each constant answer that it does not clearly beat."""
    left_out: list[Entry]
    """Methods that are not compared, because their models were trained on the task's data or lack its language."""
    obstacle: Obstacle | None
    """Why there is no verdict, unless the reason is a wide interval, or a side that nobody asked for."""


def verdict_of(comparison: Comparison) -> Verdict:
    """Return the verdict. Methods that are neither local nor federated do not affect its decision."""
    basis, counted = basis_of(comparison)
    found = list(obstacles.of_run(comparison, margin_of(comparison)))
    verdict = _verdict(counted, basis, found)
    if basis != "unseen" or len(counted.examples) == comparison.examples["seen"].eq(False).sum():
        return verdict
    # Users without an unseen example for some slow method were left out. They count, unless that is a finalist.
    fast = {name for name, entry in comparison.entries.items() if len(entry.labels) == len(comparison.examples)}
    if not verdict.gap or not {verdict.gap.first.name, verdict.gap.second.name} <= fast:
        return verdict
    return _verdict(comparison.where_seen_is(False, fast) or counted, basis, found)


def _verdict(comparison: Comparison, basis: Basis, found: list[Obstacle]) -> Verdict:
    entries, metric = list(comparison.entries.values()), comparison.metric
    fair = [entry for entry in entries if entry.may_be_finalist]
    local = [entry for entry in fair if entry.privacy == "local"]
    federated = [entry for entry in fair if entry.privacy.startswith("federated")]
    gap = best_minus_best(local, federated, metric)

    with_dp = [entry for entry in federated if entry.privacy == "federated-dp"]
    without_dp = [entry for entry in federated if entry.privacy == "federated"]
    private, private_gap, privacy_cost = max(with_dp, key=comparison.merit, default=None), None, None
    if private:
        alike = [entry for entry in without_dp if same_model(entry, private)]
        privacy_cost = best_minus_best(alike or without_dp, [private], metric)
    if gap and gap.second is not private:
        private_gap = best_minus_best(local, with_dp, metric)

    reading_input = [entry for entry in local + federated if not entry.result.constant_answer]
    constant: dict[str, list[Entry]] = {}
    for entry in sorted(fair, key=lambda entry: entry.privacy != "local"):  # the caution about a local one comes first
        if entry.result.constant_answer:
            constant.setdefault(entry.result.constant_answer, []).append(entry)
    leads = [best_minus_best(reading_input, baselines, metric) for baselines in constant.values()]
    decision = decision_of(comparison, gap, basis, found) if gap else None
    return Verdict(
        gap=gap,
        decision=decision,
        private=private,
        private_gap=private_gap,
        privacy_cost=privacy_cost,
        unbeaten=[lead for lead in leads if lead and lead.interval and lead.sign < 1],
        left_out=[entry for entry in entries if not entry.may_be_finalist],
        obstacle=decision.obstacle if decision else _of_missing_side(fair, found),
    )


def _of_missing_side(candidates: list[Entry], found: list[Obstacle]) -> Obstacle | None:
    """Return the obstacle that left a side without a finalist, if there is one."""
    missing = obstacles.BOTH_SIDES.difference(*(obstacles.sides_of(entry.privacy) for entry in candidates))
    return next((obstacle for obstacle in found if obstacle.methods and missing <= obstacle.sides), None)


def same_model(first: Entry, second: Entry) -> bool:
    """Return whether two results are of one method on one model."""
    identities = {(entry.result.method, str(entry.result.all_options.get("model"))) for entry in (first, second)}
    return len(identities) == 1


def leading_methods(comparison: Comparison, verdict: Verdict) -> list[str]:
    """Return the names of the two methods that the verdict compares, or else the name of the best method."""
    if verdict.gap:
        return [verdict.gap.first.name, verdict.gap.second.name]
    return [max(comparison.entries.values(), key=comparison.merit).name]


def decisions(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Return a row for each federated variant, with its gain over the best local method and the decision between them.

    `epsilon` is the one that was asked for, or infinite. `inputs` says on which test inputs it was decided.
    """
    rows = []
    for comparison in comparisons:
        basis, counted = basis_of(comparison)
        fair = [entry for entry in counted.entries.values() if entry.may_be_finalist]
        local, data = [entry for entry in fair if entry.privacy == "local"], comparison.results.data
        for entry in (entry for entry in fair if entry.privacy.startswith("federated")):
            if gap := best_minus_best(local, [entry], counted.metric):
                decision, result = decision_of(counted, gap, basis), entry.result
                look, epsilon = decision.look, result.options.get("epsilon") or float("inf")
                place = [comparison.title, result.details["train_users"], data.train_examples / data.users, epsilon]
                gain = [look.gain, *(look.interval or (None, None))]
                rows.append([*place, look.local.name, entry.name, *gain, decision.choice, basis])
    return pd.DataFrame(rows, columns=_COLUMNS)
