"""Joins runs on the same users into one comparison, in which each method is the mean over its seeds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from reports.statistics.scores import Estimate, on_shared_examples
from reports.store.audit import RunFindings, joined_findings
from reports.store.results import REMEDY, CurvePoint, Difference, MethodResult, Results, default_baseline
from reports.store.run import StoredRun, pseudonyms, results_of, slim_predictions
from reports.units import Units
from silo_core.errors import InputError, unknown
from silo_core.metrics.metrics import Metric
from silo_core.runtime.progress import notice

MADE_WITH = ("own_code", "without", "revision", "wording", "guard_version")
"""The details that, like the options, must agree between the seeds of one method."""


@dataclass
class Trial:
    """One method's result with one seed."""

    result: MethodResult
    seed: int | None
    rows: pd.DataFrame
    """Its predictions, in the comparison's order of examples. The index is each example's position in that order."""
    costs: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass
class Entry:
    """One method in a comparison, with all its seeds."""

    result: MethodResult
    """Its result, with figures that are means over the seeds."""
    trials: list[Trial]
    estimate: Estimate
    population_share: float = 0.0

    def minus(self, other: "Entry", metric: Metric) -> Estimate:
        """Return the paired difference from another method."""
        own, theirs = ([trial.rows for trial in entry.trials] for entry in (self, other))
        return on_shared_examples(self.estimate.minus(other.estimate), own, theirs, metric, self.population_share)

    @property
    def name(self) -> str:
        """The method's name, which is unique in the comparison."""
        return self.result.name

    @property
    def privacy(self) -> str:
        """The method's privacy level."""
        return self.result.privacy

    @property
    def may_be_finalist(self) -> bool:
        """False if its model was trained on the task's data, or does not know the texts' language."""
        return not (self.result.overlap or self.result.unknown_language)

    @cached_property
    def example_scores(self) -> pd.Series:
        """The score of each example that it was scored on, as the mean over the seeds."""
        return pd.concat([trial.rows["score"] for trial in self.trials], axis=1).mean(axis=1)

    @property
    def labels(self) -> pd.Series:
        """The label of each example that it was scored on. A slow method has fewer than the comparison."""
        return self.trials[0].rows["label"]

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Each user's costs, as the mean over the seeds: a row for each user and a column for each known cost."""
        return pd.concat([trial.costs for trial in self.trials]).groupby(level=0).mean()


