"""The commands `run` and `decide` as functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.config.config_file import OF_THE_DECISION
from benchmarks.config.settings import resolve, with_each_seed
from benchmarks.results.run import Run
from benchmarks.runner import settling
from leaf_data.readers.own_data import library_data
from silo_core.errors import InputError, unknown
from silo_core.storage.cache import scratch


def run(
    task: Any = None,
    *,
    methods: Sequence[str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    config: str | Path | None = None,
    out: str | Path | None = None,
    no_cache: bool = False,
    offline: bool = False,
    allow_remote: bool = False,
    seeds: Iterable[int] | str | None = None,
    partitioner: Any = None,
    **settings: Any,
) -> Run:
    """Run methods on a task's users, write the run folder and return it.

    `task` is a task's name, a path, `hf://datasets/OWNER/NAME`, a pandas `DataFrame`, or a `datasets.Dataset` or
    `DatasetDict`. A `partitioner` of flwr-datasets divides the last three into users; one that has its data already can
    be the task itself.

    `options` is `--set`, as `{"few-shot": {"shots": 5}}`. Every other flag is a keyword of the same name:
    `seeds=[0, 1, 2]`, `data="demo"`, `sweep={"few-shot.shots": [1, 3]}`. Bad input raises `InputError`. A method that
    fails does not raise; it is named in the run's `failures`.
    """
    if library_data.is_partitioner(task):
        task, partitioner = None, task
    elif library_data.is_partitioner(settings.get("partition")):
        partitioner = settings.pop("partition")
    with scratch():
        source, data = task, None
        if partitioner is not None:
            if isinstance(task, str | os.PathLike):
                raise InputError("A partitioner needs data in memory, from pandas or datasets. Or give partition=.")
            if settings.get("user_column") or settings.get("partition"):
                raise InputError("The partitioner makes the users, so leave user_column and partition out.")
            source = library_data.stored(task, partitioner, settings.get("split_column"))
            settings["user_column"] = library_data.PARTITION
        elif not isinstance(task, str | os.PathLike | None):
            source, data = library_data.stored(task), task
        resolved = partial(resolve, source, methods=methods, options=options, config=config, offline=offline)
        each = [resolved(given=own) for own in with_each_seed(settings, seeds)]
        _, page = settling.run(each, out, seeds is not None, offline, allow_remote, use_cache=not no_cache)
    return Run(page.parent, data=data)


def decide(
    run: Run | str | Path,
    *,
    examples: int | str | None = None,
    no_cache: bool = False,
    offline: bool = False,
    allow_remote: bool = False,
    **settings: Any,
) -> Run:
    """Go on scoring a run's best methods if its verdict is open, and return the run. See its `decision`.

    `run` is a `Run`, a run folder, or the folder of its seeds. The keywords are the flags of
    the command: also `margin`, `population`, `repeats`, `refits`, `device`, and `data` if the run's data has moved.
    """
    known = [*sorted(OF_THE_DECISION), "device", "data"]
    for name in sorted(settings.keys() - set(known)):
        raise unknown("setting of decide", name, known)
    folder = run.folder if isinstance(run, Run) else Path(run).expanduser()
    data = settings.get("data", run._data if isinstance(run, Run) else None)
    with scratch():
        place = data if isinstance(data, str | os.PathLike | None) else library_data.stored(data)
        given = settings | {"examples": examples, "data": place}
        settling.decide([folder], given, offline, allow_remote, use_cache=not no_cache)
    return Run(folder, data=data)
