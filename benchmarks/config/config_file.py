"""The options that apply to a whole run, and settings as TOML: the file that --config names, and `run.toml`.

A method's table has the options under one name, in a file or from `--set`. Its key `method` says what runs under that
name, so `five.method=few-shot` runs `few-shot` as `five`. That is a variant.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import Field, field_validator

from benchmarks import catalog
from leaf_data.options import DEMO
from silo_core.errors import InputError, unknown
from silo_core.options import Options, is_on
from silo_core.plugins import is_import_path
from silo_core.storage import migrations
from silo_core.storage.files import read_toml, write_text

OF_THE_DECISION = {"margin", "population", "repeats", "refits"}
"""The options that change no method's result. A run folder keeps them until others are given."""

NOT_OF_A_STUDY = {"data", "partition", "holdout_users", "merge_classes", "attributes", "classes"}
NOT_OF_A_STUDY |= {"engine", "ray_address", "keep_prompts", "sweep", "device"}
"""The run and data options that a study of real sites does not take."""
_ROLES = "user text label context time split group id".split()
OF_A_SITE = {"device", "encoding", *(f"{role}_column" for role in _ROLES)}
"""The options that each real site may set for itself."""


class RunOptions(Options):
    """The options that apply to a whole run, as opposed to its data or one of its methods."""

    preset: Literal["quick", "paper"] = Field(
        "quick", description="Which defaults to use: quick is sized for a laptop, and paper follows Arora and Ré."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Random seed of the methods. The data's split has its own seed.")
    metric: str | None = Field(
        None,
        description="How predictions are scored. For classes: accuracy, balanced-accuracy or macro-f1. "
        "For ratings: mae or quadratic-kappa. For several labels: micro-f1 or macro-f1. "
        "For numbers: mae or mse. For text answers: f1, exact-match, phone-match or price-match. Default: the "
        "task's own.",
    )
    engine: Literal["local", "ray"] = Field(
        "local", description="Where federated methods run: local is this process, and ray is Flower's simulation."
    )
    ray_address: str | None = Field(
        None, min_length=1, description="HOST:PORT of a Ray cluster to join, with --engine ray. Default: $RAY_ADDRESS."
    )
    device: str = Field("auto", min_length=1, description="Where models run: auto, cpu, cuda, cuda:N or mps.")
    keep_prompts: bool = Field(False, description="Store each prompt in predictions.parquet. It holds users' texts.")
    margin: float = Field(
        2.0,
        description="Points that federating must gain to be chosen. For mae, a point is 1% of the scale of ratings, "
        "or of the interquartile range of numbers.",
        ge=0,
        le=100,
    )
    population: Literal["sampled", "fixed"] = Field(
        "sampled",
        description="sampled: the data's users stand for others. fixed: they are all that there will be, so "
        "intervals resample examples within users. Default for a few large users, such as hospitals: fixed.",
    )
    repeats: Literal["suspect", "legitimate"] = Field(
        "suspect",
        description="suspect: if many test inputs are training inputs too, only the others decide. legitimate: "
        "inputs will repeat so in real use, and all decide.",
    )
    refits: int = Field(
        2,
        ge=0,
        le=20,
        description="With how many further seeds a finalist is fitted, if the randomness of its training leaves the "
        "verdict open.",
    )
    sweep: list[str] | None = Field(
        None,
        description="METHOD.OPTION=A,B,C runs the method once with each value, and plots its score against the "
        "option. Repeatable.",
    )

    @field_validator("sweep", mode="before")
    @classmethod
    def _as_texts(cls, value: object) -> object:
        """Also take one text, or a dictionary such as `{"few-shot.shots": [1, 3]}`."""
        if isinstance(value, Mapping):
            lists = {name: [values] if isinstance(values, str) else values for name, values in value.items()}
            if all(isinstance(values, Iterable) for values in lists.values()):
                return [f"{name}={','.join(map(str, values))}" for name, values in lists.items()]
        return [value] if isinstance(value, str) else value


_FORMAT = 2
_TOP_LEVEL = ["format", "task", "fingerprint", "class_order", "data", "methods", *RunOptions.model_fields]
_FOLDERS_ABOVE = 4
Table = Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    """The content of a settings file. The options' values are not validated yet."""

    task: str | None = None
    run: dict[str, Any] = field(default_factory=dict)
    """The values for `RunOptions`, which stand at the top level of the file."""
    data: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    fingerprint: str | None = None
    """A hash of the data and its split, when the file was written by a run."""
    class_order: list[str] = field(default_factory=list)
    """The order of the classes in that run, if the data alone may not give it."""


def read_config(path: Path) -> Config:
    """Read a settings file and check its layout. Relative paths in it start from the file's own folder."""
    values = migrations.settings(read_toml(path), path)
    if (version := values.pop("format", _FORMAT)) != _FORMAT:
        raise InputError(f"{path} has format {version}, and this Silobench reads up to {_FORMAT}. Upgrade it.")
    if others := sorted(values.keys() - set(_TOP_LEVEL)):
        raise InputError(f"{path}: {unknown('setting', others[0], _TOP_LEVEL)}")
    task, fingerprint = values.pop("task", None), values.pop("fingerprint", None)
    data, methods, class_order = values.pop("data", {}), values.pop("methods", {}), values.pop("class_order", [])
    if not isinstance(class_order, list):
        raise InputError(f"{path}: class_order must be a list of classes.")
    if isinstance(data, str):
        data = {"data": data}
    if isinstance(methods, list) and all(isinstance(name, str) for name in methods):
        methods = {name: {} for name in methods}
    if not isinstance(task, str | None) or not isinstance(fingerprint, str | None):
        raise InputError(f"{path}: task and fingerprint must be text in quotes.")
    if not isinstance(data, dict):
        raise InputError(f"{path}: the data options belong in a table [data].")
    if not isinstance(methods, dict) or not all(isinstance(options, dict) for options in methods.values()):
        raise InputError(f"{path}: methods must be a list of names, or a table [methods.NAME] for each.")
    if fingerprint:  # a run wrote the file
        task, data, methods = (_after_a_move(part, path.parent.resolve()) for part in (task, data, methods))
        methods = {name: _without_idle_secrecy(options) for name, options in methods.items()}
    # In a user's own method, these options may mean anything.
    built_in = [options for name, options in methods.items() if not is_import_path(options.get("method", name))]
    for options, name in [(data, "data"), (data, "classes"), *product(built_in, ["template", "without"])]:
        if isinstance(value := options.get(name), str) and value != DEMO and (path.parent / value).exists():
            options[name] = str(path.parent / value)
    if task and task not in catalog.tasks() and (path.parent / task).exists():
        task = str((path.parent / task).absolute())
    return Config(task, values, data, methods, fingerprint, list(map(str, class_order)))


def _without_idle_secrecy(options: dict[str, Any]) -> dict[str, Any]:
    """Return stored options without `secret_seed` if they have no `epsilon`, so that adding one gives secret noise."""
    if is_import_path(options.get("method", "")):
        return options
    kept = {name: value for name, value in options.items() if name != "secret_seed" or "epsilon" in options}
    inner = options.get("method_options")
    return kept | {"method_options": _without_idle_secrecy(inner)} if isinstance(inner, dict) else kept


def _after_a_move(value: Any, run_folder: Path) -> Any:
    """Return a stored value in which each full path that is gone leads to where it has moved with the run folder.

    That is the longest ending of the path that exists in one of the nearest folders above the run's. Whoever reads the
    file there compares it with the run's hashes.
    """
    if isinstance(value, dict):
        return {name: item if name == "pattern" else _after_a_move(item, run_folder) for name, item in value.items()}
    if not (isinstance(value, str) and Path(value).is_absolute()) or os.path.exists(value):  # noqa: PTH110
        return value
    parts = Path(value).parts
    above = [folder for folder in run_folder.parents if folder.name][:_FOLDERS_ABOVE]
    places = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)) for folder in above)
    return next((str(place) for place in places if os.path.exists(place)), value)  # noqa: PTH110


