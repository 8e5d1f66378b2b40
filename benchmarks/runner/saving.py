"""Save a `Fitted` method as a folder, and load it again. No user's examples are saved.

A trained model saves its weights. A local method has none to save: its settings are enough to run it on a user's data.

The folder is under `models/` if it may be given to others, and otherwise under `unreleased/`. A model under
differential privacy (DP) may name only public classes: those that the user declared, and those that passed a noisy
count of users. If the data has others, the model that was scored is not released. The method is fitted again as if the
data lacked them, so that neither its weights nor its settings show that they were there.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from benchmarks import catalog
from benchmarks.data.task_data import choose_metric
from benchmarks.declarations import Method, Needs
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Plan, PlannedMethod, gather, plan_method
from foundation_models.hub import revision
from leaf_data.access import Access
from leaf_data.federation.building import Orders, orders_in, with_classes
from leaf_data.kinds import Kind
from leaf_data.readers.features import Features
from prompts.template import Template
from reports.store.run import MODELS, UNRELEASED
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.plugins import imported, is_import_path, require_trust
from silo_core.privacy import Privacy
from silo_core.runtime.progress import notice
from silo_core.storage import migrations
from silo_core.storage.files import COPY_AGAIN, FORMAT, PERSONAL, read_stored, write_text
from table_models.options import TableOptions

FILE, _PARTS, _SUMS, _ORDERS = "method.json", "parts", "sums.safetensors", "histories.json"


class SavedMethod(BaseModel):
    """The content of `method.json`."""

    format: int = FORMAT
    method: str
    """The method's own name, or its import path."""
    trained: bool
    """Whether the folder has a trained model. If not, the method is run on the user's data."""
    kind: Kind
    classes: list[str]
    seed: int
    columns: dict[str, str] = {}
    """The columns that the run's table was read from, by their role."""
    features: Features | None = None
    options: dict[str, Any] = {}
    template: Template | None = None
    revisions: dict[str, str] = {}
    """The version of each pretrained model that the run used."""
    parts: list[str] = []
    """The inner methods, each of which is saved in a folder under `parts/`."""
    label_prior: list[float] | None = None
    """For a trained inner method, the classes' shares that its scores assume."""
    synthetic: bool = False
    """Whether the run was on synthetic demo data."""
    epsilon: float | None = None
    """With `delta`, the differential privacy that it has. None if it has none, as with seeded noise."""
    delta: float | None = None
    seeded_noise: bool = False
    """Whether its noise follows from `seed`, so that anyone can subtract it."""

    @classmethod
    def read(cls, folder: Path) -> "SavedMethod":
        """Return what the folder says of its method."""
        file = next((folder / name for name in (FILE, "model.json") if (folder / name).exists()), None)
        if file is None:
            raise InputError(f"{folder} holds no whole saved model. Name a folder in a run's models/.")
        return read_stored(file, cls, COPY_AGAIN, migrations.saved_method)


def used(fitted: Fitted) -> list[Fitted]:
    """Return a method, and every inner method that it has run."""
    return [fitted, *(inner for part in fitted.parts.values() if part.is_final for inner in used(part))]


def uses_history(fitted: Fitted) -> bool:
    """Return whether a user's labelled examples may change its predictions."""
    parts = [(one.model, one.planned.needs) for one in used(fitted)]
    return any(model.personal or needs.saved_options if model else needs.history for model, needs in parts)


def _save(fitted: Fitted, folder: Path, task: dict[str, Any], with_personal: bool, is_part: bool) -> None:
    """Write a method into `folder`. `task` has the fields of `SavedMethod` that are about the data."""
    method, ledger = fitted.planned, fitted.ledger
    stored = SavedMethod(method=method.source, trained=bool(fitted.model), seeded_noise=ledger.has_seeded_noise, **task)
    if ledger.spent and not ledger.has_seeded_noise:
        stored.epsilon, stored.delta = ledger.spent
    if fitted.model:
        fitted.model.save(folder, with_personal)
        stored.options = method.options.model_dump(mode="json", include=set(method.needs.saved_options))
        stored.label_prior = fitted.model.label_prior if is_part else None
    else:
        stored.template, stored.options = method.template, method.options.model_dump(mode="json")
        stored.revisions = {name: revision(fitted.folders[name]) for name in method.needs.models}
    if fitted.sums:
        from baselines_fl.models.saved import write_tensors

        write_tensors({str(number): total for number, total in enumerate(fitted.sums)}, folder / _SUMS)
    stored.parts = [name for name, part in fitted.parts.items() if part.is_final]
    for name in stored.parts:
        _save(fitted.parts[name], folder / _PARTS / name, task, with_personal, is_part=True)
    write_text(folder / FILE, stored.model_dump_json(indent=1) + "\n")


