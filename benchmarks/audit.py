"""Load what an audit needs, and run the attacks of `privacy_audit`. All checks come before any training.

`audit DATASET` trains victims on that data and attacks them. `audit RUN` attacks a run's saved models, or with
--updates and --canaries fits its federated methods again. Its folder keeps the findings of several audits together.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks import catalog
from benchmarks.data import task_data
from benchmarks.runner import saving
from foundation_models.hub import obtain
from foundation_models.loading import choose_device
from leaf_data.access import Access
from leaf_data.datasets import audited, blog
from leaf_data.datasets.sources import existing, locate
from leaf_data.examples import Examples
from leaf_data.kinds import TABLES_AND_NUMBERS, Kind
from leaf_data.loading import load_corpus, load_own_corpus
from leaf_data.options import READING, DataOptions
from leaf_data.readers.corpus import Corpus, describe_dropped
from privacy_audit import data_split, defences
from privacy_audit.options import MEMBERSHIP_OPTIONS, POOLS, SAME_DOMAIN, AuditOptions
from privacy_audit.results import Audit
from reports.store.audit import AUDIT, AUDIT_FOLDER, run_digest
from reports.store.results import MethodResult
from reports.store.run import StoredRun, require_examples, results_of, scored_model, without_ids
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, listed, unknown
from silo_core.plugins import require_trust
from silo_core.runtime.progress import notice
from silo_core.storage import migrations
from silo_core.storage.files import read_stored

if TYPE_CHECKING:
    from privacy_audit.attacks.run_models import AuditedRun


DATASETS = {"ag-news": audited.AG_NEWS, "blog": blog.SOURCE, "trustpilot": audited.TRUSTPILOT}
_NAMING_CODE = ("model", "strategy", "client", "steps")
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

    auditor, victims = Auditor(parts, options, folders, choose_device(options.device)), []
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
        from privacy_audit.attacks.extraction import check_encoder

        for folder in folders.values():
            check_encoder(folder)
    except MethodError as error:
        raise InputError(f"Cannot audit: {error}.") from error
    return folders


@dataclass(frozen=True)
class AuditRequest:
    """What the command line asked for."""

    methods: Sequence[str] | None
    out: Path
    updates: bool
    canaries: bool
    examples: bool
    offline: bool
    trust_code: bool

    @property
    def is_of_training(self) -> bool:
        """Whether the training is attacked, and not the saved models."""
        return self.updates or self.canaries


def of_run(run: StoredRun, data: DataOptions, options: AuditOptions, request: AuditRequest) -> Audit:
    """Audit the run's trained methods, and return that with the earlier findings in the request's folder."""
    _earlier_audit(run, request)  # whatever it refuses is refused before the long work
    return _joined(_attack(run, data, options, request), _earlier_audit(run, request), run, request.examples)


def _attack(run: StoredRun, data: DataOptions, options: AuditOptions, request: AuditRequest) -> Audit:
    require_examples(run)
    if request.is_of_training:
        reason = "has no use with --updates or --canaries, which attack the training. To attack the saved models too, "
        _refuse_others(options, data, {"seed", "device"}, reason + "audit again without them: the folder keeps both")
    elif defences.NASTY in options.defences or options.other_victims:
        raise InputError("nasty-teacher and --other-victims train a victim, and a run has its own. Leave them out.")
    facts, chosen = results_of(run), _chosen(run, request)
    given = data.model_dump(include={"data", "attributes"}, exclude_none=True)
    _, loaded = task_data.of_run(run, given, offline=request.offline)
    kind, sample = loaded.federation.kind, loaded.sample()
    if kind in TABLES_AND_NUMBERS:
        raise InputError(f"The audit attacks models of texts and images with classes or words, not of a {kind} task.")
    if kind != Kind.TEXT_CLASS and not request.is_of_training:
        reason = f"is for the audit of texts with classes, and {facts.task} is a {kind} task, of which only membership "
        _refuse_others(options, data, MEMBERSHIP_OPTIONS, reason + "is audited. Leave it out")
    from baselines_fl.trained_model import TrainedModel
    from privacy_audit.attacks import run_membership
    from privacy_audit.attacks.run_models import AuditedRun, SavedModel

    models = []
    for result in chosen:
        folder = scored_model(run.folder, result.name)
        fitted, _, _ = saving.load(folder, Context(result.name), offline=request.offline, trust_code=request.trust_code)
        assert isinstance(fitted.model, TrainedModel)
        parsed: Any = catalog.methods()[result.method].options.parse(result.options, result.name)
        models.append(SavedModel(result, parsed, fitted.model, loaded.federation))
    tests, device = sample.federation.test(sample.users), choose_device(options.device)
    audited = AuditedRun(f"the run on {facts.task}", facts.data.demo, loaded.federation, tests, models)
    if request.is_of_training:
        return _of_training(audited, Access(sample.federation, sample.users), options.seed, device, request)
    if kind == Kind.TEXT_CLASS:
        audit = _with_copies(audited, options, device, offline=request.offline)
    else:
        audit = run_membership.without_copies(audited, options, device)
    run_membership.add_membership(audit, audited, options, device)
    audit.notes = [*map(without_ids, facts.data.notes), *audit.notes, *_membership_caveats(chosen, loaded.options)]
    return audit


def _refuse_others(options: AuditOptions, data: DataOptions, used: Collection[str], reason: str) -> None:
    """Refuse any option that was given and is not among the `used` ones."""
    for name in [*options.changed(), *(["attributes"] if data.attributes else [])]:
        if name not in used:
            raise InputError(f"--{name.replace('_', '-')} {reason}.")


def _chosen(run: StoredRun, request: AuditRequest) -> list[MethodResult]:
    """Return the results that can be audited. One that cannot is refused if it was named, and else left out."""
    fitting = {name for name, method in catalog.methods().items() if method.fit}
    results = [one for one in results_of(run).methods if one.method in fitting]
    if not (trained := {one.name: one for one in results if scored_model(run.folder, one.name).exists()}):
        raise InputError(f"{run.folder} holds no trained model. Run it with fedavg, fedavg-frozen or central.")
    chosen = []
    for name in dict.fromkeys(request.methods or trained):
        if name not in trained:
            raise unknown("method with a saved model", name, trained)
        if (reason := _why_not(trained[name], request)) and request.methods:
            raise InputError(f"{name} {reason}. Leave it out of --methods.")
        if reason:
            notice(f"{name} is left out: it {reason}.")
            continue
        if request.is_of_training:
            named = ",".join(str(trained[name].options.get(option)) for option in _NAMING_CODE).split(",")
            require_trust(map(str.strip, named), request.trust_code, f"Training {name} again")
        chosen.append(trained[name])
    if request.canaries and all(result.epsilon is None for result in chosen):
        raise InputError("--canaries measures ε, and no audited method has one. Run a federated method with epsilon.")
    if not chosen:
        raise InputError(f"No method in {run.folder} sends updates to a server. Run it with fedavg or fed-ridge.")
    return chosen


def _why_not(result: MethodResult, request: AuditRequest) -> str | None:
    if not request.is_of_training:
        return None
    if not result.privacy.startswith("federated"):
        return "sends no updates"
    if result.options.get("strategy") == "decentralised":
        return "has no server"
    return "claims no ε" if not request.updates and result.epsilon is None else None


def _of_training(run: "AuditedRun", access: Access, seed: int, device: str, request: AuditRequest) -> Audit:
    """Return an audit with only the findings on updates and canaries that were asked for."""
    from privacy_audit.attacks.canaries import measure_epsilon
    from privacy_audit.attacks.update_audit import audit_updates

    audit = Audit(dataset=run.name, demo=run.demo, settings={"seed": seed, "device": device})
    for model in run.models:
        context = Context(model.name, model.spec.seed, device)
        try:
            if request.updates:
                audit.updates[model.name] = audit_updates(model, run, access, context, seed, offline=request.offline)
            if request.canaries and model.result.epsilon is not None:
                audit.canaries[model.name] = measure_epsilon(model, access, context, seed)
        except MethodError as error:
            raise InputError(f"Training {model.name} again failed: {error}. Leave it out with --methods.") from error
    return audit


def _with_copies(run: "AuditedRun", options: AuditOptions, device: str, *, offline: bool) -> Audit:
    """Run extraction and attribute inference on a run's text classifiers."""
    from privacy_audit.attacks import extraction, run_models

    parts, notes = run.parts(run.models, options), []
    if len(parts.victim) < min(len(run.parts([model], options).victim) for model in run.models) / 2:
        note = f"The models share only {len(parts.victim):,} training examples. Audit them one by one, with --methods."
        if len(parts.victim) < data_split.MIN_EXAMPLES:
            raise InputError(note)
        notes.append(note)
    parts.check()
    planned = data_split.plan(parts, query_pools(options, (), notes, demo=run.demo, offline=offline), options, notes)
    folders = encoder_folders([options.copy_model or options.model], offline)
    auditor, victims = extraction.Auditor(parts, options, folders, device), []
    for victim in map(run_models.victim, run.models):
        victims.append(auditor.assess(victim))
        for query_set in planned:
            auditor.extract(victim, query_set)
        for defence in options.defences:
            auditor.extract(victim, data_split.for_defences(planned, SAME_DOMAIN), defence)
    if not parts.victim.attributes:
        notes.append("The data has no private attributes. For your own, give --attributes.")
    if len(planned) > 1:
        notes.append("Multiples are of the part of the training examples that is audited.")
    return auditor.finish(run.name, run.demo, victims, notes)


