"""A run's settings, from the preset, a TOML file and the command line, each overriding the one before.

`--sweep METHOD.OPTION=A,B,C` replaces a method by one variant for each value of an option.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import catalog
from benchmarks.config import config_file
from benchmarks.config.config_file import Config, RunOptions, Table, method_table, read_config, split
from benchmarks.declarations import Method, Needs, Preset, Task
from benchmarks.kind_defaults import KINDS
from leaf_data.options import READING, DataOptions
from silo_core.errors import InputError, quoted, unknown
from silo_core.options import Options
from silo_core.plugins import imported, is_import_path

NAME = re.compile(r"[A-Za-z0-9][\w-]{0,59}", re.ASCII)
"""What may name a method or a site. Either becomes the name of a folder."""
_DEEPEST_PART = 10
_LOOKS = 4
_TEST_LIMITS = {"max_test_examples", "test_budget", "slow_test_budget"}


@dataclass(frozen=True)
class AskedSweep:
    """The variants of one method that differ in one option."""

    method: str
    option: str
    variants: dict[str, str]
    """The option's value in each variant, by the variant's name."""

    @classmethod
    def parse(cls, text: str) -> "AskedSweep":
        """Return the sweep that a value of --sweep describes."""
        found = re.fullmatch(r"\s*([\w-]+)\.([\w-]+)\s*=(.*)", text, re.ASCII)
        values = list(dict.fromkeys(filter(None, map(str.strip, found[3].split(","))))) if found else []
        if not found or len(values) < 2:
            raise InputError(f"--sweep {quoted(text)} is not METHOD.OPTION=A,B,C, such as few-shot.shots=1,3,5.")
        method, option = found[1], found[2].replace("-", "_")
        # A name may have 60 letters, digits, - and _. Of a path or a hub name, the last part is enough.
        stem, ends = f"{method}-{option}"[:34], [value.rstrip("/").rpartition("/")[2] for value in values]
        names = [f"{stem}-{re.sub(r'[^A-Za-z0-9-]+', '_', end)[:22]}" for end in ends]
        if len({name.lower() for name in names}) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
        return cls(method, option, dict(zip(names, values, strict=True)))


def _with_sweeps(sweeps: Sequence[AskedSweep], names: Sequence[str], tables: dict[str, Table]) -> list[str]:
    """Add each variant's table to `tables`, and return the run's methods with the variants in their method's place."""
    variants: dict[str, list[str]] = {}
    for sweep in sweeps:
        source, options = split(sweep.method, tables.get(sweep.method, {}))
        for name, value in sweep.variants.items():
            # A table under the variant's own name, as `run.toml` has, comes last.
            tables[name] = {**method_table(source, options | {sweep.option: value}), **tables.get(name, {})}
            variants.setdefault(sweep.method, []).append(name)
    return list(dict.fromkeys(one for name in [*names, *variants] for one in variants.get(name, [name])))


@dataclass(frozen=True)
class Variant:
    """A method under its name in this run, with the options that the user gave it."""

    name: str
    method: Method
    given: Mapping[str, Any]
    source: str
    """The method's own name, or its import path."""


