"""`audit RUN`: attack a run's saved models, or with --updates and --canaries fit its federated methods again.

All checks come before any training. The folder keeps the findings of several audits of one run together.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks import catalog
from benchmarks.audit import dataset_audit
from benchmarks.audit.dataset_audit import encoder_folders
from benchmarks.data import task_data
from benchmarks.runner import saving
from foundation_models.loading import choose_device
from leaf_data.access import Access
from leaf_data.kinds import TABLES_AND_NUMBERS, Kind
from leaf_data.options import DataOptions
from privacy_audit import data_split, defences
from privacy_audit.options import MEMBERSHIP_OPTIONS, SAME_DOMAIN, AuditOptions
from privacy_audit.results import Audit
from reports.store.audit import AUDIT, AUDIT_FOLDER, run_digest
from reports.store.results import MethodResult
from reports.store.run import StoredRun, require_examples, results_of, scored_model, without_ids
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, unknown
from silo_core.plugins import require_trust
from silo_core.runtime.progress import notice
from silo_core.storage import migrations
from silo_core.storage.stored import read_stored

if TYPE_CHECKING:
    from privacy_audit.attacks.run_models import AuditedRun

_NAMING_CODE = ("model", "strategy", "client", "steps")


@dataclass(frozen=True, kw_only=True)
class AuditRequest:
    """What the command line asked for."""

    updates: bool
    canaries: bool
    methods: Sequence[str] | None
    offline: bool
    trust_code: bool

    @property
    def is_of_training(self) -> bool:
        """Whether the training is attacked, and not the saved models."""
        return self.updates or self.canaries


def of_run(run: StoredRun, data: DataOptions, options: AuditOptions, request: AuditRequest) -> Audit:
    """Return an audit of the run's trained methods: those that the request names, or all."""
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
        raise InputError(
            f"The audit attacks models of texts and images with classes or words, and this is a {kind} task."
        )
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
    results = [
        one for one in results_of(run).methods if one.method in fitting and scored_model(run.folder, one.name).exists()
    ]
    if not (trained := {result.name: result for result in results}):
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
    from privacy_audit.attacks.training.canaries import measure_epsilon
    from privacy_audit.attacks.training.update_audit import audit_updates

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

    parts = run.parts(run.models, options)
    notes = []
    if len(parts.victim) < min(len(run.parts([model], options).victim) for model in run.models) / 2:
        note = f"The models share only {len(parts.victim):,} training examples. Audit them one by one, with --methods."
        if len(parts.victim) < data_split.MIN_EXAMPLES:
            raise InputError(note)
        notes.append(note)
    parts.check()
    planned = data_split.plan(
        parts, dataset_audit.query_pools(options, (), notes, demo=run.demo, offline=offline), options, notes
    )
    auditor = extraction.Auditor(
        parts, options, encoder_folders([options.copy_model or options.model], offline), device
    )
    victims = []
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


def earlier_audit(run: StoredRun, folder: Path, must_join: bool) -> Audit | None:
    """Return the audit of this run that the folder holds, if any. With `must_join`, refuse any other audit."""
    if not (folder / AUDIT).is_file():
        return None

    def upgrade(content: dict[str, Any], path: Path) -> dict[str, Any]:
        return migrations.audit(content, run_digest(run)) if is_in_run(run, folder) else content

    earlier = read_stored(folder / AUDIT, Audit, "Remove it, or give --out.", upgrade)
    is_of_this_run = earlier.run == run_digest(run)
    if must_join and not is_of_this_run:
        raise InputError(f"{folder} holds an audit that is not known to be of this run. Name a new folder with --out.")
    return earlier if is_of_this_run else None


def is_in_run(run: StoredRun, folder: Path) -> bool:
    """Return whether this is the folder in which the run's report looks for an audit."""
    return folder.resolve() == (run.folder / AUDIT_FOLDER).resolve()


def joined(new: Audit, earlier: Audit | None, run: StoredRun, keeps_examples: bool) -> Audit:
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