def _membership_caveats(results: Sequence[MethodResult], data: DataOptions) -> Iterator[str]:
    """Yield a note for each property of the run that changes how its membership results must be read."""
    if data.time_column or data.test_fraction is None:
        yield "Test examples are later, or from other files, which can raise the AUC by example even with a reference."
    if any(r.options.get("secret_seed") or r.options.get("round_examples", "all") != "all" for r in results):
        yield "With a secret seed or round_examples, some who count as members may not have been trained on."
    if any("shared_score" in result.details or result.options.get("neighbours") for result in results):
        yield "Of a personalised method the shared model is audited, and of a decentralised one the first peer's."


def _earlier_audit(run: StoredRun, request: AuditRequest) -> Audit | None:
    """Return the audit of this run that the folder holds, if any. Findings on training cannot join another's."""
    if not ((folder := request.out) / AUDIT).is_file():
        return None

    def upgrade(content: dict[str, Any], path: Path) -> dict[str, Any]:
        return migrations.audit(content, run_digest(run)) if is_in_run(run, folder) else content

    earlier = read_stored(folder / AUDIT, Audit, "Remove it, or give --out.", upgrade)
    is_of_this_run = earlier.run == run_digest(run)
    if request.is_of_training and not is_of_this_run:
        raise InputError(f"{folder} holds an audit that is not known to be of this run. Name a new folder with --out.")
    return earlier if is_of_this_run else None


