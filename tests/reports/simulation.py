"""Seeded simulations of whole runs with a known gain. `python -m tests.reports.simulation` prints the manual's table.

The predictions are made up. Scoring them, ruling methods out, and choosing the next step are the product's own.
"""

import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison, Trial, entries_of
from reports.analysis.decision import Decision
from reports.store.results import DataFacts, Look, MethodResult, Results

MARGIN = 0.02


@dataclass(frozen=True)
class Case:
    gain: float
    users: int
    """In the first look. Each later one doubles them."""
    each: int
    looks: int = 4
    further: int = 0
    """How often `decide` is run after that."""
    texts: int = 0
    """If not 0, all users draw their examples from so many texts, and later looks add as many again."""
    gainers: float = 0
    """The share of users who gain 60 points. The others have the rest of the gain."""
    seed_deviation: float = 0
    rivals: int = 0
    """Further methods on each side, 2 points behind the best."""

    population = "sampled"

    def draw(self, random):
        """Return a function from a method, a seed and a look's number to that method's predictions."""
        users = self.users * 2 ** (self.looks + self.further - 1)
        owners = np.repeat(np.arange(users), self.each)
        texts, level = np.arange(len(owners)), random.uniform(0.6, 0.8, users)
        gains = np.full(users, self.gain - 0.6 * self.gainers)
        if self.gainers:
            gainers = random.random(users) < self.gainers
            level, gains = np.where(gainers, 0.25, level), gains + 0.6 * gainers
        if self.texts:
            drawn = np.argsort(random.random((users, self.texts)), axis=1)[:, : self.each]
            texts = (drawn + self.texts * (np.arange(users) // self.users)[:, None]).ravel()
        common = random.random(texts.max() + 1)

        @cache
        def of_method(name):
            # Methods mostly get the same examples right, and each suits some users better than others.
            luck = np.where(random.random(len(common)) < 0.7, common, random.random(len(common)))
            own = level + gains * name.startswith("f") - 0.02 * (name[-1] != "0") + random.normal(0, 0.04, users)
            return luck[texts], own[owners]

        @cache
        def of_seed(name, seed):
            return random.normal(0, self.seed_deviation * name.startswith("f"))

        def predictions(name, seed, look):
            (luck, chance), size = of_method(name), self.users * self.each * 2 ** (look - 1)
            columns = {
                "user": owners,
                "example": np.arange(len(owners)),
                "score": 1.0 * (luck < chance + of_seed(name, seed)),
            }
            return pd.DataFrame(columns | ({"group": texts} if self.texts else {})).iloc[:size]

        return predictions


@dataclass(frozen=True)
class SmallData(Case):
    """Real learning on four sites, with one split and then four folds. The local method errs at a fixed rate."""

    population = "fixed"

    def draw(self, random):
        size = self.users * self.each
        features, labels = _examples(random, size)
        folds, local = np.arange(size) % 4, random.random(size) < _expected_accuracy(size * 3 // 4) - self.gain
        learnt = np.zeros(size, bool)
        for fold in range(4):
            weights = np.linalg.lstsq(features[folds != fold], labels[folds != fold])[0]
            learnt[folds == fold] = (features[folds == fold] @ weights) * labels[folds == fold] > 0
        # The local method's mistakes are mostly the same examples, as far as that leaves its rate as it is.
        hardness = np.argsort(np.argsort(-labels * features[:, 0]))
        local = np.where(random.random(size) < 0.7, hardness < local.sum(), local)
        rows = pd.DataFrame({"user": np.arange(size) // self.each, "example": np.arange(size), "fold": folds})

        def predictions(name, seed, look):
            scored = rows.assign(score=1.0 * (learnt if name.startswith("f") else local))
            return scored if look > 1 else scored[folds == 0]

        return predictions


def _examples(random, size):
    labels, features = random.choice([-1, 1], size), random.normal(size=(size, 60))
    features[:, 0] += 0.9 * labels
    return features, labels


@cache
def _expected_accuracy(size):
    from scipy.special import ndtr

    random = np.random.default_rng(1)
    fits = [np.linalg.lstsq(*_examples(random, size))[0] for _ in range(300)]
    return np.mean([ndtr(0.9 * weights[0] / np.linalg.norm(weights)) for weights in fits])


def verdict(case, random):
    """Take the steps of `Settling`, and return the choice and the last look."""
    predictions, names = case.draw(random), [f"{side}{number}" for side in "fl" for number in range(1 + case.rivals)]
    looks, seeds, number = dict.fromkeys(names, 1), dict.fromkeys(names, 1), 1
    data = DataFacts.model_construct(users=case.users, made_users=False)
    while True:
        results = Results.model_construct(metric="accuracy", classes=[], population=case.population, data=data)
        results.look = Look(number=number, planned=case.looks)
        trials = {
            name: [
                Trial(
                    result(name, looks[name], name[0] == "f" and case.seed_deviation > 0),
                    seed,
                    predictions(name, seed, looks[name]),
                )
                for seed in range(seeds[name])
            ]
            for name in names
        }
        comparison = compared(results, trials)
        entries = list(comparison.entries.values())
        decision = Decision.of(comparison, entries[: 1 + case.rivals], entries[1 + case.rivals :])
        is_last = number == case.looks + case.further
        if decision.behind:
            looks |= dict.fromkeys(decision.behind, number)
        elif not decision.is_open:
            return decision.choice, number
        elif refits := decision.to_refit(is_last_look=is_last or number == case.looks):
            seeds[refits[0]] += results.refits
        elif is_last:
            return "undecided", number
        else:
            number += 1
            looks |= {entry.name: number for side in decision.sides for entry in side}


def compared(results, trials):
    """Return the comparison of these trials, without a run folder."""
    comparison = object.__new__(Comparison)
    comparison.results, comparison.metric = results, results.scoring
    comparison.entries = entries_of(trials, results.scoring, results.population_size)
    return comparison


def result(name, look=1, is_random=False):
    figures = {"score": 0, "user_mean": 0, "ci95": None, "seconds": 0}
    return MethodResult(name=name, method=name, privacy="", options={}, look=look, is_random=is_random, **figures)


def rates(case, runs):
    """Return the shares of wrong and of right verdicts, and the mean share of the budget that a run used."""
    random, right = np.random.default_rng(0), "federate" if case.gain > MARGIN else "local"
    choices, looks = zip(*(verdict(case, random) for _ in range(runs)), strict=True)
    counts = Counter(choices)
    used = np.mean(2.0 ** (np.array(looks) - case.looks))
    return (runs - counts[right] - counts["undecided"]) / runs, counts[right] / runs, used


CASES = {
    "control, below the margin": Case(0.019, 100, 4),
    "control, above the margin": Case(0.021, 100, 4),
    "100 users label 20 of the same 50 texts": Case(0, 100, 20, looks=1, texts=50),
    "the same, then new texts in two more looks": Case(0.019, 100, 20, looks=3, texts=50),
    "30 users, of whom 5% gain 60 points": Case(0.03, 30, 20, looks=1, gainers=0.05),
    "the same, then up to 240 users": Case(0.03, 30, 20, gainers=0.05),
    "training varies by 1.5 points": Case(0.01, 125, 8, seed_deviation=0.015),
    "training varies by 2 points": Case(0.01, 125, 8, seed_deviation=0.02),
    "the same, next to the margin": Case(0.019, 125, 8, seed_deviation=0.02),
    "two rivals on each side, 2 points behind": Case(0.015, 100, 4, rivals=2),
    "`decide` three times after the run": Case(0.019, 50, 2, further=3),
    "920 rows, cross-validated": SmallData(0.019, 4, 230, looks=2),
}


def clear(case):
    """Return the case with a gain that is 6 points from the margin, on the same side."""
    return replace(case, gain=MARGIN + (0.06 if case.gain > MARGIN else -0.06))


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(
        "| case | true gain | wrong % | right % | right % at 6 points from the margin | share of the budget "
        "used there |"
    )
    for title, one in CASES.items():
        (wrong, right, _), (_, power, used) = rates(one, count), rates(clear(one), count // 5)
        print(
            f"| {title} | {100 * one.gain:g} | {100 * wrong:.1f} | {100 * right:.1f} | {100 * power:.0f} | "
            f"{used:.0%} |",
            flush=True,
        )