@dataclass(frozen=True)
class Settings:
    """Everything that the user asked of a run."""

    task: Task
    task_reference: str
    """How `run.toml` names the task: by its name, its import path, or the full path of the user's files."""
    run: RunOptions
    given_data: Mapping[str, Any]
    variants: list[Variant]
    tables: Mapping[str, Mapping[str, Any]]
    """The options that were given under each name, also for an inner method that is not itself in the run."""
    asked_for: Collection[str]
    """The methods that the user named or set options for. The others come from the preset."""
    sweeps: Sequence[AskedSweep]
    fingerprint: str | None
    """Like `class_order`, it is that of a configuration file which a run wrote. See `Config`."""
    class_order: Sequence[str]

    @property
    def preset(self) -> Preset:
        """The task's preset that the run uses."""
        return self.task.quick if self.run.preset == "quick" else self.task.paper

    def data_options(self, from_files: Mapping[str, Any] | None = None) -> DataOptions:
        """Return the data options. `from_files` are defaults that the files themselves suggest."""
        defaults, given = dict(self.preset.data), {**(from_files or {}), **self.given_data}
        # Whoever says how many test examples are scored replaces the preset's limits, and does not add to them.
        if given.keys() & {"max_test_examples", "test_budget"}:
            defaults = {name: value for name, value in defaults.items() if name not in _TEST_LIMITS}
        # They also expect that many, and no more.
        if self.run.preset == "quick" and not given.keys() & {"users", *_TEST_LIMITS}:
            defaults.setdefault("looks", _LOOKS)
        return DataOptions.parse(defaults | given, "the data")

    def options(self, variant: Variant, from_data: Mapping[str, Any] | None = None, demo: bool = False) -> Options:
        """Return a variant's checked options: the kind's defaults, the preset's, `from_data`, and last the user's."""

        def listed(name: str) -> dict[str, Any]:
            for_demo = self.task.demo_options.get(name, {}) if demo and self.run.preset == "quick" else {}
            return {**KINDS[self.task.kind].options.get(name, {}), **self.preset.options.get(name, {}), **for_demo}

        method = variant.method
        defaults = listed(method.name)
        if method.task_defaults:
            defaults = method.task_defaults(listed, variant.given, self.preset.methods)
        precision = method.options.model_fields.get("precision")
        if self.run.preset == "paper" and precision and precision.default == "auto":
            defaults = defaults | {"precision": "float32"}
        options = method.options.parse({**defaults, **(from_data or {}), **variant.given}, variant.name)
        try:
            method.check(options, self.task.kind)
        except InputError as error:
            raise InputError(f"{variant.name}: {error}") from None
        return options

    def needs(self, variant: Variant, options: Options) -> tuple[Needs, dict[str, Variant]]:
        """Return what a variant needs under these options, and its parts as variants."""
        needs, parts = variant.method.needs(options, self.task.kind), {}
        for name, part in needs.parts.items():
            inner = _variant(part.method, {**self.tables.get(part.method, {}), **_as_given(part.options)}, self.task)
            parts[name] = replace(inner, name=f"{variant.name}: {name}")
        if variant.name.count(":") > _DEEPEST_PART:
            raise InputError(f"{variant.source} is a part of itself. Check the methods that it wraps.")
        return needs, parts

    def with_parts(self, variants: Iterable[Variant]) -> Iterator[tuple[Variant, Options, Needs]]:
        """Yield these variants and their parts, each with its options and needs as they are without the data."""
        for variant in variants:
            needs, parts = self.needs(variant, options := self.options(variant))
            yield variant, options, needs
            yield from self.with_parts(parts.values())

    def models(self, variant: Variant) -> list[str]:
        """Return the pretrained models of a variant and its parts, as far as they are known without the data."""
        return [model for _, _, needs in self.with_parts([variant]) for model in needs.models]

    def metric(self) -> str | None:
        """Return the metric that the user named, in its usual spelling."""
        if self.run.metric is None:
            return None
        name, known = self.run.metric.lower().replace("_", "-").replace(" ", "-"), self.task.kind.metrics
        if name not in known:
            raise unknown(f"metric for a {self.task.kind} task", self.run.metric, known)
        return name


def resolve(
    task: Task | str | Path | None,
    *,
    methods: Sequence[str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    config: str | Path | None = None,
    given: Mapping[str, Any] | None = None,
    offline: bool = False,
) -> Settings:
    """Return the settings of a run, after every check that needs no data. `given` has the run and data options."""
    file = Config() if config is None else read_config(Path(config))
    given, known = _as_given(given or {}), [*RunOptions.model_fields, *DataOptions.model_fields]
    if others := sorted(given.keys() - set(known)):
        raise unknown("setting", others[0], known)
    given_run = file.run | {name: given[name] for name in given if name in RunOptions.model_fields}
    given_data = file.data | {name: given[name] for name in given if name in DataOptions.model_fields}
    run = RunOptions.parse(given_run, "the run")
    if task is None and file.fingerprint and "data" in given and file.task not in catalog.tasks():
        task = given_data.pop("data")  # a run's own files are its task, so --data says where those are now
    if run.ray_address and run.engine != "ray":
        raise InputError("--ray-address needs --engine ray.")
    options = dict(options or {})
    if methods is not None:  # a misspelt method is refused before a user's own files are read
        methods = _names(methods, options)
        for name in set(methods) - catalog.variant_names():
            _method(name, {**file.methods.get(name, {}), **options.get(name, {})})
        if "sweep" not in given:  # the list of methods replaces the file's, with its sweeps
            run = run.model_copy(update={"sweep": None})
    swept, reading = list(map(AskedSweep.parse, run.sweep or ())), DataOptions.parse(given_data, "the data")
    chosen, reference = _task(file.task if task is None else task, reading, offline)
    preset = chosen.quick if run.preset == "quick" else chosen.paper
    names = methods or _names(list(file.methods) or preset.methods, options)
    flags = {name: _as_given(table) for name, table in options.items()}
    tables = config_file.merged({**KINDS[chosen.kind].options, **preset.options}, file.methods, flags)
    names = _with_sweeps(swept, names, tables)
    variants = [_variant(name, tables.get(name, {}), chosen) for name in names]
    asked_for = {*(methods or file.methods), *options, *(name for sweep in swept for name in sweep.variants)}
    of_the_file = file.fingerprint, file.class_order
    settings = Settings(chosen, reference, run, given_data, variants, tables, asked_for, swept, *of_the_file)
    settings.metric()  # refuses an unknown metric
    # This also checks the options of every method and part.
    inner = {part.method for _, _, needs in settings.with_parts(variants) for part in needs.parts.values()}
    if others := sorted(options.keys() - set(names) - inner - {sweep.method for sweep in swept}):
        in_run = ", ".join(names)
        raise InputError(f"Options are set for {quoted(others[0])}, which is not among this run's methods: {in_run}.")
    return settings


def with_each_seed(given: dict[str, Any], seeds: Iterable[int] | str | None) -> list[dict[str, Any]]:
    """Return the run and data options once for each of the seeds, or as they are without any."""
    if seeds is None:
        return [given]
    if given.get("seed") is not None:
        raise InputError("Give --seed or --seeds, not both.")
    listed = seeds.split(",") if isinstance(seeds, str) else list(seeds) if isinstance(seeds, Iterable) else []
    if not listed:
        raise InputError(f"seeds must list the seeds, as in seeds=[0, 1, 2]. It is {quoted(seeds)}.")
    return [given | {"seed": seed} for seed in dict.fromkeys(str(seed).strip() for seed in listed)]


def _names(methods: Sequence[str], options: dict[str, Mapping[str, Any]]) -> list[str]:
    """Return the name in the run of each method in a list or a comma-separated string."""
    names = [name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods)]
    if not any(names):
        raise InputError("The list of methods is empty. `silobench list` shows them.")
    return [_under_own_name(name, options) if is_import_path(name) else name for name in dict.fromkeys(names) if name]


