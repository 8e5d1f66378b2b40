"""Plan a run: load its data, then prepare its methods. Whatever can be refused is refused before any long work."""

import importlib.metadata
import platform
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.config.config_file import Config
from benchmarks.config.run_options import OF_THE_DECISION
from benchmarks.config.settings import Settings
from benchmarks.data import looks, task_data
from benchmarks.data.task_data import TaskData, choose_metric
from benchmarks.runner import planned_method
from benchmarks.runner.planned_method import NobodyProtected, PlannedMethod, plan_method
from foundation_models.loading import choose_device
from foundation_models.weights import weight_bytes
from leaf_data.access import Access
from leaf_data.federation.sample import Sample, scaled
from reports.store import run_folder
from reports.store.results import DataFacts, Look, Results, Sweep
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.plugins import is_import_path
from silo_core.runtime import ray_session
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest

_LIBRARIES = (
    "silobench torch onnxruntime transformers sentence-transformers flwr timm open-clip-torch numpy "
    "pyarrow scikit-learn"
).split()
_SLOW_BYTES = 150e6
"""A model with larger weight files reads some ten inputs a second on a laptop, and a smaller one over a hundred."""


@dataclass(frozen=True, kw_only=True)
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

    def fetch_models(self) -> dict[str, planned_method.Folders | MethodError]:
        """Return for each method the folders of its pretrained models, or why one cannot be had."""
        needs = {name: method.models for name, method in self.methods.items()}
        return planned_method.gather(needs, self.data.federation.kind, offline=self.offline)

    def samples_for(self, method: PlannedMethod, models: planned_method.Folders, look: Look) -> list[Sample]:
        """Return what a method is scored on in a look: its samples, or a part of each if the method is slow."""
        samples = self.data.samples(look)
        budget = scaled(self.data.options.slow_test_budget, look.scale / len(samples))
        return [sample.within(budget) for sample in samples] if is_slow(method, models) else samples

    def sample_for(self, method: PlannedMethod, models: planned_method.Folders) -> Sample:
        """Return what a method is scored on in the first look."""
        return self.samples_for(method, models, Look())[0]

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


def is_slow(method: PlannedMethod, models: planned_method.Folders) -> bool:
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
    # A method's parts are the inner methods that it runs, as `adapted` runs `zero-shot`.
    with_parts = [part for method in methods.values() for part in method.with_parts()]
    if device is None:  # looking for an accelerator imports PyTorch, which takes seconds
        device = choose_device("auto") if any(one.needs.device or one.needs.models for one in with_parts) else "cpu"

    # The run folder. It keeps the rule of its decision, unless another is given.
    if stored:
        run = run.model_copy(update=stored.model_dump(include=OF_THE_DECISION - run.model_fields_set))
    elif data.has_sites and "population" not in run.model_fields_set:
        run = run.model_copy(update={"population": "fixed"})
    config = Config(
        task=settings.task_reference,
        run=run.model_dump() | {"metric": metric},
        data=data.options.model_dump(),
        methods={name: method.table() for name, method in methods.items()},
        fingerprint=data.federation.fingerprint,
        class_order=list(settings.class_order),
    )
    name, planned_looks = settings.task.name, looks.planned(data)
    results = Results(
        task=name,
        seed=run.seed,
        metric=metric,
        kind=data.federation.kind,
        classes=data.federation.classes,
        spread=data.federation.targets.spread,
        sweeps=_sweeps(settings, stored),
        data=facts,
        look=Look(planned=len(planned_looks)),
        versions=_versions(),
        **run.model_dump(include=OF_THE_DECISION),
    )
    folder = folder or Path("runs") / f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{_settings_digest(config)}"
    run_folder.check(folder, results)
    for method in with_parts:
        examples = sample.within(data.options.slow_test_budget).examples if method.needs.slow else sample.examples
        # The user's own wrapper may ask its inner method about users' histories too.
        may_send_more = any(is_import_path(one.source) and method in one.parts.values() for one in with_parts)
        _require_consent(method, facts, examples, may_send_more, allow_remote)
    return Plan(
        settings=settings,
        data=data,
        sample=sample,
        methods=methods,
        config=config,
        results=results,
        looks=planned_looks,
        device=device,
        folder=folder,
        offline=offline,
        engine=run.engine,
        ray_address=cluster,
    )


def _sweeps(settings: Settings, stored: Results | None) -> list[Sweep]:
    """Return the run's sweeps, with those that its folder has. More values of one option extend its sweep."""
    variants: dict[tuple[str, str], dict[str, str]] = {}
    for sweep in [*(stored.sweeps if stored else []), *(Sweep(**vars(sweep)) for sweep in settings.sweeps)]:
        variants.setdefault((sweep.method, sweep.option), {}).update(sweep.variants)
    return [Sweep(method=method, option=option, variants=own) for (method, option), own in variants.items()]


def _settings_digest(config: Config) -> str:
    """Return a short hash of the settings that change a result, for the name of a run folder."""
    run = {name: value for name, value in config.run.items() if name not in OF_THE_DECISION}
    return digest(vars(replace(config, run=run)))[:8]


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
        raise InputError(
            f"{method.name} would send {texts} to {hosts}, off this machine. Give --allow-remote to do so."
        )
    notice(f"{method.name} sends {texts} to {hosts}.")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
