"""Find and read the data of an audit, and run `audit DATASET`, which trains victims on that data and attacks them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from foundation_models.hub import obtain
from foundation_models.loading import choose_device
from leaf_data.datasets import audited, blog
from leaf_data.datasets.sources import existing, locate
from leaf_data.examples import Examples
from leaf_data.kinds import Kind
from leaf_data.loading import load_corpus, load_own_corpus
from leaf_data.options import READING, DataOptions
from leaf_data.readers.corpus import Corpus, describe_dropped
from privacy_audit import data_split, defences
from privacy_audit.options import POOLS, SAME_DOMAIN, AuditOptions
from privacy_audit.results import Audit
from reports.store.run import without_ids
from silo_core.errors import InputError, MethodError, listed, unknown
from silo_core.runtime.progress import notice

DATASETS = {"ag-news": audited.AG_NEWS, "blog": blog.SOURCE, "trustpilot": audited.TRUSTPILOT}
DEFENCE_QUERIES = {"ag-news": "news", "blog": "reviews", "trustpilot": "reviews"}
"""For each data set, the source of the queries with which the paper tries its defences."""


def read_corpus(name: str, data: DataOptions, *, offline: bool, demo_allowed: bool) -> tuple[Corpus, list[str]]:
    """Load a built-in data set or a user's table, and return it with notes for the report."""
    if name in DATASETS:
        if unused := READING & data.model_dump(exclude_none=True).keys():
            raise InputError(f"--{min(unused).replace('_', '-')} is for your own table, not for {name}.")
        path = locate(DATASETS[name], data.data, offline=offline, demo_allowed=demo_allowed)
        found = load_corpus(DATASETS[name], Kind.TEXT_CLASS, path, data)
        if path is None:
            return found, [f"The data is synthetic. {DATASETS[name].how_to_get()}"]
    else:
        found = _own_table(name, data)
    # An audit makes its own split, so warnings about a run's split do not apply.
    notes = [without_ids(note) for note in found.warnings if not re.search("--time-column|--test-fraction", note)]
    if not found.has_users:
        if found.columns and data.user_column != "none":
            among = listed(found.columns, "and")
            raise InputError(f"{name} has no column of authors among {among}. Give --user-column COLUMN, or none.")
        notes.append("The data names no authors, so one person's texts may be in several parts.")
    if found.dropped:
        notes.append(f"Rows dropped: {describe_dropped(found.dropped)}.")
    return found, notes


def _own_table(name: str, data: DataOptions) -> Corpus:
    if not Path(name).expanduser().exists() and name.replace("-", "").isalnum():
        raise unknown("data set", name, DATASETS)
    if data.data is not None:
        raise InputError(f"{name} is the data, so --data has no use. Leave one out.")
    found = load_own_corpus(existing(name), data.model_copy(update={"split_column": "none"} if data.attributes else {}))
    if "attributes" not in found.table.column_names:
        raise InputError(f"Name the private columns of {name} with --attributes COLUMN,...")
    if found.kind != Kind.TEXT_CLASS:
        raise InputError(f"An audit needs texts with classes, and {name} holds {found.kind} data.")
    return found


def query_pools(
    options: AuditOptions, defaults: tuple[str, ...], notes: list[str], *, demo: bool, offline: bool
) -> dict[str, list[str]]:
    """Return the texts of each source of queries: those that the options name, or else `defaults`.

    Demo data gets synthetic queries, and real data never does. If a default source is not available, it is left out and
    `notes` says so.
    """
    texts = {}
    for name in POOLS:
        file, requested = getattr(options, name), name in (options.queries or ())
        if file and options.queries and not requested:
            raise InputError(f"--{name} has no use unless --queries names {name}.")
        if not (file or requested or (not options.queries and name in defaults)):
            continue
        source, path = audited.QUERIES[name], None
        try:
            if file or not demo:
                path = locate(source, file or _query_file(name), offline=offline, demo_allowed=False)
        except InputError as error:
            if file:
                raise
            reason = f"The {name} queries are not available. Give a file of such texts with --{name}."
            if requested:
                raise InputError(reason) from error
            notice(reason)
            notes.append(reason)
            continue
        texts[name] = load_corpus(source, Kind.TEXT_CLASS, path, DataOptions()).table["text"].to_pylist()
    return texts


def _query_file(name: str) -> str | None:
    """Return the file of these queries under `$SILOBENCH_DATA`, if there is one."""
    root = os.environ.get("SILOBENCH_DATA")
    return next(map(str, sorted(Path(root).expanduser().glob(f"queries/{name}*"))), None) if root else None


def of_dataset(name: str, data: DataOptions, options: AuditOptions, *, offline: bool) -> Audit:
    """Audit a built-in data set or a user's table by the paper's protocol: train victims, then attack them."""
    if options.references:
        raise InputError("--references is for membership, which is audited only in a run. Leave it out.")
    corpus, notes = read_corpus(name, data, offline=offline, demo_allowed=options.preset == "quick")
    records = data_split.Records.of(Examples(corpus.table), sorted(corpus.labels()))
    parts = data_split.split(records, options.victim_examples, options.test_examples, data.split_seed)
    parts.check()
    pools = query_pools(options, POOLS, notes, demo=corpus.synthetic, offline=offline)
    planned = data_split.plan(parts, pools, options, notes)
    models = list(dict.fromkeys([options.model, *options.other_victims]))
    if len({Path(model).name for model in models}) < len(models):
        raise InputError("Two victims' models have the same name. Rename one folder.")
    folders = encoder_folders([*models, options.copy_model or options.model], offline)

    from privacy_audit.attacks.extraction import Auditor

    auditor = Auditor(parts, options, folders, choose_device(options.device))
    victims = []
    main = auditor.trained_victim(options.model)
    for model in models:
        victim = main if model == options.model else auditor.trained_victim(model)
        victims.append(auditor.assess(victim))
        for query_set in planned if victim is main else planned[:1]:
            auditor.extract(victim, query_set)
    source = DEFENCE_QUERIES.get(name, SAME_DOMAIN)
    for defence in options.defences:
        victim = auditor.trained_victim(options.model, nasty=True) if defence == defences.NASTY else main
        auditor.extract(victim, data_split.for_defences(planned, source), defence)
    return auditor.finish(Path(name).name, corpus.synthetic, victims, notes)


def encoder_folders(models: Sequence[str], offline: bool) -> dict[str, Path]:
    """Download and check each encoder, and return its folder by name."""
    try:
        folders = {model: obtain(model, offline=offline) for model in models}
        from privacy_audit.attacks.network import check_encoder

        for folder in folders.values():
            check_encoder(folder)
    except MethodError as error:
        raise InputError(f"Cannot audit: {error}.") from error
    return folders