def groups(runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
    """Group the runs that were scored on the same examples in the same way, and so can form one comparison."""
    is_demo = {results_of(run).data.demo: run.folder for run in runs}
    if len(is_demo) > 1:
        raise InputError(f"{is_demo[True]} is on synthetic data and {is_demo[False]} on real data. Report them apart.")
    found: dict[tuple[object, ...], list[StoredRun]] = {}
    for run in runs:
        identity = results_of(run).identity()
        found.setdefault(tuple(identity[key] for key in identity if key not in {"seed", "--classes"}), []).append(run)
    return list(found.values())


class Comparison:
    """The methods of one or more runs on the same examples, each scored and compared with a baseline.

    `entries` has each method by its name, `users` a row for each scored user, and `results` the joined results. `added`
    are predictions that were made outside Silobench. `only` limits it to the examples at these positions, and
    `without` names methods to leave out. `title` replaces the task's name in headings.
    """

    def __init__(
        self,
        runs: Sequence[StoredRun],
        baseline: str | None = None,
        added: Sequence[Trial] = (),
        only: pd.Index | None = None,
        without: Collection[str] = (),
        title: str | None = None,
    ) -> None:
        self.runs, self._added = list(runs), added
        first = results_of(runs[0])
        self.title = title or first.task
        self.metric: Metric = first.scoring
        self.units = Units.of(self.metric)
        self.classes, self.demo = first.classes, first.data.demo
        self.examples = examples_of(runs)
        """`user`, `example` and `label` of each scored example."""
        if self.classes and first.targets.kind.has_plain_labels and not self.examples["label"].isin(self.classes).all():
            raise InputError(f"{runs[0].folder} is damaged: it has labels that are none of its classes. {REMEDY}")
        self.users = runs[0].users.set_index("user").sort_index()
        named = _named_trials(runs, self.examples)
        for trial in added:
            if trial.result.name in named:
                raise InputError(f"The run already has a method {trial.result.name}. Give --add another name.")
            named[trial.result.name] = [trial]
        named = {name: trials for name, trials in named.items() if name not in without}
        if only is not None:
            self.examples = self.examples.loc[only]
            self.users = self.users[self.users.index.isin(self.examples["user"])]
            for name, trials in named.items():
                named[name] = [replace(trial, rows=trial.rows[trial.rows.index.isin(only)]) for trial in trials]
        all_rows = [trial.rows for trials in named.values() for trial in trials]
        estimates = iter(Estimate.of_each(all_rows, self.metric, first.population_share))
        self.entries = {name: _entry(name, trials, [next(estimates) for _ in trials]) for name, trials in named.items()}
        for entry in self.entries.values():
            entry.population_share = first.population_share
        methods = [entry.result for entry in self.entries.values()]
        if baseline is not None and baseline not in self.entries:
            raise unknown("baseline", baseline, self.entries)
        self.baseline = baseline or default_baseline(methods)
        for entry in self.entries.values():
            if self.baseline and entry.name != self.baseline:
                gap = entry.minus(self.entries[self.baseline], self.metric)
                entry.result.difference = Difference(baseline=self.baseline, **gap.figures())
        failures = {failure.name: failure for run in runs for failure in results_of(run).failures}
        self.results: Results = first.model_copy(update={"methods": methods, "failures": list(failures.values())})
        self.seeds = sorted({results_of(run).seed for run in runs})

    @cached_property
    def audit(self) -> RunFindings:
        """What the runs' audits measured, under the names that the methods have here."""
        return joined_findings(self.runs, {name: entry.result for name, entry in self.entries.items()})

    @cached_property
    def unseen(self) -> "Comparison | None":
        """The comparison on the test inputs that are no training inputs. None if there are none."""
        return self.where_seen_is(False, self.entries)

    def where_seen_is(self, wanted: bool, names: Collection[str]) -> "Comparison | None":
        """Return the comparison of these methods on the seen or the unseen test inputs, or None if there are none."""
        if "seen" not in self.examples:
            return None
        chosen = self.examples[self.examples["seen"] == wanted]
        # All methods need the same users, and a slow method may have no such example of some.
        for entry in (self.entries[name] for name in names):
            chosen = chosen[chosen["user"].isin(chosen.loc[chosen.index.isin(entry.labels.index), "user"])]
        others, baseline = self.entries.keys() - set(names), self.baseline if self.baseline in names else None
        return Comparison(self.runs, baseline, self._added, chosen.index, others) if len(chosen) and names else None

    @property
    def seen_share(self) -> float:
        """The share of the test inputs that the run marks as being in the training data too."""
        return float(self.examples["seen"].eq(True).mean()) if "seen" in self.examples else 0.0

    @cached_property
    def owners(self) -> np.ndarray:
        """For each example, the position of its user in `users`."""
        return np.asarray(self.users.index.get_indexer(self.examples["user"]))

    @cached_property
    def pseudonyms(self) -> pd.Series:
        """A pseudonym for each user id."""
        return pseudonyms(self.runs[0].folder, self.users.index)

    def user_scores(self) -> pd.DataFrame:
        """Return each user's score, with a row for each user and a column for each method."""
        return pd.DataFrame({name: entry.estimate.by_user for name, entry in self.entries.items()})

    def shown(self, entry: Entry) -> tuple[float, float, float]:
        """Return the figure on which methods are compared, and the two ends of its interval.

        That figure is the score over all examples for a pooled metric, and otherwise the mean over users.
        """
        result = entry.result
        value, ends = (result.score, result.score_ci95) if self.metric.is_pooled else (result.user_mean, result.ci95)
        return value, *(ends or (value, value))

    def merit(self, entry: Entry) -> float:
        """Return the figure of `shown` with a sign that makes it higher for the better method."""
        return self.metric.sign * self.shown(entry)[0]

    @property
    def figure_name(self) -> str:
        """The name of the figure that `shown` returns, for an axis or a sentence."""
        return self.metric.title if self.metric.is_pooled else f"mean {self.metric.title} of a user"

    @property
    def figure_column(self) -> str:
        """The name of the figure that `shown` returns, for a column of a CSV file."""
        name = self.metric.name.replace("-", "_")
        return name if self.metric.is_pooled else f"user_mean_{name}"


def examples_of(runs: Sequence[StoredRun]) -> pd.DataFrame:
    """Return the user, id and label of each scored example. The table is empty if no method has finished."""
    results = [(run, result) for run in runs for result in results_of(run).methods]
    if not results:
        return pd.DataFrame(columns=["user", "example", "label"])
    # A slow method's examples are a subset of the others'.
    most = max(result.test_examples or np.inf for _, result in results)
    fullest = [(slim_predictions(run), result) for run, result in results if (result.test_examples or np.inf) == most]
    # A folder may have methods whose rows mark the seen inputs, and others whose rows do not.
    tables = (rows[rows["method"] == result.name] for rows, result in fullest)
    rows = max(tables, key=lambda rows: "seen" in rows and bool(rows["seen"].notna().all()))
    unused = ["method", "prediction", "score"] + (["seen"] if "seen" in rows and rows["seen"].isna().any() else [])
    return rows.drop(columns=unused).reset_index(drop=True)


def _named_trials(runs: Sequence[StoredRun], examples: pd.DataFrame) -> dict[str, list[Trial]]:
    """Group the runs' results by method. Results with one name but other settings are numbered, as in "fedavg (2)"."""
    variants: dict[str, list[tuple[object, list[Trial]]]] = {}
    named: dict[str, list[Trial]] = {}
    for run in runs:
        stored, costs = results_of(run), run.users.set_index("user")
        by_method = dict(iter(slim_predictions(run).groupby("method", sort=False))) if stored.methods else {}
        for result in stored.methods:
            name, seed = result.name, stored.seed
            made_with = [result.details.get(key) for key in MADE_WITH]
            settings = [result.method, result.options, result.test_examples, stored.data.wording_fingerprint, made_with]
            known = variants.setdefault(name, [])
            matching = [trials for theirs, trials in known if theirs == settings and not _redone(result, seed, trials)]
            trials = matching[0] if matching else []
            if not matching:
                known.append((settings, trials))
                named[name if len(known) == 1 else f"{name} ({len(known)})"] = trials
            if seed in [trial.seed for trial in trials] and not result.has_secret_noise:
                notice(f"{name} with seed {seed} is in several runs, and counts once: not from {run.folder}.")
            else:
                own = costs.filter(regex=f"^{name}[.]").rename(columns=lambda column: column.partition(".")[2])
                trials.append(Trial(result, seed, _aligned(by_method[name], examples, run), own))
    return named


def _redone(result: MethodResult, seed: int, trials: list[Trial]) -> bool:
    """Return whether another version of the code made one of these trials with this seed. Both are then shown."""
    return any(trial.seed == seed and trial.result.code != result.code for trial in trials)


def _aligned(rows: pd.DataFrame, examples: pd.DataFrame, run: StoredRun) -> pd.DataFrame:
    """Return the predictions in the order of `examples`."""
    rows = rows.reset_index(drop=True)
    if rows["example"].equals(examples["example"]):
        return rows
    ids = pd.Index(examples["example"])
    if not (ids.is_unique and rows["example"].is_unique and rows["example"].isin(ids).all()):
        raise InputError(f"The predictions in {run.folder} are not all of the same examples. {REMEDY}")
    return rows.set_axis(ids.get_indexer(rows["example"])).sort_index()


def _entry(name: str, trials: list[Trial], estimates: list[Estimate]) -> Entry:
    """Merge one method's seeds."""
    estimate, results = Estimate.mean(estimates), [trial.result for trial in trials]
    changes: dict[str, Any] = {"name": name, "difference": None, **estimate.figures()}
    if len(trials) > 1:
        curves = pd.DataFrame([{point.round: point.score for point in result.curve} for result in results]).mean()
        changes |= {
            "seeds": len(trials),
            "score_sd": float(np.std([seed.score.value for seed in estimates], ddof=1)),
            "user_mean_sd": float(np.std([seed.user_mean.value for seed in estimates], ddof=1)),
            "seconds": float(np.mean([result.seconds for result in results])),
            "cached": any(result.cached for result in results),
            "curve": [CurvePoint(round=number, score=score) for number, score in curves.sort_index().items()],
            "costs": pd.DataFrame([result.costs for result in results]).mean().to_dict(),
            "details": _mean_details([result.details for result in results]),
            "code": " ".join(sorted({result.code for result in results})),
            "remarks": list(dict.fromkeys(remark for result in results for remark in result.remarks)),
            "warnings": list(dict.fromkeys(warning for result in results for warning in result.warnings)),
        }
    return Entry(results[0].model_copy(update=changes), trials, estimate)


def _mean_details(details: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge the details of several seeds. Numbers are averaged, and other values are the first seed's."""
    merged = dict(details[0])
    for key, first in details[0].items():
        values: list[Any] = [seed.get(key) for seed in details]
        if key == "metrics":
            merged[key] = _mean_details(values)
        elif key == "tuned_learning_rate":
            merged["tuned_learning_rates"] = sorted(set(values) - {None})
        elif all(type(value) in {int, float} for value in values):
            merged[key] = round(np.mean(values)) if isinstance(first, int) else float(np.mean(values))
    return merged
