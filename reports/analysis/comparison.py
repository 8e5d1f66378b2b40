"""Join runs on the same users into one comparison. Each method is an `Entry`, with its mean over its seeds."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from reports.statistics.scores import Estimate, Scored, on_shared, paired
from reports.store.audit import RunFindings, joined_findings
from reports.store.results import REFIT, REMEDY, CurvePoint, Difference, MethodResult, Results, default_baseline
from reports.store.run import StoredRun, pseudonyms, refits_of, results_of, slim_predictions
from reports.units import Units
from silo_core.errors import InputError, unknown
from silo_core.metrics import Metric
from silo_core.runtime.progress import notice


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
    population: int = 0
    """The number of users that there will be, or 0 for any number."""
    _pairs: dict[str, tuple[Estimate, Estimate] | None] = field(default_factory=dict, repr=False)

    def beside(self, other: "Entry", metric: Metric) -> tuple[Estimate, Estimate] | None:
        """Return its estimate and another method's, on the users that both have. None if they share no example."""
        if self.estimate.by_user.empty:  # those of real sites are drawn jointly
            return self.estimate, other.estimate
        own, theirs = (Scored([trial.rows for trial in entry.trials], entry.estimate) for entry in (self, other))
        if other.name not in self._pairs:
            self._pairs[other.name] = pair = paired(own, theirs, metric, self.population)
            other._pairs[self.name] = pair and pair[::-1]
        return self._pairs[other.name]

    def minus(self, other: "Entry", metric: Metric) -> Estimate | None:
        """Return the paired difference from another method, or None if they share no example."""
        pair = self.beside(other, metric)
        return pair and pair[0].minus(pair[1])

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

    @property
    def labels(self) -> pd.Series:
        """The label of each example that it was scored on. A slow method has fewer than the comparison."""
        return self.trials[0].rows["label"]

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Each user's costs, as the mean over the seeds: a row for each user and a column for each known cost."""
        return pd.concat([trial.costs for trial in self.trials]).groupby(level=0).mean()


def entries_of(named: Mapping[str, list[Trial]], metric: Metric, population: int) -> dict[str, Entry]:
    """Score each method's trials. Seeds that have reached different looks count on the examples that all have."""
    named = dict(named)
    for name, trials in named.items():
        if len({len(trial.rows) for trial in trials}) > 1:
            shared = on_shared([trial.rows for trial in trials], "example")
            named[name] = [replace(trial, rows=rows) for trial, rows in zip(trials, shared, strict=True)]
    estimates = iter(Estimate.of_each([trial.rows for own in named.values() for trial in own], metric, population))
    return {name: _entry(name, trials, [next(estimates) for _ in trials], population) for name, trials in named.items()}


def summed_entries(results: Results, path: str) -> dict[str, Entry]:
    """Return the methods of a study of real sites on a part of its examples, if it has that."""
    if not (results.real_sites and (moments := results.real_sites.parts.get(path)) and moments.methods):
        return {}
    users = max(means.size.users for means in moments.methods.values())
    population = round(results.population_size * users / results.data.scored_users)
    estimates, entries = moments.estimates(results.scoring, population), {}
    for result in results.methods:
        if seeds := [own for name, own in estimates.items() if name.partition(REFIT)[0] == result.name]:
            entries[result.name] = _entry(
                result.name, [Trial(result, None, pd.DataFrame())] * len(seeds), seeds, population
            )
    return entries


