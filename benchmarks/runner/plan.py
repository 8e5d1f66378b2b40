"""Plan a run: load its data, then give each method its final options, needs, template and inner methods.

Whatever can be refused is refused here, before any long work.
"""

import importlib.metadata
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.config.config_file import OF_THE_DECISION, Config, method_table
from benchmarks.config.settings import Settings, Variant
from benchmarks.data import own_texts, task_data
from benchmarks.data.task_data import TaskData, choose_metric
from benchmarks.declarations import DataSummary, Method, Needs
from foundation_models.encoders.options import obtain_for
from foundation_models.hub import weight_bytes
from foundation_models.loading import choose_device
from leaf_data.access import Access
from leaf_data.arrays import Indices
from leaf_data.federation.sample import Sample, scaled
from leaf_data.kinds import Kind
from prompts.template import Template
from reports.store import run_folder
from reports.store.results import DataFacts, Look, Results, Sweep
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.options import Options
from silo_core.plugins import is_import_path, source_digest
from silo_core.privacy import Privacy
from silo_core.runtime import ray_session
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest

_MODEL_LIBRARIES = "torch onnxruntime transformers sentence-transformers flwr timm open-clip-torch".split()
_SLOW_BYTES = 150e6
"""A model with larger weight files reads some ten inputs a second on a laptop, and a smaller one over a hundred."""
Folders = Mapping[str, Path]
"""The folder of each pretrained model, by the model's name."""


class NobodyProtected(InputError):
    """A method promises differential privacy for users that --partition made."""


@dataclass(frozen=True)
class PlannedMethod:
    """One variant of a run, or a part of one, checked against the data."""

    name: str
    source: str
    """The method's own name, or its import path."""
    method: Method
    options: Options
    needs: Needs
    template: Template
    versions: dict[str, str]
    """Hashes of the code, the wording and the files that the result depends on."""
    parts: dict[str, "PlannedMethod"]
    """The inner methods that it runs, as `adapted` runs `zero-shot`."""
    language: str | None = None
    """The language of a user's own texts, unless it is English."""

    def with_parts(self) -> list["PlannedMethod"]:
        """Return this method, and then every method inside it."""
        return [self, *(inner for part in self.parts.values() for inner in part.with_parts())]

    @property
    def models(self) -> list[str]:
        """The pretrained models of this method and its parts."""
        return [model for method in self.with_parts() for model in method.needs.models]

    @property
    def expected_privacy(self) -> Privacy | None:
        """The privacy level that it would have with its parts, or None if one of them declares none."""
        levels = [Privacy.REMOTE if part.needs.remote_hosts else part.needs.privacy for part in self.with_parts()]
        return max(map(Privacy, map(str, levels)), key=list(Privacy).index) if set(levels) <= set(Privacy) else None

    def table(self) -> dict[str, object]:
        """Return the method with its options, as `run.toml` has it."""
        return method_table(self.source, self.options.model_dump(mode="json"))

    @property
    def key(self) -> str:
        """A hash that is equal for two methods of a run if they do the same."""
        return digest([self.table(), self.versions])


def plan_method(
    settings: Settings, variant: Variant, data: TaskData, scored: Indices, metric: str, offline: bool
) -> PlannedMethod:
    """Complete a variant's options from the data, and check them and those of its parts."""
    method, is_quick, is_site = variant.method, data.is_own and settings.run.preset == "quick", data.others.count > 1
    summary = DataSummary(data.federation, variant.given, metric, is_quick, offline, data.has_sites, is_site)
    from_data = method.data_defaults(settings.options(variant), summary)
    options, language = settings.options(variant, from_data, data.demo), None
    if settings.task.is_own_data and method.options is not Options:
        language, chosen = data.language, {*variant.given, *settings.preset.options.get(method.name, ())}
        from_data |= own_texts.defaults(options, settings.task.kind, language, chosen)
        options = settings.options(variant, from_data, data.demo)
    options = _with_full_paths(options, method.needs(options, settings.task.kind))
    needs, parts = settings.needs(variant, options)
    try:
        if needs.private and not allows_dp(settings, data):
            raise NobodyProtected(
                "epsilon cannot go with --partition here. One person's examples would lie with several made users, "
                "and removing them would move other people's, so ε would protect nobody. Leave --partition out. To "
                "simulate privacy among the made users, write them with `data export` and run on that folder."
            )
        if method.check_data:
            method.check_data(options, data.federation, scored, settings.run.seed)
        template = needs.wording(data.template) if needs.wording else data.template
        versions = needs.versions()
    except InputError as error:
        raise type(error)(f"{variant.name}: {error}") from None
    if code := [source_digest(path) for path in [variant.source, *needs.code] if is_import_path(path)]:
        versions["own_code"] = " ".join(code)
    if needs.wording:
        versions["wording"] = digest(template.model_dump())[:16]
    inner = {name: plan_method(settings, part, data, scored, metric, offline) for name, part in parts.items()}
    stored = {part.stored_as: inner[name].table() for name, part in needs.parts.items() if part.stored_as}
    options = options.model_copy(update=stored)
    return PlannedMethod(variant.name, variant.source, method, options, needs, template, versions, inner, language)


