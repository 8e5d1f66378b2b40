"""`audit DATASET`: train victims on a data set, and attack them. All checks come before any training."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.audit import audit_data
from foundation_models.devices import choose_device
from foundation_models.hub import obtain
from leaf_data.examples import Examples
from leaf_data.options import DataOptions
from privacy_audit import data_split, defences
from privacy_audit.attacks import queries
from privacy_audit.options import POOLS, SAME_DOMAIN, AuditOptions
from privacy_audit.results import Audit
from silo_core.errors import InputError, MethodError


def of_dataset(name: str, data: DataOptions, options: AuditOptions, *, offline: bool) -> Audit:
    """Audit a built-in data set or a user's table by the paper's protocol: train victims, then attack them."""
    if options.references:
        raise InputError("--references is for membership, which is audited only in a run. Leave it out.")
    corpus, notes = audit_data.corpus(name, data, offline=offline, demo_allowed=options.preset == "quick")
    records = data_split.Records.of(Examples(corpus.table), sorted(corpus.labels()))
    parts = data_split.split(records, options.victim_examples, options.test_examples, data.split_seed)
    parts.check()
    pools = audit_data.pools(options, POOLS, notes, demo=corpus.synthetic, offline=offline)
    planned = queries.plan(parts, pools, options, notes)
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
    source = audit_data.DEFENCE_QUERIES.get(name, SAME_DOMAIN)
    for defence in options.defences:
        victim = auditor.trained_victim(options.model, nasty=True) if defence == defences.NASTY else main
        auditor.extract(victim, queries.for_defences(planned, source), defence)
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
