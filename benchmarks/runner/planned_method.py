"""A method as it will run: with its final options, its needs, its template, its inner methods and its models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.config.config_file import method_table
from benchmarks.config.settings import Settings, Variant
from benchmarks.data import own_texts
from benchmarks.data.task_data import TaskData
from benchmarks.declarations import DataSummary, Method, Needs
from foundation_models.encoders.options import obtain_for
from leaf_data.grouping import Indices
from leaf_data.kinds import Kind
from prompts.template import Template
from silo_core.errors import InputError, MethodError
from silo_core.options import Options
from silo_core.plugins import is_import_path, source_digest
from silo_core.privacy import Privacy
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest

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
    language: str | None = None
    """The language of a user's own texts, unless it is English."""

    def with_parts(self) -> Iterator["PlannedMethod"]:
        """Yield this method, and then every method inside it."""
        yield self
        for part in self.parts.values():
            yield from part.with_parts()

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
    method, is_quick_on_own_data = variant.method, settings.task.is_own_data and settings.run.preset == "quick"
    summary = DataSummary(
        data.federation, variant.given, metric, is_quick_on_own_data, offline, data.has_sites, data.others.count > 1
    )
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
    planned_parts = {name: plan_method(settings, part, data, scored, metric, offline) for name, part in parts.items()}
    stored = {part.stored_as: planned_parts[name].table() for name, part in needs.parts.items() if part.stored_as}
    options = options.model_copy(update=stored)
    return PlannedMethod(
        variant.name, variant.source, method, options, needs, template, versions, planned_parts, language
    )


def _with_full_paths(options: Options, needs: Needs) -> Options:
    """Return the options with absolute paths, so that `run.toml` works from any folder.

    An option is a path if `needs` says so, or if its type is `Path`.
    """
    changes: dict[str, object] = {}
    for name, value in options:
        if isinstance(value, Path) or (name in needs.paths and isinstance(value, str)):
            path = Path(value).expanduser()
            if path.exists():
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
