"""A site's data, and what the sites must settle before any method runs: the columns, classes, metric and sizes.

A simulation reads all that from the pooled file. Here it follows from sums, so that every site decides alike.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.config.settings import Settings
from benchmarks.data import task_data
from benchmarks.data.task_data import TaskData
from benchmarks.sites.link.messages import Stop
from benchmarks.sites.secure_sums import RealSites
from benchmarks.sites.study import WORDING, Study, data_options, settings_of
from leaf_data.federation.building import with_classes
from leaf_data.federation.measures import is_very_skewed
from leaf_data.federation.sample import Sample, scaled
from leaf_data.loading import load_own_corpus
from leaf_data.readers.formats.columns import key
from leaf_data.readers.own_data.feature_columns import IS_EMPTY
from reports.store.results import Look
from reports.units import counted
from silo_core.errors import InputError, listed
from silo_core.metrics import Floats, numbers_of, spread_of
from silo_core.other_sites import LEAST_COUNT, OtherSites
from silo_core.privacy import Privacy
from silo_core.storage.cache import code_version, digest, results_version

_REFINEMENTS, _STEPS = 3, 64


@dataclass(frozen=True, kw_only=True)
class SiteData(TaskData):
    """One site's data, which answers for all sites where a default depends on that."""

    total_size: tuple[int, int]
    is_foreign: bool
    common_folds: int | None = None
    spread: float = 1.0
    shared_notes: tuple[str, ...] = ()
    """The notes that are the same at every site."""

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of users and of examples at all sites."""
        return self.total_size

    @property
    def language(self) -> str | None:
        """None if every site has English texts."""
        return "not English" if self.is_foreign else None

    @property
    def folds(self) -> int:
        """The number of folds in which every site can cross-validate."""
        return self.common_folds or super().folds

    def samples(self, look: Look) -> list[Sample]:
        """Return what a look scores here. Each user's weight is for how many they stand, so that it adds to others'."""
        return [
            replace(one, weights=np.full(len(one.users), self.sampler.represented / len(one.users)))
            if one.weights is None and look.folds == 1
            else one
            for one in super().samples(look)
        ]


class SiteFile:
    """A site's file, read and checked against the study. That needs no other site."""

    def __init__(self, study: Study, folder: Path, file: Path, own: Mapping[str, Any]) -> None:
        self._study, self._file, self.study_fingerprint = study, file, study.fingerprint(folder)
        self._own = dict(own) | ({"classes": str(folder / WORDING)} if (folder / WORDING).exists() else {})
        self._corpus = corpus = load_own_corpus(file, data_options(study, own))
        self._settings, self._data = self._read({})
        federation = self._data.federation
        if min(sizes := (federation.train_sizes.sum(), self._data.sampler.examples)) < LEAST_COUNT:
            raise InputError(
                f"{file} gives {sizes[0]:,} training and {sizes[1]:,} test examples. A site needs {LEAST_COUNT} "
                "of each, since its sums would otherwise be little more than its rows."
            )
        given = [text for table in study.options.values() for text in table.values() if isinstance(text, str)]
        self._spellings = {str(Path(text).expanduser().resolve()): text for text in reversed(given)}
        self._columns = {digest(key(name))[:12]: name for name in corpus.faults}
        votes = {None: 1, IS_EMPTY: 0}
        self._description = {
            "study": self.study_fingerprint,
            "code": [results_version(), code_version("benchmarks.sites", "reports")[:16]],
            "inputs": [corpus.kind, federation.has_text],
            # A column such as patient_id could turn one site into many users unnoticed.
            "users": len(federation) > 1 and not self._data.options.user_column,
            "columns": {code: votes.get(corpus.faults[name], -1) for code, name in sorted(self._columns.items())},
        }
        self.basis = digest([self._description, federation.fingerprint])
        """A hash of all that decides what this site sends."""

    def _read(self, changes: Mapping[str, Any]) -> tuple[Settings, TaskData]:
        settings = settings_of(self._study, self._corpus.kind, self._file, self._own | dict(changes))
        return settings, task_data.load(settings, offline=True, site=self._study.site)

    def as_given(self, value: Any) -> Any:
        """Return options in which the folders of models have the study's spelling, and not this machine's full path."""
        if isinstance(value, dict):
            return {name: self.as_given(part) for name, part in value.items()}
        return self._spellings.get(value, value) if isinstance(value, str) else value

    def agreed(self, sites: RealSites) -> tuple[Settings, SiteData]:
        """Return the settings and the data with which this site takes part."""
        features = sites.compare("hashes of the study, the code and the columns", self._description, self._features)
        settings, data = self._settings, self._data
        if data.features and set(features) != set(data.features.names):
            text = data.columns.get("text", "none")
            settings, data = self._read({"feature_columns": [f"+{name}" for name in features], "text_column": text})
        every = settings.with_parts(settings.variants)
        federated = [needs for _, _, needs in every if needs.privacy == Privacy.FEDERATED]
        is_private = bool(federated) and all(needs.private for needs in federated)
        own = _with_totals(data, sites)
        if own.federation.classes:
            settings, own = _with_classes(settings, own, is_private)
        else:
            labels = data.federation.train_labels(data.federation.population)
            own = replace(own, spread=_spread(numbers_of(labels), sites))
        # Each fold and further seed spends epsilon again. That matters unless sums without noise are shared anyway.
        if is_private:
            settings = replace(settings, run=settings.run.model_copy(update={"refits": 0}))
        folds = 1 if is_private else own.folds
        is_whole = folds > 1 and len(own.samples(Look(folds=folds))) == folds
        is_common = sites.total("whether this site can cross-validate", is_whole) == sites.count
        return settings, replace(own, common_folds=folds if is_common else 1)

    def _features(self, described: dict[str, Any]) -> list[str]:
        """Return the columns that most sites take for features, or raise `Stop` if the sites do not fit together."""
        for cause in ("study", "code", "inputs", "users"):
            require_alike(cause, {name: own[cause] for name, own in described.items()})
        votes = Counter[str]()
        for own in described.values():
            votes.update(own["columns"])
        used = set(+votes)
        lacking = {name: used - own["columns"].keys() for name, own in described.items()}
        details = [
            f"{name!r} has no column {listed([self._columns[code] for code in sorted(codes)], 'or')}."
            for name, missing in lacking.items()
            if (codes := missing & self._columns.keys())
        ]
        if missing := used - self._columns.keys():
            details.append(f"This file lacks {counted(len(missing), 'column')} of the others'.")
        require_alike("columns", {name: sorted(codes) for name, codes in lacking.items()}, " ".join(details))
        return [self._columns[code] for code in sorted(used)]