def restore(fitted: Fitted, folder: Path, context: Context, *, offline: bool, trust_code: bool) -> None:
    """Give a method what it had learnt when it was saved in `folder`. It can then learn nothing more."""
    if fitted.is_final:  # an inner method that was restored for another
        return
    fitted.is_final = True
    if fitted.planned.method.fit and folder.exists():
        from baselines_fl import trained_model, trained_table_model

        is_of_table = issubclass(fitted.planned.method.options, TableOptions)
        kind = trained_table_model.TrainedTableModel if is_of_table else trained_model.TrainedModel
        fitted.model = kind.load(folder, context, offline=offline, trust_code=trust_code)
        fitted.model.label_prior = SavedMethod.read(folder).label_prior
    if (folder / _SUMS).exists():
        from baselines_fl.models.saved import read_tensors

        sums = read_tensors(folder / _SUMS)
        fitted.sums = [sums[name] for name in sorted(sums, key=int)]
    for name, part in fitted.parts.items():
        restore(part, folder / _PARTS / name, context, offline=offline, trust_code=trust_code)


def changed_models(fitted: Fitted, folder: Path) -> Iterator[str]:
    """Yield the frozen models that are not those with which the method was saved. A trained model checks its own."""
    revisions = SavedMethod.read(folder).revisions if (folder / FILE).exists() else {}
    for name in revisions.keys() & fitted.folders.keys():
        if revision(fitted.folders[name]) != revisions[name]:
            yield name
    for name, part in fitted.parts.items():
        yield from changed_models(part, folder / _PARTS / name)


def load(folder: Path, context: Context, *, offline: bool, trust_code: bool) -> tuple[Fitted, SavedMethod, Orders]:
    """Return the method that is saved in `folder`, its `method.json`, and how its run ordered users' histories."""
    stored, folders = SavedMethod.read(folder), dict[str, Path]()
    fitted = Fitted(_planned(folder, stored, folders, offline, trust_code), folders)
    restore(fitted, folder, context, offline=offline, trust_code=trust_code)
    for name in changed_models(fitted, folder):
        notice(f"{name} is not the version that the run used, so predictions may differ from the run's.")
    file = folder / PERSONAL / _ORDERS
    return fitted, stored, read_stored(file, _StoredOrders, COPY_AGAIN).orders if file.exists() else {}


class _StoredOrders(BaseModel):
    orders: dict[str, list[tuple[int, int]]]


def _planned(
    folder: Path, stored: SavedMethod, folders: dict[str, Path], offline: bool, trust_code: bool
) -> PlannedMethod:
    """Return the method that `stored` describes, and add the pretrained models that it needs to `folders`."""
    require_trust([stored.method], trust_code, f"Loading {folder}")
    method = imported(stored.method) if is_import_path(stored.method) else catalog.methods().get(stored.method)
    if not isinstance(method, Method) or stored.trained != bool(method.fit):
        raise InputError(f"{folder} is of the method {stored.method}, which this Silobench lacks. Upgrade it.")
    options = method.options.parse(stored.options, name := str(folder))
    if stored.trained:  # `model.json` has all else that it needs
        needs = Needs(saved_options=list(stored.options))
        return PlannedMethod(name, stored.method, method, options, needs, Template(), {"folder": name}, {})
    needs = method.needs(options, stored.kind)
    require_trust(needs.code, trust_code, f"Loading {folder}")
    if needs.remote_hosts:
        raise InputError(f"{folder} would send users' texts to {needs.remote_hosts[0]}. No run saves such a method.")
    models = gather({stored.method: list(needs.models)}, stored.kind, offline=offline)[stored.method]
    if isinstance(models, MethodError):
        raise InputError(f"{folder} builds on a public model, and {models}.") from models
    folders |= models
    inner = {name: folder / _PARTS / name for name in needs.parts if name in stored.parts}
    parts = {name: _planned(own, SavedMethod.read(own), folders, offline, trust_code) for name, own in inner.items()}
    return PlannedMethod(name, stored.method, method, options, needs, stored.template or Template(), {}, parts)


