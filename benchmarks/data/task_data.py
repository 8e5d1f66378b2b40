"""Find a task's data, read it, split it into users with training and test examples, and choose its metric.

The sizes of a run's looks follow from the data and the options alone, and never from a score. Each look doubles the
limits on users and test examples. Once no test example is left, the last look lifts the limit for slow methods as far
as the budget goes, and cross-validates the data if it is small.
"""

import json
import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.config.settings import Settings, resolve
from benchmarks.data import own_texts
from benchmarks.data.task_template import declared_classes, template_of, wording_notes
from benchmarks.declarations import Task
from leaf_data.datasets.sources import Source, existing, locate
from leaf_data.federation import measures
from leaf_data.federation.federation import Cap, Federation
from leaf_data.federation.measures import is_very_skewed, training_labels
from leaf_data.federation.sample import Sample, Sampler, scaled
from leaf_data.federation.splits import has_group_on_both_sides
from leaf_data.loading import load_corpus, load_federation, load_own_corpus
from leaf_data.options import DEMO, DataOptions
from leaf_data.readers.corpus import Corpus, describe_dropped
from leaf_data.readers.features import Features
from prompts.template import Template
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.store.results import DataFacts, Look
from reports.store.run import SETTINGS, StoredRun, require_examples, results_of
from silo_core.errors import InputError, first_line, listed
from silo_core.other_sites import ALONE, OtherSites
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cached_folder, digest
from silo_core.storage.files import write_text

FURTHER_EXAMPLES = 6000
"""By default, `decide` adds about so many test examples."""
_MOST_DOUBLINGS = 24
_ROWS = "rows.jsonl"
_ROWS_OF_A_SITE, _TEXTS_OF_A_SITE = 20, 100
_SMALL_DATA = 20_000
"""Data with up to so many examples can be cross-validated."""
_STRATIFIED = "Users were drawn in strata by their number of examples, and scores are weighted to all users."


