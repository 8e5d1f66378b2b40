"""A run's settings, from the preset, a TOML file and the command line, each overriding the one before."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import catalog
from benchmarks.config_file import Config, read_config
from benchmarks.declarations import Method, Preset, Task
from benchmarks.run_options import RunOptions
from leaf_data.options import DataOptions
from silo_core.errors import InputError, quoted, unknown
from silo_core.options import Options

_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,59}", re.ASCII)


@dataclass(frozen=True)
class Variant:
    """A method under a name, with the options that the user gave it."""

    name: str
    method: Method
    given: Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    task: Task
    run: RunOptions
    given_data: Mapping[str, Any]
    variants: list[Variant]
    fingerprint: str | None
    """Of the data that the configuration was first run on."""

    @property
    def preset(self) -> Preset:
        return self.task.quick if self.run.preset == "quick" else self.task.paper

    def data_options(self, files_bring_split: bool = False) -> DataOptions:
        defaults = {**self.preset.data, **({"test_fraction": None} if files_bring_split else {})}
        return DataOptions.parse({**defaults, **self.given_data}, "the data")

    def options(self, variant: Variant, demo: bool = False) -> Options:
        name = variant.method.name
        for_demo = self.task.demo_options.get(name, {}) if demo and self.run.preset == "quick" else {}
        return variant.method.options.parse(
            {**self.preset.options.get(name, {}), **for_demo, **variant.given}, variant.name
        )


def resolve(
    task: str | Path | None,
    *,
    methods: Sequence[str] | None,
    options: Mapping[str, Mapping[str, Any]],
    config: str | Path | None,
    given: Mapping[str, Any],
) -> Settings:
    """Check all that can be checked without the data."""
    file = Config() if config is None else read_config(Path(config))
    given = _plain(given)
    for name in given.keys() - RunOptions.model_fields.keys() - DataOptions.model_fields.keys():
        raise unknown("setting", name, [*RunOptions.model_fields, *DataOptions.model_fields])
    chosen = _task(file.task if task is None else os.fspath(task))
    run = RunOptions.parse(file.run | _among(given, RunOptions), "the run")
    preset = chosen.quick if run.preset == "quick" else chosen.paper
    names = _names(methods if methods is not None else list(file.methods) or preset.methods)
    for name in options.keys() - set(names):
        raise InputError(f"Options are set for {quoted(name)}, which is not among this run's: {', '.join(names)}.")
    variants = [
        _variant(name, {**file.methods.get(name, {}), **_plain(options.get(name, {}))}, chosen) for name in names
    ]
    settings = Settings(chosen, run, file.data | _among(given, DataOptions), variants, file.fingerprint)
    settings.data_options()
    for variant in variants:
        settings.options(variant)
    return settings


def _task(name: str | None) -> Task:
    if name is None:
        raise InputError(f"Name a task, or give --config a file that does. Tasks: {', '.join(catalog.tasks())}.")
    if name not in catalog.tasks():
        raise unknown("task", name, catalog.tasks())
    return catalog.tasks()[name]


def _names(methods: Sequence[str]) -> list[str]:
    names = [name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods)]
    if not any(names):
        raise InputError("The list of methods is empty. `python -m benchmarks list` shows them.")
    return list(dict.fromkeys(filter(None, names)))


def _variant(name: str, given: dict[str, Any], task: Task) -> Variant:
    kind = str(given.pop("method", name))
    if kind not in catalog.methods():
        raise unknown("method", kind, catalog.methods())
    if not _NAME.fullmatch(name):
        raise InputError(f"{quoted(name)} cannot name a method. Use up to 60 letters, digits, - and _.")
    method = catalog.methods()[kind]
    if task.kind not in method.kinds:
        fitting = ", ".join(other.name for other in catalog.methods().values() if task.kind in other.kinds)
        raise InputError(f"{kind} does not suit {task.name}, a {task.kind} task. Choose from: {fitting}.")
    return Variant(name, method, given)


def _among(values: Mapping[str, Any], group: type[Options]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in group.model_fields}


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """None means not given."""
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in values.items()
        if value is not None
    }