def require_alike(cause: str, values: Mapping[str, Any], details: str = "") -> None:
    """Raise `Stop` about the sites whose value is not the commonest one."""
    usual = Counter(map(digest, values.values())).most_common(1)[0][0]
    if odd := [name for name, value in values.items() if digest(value) != usual]:
        raise Stop(cause, odd, details)


def _with_totals(data: TaskData, sites: OtherSites) -> SiteData:
    """Return the data with the size of all sites' together, and with its share of the limits on what is scored."""
    own = [*data.size, len(data.sampler.eligible), data.sampler.examples, bool(data.language)]
    totals = sites.total("the numbers of users and examples, and the language", own)
    users, examples, eligible, tests, foreign = totals.round()
    shares = {"users": own[2] / eligible, "test_budget": own[3] / tests, "slow_test_budget": own[3] / tests}
    limits = {name: scaled(getattr(data.options, name), share) for name, share in shares.items()}
    values = {field.name: getattr(data, field.name) for field in fields(data)}
    values |= {"others": sites, "options": data.options.model_copy(update=limits)}
    return SiteData(**values, total_size=(int(users), int(examples)), is_foreign=bool(foreign))


def _with_classes(settings: Settings, data: SiteData, is_private: bool) -> tuple[Settings, SiteData]:
    """Choose the metric from the classes' counts. Without DP, leave out a class whose sums would be a few examples."""
    federation, chooses_metric = data.federation, task_data.follows_labels(settings)
    if is_private and not chooses_metric:
        return settings, data
    own = federation.targets.counts(federation.train_labels(federation.population))
    counts = dict(zip(federation.classes, map(round, data.others.total("counts of the classes", own)), strict=True))
    if chooses_metric:
        metric = "balanced-accuracy" if is_very_skewed(+Counter(counts)) else federation.kind.metrics[0]
        settings = replace(settings, run=settings.run.model_copy(update={"metric": metric}))
    kept = [name for name, count in counts.items() if count >= LEAST_COUNT]
    if is_private or kept == federation.classes:
        return settings, data
    rare = listed([name for name in counts if name not in kept], "and")
    note = f"All sites together have fewer than {LEAST_COUNT} training examples of {rare}, so those are left out."
    if len(kept) < (1 if federation.kind.target == "multi-label" else 2):
        raise InputError(f"{note} Too few classes remain. Check the study's classes and the labels.")
    scale, fold = federation.classes if federation.kind.target == "ordinal" else [], data.fold
    return settings, replace(
        data,
        federation=with_classes(federation, kept, scale),
        fold=lambda number: with_classes(fold(number), kept, scale),
        template=data.template.subset(scale or kept),
        shared_notes=(note,),
    )


def _spread(numbers: Floats, sites: OtherSites) -> float:
    """Return the interquartile range of all sites' numbers, by counting those below ever closer thresholds."""
    powers, numbers = 2.0 ** np.arange(-64, 64), np.sort(numbers)
    edges = np.tile([*-powers[::-1], 0, *powers], (2, 1))
    own_spread = math.log(spread_of(numbers))
    for _ in range(_REFINEMENTS + 1):
        own = [*np.searchsorted(numbers, edges.ravel(), side="right"), len(numbers), own_spread]
        *below, count, usual = sites.total("counts of the labels below thresholds, for their quartiles", own)
        places = (np.reshape(below, edges.shape) >= np.array([[0.25], [0.75]]) * count).argmax(axis=1).clip(min=1)
        low, high = edges[[0, 1], places - 1], edges[[0, 1], places]
        edges = np.linspace(low, high, _STEPS + 1, axis=1)
    # If most numbers are equal, the sites' own spreads stand in.
    return float(f"{high[1] - high[0] or math.exp(usual / sites.count):.4g}")
