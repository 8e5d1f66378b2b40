"""The commands that read a task's data: `run`, `decide`, `study`, `fetch` and `data`."""

import json
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import catalog
from benchmarks.cli import parsing
from benchmarks.cli.parsing import OFFLINE, Flags, command, given, method_options, show, switch, value
from benchmarks.config.config_file import OF_THE_DECISION, RunOptions
from benchmarks.config.settings import Settings, resolve, with_each_seed
from benchmarks.declarations import Step
from leaf_data.options import DEMO, READING, DataOptions
from silo_core.errors import InputError, MethodError, unknown

_TASK = value("task", "TASK|PATH", "A task from `list`, or the path of your data.", nargs="?"), parsing.CONFIG
_PERMISSIONS = (
    parsing.NO_CACHE,
    switch("--offline", "Download nothing; use only local data and models."),
    switch("--allow-remote", "Allow sending users' texts to another machine."),
)
_PRESET, _DATA = Flags("run options", RunOptions, ["preset"]), Flags("data options", DataOptions, ["data"])
_MAP_RUN_OPTIONS = {"metric", "margin", "population"}
_MAP_DATA_OPTIONS = (READING - {"attributes"}) | {"classes", "partition", "test_fraction", "min_test_examples"}
_MAP_DATA_OPTIONS |= {"test_budget", "slow_test_budget"}
_STUDY_DATA_HELP = (
    "'demo' for synthetic data in place of the real data sets. The study map also takes a task or a file."
)
_STUDY_SET_HELP = "Set an option for every variant of a method, or for one variant by its name. Repeatable."


def _permissions(arguments: Namespace) -> dict[str, bool]:
    return {"offline": arguments.offline, "allow_remote": arguments.allow_remote, "use_cache": not arguments.no_cache}


def _settings(arguments: Namespace, flags: dict[str, Any], offline: bool) -> Settings:
    methods, options, config = arguments.methods, method_options(arguments.set), arguments.config
    return resolve(arguments.task, methods=methods, options=options, config=config, given=flags, offline=offline)


@command(
    *_TASK,
    *parsing.METHODS,
    value("--out", "DIR", "The run folder: a new one, or one to resume or add methods to."),
    value("--seeds", "0,1,2", "Repeat the run for each seed, in folders seed-N under --out."),
    *_PERMISSIONS,
    switch("--dry-run", "Only estimate each method's running time."),
    Flags("run options", RunOptions),
    Flags("data options", DataOptions),
)
def run(arguments: Namespace) -> int:
    """Run methods on the same users, print a table of their scores and write a run folder."""
    seeds = [_settings(arguments, own, arguments.offline) for own in with_each_seed(given(arguments), arguments.seeds)]

    from benchmarks.runner import dry_run, settling
    from reports.render import plain

    if arguments.dry_run:
        text, has_failures = dry_run.as_text(seeds, **_permissions(arguments))
        show(text)
        return 3 if has_failures else 0
    comparison, page = settling.run(seeds, arguments.out, arguments.seeds is not None, **_permissions(arguments))
    show("", plain.text(comparison), "", f"Report: {page}")
    return 3 if any(one.failures for one in comparison.runs) else 0


@command(
    value("runs", "RUN", "The run folder, or the folder of its seeds.", nargs="+"),
    switch("--json", "Print the decision as JSON."),
    value(
        "--examples", "N|all", "Test examples to add, or as many as there are already if that is more. Default: 6000."
    ),
    *_PERMISSIONS,
    Flags("run options", RunOptions, {*OF_THE_DECISION, "device"}),
    _DATA,
)
def decide(arguments: Namespace) -> None:
    """Go on with a run whose verdict is open: score its best methods on more test examples, or apply another margin."""
    from benchmarks.runner import settling
    from reports.analysis.verdict import decision_of
    from reports.render import plain

    folders, flags = [Path(name).expanduser() for name in arguments.runs], given(arguments)
    comparison, page = settling.decide(folders, flags | {"examples": arguments.examples}, **_permissions(arguments))
    if arguments.json and (decision := decision_of(comparison)):
        print(json.dumps(decision.as_json(), indent=1))
    else:
        show(plain.verdict_text(comparison), "", f"Report: {page}")


