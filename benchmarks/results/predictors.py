"""Load a saved method as a function from users' data to predictions. `runner/saving.py` writes what this reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import catalog
from benchmarks.declarations import Assignment, Method
from benchmarks.runner import pretrained
from benchmarks.runner.saving import PARTS, SavedMethod
from foundation_models.hub import revision
from leaf_data.access import Access
from leaf_data.targets import Targets
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.outcome import Outcome
from silo_core.plugins import imported, is_import_path
from silo_core.runtime.progress import notice

Predict = Callable[[Access, Context], Outcome]


@dataclass(frozen=True)
class Loaded:
    """A saved method that is ready to predict."""

    targets: Targets
    predict: Predict
    columns: dict[str, str]
    """The columns that the run's table was read from, by their role."""
    uses_history: bool
    """Whether a user's labelled examples may change its predictions."""


@dataclass(frozen=True)
class Loader:
    """Loads saved methods. Its fields are the keywords of `Model`."""

    offline: bool
    trust_code: bool
    use_cache: bool

    def load(self, folder: Path) -> Loaded:
        """Return the method that is saved in `folder`. Raise `InputError` if it cannot be loaded."""
        stored = SavedMethod.read(folder)
        if stored and stored.synthetic and folder.parent.name != PARTS:
            notice(f"{folder} is from a demonstration on synthetic data. It says nothing about real inputs.")
        if stored and stored.seeded_noise and stored.trained:
            notice(f"{folder} is not differentially private: its noise follows from a stored seed.")
        if stored is None or stored.trained:
            return self._trained(folder, stored)
        return Loaded(
            Targets(stored.kind, stored.classes), self._local(folder, stored), stored.columns, _uses_history(stored)
        )

    def _trained(self, folder: Path, stored: SavedMethod | None) -> Loaded:
        from baselines_fl.client.fine_tuning import FineTuning, TunedModel
        from baselines_fl.models import saved

        spec, learner = saved.read(folder, offline=self.offline, trust_code=self.trust_code, use_cache=self.use_cache)
        fine_tuning = FineTuning.read(folder)
        self._require_trust(folder, [fine_tuning.client or ""] if fine_tuning else [])
        model, details = TunedModel(learner, fine_tuning), {"label_prior": stored and stored.label_prior}

        def predict(access: Access, context: Context) -> Outcome:
            return Outcome(*model.predict(access), details=details)

        return Loaded(Targets(spec.kind, spec.classes), predict, stored.columns if stored else {}, bool(fine_tuning))

    def _local(self, folder: Path, stored: SavedMethod) -> Predict:
        self._require_trust(folder, [stored.method])
        method = imported(stored.method) if is_import_path(stored.method) else catalog.methods().get(stored.method)
        if not isinstance(method, Method) or stored.template is None:
            raise InputError(f"{folder} is of the method {stored.method}, which this Silobench lacks. Upgrade it.")
        options, template = method.options.parse(stored.options, str(folder)), stored.template
        needs = method.needs(options, stored.kind)
        self._require_trust(folder, list(needs.code))
        if needs.remote_hosts:
            raise InputError(
                f"{folder} would send users' texts to {needs.remote_hosts[0]}. No run saves such a method."
            )
        names = list(needs.models)
        models = pretrained.gather({stored.method: names}, stored.kind, offline=self.offline)[stored.method]
        if isinstance(models, MethodError):
            raise InputError(f"{folder} builds on a public model, and {models}.") from models
        for name in models.keys() & stored.revisions.keys():
            if revision(models[name]) != stored.revisions[name]:
                notice(f"{name} is not the version that the run used, so predictions may differ from the run's.")
        parts = {name: self.load(folder / PARTS / name).predict for name in needs.parts if name in stored.parts}

        def predict(access: Access, context: Context) -> Outcome:
            return method.run(Assignment(access, template, options, models, replace(context, seed=stored.seed), parts))

        return predict

    def _require_trust(self, folder: Path, paths: list[str]) -> None:
        for path in filter(is_import_path, paths):
            if not self.trust_code:
                raise InputError(
                    f"Loading {folder} would import and run {path}. Allow that with trust_code=True or --trust-code."
                )


def _uses_history(stored: SavedMethod) -> bool:
    """Return False if the options show that no training examples are read: no shots, and no limit on examples."""
    return not stored.options or bool(stored.options.get("shots")) or "max_examples" in stored.options
