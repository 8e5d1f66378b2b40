"""A study's settings, and what they may not ask of a site. The site checks that, since the coordinator wrote them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines_fl.config.federated_options import MEAN_STRATEGIES
from benchmarks.config.run_options import NOT_OF_A_STUDY, RunOptions
from benchmarks.config.settings import Settings, resolve
from benchmarks.declarations import Task
from benchmarks.kind_defaults import KINDS
from benchmarks.sites.study import Study
from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from prompts import custom
from prompts.template import Template, shipped
from silo_core.errors import InputError, quoted
from silo_core.plugins import is_import_path
from silo_core.privacy import Privacy

_NOT_BY_DEFAULT = {"majority", "fedavg-frozen", "fed-trees", "fed-trees-personal"}
_REFUSED = {
    "real sites always use secure aggregation": "secure secure_range secure_corrupt secure_bits",
    "it is only for simulations": "attack attackers attack_scale dropouts top_k bits train_users simulated_users",
    "it would send a site's texts to a server": "base_url",
    "it names a file": "without template guard_model",
    "an inner method's options are set under its own name": "method_options",
}


def settings_of(study: Study, kind: Kind, file: Path, own: Mapping[str, Any]) -> Settings:
    """Return the settings for a site's `file`, which is of this kind. `own` are the options that the site sets."""
    _refuse_options({"methods": study.methods or [], "options": study.options})
    if refused := sorted(study.settings.keys() & NOT_OF_A_STUDY):
        raise InputError(f"A study of real sites does not take --{refused[0].replace('_', '-')}.")
    if kind.inputs == "image" or not (kind.has_classes or kind.target == "number"):
        raise InputError(f"Real sites predict classes, ratings or numbers from texts and tables, not a {kind} task.")
    template = custom.for_labels(shipped(KINDS[kind].template), study.classes).model_dump() if study.classes else ""
    task = Task(study.name, "A study of real sites", kind, file, template)
    usual = [name for name in KINDS[kind].methods if name not in _NOT_BY_DEFAULT]
    methods = study.methods or [*usual, *(name for name, options in study.options.items() if "method" in options)]
    settings = resolve(task, methods=methods, options=study.options, given=study.settings | dict(own))
    if settings.metric() == "quadratic-kappa":
        raise InputError("quadratic-kappa is no sum over sites. Use --metric mae.")
    for variant, options, needs in settings.with_parts(settings.variants):
        if needs.privacy == Privacy.POOLED or variant.source == "majority" or getattr(options, "demos", "") == "pooled":
            raise InputError(f"{variant.name} needs all data in one place, so real sites cannot run it.")
        if needs.privacy == Privacy.FEDERATED and getattr(options, "trees", False):
            raise InputError(f"{variant.name}: real sites cannot boost trees together. Use fed-linear.")
        if getattr(options, "strategy", "fedavg") not in MEAN_STRATEGIES and needs.engine:
            raise InputError(f"{variant.name}: its strategy needs single updates, and real sites share only sums.")
    return settings


def check(study: Study, wording: Path | None) -> None:
    """Raise `InputError` unless the study suits texts or tables. Which the sites have is not known yet."""
    reading, errors = data_options(study, {}), []
    kinds = [kind for kind in Kind if kind.target == (reading.kind or "class") and kind.inputs != "image"]
    for kind in sorted(kinds, key=lambda kind: (kind.inputs == "table") != bool(reading.feature_columns)):
        try:
            task = settings_of(study, kind, Path(), {}).task
            if wording:
                custom.overlaid(Template.parse(dict(task.template), "the study"), wording)  # type: ignore[arg-type]
            return
        except InputError as error:
            errors.append(error)
    raise min(errors, key=lambda error: "does not suit" in str(error) or "is not among" in str(error))


def data_options(study: Study, own: Mapping[str, Any]) -> DataOptions:
    """Return the options with which a site reads its file."""
    given = {name: value for name, value in (study.settings | dict(own)).items() if name not in RunOptions.model_fields}
    return DataOptions.parse(given, "the data")


def _refuse_options(value: Any) -> None:
    """Refuse the options in `_REFUSED` and any import path, at any depth, before anything is imported."""
    if isinstance(value, dict):
        for reason, names in _REFUSED.items():
            if found := sorted({name.replace("-", "_") for name in value} & set(names.split())):
                raise InputError(f"A study does not take the option {found[0]}, since {reason}.")
    if isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:  # a key names a method
            _refuse_options(part)
    elif isinstance(value, str) and any(is_import_path(part.strip()) for part in value.split(",")):
        raise InputError(f"{quoted(value)} is an import path. A site runs only Silobench's own code.")
