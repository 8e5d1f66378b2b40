"""The verdict: the decision between local and federated methods, and the comparisons that qualify it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from reports.analysis import obstacles
from reports.analysis.comparison import Comparison
from reports.analysis.decision import Decision, basis_of, margin_of
from reports.analysis.entries import Entry
from reports.analysis.gaps import Gap, best_minus_best
from reports.analysis.obstacles import Obstacle
from reports.store.run import StoredRun, results_of

_COLUMNS = ["run", "users", "examples_a_user", "epsilon", "local", "federated", "gain", "gain_ci95_low"]
_COLUMNS += ["gain_ci95_high", "decision", "inputs"]


@dataclass(frozen=True)
class Verdict:
    """The comparisons on which a report's headline and first paragraphs rest."""

    decision: Decision | None
    """None if the run lacks a local or a federated method."""
    private: Entry | None
    """The best method with differential privacy (DP)."""
    private_gap: Gap | None
    """The best local method minus `private`, unless the decision already compares those."""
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
    decision, counted = decision_of(comparison), basis_of(comparison)[1]
    entries = list(counted.entries.values())
    fair = [entry for entry in entries if entry.may_be_finalist]
    federated, local = _sides(counted)
    lead = partial(best_minus_best, counted, seeds_vary=False)

    with_dp = [entry for entry in federated if entry.privacy == "federated-dp"]
    without_dp = [entry for entry in federated if entry.privacy == "federated"]
    private, private_gap, privacy_cost = max(with_dp, key=counted.merit, default=None), None, None
    if private:
        privacy_cost = lead([entry for entry in without_dp if same_model(entry, private)] or without_dp, [private])
    if private and decision and decision.federated.name != private.name:
        private_gap = lead(local, with_dp)

    reading_input = [entry for entry in local + federated if not entry.result.constant_answer]
    constant: dict[str, list[Entry]] = {}
    for entry in sorted(fair, key=lambda entry: entry.privacy != "local"):  # the caution about a local one comes first
        if entry.result.constant_answer:
            constant.setdefault(entry.result.constant_answer, []).append(entry)
    leads = [lead(reading_input, baselines) for baselines in constant.values()]
    return Verdict(
        decision=decision,
        private=private,
        private_gap=private_gap,
        privacy_cost=privacy_cost,
        unbeaten=[gap for gap in leads if gap and gap.interval and gap.sign < 1],
        left_out=[entry for entry in entries if not entry.may_be_finalist],
        obstacle=decision.obstacle if decision else _of_missing_side(comparison, fair),
    )


def _sides(comparison: Comparison) -> tuple[list[Entry], list[Entry]]:
    """Return the federated methods and the local ones that may be finalists."""
    fair = [entry for entry in comparison.entries.values() if entry.may_be_finalist]
    federated = [entry for entry in fair if entry.privacy.startswith("federated")]
    return federated, [entry for entry in fair if entry.privacy == "local"]


def decision_of(comparison: Comparison) -> Decision | None:
    """Return the decision, or None if the comparison lacks a local or a federated method."""
    (basis, counted), found = basis_of(comparison), list(obstacles.of_run(comparison, margin_of(comparison)))
    decision, results = Decision.of(counted, *_sides(counted), basis, found), comparison.results
    names = {results_of(run).look.decided_in for run in comparison.runs}
    if decision and len(names) == 1 and (name := names.pop()):
        runs = [StoredRun(run.folder / name) for run in comparison.runs]
        for run in runs:
            vars(results_of(run)).update(results.model_dump(include={"margin", "population", "repeats"}))
        other = decision_of(Comparison(runs))
        if other and (
            other.choice != "undecided" or (decision.choice == "undecided" and other.examples > decision.examples)
        ):
            return replace(other, obstacles=[*found, *other.obstacles])
    return decision


def _of_missing_side(comparison: Comparison, candidates: list[Entry]) -> Obstacle | None:
    """Return the obstacle that left a side without a finalist, if there is one."""
    missing = obstacles.BOTH_SIDES.difference(*(obstacles.sides_of(entry.privacy) for entry in candidates))
    found = obstacles.of_run(comparison, margin_of(comparison))
    return next((obstacle for obstacle in found if obstacle.methods and missing <= obstacle.sides), None)


def same_model(first: Entry, second: Entry) -> bool:
    """Return whether two results are of one method on one model."""
    identities = {(entry.result.method, str(entry.result.all_options.get("model"))) for entry in (first, second)}
    return len(identities) == 1


def leading_methods(comparison: Comparison, verdict: Verdict) -> list[str]:
    """Return the names of the two methods that the verdict compares, or else the name of the best method."""
    if verdict.decision:
        return [verdict.decision.local.name, verdict.decision.federated.name]
    return [max(comparison.entries.values(), key=comparison.merit).name]


def decisions(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Return a row for each number of users who train and each ε, with the decision on the methods that have those.

    `epsilon` is the one that was asked for, or infinite. `inputs` says on which test inputs it was decided.
    """
    rows = []
    for comparison in comparisons:
        basis, counted = basis_of(comparison)
        (federated, local), data, cells = _sides(counted), comparison.results.data, defaultdict(list)
        for entry in federated:
            cells[entry.result.details["train_users"], entry.result.all_options.get("epsilon") or math.inf].append(
                entry
            )
        for (users, epsilon), entries in cells.items():
            if decision := Decision.of(counted, entries, local, basis):
                place, gap = [comparison.title, users, data.train_examples / data.users, epsilon], decision.gap
                gain = [gap.value, *(gap.interval or (None, None))]
                rows.append([*place, decision.local.name, decision.federated.name, *gain, decision.choice, basis])
    return pd.DataFrame(rows, columns=_COLUMNS)
