"""The verdict: the decision between local and federated methods, and the comparisons that qualify it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from reports.analysis import obstacles
from reports.analysis.comparison import Comparison, Entry
from reports.analysis.decision import Decision, basis_of, margin_of
from reports.analysis.gaps import Gap, best_minus_best
from reports.analysis.obstacles import Obstacle
from reports.store.run import StoredRun, results_of

_COLUMNS = ["run", "users", "examples_a_user", "epsilon", "local", "federated", "gain", "gain_ci95_low"]
_COLUMNS += ["gain_ci95_high", "decision", "inputs"]


@dataclass(frozen=True)
class Verdict:
    """The comparisons on which a report's headline and first paragraphs rest."""

    scored: Comparison
    """The methods on the examples that decide. Every score in a report is from here."""
    decision: Decision | None
    """None if the run lacks a local or a federated method."""
    private: Entry | None
    """The best method with differential privacy (DP)."""
    privacy_cost: Gap | None
    """The same method without DP, or failing that the best federated one without DP, minus `private`."""
    unbeaten: Entry | None
    """A baseline with a constant answer that no local or federated method clearly beats."""
    obstacle: Obstacle | None
    """Why there is no verdict, unless the reason is a wide interval, or a side that nobody asked for."""

    @property
    def finalists(self) -> list[str]:
        """The local finalist, the federated method to use, and the best federated one. Without a decision, the best."""
        if self.decision is None:
            return [max(self.scored.entries.values(), key=self.scored.merit).name]
        entries = self.decision.local, self.decision.preferred.first, self.decision.federated
        return list(dict.fromkeys(entry.name for entry in entries))


def verdict_of(comparison: Comparison) -> Verdict:
    """Return the verdict. Methods that are neither local nor federated do not affect its decision."""
    decision = decision_of(comparison)
    scored = decision.comparison if decision else basis_of(comparison)[1]
    fair = [entry for entry in scored.entries.values() if entry.may_be_finalist]
    (federated, local), lead = _sides(scored), partial(best_minus_best, scored, seeds_vary=False)

    private = max((entry for entry in federated if entry.privacy == "federated-dp"), key=scored.merit, default=None)
    without_dp = [entry for entry in federated if entry.privacy == "federated"]
    twins = [entry for entry in without_dp if private and same_model(entry, private)]
    cost = lead(twins or without_dp, [private] if private else [])

    reading_input = [entry for entry in local + federated if not entry.result.constant_answer]
    constant: dict[str, list[Entry]] = {}
    for entry in sorted(fair, key=lambda entry: entry.privacy != "local"):  # the caution about a local one comes first
        if entry.result.constant_answer:
            constant.setdefault(entry.result.constant_answer, []).append(entry)
    leads = (lead(reading_input, baselines) for baselines in constant.values())
    unbeaten = next((gap.second for gap in leads if gap and gap.interval and gap.sign < 1), None)
    obstacle = decision.obstacle if decision else _of_missing_side(comparison, fair)
    return Verdict(scored, decision, private, cost, unbeaten, obstacle)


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


def decisions(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Return a row for each number of users who train and each ε, with the decision on the methods that have those.

    `epsilon` is the one that was asked for, or infinite. `inputs` says on which test inputs it was decided.
    """
    rows = []
    for comparison in comparisons:
        basis, counted = basis_of(comparison)
        (federated, local), data, cells = _sides(counted), comparison.results.data, defaultdict(list)
        for entry in federated:
            result = entry.result
            cells[result.details["train_users"], result.all_options.get("epsilon") or math.inf].append(entry)
        for (users, epsilon), entries in cells.items():
            if decision := Decision.of(counted, entries, local, basis):
                place, gap = [comparison.title, users, data.train_examples / data.users, epsilon], decision.gap
                gain = [gap.value, *(gap.interval or (None, None))]
                rows.append([*place, decision.local.name, decision.federated.name, *gain, decision.choice, basis])
    return pd.DataFrame(rows, columns=_COLUMNS)
