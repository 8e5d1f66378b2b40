"""Find a task's data, read it, split it into users with training and test examples, and choose its metric."""

import json
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.config.settings import Settings, resolve
from benchmarks.data import own_texts
from benchmarks.data.task_template import declared_classes, template_of, wording_notes
from benchmarks.declarations import Task
from leaf_data.datasets.sources import Source, existing, locate
from leaf_data.federation import measures
from leaf_data.federation.federation import Federation
from leaf_data.federation.measures import is_very_skewed, training_labels
from leaf_data.federation.sample import Sample, left_out, scored_sample
from leaf_data.federation.splits import has_group_on_both_sides
from leaf_data.loading import load_corpus, load_federation, load_own_corpus
from leaf_data.options import DEMO, DataOptions
from leaf_data.readers.corpus import Corpus, describe_dropped
from prompts.template import Template
from reports.store.results import DataFacts
from reports.store.run import SETTINGS, StoredRun, results_of
from silo_core.errors import InputError, first_line, listed
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cached_folder, digest
from silo_core.storage.files import write_text

_ROWS = "rows.jsonl"


@dataclass(frozen=True)
class TaskData:
    """A task's data, split into users with training and test examples."""

    name: str
    """The name of the data's file. Its folders are left out, since a run folder may be shared with others."""
    demo: bool
    """Whether the data is synthetic."""
    notes: list[str]
    """What a reader of the results should know about the data."""
    options: DataOptions
    federation: Federation
    template: Template
    columns: dict[str, str]
    """For a user's own table, the column that was read as the user, the text, the label and so on."""
    encodings: list[str]
    """The text encodings in which the files were read."""
    path: Path | None
    """The file or folder that was read. None for demo data."""
    declared_classes: list[str] | None = None
    """If the class list was read from users' rows, those of its classes that --classes names. Else None."""

    @cached_property
    def language(self) -> str | None:
        """The language of the training texts, as a code such as "de". None for English and for images."""
        return own_texts.language_of(self.federation)

    def sample(self) -> Sample:
        """Return the users and test examples that are scored."""
        return scored_sample(self.federation, self.options)

    def facts(self, sample: Sample) -> DataFacts:
        """Return what `results.json` stores about the data, when this sample of it is scored."""
        view, scored, notes, seen, similar = sample.federation, sample.users, list(self.notes), None, 0
        if view.dropped:
            notes.append(f"Rows dropped: {describe_dropped(view.dropped)}.")
        if not self.demo:
            warnings, seen, similar = measures.notes(view, scored)
            notes += warnings
        unused = Sample(view, scored[:0])
        if self.options.second_look:
            notes.append("This is a second look, on test examples that the run itself left out.")
        else:
            unused = left_out(self.federation, self.options, sample)
            if sample.examples < self.federation.test_sizes[scored].sum():
                notes.append(f"Each user is scored on at most {view.test_sizes[scored].max()} of their test examples.")
        return DataFacts(
            source=self.name,
            demo=self.demo,
            fingerprint=view.fingerprint,
            users=len(view),
            train_examples=int(view.train_sizes.sum()),
            scored_users=len(scored),
            test_examples=sample.examples,
            scored_fingerprint=digest(view.test(scored).column("row"))[:16],
            wording_fingerprint=digest(self.template.model_dump())[:16] if self.options.classes else None,
            dropped=view.dropped,
            notes=notes,
            eligible_users=len(view.eligible_users(self.options)),
            eligibility=self._eligibility(),
            entropy_of="training",
            columns=self.columns,
            seen_test_examples=seen,
            similar_test_examples=similar,
            available_examples=int(self.federation.test_sizes[scored].sum()),
            all_test_examples=int(self.federation.test_sizes.sum()),
            made_users=view.has_made_users,
            unused_users=len(unused.users),
            unused_examples=unused.examples,
            exhausted_users=sample.exhausted_users,
        )

    def _eligibility(self) -> str:
        """Return which users may be scored, as words that complete "users who ..."."""
        least = self.options.min_test_examples
        enough = "have a test example" if least == 1 else f"have {least:,} or more test examples"
        return f"are held out and {enough}" if self.federation.held_out.any() else enough