def is_in_run(run: StoredRun, folder: Path) -> bool:
    """Return whether this is the folder in which the run's report looks for an audit."""
    return folder.resolve() == (run.folder / AUDIT_FOLDER).resolve()


def _joined(new: Audit, earlier: Audit | None, run: StoredRun, keeps_examples: bool) -> Audit:
    """Return the new audit, with the earlier one's findings that it does not replace.

    Findings on updates and canaries are replaced method by method, and dropped once their result is. The audit of the
    saved models is replaced only as a whole, since its methods share one split of the data.
    Users' texts stay only with `keeps_examples`, and only in the new findings.
    """
    signatures = {result.name: result.signature for result in results_of(run).methods}
    for victim in new.victims:
        victim.signature = signatures[victim.name]
    earlier = earlier or Audit(dataset=new.dataset, demo=new.demo)
    audit = earlier if earlier.victims and not new.victims else new
    for victim in audit.victims:
        note = f"The audit of the saved model of {victim.name} may be of an earlier training. `audit RUN` renews it."
        if victim.signature != signatures.get(victim.name) and note not in audit.notes:
            audit.notes.append(note)
    updates = {name: one for name, one in earlier.updates.items() if one.signature == signatures.get(name)}
    canaries = {name: one for name, one in earlier.canaries.items() if one.signature == signatures.get(name)}
    for name, leaks in (updates | new.updates).items():
        if not (keeps_examples and name in new.updates):
            leaks.examples = []
    parts = {"run": run_digest(run), "updates": updates | new.updates, "canaries": canaries | new.canaries}
    return audit.model_copy(update=parts)