@dataclass(frozen=True)
class TaskData:
    """A task's data, split into users with training and test examples."""

    path: Path | None
    """The file or folder that was read. None for demo data."""
    encodings: list[str]
    demo: bool
    """Whether the data is synthetic."""
    is_generated: bool
    """Whether the task has only synthetic data, so that this stands in for no other."""
    is_own: bool
    """Whether it is the user's own data, and no public benchmark."""
    notes: list[str]
    """What a reader of the results should know about the data."""
    options: DataOptions
    federation: Federation
    template: Template
    columns: dict[str, str]
    """For a user's own table, the column that was read as the user, the text, the label and so on."""
    declared_classes: list[str] | None
    """If the class list was read from users' rows, those of its classes that --classes names. Else None."""
    fold: Callable[[int], Federation]
    """Gives the federation of a fold of cross-validation."""
    features: Features | None
    others: OtherSites = ALONE
    """If it is the data of one real site, the way to the totals over all of them."""

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of users and of examples."""
        return len(self.federation), len(self.federation.examples)

    @property
    def has_sites(self) -> bool:
        """Whether the users are few and large, as hospitals are. People write fewer texts than sites keep records."""
        (users, examples), least = self.size, _ROWS_OF_A_SITE if self.features else _TEXTS_OF_A_SITE
        is_real = self.is_own and not self.federation.has_made_users and not self.options.holdout_users
        return is_real and 1 < users < RELIABLE_USERS and examples >= least * users

    @cached_property
    def language(self) -> str | None:
        """The language of the training texts, as a code such as "de". None for English and for images."""
        return own_texts.language_of(self.federation)

    @cached_property
    def sampler(self) -> Sampler:
        """Draws the users and test examples that are scored."""
        return Sampler(self.federation, self.options)

    def sample(self) -> Sample:
        """Return the users and test examples of the first look."""
        return self.sampler.sample()

    @property
    def folds(self) -> int:
        """The number of folds in which the data can be cross-validated, or 1 if it is large or its split is no draw."""
        options, table = self.options, self.federation.examples.table
        if options.validation or options.train_examples or options.min_test_examples > 1 or self.size[1] > _SMALL_DATA:
            return 1
        fraction = options.holdout_users or (None if "time" in table.column_names else options.test_fraction)
        return math.ceil(1 / fraction - 1e-9) if fraction else 1

    @property
    def testable_examples(self) -> int:
        """The number of examples that can be tested on, with cross-validation if the data allows it."""
        if self.folds == 1:
            return self.sampler.examples
        return int(self.federation.test_sizes.sum()) if self.options.holdout_users else len(self.federation.examples)

    def samples(self, look: Look) -> list[Sample]:
        """Return what a look scores: one sample, or one for each fold that has examples on both sides."""
        if look.folds == 1:
            return [self.sampler.sample(look.scale)]
        federations = [self.federation, *map(self.fold, range(1, look.folds))]
        samplers = [Sampler(federation, self.options) for federation in federations if len(federation.population)]
        samples = [sampler.whole() for sampler in samplers if sampler.examples]
        # With folds of examples, every user is tested in one of them, and so stands for nobody else.
        return samples if self.options.holdout_users else [replace(sample, weights=None) for sample in samples]

    def planned_looks(self) -> list[tuple[int, int]]:
        """Return the scale and the number of folds of each look that `run` may take. Demo data decides nothing."""
        largest = 1 if self.demo and not self.is_generated else 2 ** (self.options.looks - 1)
        sizes, total = [(1, 1)], self.sampler.examples
        while (scale := sizes[-1][0]) < largest:
            own = self.sampler.sample(scale).examples < total, self._limits_slow(scale, total)
            has_more, limits_slow = self.others.total("whether a limit leaves test examples out", own)
            if has_more:
                sizes.append((2 * scale, 1))
            elif self.folds > 1 or limits_slow:
                sizes.append((largest, self.folds))
            else:
                break
        return sizes

    def next_look(self, look: Look, more: Cap) -> Look | None:
        """Return the next look, or None if the data has no more. An unplanned one adds about `more` examples."""
        if look.number < min(look.planned, len(sizes := self.planned_looks())):
            scale, folds = sizes[look.number]
            return Look(number=look.number + 1, planned=look.planned, scale=scale, folds=folds)

        now = sum(sample.examples for sample in self.samples(look))
        folds, scale = look.folds if now < self.sampler.examples else self.folds, 2 * look.scale
        if folds == look.folds and now >= self.sampler.examples and not self._limits_slow(look.scale, now):
            return None
        total = self.sampler.examples if folds == 1 else self.testable_examples
        for _ in range(_MOST_DOUBLINGS):
            is_whole = self.sampler.sample(scale).examples == self.sampler.examples
            if is_whole and not self._limits_slow(scale, total):
                break
            # Once the others have all examples, it is the slow methods' that grow.
            limit, twice = self.options.slow_test_budget, 2 * scale
            larger = twice * limit if is_whole and isinstance(limit, int) else self.sampler.sample(twice).examples
            if more != "all" and larger > now + more:
                break
            scale *= 2
        number = max(look.number, look.planned) + 1
        return Look(number=number, planned=look.planned, scale=scale, folds=folds, added=[*look.added, more])

    def _limits_slow(self, scale: int, examples: int) -> bool:
        budget = scaled(self.options.slow_test_budget, scale)
        return budget != "all" and budget < examples

    def facts(self, samples: Sequence[Sample]) -> DataFacts:
        """Return what `results.json` stores about the data, when these samples of it are scored."""
        view, notes, seen, similar = samples[0].federation, list(self.notes), None, 0
        scored = np.unique(np.concatenate([one.users for one in samples]))
        examples = sum(one.examples for one in samples)
        if view.dropped:
            notes.append(f"Rows dropped: {describe_dropped(view.dropped)}.")
        if not self.demo:
            warnings, seen, similar = measures.notes([(sample.federation, sample.users) for sample in samples])
            notes += warnings
        if examples < self.federation.test_sizes[scored].sum():
            notes.append(f"Each user is scored on at most {view.test_sizes[scored].max()} of their test examples.")
        if samples[0].weights is not None:
            notes.append(_STRATIFIED)
        represented = self.sampler.represented if len(samples) == 1 else len(view)
        return DataFacts(
            source=self.path.name if self.path else "synthetic demo",  # no folders, since a run may be shared
            demo=self.demo,
            is_generated=self.is_generated,
            fingerprint=view.fingerprint,
            users=len(view),
            train_examples=int(view.train_sizes.sum()),
            scored_users=len(scored),
            test_examples=examples,
            scored_fingerprint=digest(view.test(samples[0].users).column("row"))[:16],
            wording_fingerprint=digest(self.template.model_dump())[:16] if self.options.classes else None,
            dropped=view.dropped,
            notes=notes,
            eligible_users=represented,
            eligibility=self._eligibility(),
            narrowed=self.narrowed(represented),
            entropy_of="training",
            columns=self.columns,
            seen_test_examples=seen,
            similar_test_examples=similar,
            all_test_examples=int(self.federation.test_sizes.sum()),
            has_sites=self.has_sites,
            made_users=view.has_made_users,
            unused_examples=self.testable_examples - examples if len(samples) == 1 else 0,
        )

    def narrowed(self, represented: int) -> str:
        """Return for which users the scores stand, as words that complete "users ...", or "" if they stand for all."""
        # A real site does not know whether another has dropped users.
        options, dropped, is_unknown = self.options, self.federation.dropped, self.others.count > 1
        conditions = [self._eligibility()] if represented < self.size[0] or options.holdout_users else []
        if "of users below --min-examples" in dropped or (is_unknown and options.min_examples > 1):
            conditions.append(f"have {options.min_examples:,} or more examples")
        if "of users below --train-examples" in dropped or (is_unknown and options.train_examples):
            conditions.append(f"have {options.train_examples:,} or more training examples")
        return f"who {' and '.join(conditions)}" if conditions else ""

    def _eligibility(self) -> str:
        """Return which users may be scored, as words that complete "users who ..."."""
        least = self.options.min_test_examples
        enough = "have a test example" if least == 1 else f"have {least:,} or more test examples"
        if not (held_out := self.federation.held_out.sum()):
            return enough
        return "take no part in training" + ("" if self.sampler.represented == held_out else f" and {enough}")


def find(settings: Settings, *, offline: bool, demo_allowed: bool, announce_demo: bool = True) -> Path | None:
    """Return the task's files, after a download if one is needed. None means its synthetic demo data."""
    source = settings.task.source
    if isinstance(source, Path):
        return existing(str(source))
    if callable(source):
        return _rows_as_file(settings.task.name, source)
    demo_allowed &= settings.run.preset == "quick" and settings.fingerprint is None
    reader, named = _source(settings.task), settings.data_options().data
    return locate(reader, named, offline=offline, demo_allowed=demo_allowed, announce_demo=announce_demo)