def _entry(name: str, trials: list[Trial], estimates: list[Estimate], population: int) -> Entry:
    """Merge one method's seeds."""
    estimate, results = Estimate.mean(estimates), [trial.result for trial in trials]
    changes: dict[str, Any] = {"name": name, "difference": None, **estimate.figures()}
    if len(trials) > 1:
        curves = pd.DataFrame([{point.round: point.score for point in result.curve} for result in results]).mean()
        changes |= {
            "seeds": len(trials),
            "look": min(result.look for result in results),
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
    return Entry(results[0].model_copy(update=changes), trials, estimate, population)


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


MADE_WITH = ("own_code", "without", "revision", "wording", "guard_version")
"""The details that, like the options, must agree between the seeds of one method."""

Part = Literal["seen", "unseen", "with history", "without history"]
"""Some of the test examples: by whether the input is a training input too, or whether the user has any."""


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
    are predictions that were made outside Silobench. `title` replaces the task's name in headings.
    """

    def __init__(
        self,
        runs: Sequence[StoredRun],
        baseline: str | None = None,
        added: Sequence[Trial] = (),
        title: str | None = None,
    ) -> None:
        self.runs = list(runs)
        furthest = max(runs, key=lambda run: (results_of(run).data.test_examples, results_of(run).look.number))
        first = results_of(furthest)
        self.title = title or first.task
        self.metric: Metric = first.scoring
        self.units = Units.of(self.metric)
        self.classes, self.demo = first.classes, first.data.demo

        self._path = "all"
        self.is_unseen = False
        """Whether it is only on the test inputs that are no training inputs."""
        self.examples = examples_of([] if first.real_sites else runs)
        """`user`, `example` and `label` of each scored example. Like `users`, it is empty for real sites."""
        if self.classes and first.targets.kind.has_plain_labels and not self.examples["label"].isin(self.classes).all():
            raise InputError(f"{runs[0].folder} is damaged: it has labels that are none of its classes. {REMEDY}")
        self.users = pd.DataFrame() if first.real_sites else furthest.users.set_index("user").sort_index()
        if len(self.examples):  # a look that was stopped may not have reached its new users
            self.users = self.users[self.users.index.isin(self.examples["user"])]

        named = {} if first.real_sites else _named_trials(runs, self.examples)
        for trial in added:
            if trial.result.name in named:
                raise InputError(f"The run already has a method {trial.result.name}. Give --add another name.")
            named[trial.result.name] = [trial]
        self.entries = entries_of(named, self.metric, first.population_size) | summed_entries(first, self._path)
        if baseline is not None and baseline not in self.entries:
            raise unknown("baseline", baseline, self.entries)
        self.chosen_baseline = baseline
        failures = {failure.name: failure for run in runs for failure in results_of(run).failures}
        self.results: Results = first.model_copy(update={"failures": list(failures.values())})
        self.seeds = sorted({results_of(run).seed for run in runs})
        self._subtract_baseline()

    def _subtract_baseline(self) -> None:
        """Give each entry its difference from the baseline, and put the entries' figures into `results`."""
        methods = [entry.result for entry in self.entries.values()]
        self.baseline = self.chosen_baseline if self.chosen_baseline in self.entries else default_baseline(methods)
        for entry in self.entries.values():
            if self.baseline and entry.name != self.baseline:
                gap = entry.minus(self.entries[self.baseline], self.metric)
                entry.result.difference = Difference(baseline=self.baseline, **gap.figures()) if gap else None
        self.results = self.results.model_copy(update={"methods": methods})

    @cached_property
    def audit(self) -> RunFindings:
        """What the runs' audits measured, under the names that the methods have here."""
        return joined_findings(self.runs, {name: entry.result for name, entry in self.entries.items()})

    @cached_property
    def unseen(self) -> "Comparison | None":
        """The comparison on the test inputs that are no training inputs. None if there are none."""
        if part := self.part("unseen", self.entries):
            part.is_unseen = True
            part._subtract_baseline()
        return part

    def part(self, which: Part, names: Collection[str]) -> "Comparison | None":
        """Return the comparison of these methods on a part of the examples, or None if none of them has any."""
        if self.results.real_sites:
            return self._summed_part(which, names)
        if which in ("seen", "unseen"):
            return self.where(self.examples["seen"].eq(which == "seen"), names) if "seen" in self.examples else None
        has_history = self.examples["user"].map(self.users["train_examples"] > 0).astype(bool)
        return self.where(has_history == (which == "with history"), names)

    def by_site(self, names: Collection[str]) -> dict[str, "Comparison | None"]:
        """Return the comparison of these methods at each site. Of real sites, each has only its own."""
        if real := self.results.real_sites:
            return {real.own: self._summed_part("own site", names)} if real.own else {}
        sites = self.users.index if self.results.data.has_sites else []
        return {site: self.where(self.examples["user"] == site, names) for site in sites}

    def _summed_part(self, which: str, names: Collection[str]) -> "Comparison | None":
        part = self._copy()
        part._path = f"{self._path}/{which}"
        part.entries = {name: one for name, one in summed_entries(self.results, part._path).items() if name in names}
        return part if part.entries else None

    def _copy(self) -> "Comparison":
        part = copy(self)
        vars(part).pop("unseen", None)
        return part

    def where(self, is_wanted: pd.Series, names: Collection[str]) -> "Comparison | None":
        """Return the comparison of these methods on some of the examples, or None if none of them has any."""
        part, positions = self._copy(), self.examples.index[is_wanted]
        part.examples = self.examples.loc[positions]
        sizes = part.examples["user"].value_counts()
        part.users = self.users[self.users.index.isin(sizes.index)].assign(test_examples=sizes)
        named = {
            name: [
                replace(trial, rows=trial.rows[trial.rows.index.isin(positions)]) for trial in self.entries[name].trials
            ]
            for name in names
            if self.entries[name].labels.index.isin(positions).any()
        }
        population = round(self.results.population_size * len(part.users) / len(self.users))
        part.entries = entries_of(named, self.metric, population)
        return part if part.entries else None

    @property
    def test_examples(self) -> int:
        """The number of scored examples."""
        return max([len(self.examples), *(entry.estimate.size.examples for entry in self.entries.values())])

    @property
    def scored_users(self) -> int:
        """The number of scored users."""
        return max([len(self.users), *(entry.estimate.size.users for entry in self.entries.values())])

    @property
    def seen_examples(self) -> int:
        """The number of test inputs that the run marks as being in the training data too."""
        if self.results.real_sites:
            return 0 if "unseen" in self._path else self.results.data.seen_test_examples or 0
        return int(self.examples["seen"].eq(True).sum()) if "seen" in self.examples else 0

    @property
    def seen_share(self) -> float:
        """Their share of all."""
        return self.seen_examples / max(1, self.test_examples)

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
    tables = [slim_predictions(run) for run in runs if results_of(run).methods]
    if not tables:
        return pd.DataFrame(columns=["user", "example", "label"])
    # The method with most examples gives the order. Those of the others are nearly always among them.
    methods = [rows for table in tables for _, rows in table.groupby("method", sort=False)]
    methods.sort(key=lambda rows: (-len(rows), "seen" not in rows or rows["seen"].isna().any()))
    rows = pd.concat(methods).drop_duplicates("example") if len(methods[0]) > len(methods[-1]) else methods[0]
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
            settings = [result.method, result.options, stored.data.wording_fingerprint, made_with]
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
                trials.append(Trial(result, seed, _aligned(by_method[name], examples, run), own.dropna(how="all")))
    for refit in (refit for run in runs for refit in refits_of(run)):
        for result in results_of(refit).methods:
            for trials in named.values():
                seed, seeds = results_of(refit).seed, [trial.seed for trial in trials]
                if result.details.get("refit_of") == trials[0].result.signature and seed not in seeds:
                    rows = slim_predictions(refit).query("method == @result.name")
                    trials.append(
                        Trial(result, seed, _aligned(rows[rows["example"].isin(examples["example"])], examples, refit))
                    )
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