@dataclass
class SavePlan:
    """What is saved of a method, and what its result says about that."""

    savers: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)
    """The functions that write a method's folder, by the run's sub-folder that it goes into."""
    remarks: list[str] = field(default_factory=list)
    details: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Releasing:
    """Prepares the methods of one run for saving."""

    plan: Plan
    use_cache: bool
    _refitted: dict[tuple[str, ...], dict[str, Fitted]] = field(default_factory=dict)
    """By their classes and their key. A wrapper reuses them, so that no budget is spent twice."""
    _orders_by_cap: dict[int | None, Orders] = field(default_factory=dict)
    """Finding them reads every scored user's history, so methods with the same `max_examples` share them."""

    def save_plan(self, fitted: Fitted) -> SavePlan:
        """Return what to save of a method that has been scored. With classes that are not public, fit it again."""
        classes, ledger = self.plan.data.federation.classes, fitted.ledger
        has_sums = any(one.sums for one in used(fitted))
        # A saved method must predict without other users' data, and without another machine.
        stands_alone = all(one.model or one.sums or one.ledger.is_itself_local for one in used(fitted))
        if not stands_alone or (has_sums and ledger.level in {Privacy.POOLED, Privacy.REMOTE}):
            return SavePlan()
        save = partial(self._write, fitted, classes, self._orders(fitted))
        # What a user's own method sums may be anything, so nothing says that it is safe to give to others.
        if has_sums or self.plan.refit_of or (ledger.has_seeded_noise and not self.plan.releases_seeded_noise):
            return SavePlan({UNRELEASED: save})
        public = [name for name in classes if ledger.public_classes is None or name in ledger.public_classes]
        if public == classes:
            return SavePlan({MODELS: save})
        share = f"{len(public)} of the {len(classes)} classes"
        reason = "too few users have the others to name them under DP (--classes declares classes as public)"
        if (again := self._refit(fitted, public)) is None:
            remark = f"no model is saved: it would have {share}, as {reason}"
            return SavePlan({UNRELEASED: save}, [remark], {"saved_classes": []})
        savers = {UNRELEASED: save, MODELS: partial(self._write, again, public, {})}
        return SavePlan(savers, [f"its saved model has {share}: {reason}"], {"saved_classes": public})

    def _refit(self, scored: Fitted, classes: list[str]) -> Fitted | None:
        """Return the method fitted on these classes alone, or None if they are too few."""
        plan, settings = self.plan, self.plan.settings
        if len(classes) < (1 if plan.data.federation.kind.target == "multi-label" else 2):
            return None
        federation = with_classes(plan.data.federation, classes)
        anyone = np.flatnonzero(federation.test_sizes)[:1]  # a wrapper fits its inner methods when it predicts
        if not (len(anyone) and len(federation.population)):
            return None
        data = replace(plan.data, federation=federation, template=plan.data.template.subset(classes))
        variant = next(variant for variant in settings.variants if variant.name == scored.planned.name)
        metric, earlier = choose_metric(settings, federation), self._refitted.setdefault(tuple(classes), {})
        method = plan_method(settings, variant, data, anyone, metric, plan.offline)
        fitted = earlier.setdefault(method.key, Fitted(method, scored.folders, earlier))
        access, name = Access(federation, anyone, data.declared_classes), f"{method.name}: again, to save"
        context = replace(plan.context(name, self.use_cache), metric=metric)
        fitted.fit(access, context)
        fitted.predict(access, context)
        return fitted

    def _orders(self, fitted: Fitted) -> Orders:
        """Return what the saved method needs to read the scored users' histories as the run did."""
        data = self.plan.data
        is_sorted = data.features and not hasattr(fitted.planned.options, "max_examples")
        if not uses_history(fitted) or fitted.planned.method.constant_answer or is_sorted:
            return {}
        caps = [getattr(one.planned.options, "max_examples", "all") for one in used(fitted)]
        most = min((cap for cap in caps if isinstance(cap, int)), default=None)
        if most not in self._orders_by_cap:
            self._orders_by_cap[most] = orders_in(data.federation, self.plan.widest_sample.users, most or "all")
        return self._orders_by_cap[most]

    def _write(self, fitted: Fitted, classes: list[str], orders: Orders, folder: Path) -> None:
        """Save a method. With secret noise nothing of single users is written, since that would tell who took part."""
        data, seed = self.plan.data, self.plan.settings.run.seed
        task = {"kind": data.federation.kind, "classes": classes, "seed": seed, "columns": data.columns}
        with_personal = fitted.ledger.has_seeded_noise or not fitted.ledger.releases
        _save(fitted, folder, task | {"synthetic": data.demo, "features": data.features}, with_personal, is_part=False)
        if with_personal and orders:
            write_text(folder / PERSONAL / _ORDERS, json.dumps({"orders": orders}))
