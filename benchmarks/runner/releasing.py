"""Decide where a fitted method is saved: under `models/`, which may be given to others, or only for the run itself.

A model under differential privacy (DP) names only public classes: those that the user declared, and those that passed a
noisy count of users. If the data has others, the model that was scored is not released. The method is fitted again as
if the data lacked them, so that neither its weights nor its settings show that they were there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data.metric_choice import choose_metric
from benchmarks.runner import saving
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Plan
from benchmarks.runner.planned_method import plan_method
from leaf_data.access import Access
from leaf_data.federation.fewer_classes import with_classes
from leaf_data.federation.given import Orders, orders_in
from reports.store.run import MODELS, UNRELEASED
from silo_core.context import Context


@dataclass
class Release:
    """What is saved of a method, and what its result says about that."""

    savers: dict[str, Callable[[Path], None]] = field(default_factory=dict)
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

    def of(self, fitted: Fitted) -> Release:
        """Return what to save of a method that has been scored."""
        classes, ledger = self.plan.data.federation.classes, fitted.ledger
        if not saving.can_be_saved(fitted):
            return Release()
        save = self._saver(fitted, classes, self._orders(fitted))
        has_sums = any(one.sums for one in saving.used(fitted))
        if has_sums or (ledger.has_seeded_noise and not self.plan.releases_seeded_noise):
            return Release({UNRELEASED: save})
        public = [name for name in classes if ledger.public_classes is None or name in ledger.public_classes]
        if public == classes:
            return Release({MODELS: save})
        share = f"{len(public)} of the {len(classes)} classes"
        reason = "too few users have the others to name them under DP (--classes declares classes as public)"
        if (again := self._refit(fitted, public)) is None:
            return Release({UNRELEASED: save}, [f"no model is saved: it would have {share}, as {reason}"])
        savers = {UNRELEASED: save, MODELS: self._saver(again, public, {})}
        return Release(savers, [f"its saved model has {share}: {reason}"], {"saved_classes": public})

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
        variant = next(variant for variant in settings.variants if variant.name == scored.method.name)
        metric, earlier = choose_metric(settings, federation), self._refitted.setdefault(tuple(classes), {})
        method = plan_method(settings, variant, data, anyone, metric, plan.offline)
        fitted = earlier.setdefault(method.key, Fitted(method, scored.folders, earlier))
        access, name = Access(federation, anyone, data.declared_classes), f"{method.name}: again, to save"
        context = Context(name, settings.run.seed, plan.device, use_cache=self.use_cache, metric=metric)
        fitted.fit(access, context)
        fitted.predict(access, context)
        return fitted

    def _orders(self, fitted: Fitted) -> Orders:
        """Return what the saved method needs to read the scored users' histories as the run did."""
        if not saving.uses_history(fitted) or fitted.method.method.constant_answer:
            return {}
        caps = [getattr(one.method.options, "max_examples", "all") for one in saving.used(fitted)]
        most = min((cap for cap in caps if isinstance(cap, int)), default=None)
        return orders_in(self.plan.sample.federation, self.plan.sample.users, most or "all")

    def _saver(self, fitted: Fitted, classes: list[str], orders: Orders) -> Callable[[Path], None]:
        data, seed = self.plan.data, self.plan.settings.run.seed
        task = {"kind": data.federation.kind, "classes": classes, "seed": seed, "columns": data.columns}
        return partial(saving.save, fitted, task=task | {"synthetic": data.demo}, orders=orders)
