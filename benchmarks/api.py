"""The commands `run` and `decide` as functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.config.run_options import OF_THE_DECISION
from benchmarks.config.settings import Settings, resolve
from benchmarks.results.run import Run
from benchmarks.runner import settling
from benchmarks.runner.plan import Plan, plan
from leaf_data.readers.own_data import in_memory
from reports.analysis.comparison import Comparison
from reports.store import run as stored
from reports.store.run_folder import check_parent
from silo_core.errors import InputError, quoted, unknown
from silo_core.storage.cache import scratch
from silo_core.storage.files import private_folder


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
    if in_memory.is_partitioner(task):
        task, partitioner = None, task
    elif in_memory.is_partitioner(settings.get("partition")):
        partitioner = settings.pop("partition")
    network: dict[str, Any] = {"offline": offline, "allow_remote": allow_remote}
    with scratch():
        source, data = task, None
        if partitioner is not None:
            source, settings = _partitioned(task, partitioner, settings)
        elif not isinstance(task, str | os.PathLike | None):
            source, data = in_memory.stored(task), task
        more: dict[str, Any] = {"methods": methods, "options": options, "config": config, "offline": offline}
        resolved = [resolve(source, given=own, **more) for own in with_each_seed(settings, seeds)]
        if seeds is None:
            (done,) = settling.run_all([plan(resolved[0], out, **network)], use_cache=not no_cache)
            return Run(done.runs[0].folder, data=data)
        out = out or f"{plan(resolved[0], None, **network).folder}-seeds"
        each = settling.run_all(plans_of_seeds(resolved, out, **network), use_cache=not no_cache)
        write_joint_report([seed.runs[0] for seed in each])
        return Run(out, data=data)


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
        place = data if isinstance(data, str | os.PathLike | None) else in_memory.stored(data)
        given = {
            name: value
            for name, value in (settings | {"examples": examples, "data": place}).items()
            if value is not None
        }
        settling.decide([folder], given, offline=offline, allow_remote=allow_remote, use_cache=not no_cache)
    return Run(folder, data=data)


def plans_of_seeds(seeds: Sequence[Settings], out: str | Path, *, offline: bool, allow_remote: bool) -> list[Plan]:
    """Return the plan of each seed, for a folder `seed-N` in `out`. So bad input is found before the first one runs."""
    parent = Path(out).expanduser()
    check_parent(parent, lambda name: name.startswith("seed-"))
    return [plan(one, parent / f"seed-{one.run.seed}", offline=offline, allow_remote=allow_remote) for one in seeds]


def write_joint_report(runs: Sequence[stored.StoredRun]) -> Path:
    """Write the page on all the seeds into their folder, and return its path."""
    from reports.render.page import write_page_of

    private_folder(parent := runs[0].folder.parent)
    return write_page_of(Comparison(runs), parent)


def _partitioned(data: Any, partitioner: Any, settings: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Return the file with the partitions, and the settings that read them as users."""
    if isinstance(data, str | os.PathLike):
        raise InputError("A partitioner needs data in memory. Load it with pandas or datasets, or give partition=.")
    if settings.get("user_column") or settings.get("partition"):
        raise InputError("The partitioner makes the users, so leave user_column and partition out.")
    file = in_memory.stored(data, partitioner, settings.get("split_column"))
    return file, settings | {"user_column": in_memory.PARTITION}


def with_each_seed(settings: dict[str, Any], seeds: Iterable[int] | str | None) -> list[dict[str, Any]]:
    """Return the settings once for each of the seeds, or as they are without any."""
    if seeds is None:
        return [settings]
    if settings.get("seed") is not None:
        raise InputError("Give --seed or --seeds, not both.")
    listed: list[Any] = []
    if isinstance(seeds, Iterable):
        listed = [seed.strip() for seed in seeds.split(",")] if isinstance(seeds, str) else list(map(str, seeds))
    if not listed:
        raise InputError(f"seeds must list the seeds, as in seeds=[0, 1, 2]. It is {quoted(seeds)}.")
    return [settings | {"seed": seed} for seed in dict.fromkeys(listed)]