def _with_full_paths(options: Options, needs: Needs) -> Options:
    """Return the options with each `Path`, and those in `needs.paths`, absolute. So `run.toml` works anywhere."""
    changes: dict[str, object] = {}
    for name, value in options:
        is_path = isinstance(value, Path) or (name in needs.paths and isinstance(value, str))
        if is_path and (path := Path(value).expanduser()).exists():
            changes[name] = path.resolve() if isinstance(value, Path) else str(path.resolve())
    return options.model_copy(update=changes)


def allows_dp(settings: Settings, data: TaskData) -> bool:
    """Return whether methods with differential privacy may run on this data.

    Only where made users are the benchmark's own definition is ε not mistaken for a person's protection.
    """
    return data.options.partition == "none" or "partition" in settings.task.quick.data


def gather(needs: Mapping[str, list[str]], kind: Kind, *, offline: bool) -> dict[str, Folders | MethodError]:
    """Fetch the models that each method needs. Return for each method their folders, or why one cannot be had."""
    folders: dict[str, Path] = {}
    failed: dict[str, MethodError] = {}
    for model in dict.fromkeys(model for models in needs.values() for model in models):
        try:
            folders[model] = obtain_for(kind.inputs, model, offline=offline)
        except MethodError as error:
            names = [name for name, models in needs.items() if model in models]
            notice(f"{' and '.join(names)} cannot run: {error}.")
            failed |= dict.fromkeys(names, error)
    return {name: failed.get(name) or {model: folders[model] for model in models} for name, models in needs.items()}


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start. Nothing has been written yet."""

    settings: Settings
    data: TaskData
    sample: Sample
    """The users and test examples of the first look."""
    methods: dict[str, PlannedMethod]
    config: Config
    """What `run.toml` will hold."""
    results: Results
    """What `results.json` will hold, before any method is added."""
    looks: list[tuple[int, int]]
    """The scale and the number of folds of each look that the run may take."""
    device: str
    folder: Path
    offline: bool
    engine: str
    ray_address: str | None
    """The address of the Ray cluster to join, if there is one."""
    releases_seeded_noise: bool = True
    """Whether `models/` gets a model whose noise follows from the seed. In a study, nobody asked for one."""
    refit_of: dict[str, str] = field(default_factory=dict)
    """If the run fits another's methods with a further seed, the signature of each there. It releases no model."""

    def fetch_models(self) -> dict[str, Folders | MethodError]:
        """Return for each method the folders of its pretrained models, or why one cannot be had."""
        needs = {name: method.models for name, method in self.methods.items()}
        return gather(needs, self.data.federation.kind, offline=self.offline)

    def samples_for(self, method: PlannedMethod, models: Folders, look: Look) -> list[Sample]:
        """Return what a method is scored on in a look: its samples, or a part of each if the method is slow."""
        samples = self.data.samples(look)
        budget = scaled(self.data.options.slow_test_budget, look.scale / len(samples))
        return [sample.within(budget) for sample in samples] if is_slow(method, models) else samples

    @cached_property
    def widest_sample(self) -> Sample:
        """The users and test examples that the last planned look would score, apart from cross-validation."""
        return self.data.sampler.sample(2 ** (self.data.options.looks - 1))

    def context(self, name: str, use_cache: bool) -> Context:
        """Return the context in which a method works in this process, without checkpoints."""
        seed, metric = self.settings.run.seed, self.results.metric
        return Context(name, seed, self.device, use_cache=use_cache, offline=self.offline, metric=metric)

    def access(self, sample: Sample) -> Access:
        """Return the data as a method gets it, with these users as the scored ones."""
        access = Access(sample.federation, sample.users, self.data.declared_classes)
        access.may_be_scored = np.union1d(sample.users, self.widest_sample.users)
        access.others, access.targets = self.data.others, self.results.targets
        return access


def is_slow(method: PlannedMethod, models: Folders) -> bool:
    """Return whether a method takes long for each test input: it says so, or it has a large model."""
    is_large = any(weight_bytes(folder) > _SLOW_BYTES for folder in models.values())
    return is_large or any(part.needs.slow for part in method.with_parts())