def _rows_as_file(name: str, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> Path:
    """Write a task's rows into the cache as JSON Lines. The function is always called, so the data is never stale."""
    try:
        text = "".join(json.dumps(dict(row), default=str) + "\n" for row in rows())
    except Exception as error:  # the user's code
        reason = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"The source of the task {name} failed: {reason}.") from error
    return cached_folder("corpora", ["rows", text], lambda folder: write_text(folder / _ROWS, text)) / _ROWS


def load(settings: Settings, *, offline: bool, demo_allowed: bool = True, site: str | None = None) -> TaskData:
    """Find, read and split the task's data.

    Data whose meaning is in doubt is refused, unless it gives the very split that a stored run was made on.
    `site` is the name of the real site that has this data, if there is one.
    """
    path = find(settings, offline=offline, demo_allowed=demo_allowed)
    task, reading = settings.task, settings.data_options()
    if not (path and task.is_own_data):
        corpus = load_corpus(_source(task), task.kind, path, reading)
    elif settings.task_reference == str(task.source) or settings.task_reference.startswith("hf://"):
        corpus = load_own_corpus(path, reading)  # `run FILE`: the kind was detected from the files
    else:
        corpus = load_own_corpus(path, reading.model_copy(update={"kind": task.kind.target}))
    if corpus.kind != task.kind:
        raise InputError(f"{path} holds {corpus.kind} data, and {task.name} needs {task.kind} data.")
    if corpus.doubts and settings.fingerprint is None:
        raise InputError(corpus.doubts[0])
    options = _with_full_paths(settings.data_options(_defaults_from_files(corpus, settings)), path)
    if not (corpus.has_users or site) and options.partition == "none":
        partitions = "--partition iid:N or dirichlet:N:ALPHA"
        if not corpus.columns:
            raise InputError(f"{path} has no user column. To make users, give {partitions}.")
        remedy = f"Name it with --user-column, or make users with {partitions}."
        raise InputError(f"{path} has no user column among {listed(corpus.columns, 'and')}. {remedy}")
    template = template_of(settings, corpus, options)
    fold = partial(load_federation, corpus, list(template.classes), options, site=site)
    federation = fold(0)
    doubts = corpus.doubts + federation.doubts
    if doubts and settings.fingerprint != federation.fingerprint:
        raise InputError(doubts[0])
    notes = doubts + federation.warnings + wording_notes(template, corpus)
    if _divides_groups(corpus):
        notes.append("The files' own split has groups on both sides, so --group-column replaces it.")
    if corpus.synthetic:
        notes = ["The data is synthetic." if path else f"The data is synthetic. {_source(task).how_to_get()}"]
    columns = {role: own for role, own in corpus.read_columns.items() if role != "time" or options.test_fraction}
    declared = declared_classes(settings, corpus, options, federation.classes)
    features = Features(**corpus.features) if corpus.features else None
    origin = path, corpus.encodings, corpus.synthetic, path is None and _source(task).home is None, task.is_own_data
    return TaskData(*origin, notes, options, federation, template, columns, declared, fold, features)