def find(settings: Settings, *, offline: bool, demo_allowed: bool, announce_demo: bool = True) -> Path | None:
    """Return the task's files, after a download if one is needed. None means its synthetic demo data."""
    source = settings.task.source
    if isinstance(source, Path):
        return existing(str(source))
    if callable(source):
        return _rows_as_file(settings.task.name, source)
    demo_allowed &= settings.run.preset == "quick" and settings.fingerprint is None
    named = settings.data_options().data
    return locate(
        _source(settings.task), named, offline=offline, demo_allowed=demo_allowed, announce_demo=announce_demo
    )


def _rows_as_file(name: str, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> Path:
    """Write a task's rows into the cache as JSON Lines. The function is always called, so the data is never stale."""
    try:
        text = "".join(json.dumps(dict(row), default=str) + "\n" for row in rows())
    except Exception as error:  # the user's code
        raise InputError(
            f"The source of the task {name} failed: {type(error).__name__}: {first_line(error)}."
        ) from error
    return cached_folder("corpora", ["rows", text], lambda folder: write_text(folder / _ROWS, text)) / _ROWS


def load(settings: Settings, *, offline: bool, demo_allowed: bool = True) -> TaskData:
    """Find, read and split the task's data.

    Data whose meaning is in doubt is refused, unless it gives the very split that a stored run was made on.
    """
    path = find(settings, offline=offline, demo_allowed=demo_allowed)
    task, reading = settings.task, settings.data_options()
    if not (path and task.is_own_data):
        corpus = load_corpus(_source(task), task.kind, path, reading)
    elif settings.task_reference == str(task.source) or settings.task_reference.startswith("hf://"):
        # `run FILE`: the kind was detected from the files
        corpus = load_own_corpus(path, reading)
    else:
        corpus = load_own_corpus(path, reading.model_copy(update={"kind": task.kind.target}))
    if corpus.kind != task.kind:
        raise InputError(f"{path} holds {corpus.kind} data, and {task.name} needs {task.kind} data.")
    if corpus.doubts and settings.fingerprint is None:
        raise InputError(corpus.doubts[0])
    options = _with_full_paths(settings.data_options(_defaults_from_files(corpus, settings)), path)
    if not corpus.has_users and options.partition == "none":
        partitions = "--partition iid:N or dirichlet:N:ALPHA"
        if not corpus.columns:
            raise InputError(f"{path} has no user column. To make users, give {partitions}.")
        raise InputError(
            f"{path} has no user column among {listed(corpus.columns, 'and')}. "
            f"Name it with --user-column, or make users with {partitions}."
        )
    template = template_of(settings, corpus, options)
    federation = load_federation(corpus, list(template.classes), options)
    doubts = corpus.doubts + federation.doubts
    if doubts and settings.fingerprint != federation.fingerprint:
        raise InputError(doubts[0])
    notes = doubts + federation.warnings + wording_notes(template, corpus)
    if _divides_groups(corpus):
        notes.append("The files' own split has groups on both sides, so --group-column replaces it.")
    if corpus.synthetic:
        notes = ["The data is synthetic." if path else f"The data is synthetic. {_source(task).how_to_get()}"]
    name = path.name if path else "synthetic demo"
    columns = {role: own for role, own in corpus.read_columns.items() if role != "time" or options.test_fraction}
    declared = declared_classes(settings, corpus, options, federation.classes)
    return TaskData(
        name, corpus.synthetic, notes, options, federation, template, columns, corpus.encodings, path, declared
    )


def of_run(run: StoredRun, given: Mapping[str, Any], *, offline: bool) -> tuple[Settings, TaskData]:
    """Read a stored run's data again, and return it with the run's settings. `given` may say where the data is now."""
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


def _follows_labels(settings: Settings) -> bool:
    """Return whether the training labels choose the metric, because neither the user nor the task names one."""
    task = settings.task
    return task.is_own_data and task.kind.has_plain_labels and not settings.metric() and not task.metric


def choose_metric(settings: Settings, federation: Federation) -> str:
    """Return the metric that is named, else balanced accuracy for very skewed labels, else the kind's first."""
    counts = training_labels(federation) if _follows_labels(settings) and federation.classes else None
    if not counts or not is_very_skewed(counts):
        return settings.metric() or settings.task.metric or settings.task.kind.metrics[0]
    ((label, count),) = counts.most_common(1)
    notice(
        f"The labels are very skewed ({label!r} has {count / counts.total():.0%} of the training examples, the rarest "
        f"{min(counts.values()) / counts.total():.1%}), so the metric is balanced accuracy. --metric chooses another."
    )
    return "balanced-accuracy"