def write_config(config: Config, path: Path) -> None:
    """Write the settings as a file that `read_config` reads."""
    content = {"format": _FORMAT, "task": config.task, **config.run, "fingerprint": config.fingerprint}
    content |= {"class_order": config.class_order or None, "data": _for_toml(config.data)}
    methods = {name: _for_toml(options) for name, options in config.methods.items()}
    heading = "# Every setting of this run. `silobench run --config run.toml` repeats it.\n"
    write_text(path, heading + tomli_w.dumps(_for_toml(content) | {"methods": methods}))


def _for_toml(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that have a value, since TOML cannot hold None. Empty tables are left out too."""
    return {name: _without_none(value, name) for name, value in options.items() if value is not None and value != {}}


def _without_none(value: Any, option: str) -> Any:
    """Return an option's value without the keys that are None, at any depth. A user's own method may have such keys."""
    if isinstance(value, dict):
        return {key: _without_none(item, option) for key, item in value.items() if item is not None}
    if not isinstance(value, list):
        return value
    if None in value:
        raise InputError(f"The option {option} is a list with None in it, which run.toml cannot hold. Remove the None.")
    return [_without_none(item, option) for item in value]


def method_table(source: str, options: Table) -> dict[str, Any]:
    """Return the table that `run.toml` has for a method with these options."""
    return {"method": source} | {name: value for name, value in options.items() if name != "method"}


def split(name: str, table: Table) -> tuple[str, dict[str, Any]]:
    """Return the name or import path of the method that runs under `name`, and the options that it is given."""
    table = _with_wraps(name, table)
    return str(table.pop("method", name)), table


def merged(listed: Mapping[str, Table], file: Mapping[str, Table], flags: Mapping[str, Table]) -> dict[str, Table]:
    """Return the table of each name: that of a variant which the task lists, changed by the file and then the flags."""
    tables: dict[str, Table] = {}
    for name in listed.keys() | file.keys() | flags.keys():
        stored, changes = _with_wraps(name, file.get(name, {})), _with_wraps(name, flags.get(name, {}))
        if changes.get("wraps", stored.get("wraps")) != stored.get("wraps"):  # they were for another inner method
            stored.pop("method_options", None)
        table = stored | changes
        is_listed_variant = name not in catalog.methods() and "method" not in table
        usual = dict(listed.get(name, {})) if is_listed_variant else {}
        if is_on(table.get("secure")):  # the listed cohort would count as the user's choice, and may be too small
            usual.pop("cohort", None)
        tables[name] = usual | table
    return tables


def _with_wraps(name: str, table: Table) -> dict[str, Any]:
    """Return the table with `adapted.method=NAME` read as `adapted.wraps=NAME`, which is all that it can mean."""
    is_wrapper = name in catalog.methods() and "wraps" in catalog.methods()[name].options.model_fields
    return {"wraps" if is_wrapper and key == "method" and value != name else key: value for key, value in table.items()}