def plan(
    settings: Settings, out: str | Path | None, *, offline: bool, allow_remote: bool, data: TaskData | None = None
) -> Plan:
    """Return the plan of a run, or raise `InputError`. Without `out`, the run folder is named after the settings.

    `data` is the task's data, if that is loaded already.
    """
    run, folder = settings.run, None if out is None else Path(out).expanduser()
    stored = run_folder.stored_results(folder) if folder else None
    if run.engine == "ray":
        ray_session.require_ray()
    cluster = ray_session.cluster_address(run.ray_address) if run.engine == "ray" else None
    device = None if run.device == "auto" else choose_device(run.device)

    # The data.
    # Synthetic data may stand in for missing real data, unless the folder already has results on real data.
    data = data or task_data.load(settings, offline=offline, demo_allowed=not stored or stored.data.demo)
    if settings.fingerprint not in {None, data.federation.fingerprint}:
        notice("The data or its split is not the one that this configuration was first run on.")
    sample, metric = data.sample(), choose_metric(settings, data.federation)
    facts = data.facts([sample])
    asked, least = data.options.users, data.options.min_test_examples
    if "users" in settings.given_data and not settings.fingerprint and asked != "all" and asked > len(sample.users):
        notice(f"Scoring all {len(sample.users):,} users with {least} or more test examples, not {asked:,}.")

    # The methods.
    methods = {}
    for variant in settings.variants:
        try:
            methods[variant.name] = plan_method(settings, variant, data, sample.users, metric, offline)
        except NobodyProtected:
            if variant.name in settings.asked_for:
                raise
            notice(f"{variant.name} is left out: with --partition, differential privacy would protect no real person.")
    with_parts = [part for method in methods.values() for part in method.with_parts()]
    if device is None:  # looking for an accelerator imports PyTorch, which takes seconds
        device = choose_device("auto") if any(one.needs.device or one.needs.models for one in with_parts) else "cpu"

    # The run folder. It keeps the rule of its decision, unless another is given.
    if stored:
        run = run.model_copy(update=stored.model_dump(include=OF_THE_DECISION - run.model_fields_set))
    elif data.has_sites and "population" not in run.model_fields_set:
        run = run.model_copy(update={"population": "fixed"})
    tables = {name: method.table() for name, method in methods.items()}
    values = run.model_dump() | {"metric": metric}, data.options.model_dump(), tables
    config = Config(settings.task_reference, *values, data.federation.fingerprint, list(settings.class_order))
    name, sizes = settings.task.name, data.planned_looks()
    results = Results(
        task=name,
        seed=run.seed,
        metric=metric,
        kind=data.federation.kind,
        classes=data.federation.classes,
        spread=data.federation.targets.spread,
        sweeps=_sweeps(settings, stored),
        data=facts,
        look=Look(planned=len(sizes)),
        versions=_versions(),
        **run.model_dump(include=OF_THE_DECISION),
    )
    affecting = replace(config, run={key: value for key, value in config.run.items() if key not in OF_THE_DECISION})
    folder = folder or Path("runs") / f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{digest(vars(affecting))[:8]}"
    run_folder.check(folder, results)
    for method in with_parts:
        examples = sample.within(data.options.slow_test_budget).examples if method.needs.slow else sample.examples
        # The user's own wrapper may ask its inner method about users' histories too.
        may_send_more = any(is_import_path(one.source) and method in one.parts.values() for one in with_parts)
        _require_consent(method, facts, examples, may_send_more, allow_remote)
    return Plan(settings, data, sample, methods, config, results, sizes, device, folder, offline, run.engine, cluster)


def _sweeps(settings: Settings, stored: Results | None) -> list[Sweep]:
    """Return the run's sweeps, with those that its folder has. More values of one option extend its sweep."""
    variants: dict[tuple[str, str], dict[str, str]] = {}
    for sweep in [*(stored.sweeps if stored else []), *(Sweep(**vars(sweep)) for sweep in settings.sweeps)]:
        variants.setdefault((sweep.method, sweep.option), {}).update(sweep.variants)
    return [Sweep(method=method, option=option, variants=own) for (method, option), own in variants.items()]


def _require_consent(method: PlannedMethod, data: DataFacts, examples: int, may_send_more: bool, allowed: bool) -> None:
    """Refuse to send users' texts to another machine, unless the person who runs the command has allowed it."""
    if not method.needs.remote_hosts:
        return
    hosts = " and ".join(method.needs.remote_hosts)
    texts = f"{examples:,} texts of {data.scored_users:,} users"
    if method.needs.remote_examples == "own":
        texts += " and examples of theirs"
    elif method.needs.remote_examples == "pooled":
        texts += f" and examples drawn from all {data.users:,} users"
    elif may_send_more:
        texts += ", and perhaps examples of theirs,"
    if not allowed:
        raise InputError(f"{method.name} would send {texts} to {hosts}, off this machine. --allow-remote allows it.")
    notice(f"{method.name} sends {texts} to {hosts}.")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ["silobench", *_MODEL_LIBRARIES, "numpy", "pyarrow", "scikit-learn"]:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