def _under_own_name(path: str, options: dict[str, Mapping[str, Any]]) -> str:
    """Return the name of the method or estimator with this import path, and add the path to `options` under it."""
    if hasattr(imported(path), "fit") and not isinstance(imported(path), Method):
        own, table = re.split("[:.]", path)[-1], {"method": "local-estimator", "estimator": path}
    else:
        own, table = _imported(path, Method, catalog.methods()).name, {"method": path}
    options[own] = {**options.get(own, {}), **table}
    return own


def _imported(path: str, kind: type, built_in: Collection[str]) -> Any:
    """Return a user's own method or task, whose name must differ from the `built_in` ones."""
    if not isinstance(found := imported(path), kind):
        raise InputError(f"{path} is not a silobench.{kind.__name__}.")
    if (name := vars(found)["name"]) in built_in:
        raise InputError(f"{path} is called {name}, as a built-in {kind.__name__.lower()} is. Give it another name.")
    return found


def _method(name: str, given: Mapping[str, Any]) -> Method:
    """Return the method that runs under this name: the one that its option `method` names, if that is given."""
    source, _ = config_file.split(name, given)
    if source not in catalog.methods() and not is_import_path(source):
        raise unknown("method", source, catalog.methods())
    if not (NAME.fullmatch(name) or name == source):
        raise InputError(f"{quoted(name)} cannot name a method. Use up to 60 letters, digits, - and _.")
    return _imported(source, Method, catalog.methods()) if is_import_path(source) else catalog.methods()[source]


def _variant(name: str, given: Mapping[str, Any], task: Task) -> Variant:
    method = _method(name, given)
    if task.kind not in method.kinds:
        fitting = ", ".join(other.name for other in catalog.methods().values() if task.kind in other.kinds)
        raise InputError(f"{method.name} does not suit {task.name} ({task.kind}). Choose from: {fitting}.")
    source, options = config_file.split(name, given)
    return Variant(name, method, options, source)


def _as_given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with paths as text, and without those that are None, which means "not given"."""
    as_text = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
    return {name: value for name, value in as_text.items() if value is not None}


def _task(named: Task | str | Path | None, options: DataOptions, offline: bool) -> tuple[Task, str]:
    """Return the task, and how `run.toml` is to name it. A task's name comes before a path of the same spelling."""
    if isinstance(named, Task):
        return named, str(named.source)
    if not isinstance(named, str | os.PathLike):
        tasks = ", ".join(catalog.tasks())
        raise InputError(f"Name a task, a file or a task's import path, or give --config. Tasks: {tasks}.")
    name, is_file = os.fspath(named), not isinstance(named, str) or os.path.exists(named)  # noqa: PTH110
    task = catalog.tasks().get(named) if isinstance(named, str) else None
    if not (task or is_file) and re.fullmatch(r"[\w-]*", name):
        raise unknown("task", name, catalog.tasks())
    if is_import_path(name) and not is_file and not (task := _imported(name, Task, catalog.tasks())).is_own_data:
        raise InputError(f"The source of {name} must be a function that yields rows, or a pathlib.Path.")
    if (task is None or task.is_own_data) and options.data is not None:
        raise InputError(f"{name} is the data, so --data has no use. Leave one out.")
    if task is None:
        return _task_of_files(name, options, offline)
    refused = {"kind"} if task.takes_columns or task.is_own_data else READING
    if given := sorted(refused & options.model_dump(exclude_none=True).keys()):
        raise InputError(f"--{given[0].replace('_', '-')} is for your own data, as in `run FILE`, not for {name}.")
    return task, name


def _task_of_files(name: str, options: DataOptions, offline: bool) -> tuple[Task, str]:
    """Return a user's own files, or data on the hub, as `_task` does.

    Only their content tells whether they hold texts or images, and that decides which methods and options are valid.
    So they are parsed into the cache here, where the data stage finds them.
    """
    from leaf_data.datasets.sources import existing
    from leaf_data.loading import load_own_corpus
    from leaf_data.readers.own_data import library_data

    title, place = library_data.fetch(name, offline=offline) if name.startswith("hf://") else (None, name)
    path = existing(str(place))
    task = Task(title or path.name, "Your own data", load_own_corpus(path, options).kind, path)
    return task, name if title else str(path)