@command(
    value("name", "NAME", "The study to run. The command `list` shows their names."),
    value("--out", "DIR", "A new folder, or this study's folder to resume it. Default: runs/NAME."),
    value("--data", "demo|TASK|PATH", _STUDY_DATA_HELP),
    OFFLINE,
    value("--set", "METHOD.OPTION=VALUE", _STUDY_SET_HELP, **parsing.REPEATABLE),
    Flags("run options", RunOptions, ["preset", "seed", "engine", "ray_address", "device"]),
    Flags("data options", DataOptions, ["users", "max_test_examples", "split_seed"]),
    Flags("run options of the study map", RunOptions, _MAP_RUN_OPTIONS),
    Flags("data options of the study map", DataOptions, _MAP_DATA_OPTIONS),
)
def study(arguments: Namespace) -> int:
    """Run a study: a declared set of runs, and a figure of their results."""
    if (chosen := catalog.studies().get(arguments.name)) is None:
        raise unknown("study", arguments.name, catalog.studies())
    out, flags = Path(arguments.out or f"runs/{chosen.name}").expanduser(), given(arguments)
    own_data = flags.pop("data") if flags.get("data", DEMO) != DEMO else None
    if chosen.steps_from_data is None:
        if own_data is not None:
            raise InputError(f"The study {chosen.name} has its own data sets, so --data can only be {DEMO}.")
        if others := sorted(flags.keys() & (_MAP_RUN_OPTIONS | _MAP_DATA_OPTIONS)):
            raise InputError(f"--{others[0].replace('_', '-')} is for the study map, not for {chosen.name}.")
    elif own_data not in (None, chosen.steps[0].task):
        chosen = replace(chosen, steps=[Step(str(own_data), {})])

    from benchmarks.runner import study_runs
    from reports.render import plain
    from reports.render.page import FIGURES, PAGE

    steps, tables = study_runs.execute(chosen, out, flags, method_options(arguments.set), offline=arguments.offline)
    failed = [step for step in steps if step.results.failures]
    if chosen.steps_from_data:  # its table sums up the run on the whole data and those on subsamples
        texts = [*map(plain.text, failed), *map(plain.table_text, tables), plain.verdict_text(steps[0])]
    else:
        texts = list(map(plain.text, steps))
    figure = [f"Figure: {out / FIGURES / 'study.png'}"] if any(step.entries for step in steps) else []
    show(*(f"{text}\n" for text in texts if text), *figure, f"Report: {out / PAGE}")
    return 3 if failed else 0


@command(*_TASK, *parsing.METHODS, _PRESET, _DATA)
def fetch(arguments: Namespace) -> int:
    """Download a task's data and models into the cache, so that it can later run with --offline."""
    settings, data_error = _settings(arguments, given(arguments), offline=False), None

    from benchmarks.data import task_data
    from benchmarks.runner.plan import gather
    from foundation_models.readability import MULTILINGUAL_ENCODER

    try:
        show(f"data: {task_data.find(settings, offline=False, demo_allowed=False) or 'synthetic demo'}")
    except InputError as error:
        data_error = error  # raised last, since the models are still useful with data that is copied by hand
    needs = {variant.name: settings.models(variant) for variant in settings.variants}
    if settings.task.is_own_data and any(needs.values()):
        with suppress(InputError):  # `run` says what is wrong with the data, and may be given the flags that it needs
            if task_data.load(settings, offline=False).language:
                needs["encoder for the texts' language"] = [MULTILINGUAL_ENCODER]
    models = gather(needs, settings.task.kind, offline=False)
    for name, folders in models.items():
        for folder in () if isinstance(folders, MethodError) else folders.values():
            show(f"{name}: {folder}")
    if data_error:
        raise data_error
    return 3 if any(isinstance(folders, MethodError) for folders in models.values()) else 0


_DATA_OFFLINE = switch("--offline", "Fail instead of downloading the data.")
_OF_DATA = *_TASK, _DATA_OFFLINE, _PRESET, Flags("data options", DataOptions)


def _data_settings(arguments: Namespace) -> Settings:
    task, config = arguments.task, arguments.config
    if task is not None and task not in catalog.tasks() and (Path(task) / "run.toml").is_file():  # a run folder
        config, task = Path(task) / "run.toml", None
    return resolve(task, config=config, given=given(arguments), offline=arguments.offline)


@command(switch("--json", "Print the statistics as one JSON object."), *_OF_DATA)
def _info(arguments: Namespace) -> None:
    """Count users, examples, classes and dropped rows."""
    from benchmarks.data import data_info, task_data

    facts = data_info.describe(task_data.load(_data_settings(arguments), offline=arguments.offline))
    show(json.dumps(facts, indent=1) if arguments.json else data_info.render(facts))


@command(value("--out", "DIR", "New or empty folder to write into.", required=True), *_OF_DATA)
def _export(arguments: Namespace) -> None:
    """Write the split of a task, a file or a run folder as LEAF JSON."""
    from benchmarks.data import data_info

    show(data_info.export(_data_settings(arguments), Path(arguments.out).expanduser(), offline=arguments.offline))


data = "Describe a task's data, or export it.", (parsing.one_of("action", info=_info, export=_export),)
