"""How each method does for individual users, and how many do better without federated learning.

That count follows Arora and Ré (2022, section 5). With few test examples, some users do better by luck. So the counts
that luck alone would give are simulated too.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison, Entry
from reports.plots import distributions
from reports.sections.section import Block, Folded, Report, Section
from reports.tables import Table
from reports.units import counted
from reports.wording.decision import about_sites
from silo_core.metrics import Floats, Metric
from silo_core.seeds import generator

_CELLS, _LEAST_DRAWS, _MOST_DRAWS = 2_000_000, 4, 500
_BY_CLASS_SLOWDOWN = 30
_WORST = 5
_TITLE = "For whom it is better or worse"


@dataclass(frozen=True)
class Incentives:
    """The numbers of users who win, tie and lose with the local method: as observed, and as expected from luck."""

    seen: Floats
    by_chance: Floats
    """Expected if the gap were the same for all users. The examples' differences are shuffled among the users."""


def count(differences: Floats, owners: np.ndarray) -> Incentives:
    """Count wins, ties and losses for a metric that is a mean over examples.

    `differences` has each example's local score minus its federated score, and `owners` the number of its user.
    """

    def outcomes(values: Floats) -> Floats:
        return _outcomes(np.bincount(owners, values).astype(float))

    random = generator(0, "incentives")
    draws = range(_draws(len(differences)))
    shuffled = np.mean([outcomes(random.permutation(differences)) for _ in draws], axis=0)
    return Incentives(outcomes(differences), shuffled)


def count_by_class(
    metric: Metric, labels: np.ndarray, owners: np.ndarray, local: np.ndarray, federated: np.ndarray
) -> Incentives:
    """Count wins, ties and losses for a pooled metric. Predictions are shuffled only among the examples of a class."""

    def outcomes(order: np.ndarray) -> Floats:
        made = local[order], federated[order]
        one, other = (metric.ratios(labels.tolist(), row.tolist(), 1.0 * (row == labels), owners) for row in made)
        return _outcomes(one.scores() - other.scores())

    classes, random, shuffled = np.unique(labels, return_inverse=True)[1], generator(0, "incentives"), []
    for _ in range(_draws(_BY_CLASS_SLOWDOWN * len(labels))):
        source = np.empty(len(labels), np.intp)
        source[np.argsort(classes, kind="stable")] = np.lexsort((random.random(len(labels)), classes))
        shuffled.append(outcomes(source))
    return Incentives(outcomes(np.arange(len(labels))), np.mean(shuffled, axis=0))


def _outcomes(gaps: Floats) -> Floats:
    gaps = gaps.round(9)
    return np.array([(gaps > 0).sum(), (gaps == 0).sum(), (gaps < 0).sum()], float)


def _draws(work: int) -> int:
    """Return the number of simulations. Large data gets fewer, since its counts vary little between them."""
    return int(np.clip(_CELLS // work, _LEAST_DRAWS, _MOST_DRAWS))


def section(report: Report) -> Section:
    """Return the section "For whom it is better or worse"."""
    comparison, finalists, names = report.verdict.scored, report.verdict.finalists, report.user_names
    blocks: list[Block | None] = [*report.words.whom]
    if comparison.results.real_sites:
        blocks.append("The sites shared only totals. Each has its own gain in its own report.")
        return Section("whom", _TITLE, blocks)
    if report.verdict.decision:
        blocks.append(_wins_and_losses(comparison, *finalists[:2]))
    worst = Folded("Those who are served worst", *_served_worst(comparison, finalists[:2], names))
    if not names.index.equals(pd.Index(names)):
        worst.blocks.append(["These are pseudonyms, in random order. The command report shows ids with --show-users."])
    if report.few_plots:
        return Section(
            "whom", _TITLE, [*blocks, ["For so few examples, run draws few plots. report draws them all."], worst]
        )
    blocks.append(distributions.by_user(comparison, finalists, names, "users"))
    if report.verdict.decision:
        blocks.append(distributions.gains(comparison, finalists[0], finalists[1], names))
    others = [name for name in comparison.entries if name not in finalists]
    blocks += [worst, Folded("By the number of training examples", distributions.by_examples(comparison, finalists))]
    blocks.append(Folded("The other methods", distributions.by_user(comparison, others, names, "other-methods")))
    return Section("whom", _TITLE, blocks)


def _wins_and_losses(comparison: Comparison, local: str, federated: str) -> str:
    found = _incentives(comparison, comparison.entries[local], comparison.entries[federated])
    (wins, ties, losses), examples = found.seen, round(comparison.users["test_examples"].median())
    text = (
        f"{local} does better than {federated} for {wins:,.0f} of {counted(round(found.seen.sum()), 'user')}, the same "
        f"for {ties:,.0f} and worse for {losses:,.0f}."
    )
    if wins:
        text += (
            " A user who does better alone has no reason to take part. But the median user has "
            f"{counted(examples, 'test example')}, so chance plays a part: even if all users gained alike, about "
            f"{found.by_chance[0]:,.0f} would seem to do better alone."
        )
    return about_sites(comparison, text)


def _incentives(comparison: Comparison, local: Entry, federated: Entry) -> Incentives:
    """Count for the first seed, whose model is saved. In a mean over seeds, one seed's slip would break a tie."""
    both = local.labels.index.intersection(federated.labels.index)  # the examples on which both were scored
    owners = pd.factorize(comparison.examples["user"][both])[0]
    one, other = (entry.trials[0].rows.loc[both] for entry in (local, federated))
    if not comparison.metric.is_pooled:
        return count(comparison.metric.sign * (one["score"] - other["score"]).to_numpy(), owners)
    answers = (rows["prediction"].to_numpy(object) for rows in (one, other))
    return count_by_class(comparison.metric, one["label"].to_numpy(object), owners, *answers)


def _served_worst(comparison: Comparison, methods: list[str], names: pd.Series) -> list[Block]:
    """Return the users with the worst scores under each method, and a note for each tie that the list cuts through."""
    scores, caption = distributions.well_tested(comparison, methods)
    users, ties = [], []
    for method in scores:
        # Ties go by the shown name, so that pseudonyms hide the ids' order.
        merits = pd.DataFrame({"merit": comparison.metric.sign * scores[method].round(9), "name": names})
        merits = merits.dropna().sort_values(["merit", "name"])["merit"]
        users += list(merits.index[:_WORST])
        if tied := (merits.iloc[_WORST:] == merits.iloc[:_WORST].max()).sum():
            ties.append(f"Under {method}, the last of the {_WORST} ties with {counted(int(tied), 'more user')}.")
    sizes, units = comparison.users[["train_examples", "test_examples"]], comparison.units
    rows = [
        [names[user], *(f"{n:,}" for n in sizes.loc[user])]
        + ["" if np.isnan(score) else units.number(score) for score in scores.loc[user]]
        for user in dict.fromkeys(users)
    ]
    header = ["user", "training examples", "test examples"]
    header += [units.heading(f"{method}, {comparison.metric.title}") for method in scores]
    return [Table(header, rows, caption=f"The {_WORST} worst under each method. {caption}"), ties]
