"""Download a task's data and models into the cache, so that it can later run with --offline."""

from argparse import Namespace
from contextlib import suppress

from benchmarks.cli.parsing import Parser, add_flags, add_methods, add_task, settings_of
from benchmarks.config.run_options import RunOptions
from leaf_data.options import DataOptions
from silo_core.errors import InputError, MethodError


def declare(parser: Parser) -> None:
    """Add the arguments of `fetch`."""
    add_task(parser)
    add_methods(parser)
    add_flags(parser, "run options", RunOptions, only=["preset"])
    add_flags(parser, "data options", DataOptions, only=["data"])


def main(arguments: Namespace) -> int:
    """Download the data and the models, and print where they are. Return 3 if a model is not available, else 0."""
    settings = settings_of(arguments)

    from benchmarks.data import task_data
    from benchmarks.runner import planned_method
    from foundation_models.readability import MULTILINGUAL_ENCODER

    data_error = None
    try:
        print(f"data: {task_data.find(settings, offline=False, demo_allowed=False) or 'synthetic demo'}")
    except InputError as error:
        data_error = error  # raised last, since the models are still useful with data that is copied by hand
    needs = {variant.name: settings.models(variant) for variant in settings.variants}
    if settings.task.is_own_data and any(needs.values()):
        with suppress(InputError):  # `run` says what is wrong with the data, and may be given the flags that it needs
            if task_data.load(settings, offline=False).language:
                needs["encoder for the texts' language"] = [MULTILINGUAL_ENCODER]
    models = planned_method.gather(needs, settings.task.kind, offline=False)
    for name, folders in models.items():
        if not isinstance(folders, MethodError):
            for folder in folders.values():
                print(f"{name}: {folder}")
    if data_error:
        raise data_error
    return 3 if any(isinstance(model, MethodError) for model in models.values()) else 0
