"""How each method does for individual users, and how many do better without federated learning.

That count follows Arora and Ré (2022, section 5). With few test examples, some users do better by luck. So the counts
that luck alone would give are simulated too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison
from reports.analysis.decision import Decision
from reports.analysis.entries import Entry
from reports.analysis.verdict import leading_methods
from reports.plots import distributions
from reports.sections.section import Block, Folded, Report, Section
from reports.tables import Table
from silo_core.metrics.metrics import Floats, Metric
from silo_core.seeds import generator

_CELLS, _LEAST_DRAWS, _MOST_DRAWS = 2_000_000, 4, 500
_BY_CLASS_SLOWDOWN = 30
_EXTREMES = 5


@dataclass(frozen=True)
class Incentives:
    """The numbers of users who win, tie and lose with the local method: as observed, and as expected from luck."""

    seen: Floats
    if_equal: Floats
    """Expected if both methods were equally good for every user. Each example's two scores are swapped at random."""
    if_alike: Floats
    """Expected if the gap were the same for all users. The examples' differences are shuffled among the users."""


def count(differences: Floats, owners: np.ndarray) -> Incentives:
    """Count wins, ties and losses for a metric that is a mean over examples.

    `differences` has each example's local score minus its federated score, and `owners` the number of its user.
    """

    def outcomes(values: Floats) -> Floats:
        return _outcomes(np.bincount(owners, values).astype(float))

    random = generator(0, "incentives")
    draws = range(_draws(len(differences)))
    swapped = np.mean([outcomes(differences * random.choice([-1, 1], len(differences))) for _ in draws], axis=0)
    shuffled = np.mean([outcomes(random.permutation(differences)) for _ in draws], axis=0)
    return Incentives(outcomes(differences), (swapped + swapped[::-1]) / 2, shuffled)


