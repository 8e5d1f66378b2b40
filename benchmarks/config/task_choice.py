"""Find the task that a user names: a built-in one, one of their own by its import path, their files, or hub data."""

import os
import re
from dataclasses import replace
from pathlib import Path

from benchmarks import catalog
from benchmarks.declarations import Task
from leaf_data.options import READING, DataOptions
from silo_core.errors import InputError, unknown
from silo_core.plugins import imported, is_import_path


def choose_task(named: Task | str | Path | None, options: DataOptions, offline: bool) -> tuple[Task, str]:
    """Return the task, and how `run.toml` is to name it. A task's name comes before a path of the same spelling."""
    if isinstance(named, Task):
        return named, str(named.source)
    if not isinstance(named, str | os.PathLike):
        raise InputError(
            f"Name a task, a file or a task's import path, or give --config. Tasks: {', '.join(catalog.tasks())}."
        )
    name, is_file = os.fspath(named), not isinstance(named, str) or os.path.exists(named)  # noqa: PTH110
    if named in catalog.tasks():
        task = catalog.tasks()[name]
    elif name.startswith("hf://"):
        from leaf_data.readers.own_data import hub_data

        _refuse_data_option(name, options)
        title, path = hub_data.fetch(name, offline=offline)
        return replace(_task_of_files(str(path), options), name=title), name
    elif is_import_path(name) and not is_file:
        task = _imported_task(name)
    elif re.fullmatch(r"[\w-]*", name) and not is_file:
        raise unknown("task", name, catalog.tasks())
    else:
        _refuse_data_option(name, options)
        task = _task_of_files(name, options)
        return task, str(task.source)
    if task.is_own_data:
        _refuse_data_option(name, options)
    refused = {"kind"} if task.takes_columns or task.is_own_data else READING
    if given := sorted(refused & options.model_dump(exclude_none=True).keys()):
        raise InputError(f"--{given[0].replace('_', '-')} is for your own data, as in `run FILE`, not for {name}.")
    return task, name


def _refuse_data_option(name: str, options: DataOptions) -> None:
    if options.data is not None:
        raise InputError(f"{name} is the data, so --data has no use. Leave one out.")


def _imported_task(path: str) -> Task:
    task = imported(path)
    if not isinstance(task, Task):
        raise InputError(f"{path} is not a silobench.Task.")
    if task.name in catalog.tasks():
        raise InputError(f"{path} is called {task.name}, as one of Silobench's tasks is. Give it another name.")
    if not task.is_own_data:
        raise InputError(f"The source of {path} must be a function that yields rows, or a pathlib.Path.")
    return task


def _task_of_files(named: str, options: DataOptions) -> Task:
    """Return a user's own files as a task.

    Only their content tells whether they hold texts or images, and that decides which methods and options are valid.
    So they are parsed into the cache here, where the data stage finds them.
    """
    from leaf_data.datasets.sources import existing
    from leaf_data.loading import load_own_corpus

    path = existing(named)
    return Task(path.name, "Your own data", load_own_corpus(path, options).kind, path)