def of_run(run: StoredRun, given: Mapping[str, Any], *, offline: bool) -> tuple[Settings, TaskData]:
    """Read a stored run's data again, and return it with the run's settings. `given` may say where the data is now."""
    require_examples(run)
    remedy = "Say where the run's data is: with --data, or in Python with data=."
    try:
        settings = resolve(None, methods=["user-majority"], config=run.folder / SETTINGS, given=given, offline=offline)
        data = load(settings, offline=offline)
    except InputError as error:
        raise InputError(f"The data of {run.folder} cannot be read again. {error} {remedy}") from error
    if data.federation.fingerprint != results_of(run).data.fingerprint:
        raise InputError(f"The data or its split is no longer that of {run.folder}. {remedy}")
    return settings, data


def _source(task: Task) -> Source:
    """Import and return the reader of a public data set."""
    return pkgutil.resolve_name(str(task.source))


def _defaults_from_files(corpus: Corpus, settings: Settings) -> dict[str, Any]:
    """Return the data options that override the preset, so that files keep their own split and their own users."""
    defaults: dict[str, Any] = {"test_fraction": None} if corpus.has_split and not _divides_groups(corpus) else {}
    if corpus.defaults or (corpus.has_users and not settings.data_options().partition.startswith("shards")):
        defaults["partition"] = "none"
    return defaults | corpus.defaults


def _divides_groups(corpus: Corpus) -> bool:
    """Return whether the files have a split of their own that puts a group of --group-column on both sides."""
    return corpus.has_split and "group" in corpus.table.column_names and has_group_on_both_sides(corpus.table)


def _with_full_paths(options: DataOptions, path: Path | None) -> DataOptions:
    """Return the options with absolute paths, so that `run.toml` works from any folder.

    Real data that the user did not name gets no path, so that another machine looks for its own copy.
    """
    changes = {"data": str(path or DEMO)} if path is None or options.data is not None else {}
    if options.classes is not None:
        changes["classes"] = str(Path(options.classes).expanduser().absolute())
    return options.model_copy(update=changes)


def follows_labels(settings: Settings) -> bool:
    """Return whether the training labels choose the metric, because neither the user nor the task names one."""
    task = settings.task
    return task.is_own_data and task.kind.has_plain_labels and not settings.metric() and not task.metric


def choose_metric(settings: Settings, federation: Federation) -> str:
    """Return the metric that is named, else balanced accuracy for very skewed labels, else the kind's first."""
    counts = training_labels(federation) if follows_labels(settings) and federation.classes else None
    if not counts or not is_very_skewed(counts):
        return settings.metric() or settings.task.metric or settings.task.kind.metrics[0]
    ((label, count),) = counts.most_common(1)
    notice(
        f"The labels are very skewed ({label!r} has {count / counts.total():.0%} of the training examples, the rarest "
        f"{min(counts.values()) / counts.total():.1%}), so the metric is balanced accuracy. --metric chooses another."
    )
    return "balanced-accuracy"