def count_by_class(
    metric: Metric, labels: np.ndarray, owners: np.ndarray, local: Sequence[np.ndarray], federated: Sequence[np.ndarray]
) -> Incentives:
    """Count wins, ties and losses for a pooled metric, from each seed's predictions.

    Predictions are shuffled only among the examples of one class.
    """

    def user_scores(seeds: Sequence[np.ndarray]) -> Floats:
        ratios = (metric.ratios(labels.tolist(), row.tolist(), (row == labels).astype(float), owners) for row in seeds)
        return np.mean([seed.scores() for seed in ratios], axis=0)

    def outcomes(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Floats:
        return _outcomes(user_scores(first) - user_scores(second))

    pairs = [(local[n % len(local)], federated[n % len(federated)]) for n in range(max(len(local), len(federated)))]
    classes = np.unique(labels, return_inverse=True)[1]
    random = generator(0, "incentives")
    swapped, shuffled = [], []
    for _ in range(_draws(_BY_CLASS_SLOWDOWN * len(pairs) * len(labels))):
        swap = random.random(len(labels)) < 0.5
        swapped.append(outcomes([np.where(swap, a, b) for a, b in pairs], [np.where(swap, b, a) for a, b in pairs]))
        source = np.empty(len(labels), np.intp)
        source[np.argsort(classes, kind="stable")] = np.lexsort((random.random(len(labels)), classes))
        shuffled.append(outcomes([made[source] for made in local], [made[source] for made in federated]))
    if_equal = np.mean(swapped, axis=0)
    return Incentives(outcomes(local, federated), (if_equal + if_equal[::-1]) / 2, np.mean(shuffled, axis=0))


def _outcomes(gaps: Floats) -> Floats:
    gaps = gaps.round(9)
    return np.array([(gaps > 0).sum(), (gaps == 0).sum(), (gaps < 0).sum()], float)


def _draws(work: int) -> int:
    """Return the number of simulations. Large data gets fewer, since its counts vary little between them."""
    return int(np.clip(_CELLS // work, _LEAST_DRAWS, _MOST_DRAWS))


def section(report: Report) -> Section:
    """Return the section "For whom": how the scores are spread over the users."""
    comparison, verdict, names = report.comparison, report.verdict, report.user_names
    if comparison.results.real_sites:
        return Section("whom", "For whom", ["The sites shared only totals. Each has its own gain in its own report."])
    scores, units = distributions.well_tested(comparison)[0], comparison.units
    spread = Table(
        ["method", "10th percentile", "median", "90th"],
        [[name, *map(units.number, np.nanpercentile(scores[name], [10, 50, 90]))] for name in scores],
        caption=f"A user's {units.heading(comparison.metric.title, ' in ')}, among {len(scores):,} users.",
    )
    blocks: list[Block | None] = [spread, ["With so few test examples, run draws few plots. report draws them all."]]
    if not report.few_plots:
        blocks = [distributions.by_user(comparison, names), spread, distributions.differences(comparison, names)]
        blocks += [distributions.by_examples(comparison), distributions.own_minus_pooled(comparison)]
    leading = leading_methods(comparison, verdict)
    scores = scores.reindex(columns=leading).dropna()
    worst = "lowest" if comparison.metric.sign > 0 else "highest"
    blocks.append(f"The users who are served worst: the {_EXTREMES} {worst} under {' and under '.join(leading)}.")
    blocks.append(_served_worst(comparison, leading, scores, names))
    if verdict.decision:
        blocks.append(_extremes(comparison, verdict.decision, scores, names))
    if names.equals(comparison.pseudonyms):
        blocks.append(["Users are shown under pseudonyms, in random order. report --show-users shows their ids."])
    return Section("whom", "For whom", blocks)


def incentives_section(report: Report) -> Section | None:
    """Return the section "Incentives", or None if the run lacks a local or a federated method."""
    comparison, decision = report.comparison, report.verdict.decision
    if decision is None or comparison.results.real_sites:
        return None
    best, federated = comparison.entries[decision.local.name], comparison.entries[decision.federated.name]
    local: list[Entry] = [best, *(e for e in comparison.entries.values() if e.privacy == "local" and e is not best)]
    counts = {e.name: _incentives(comparison, e, federated) for e in local}

    def cells(numbers: np.ndarray) -> str:
        return " / ".join(f"{number:,.0f}" for number in numbers)

    wins, ties, losses = counts[best.name].seen
    table = Table(
        ["local method", "wins / ties / loses", "if equally good", "if the same gap for all"],
        [[name, cells(found.seen), cells(found.if_equal), cells(found.if_alike)] for name, found in counts.items()],
        caption=f"Numbers of users, against {federated.name}, by each user's {comparison.metric.title}. The last two "
        "columns are what chance alone would give: if both methods were equally good for every user, and if every "
        "user had the gap that is seen overall.",
    )
    lead = (
        f"{best.name} does better than {federated.name} for {wins:,.0f} of {wins + ties + losses:,.0f} users, the same "
        f"for {ties:,.0f} and worse for {losses:,.0f}. A user who does as well alone has no reason to take part. But "
        f"with {comparison.users['test_examples'].median():g} test examples for the median user, chance plays a part: "
        f"even if all users were alike, about {counts[best.name].if_alike[0]:,.0f} would seem to do better."
    )
    return Section("incentives", "Incentives", [lead, table])


def _incentives(comparison: Comparison, local: Entry, federated: Entry) -> Incentives:
    both = local.labels.index.intersection(federated.labels.index)  # the examples on which both were scored
    owners = pd.factorize(comparison.owners[both])[0]
    if not comparison.metric.is_pooled:
        gains = comparison.metric.sign * (local.example_scores - federated.example_scores)
        return count(gains[both].to_numpy(), owners)
    answers = ([t.rows["prediction"][both].to_numpy(object) for t in entry.trials] for entry in (local, federated))
    return count_by_class(comparison.metric, local.labels[both].to_numpy(object), owners, *answers)


def _served_worst(comparison: Comparison, methods: list[str], scores: pd.DataFrame, names: pd.Series) -> Table:
    worst = [
        user for method in methods for user in _sorted_users(comparison.metric.sign * scores[method], names)[:_EXTREMES]
    ]
    return _of_users(comparison, list(dict.fromkeys(worst)), scores[methods], names)


def _extremes(comparison: Comparison, decision: Decision, scores: pd.DataFrame, names: pd.Series) -> Folded:
    first, second = decision.local.name, decision.federated.name
    order = _sorted_users(scores[first] - scores[second], names)
    chosen = order if len(order) <= 2 * _EXTREMES else order[:_EXTREMES] + order[-_EXTREMES:]
    table = _of_users(comparison, chosen, scores[[first, second]], names)
    return Folded("The users for whom the two best methods differ most", table)


def _sorted_users(values: pd.Series, names: pd.Series) -> list[str]:
    """Return the user ids by rising value. Ties go by the shown name, so that pseudonyms hide the ids' order."""
    return list(pd.DataFrame({"value": values, "name": names}).dropna().sort_values(["value", "name"]).index)


def _of_users(comparison: Comparison, users: list[str], scores: pd.DataFrame, names: pd.Series) -> Table:
    sizes = comparison.users[["train_examples", "test_examples"]]
    rows = [
        [names[user], *(f"{n:,}" for n in sizes.loc[user]), *map(comparison.units.number, scores.loc[user])]
        for user in users
    ]
    figures = [comparison.units.heading(f"{method}, {comparison.metric.title}") for method in scores]
    return Table(["user", "training examples", "test examples", *figures], rows)
