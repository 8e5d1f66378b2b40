"""The argument parser, and the flags that several commands share."""

import argparse
from collections.abc import Collection
from typing import Any, NoReturn, get_args

from pydantic.fields import FieldInfo

from benchmarks.config.run_options import RunOptions
from benchmarks.config.settings import Settings, resolve
from leaf_data.options import DataOptions
from silo_core.errors import InputError, quoted, unknown
from silo_core.options import Options


class Parser(argparse.ArgumentParser):
    """An argument parser that raises a one-line `InputError` for a usage error, instead of exiting."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation would stop working when a later release adds a flag.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        """Raise argparse's message as an `InputError`."""
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse the arguments. An unknown flag is refused here, where this command's flags can be suggested."""
        parsed, rest = super().parse_known_args(args, namespace)
        if flags := [word.partition("=")[0] for word in rest if word.startswith("--")]:
            known = [name for action in self._actions for name in action.option_strings]
            without_list = str(unknown("option", flags[0], known)).partition(" Choose")[0]
            raise InputError(f"{without_list} See `{self.prog} --help`.")
        return parsed, rest


def add_flags(parser: Parser, title: str, options: type[Options], only: Collection[str] | None = None) -> None:
    """Add a group with one flag for each field of `options`, or for those named in `only`.

    Values stay text here. `options` checks them later, as it does those from TOML and Python.
    """
    group = parser.add_argument_group(title)
    for name, field in options.model_fields.items():
        if only is None or name in only:
            metavar = "|".join(choices_of(field)) or "VALUE"
            value: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"metavar": metavar}
            if list[str] in get_args(field.annotation):
                value["action"] = "append"
            text = (field.description or "").replace("%", "%%")
            group.add_argument("--" + name.replace("_", "-"), default=None, help=text, **value)


def choices_of(field: FieldInfo) -> list[str]:
    """Return the allowed values of an option that is one of a few words, and an empty list for any other."""
    members = get_args(field.annotation)
    if len(members) == 2 and members[1] is type(None):
        members = get_args(members[0])
    return [choice for choice in members if isinstance(choice, str)]


def given(arguments: argparse.Namespace, *groups: type[Options]) -> dict[str, Any]:
    """Return the values of the flags that the user gave, among the fields of these groups."""
    values = {name: getattr(arguments, name, None) for group in groups for name in group.model_fields}
    return {name: value for name, value in values.items() if value is not None}


def add_task(parser: Parser) -> None:
    """Add the task argument and `--config`."""
    parser.add_argument("task", nargs="?", metavar="TASK|PATH", help="A task from `list`, or the path of your data.")
    parser.add_argument("--config", metavar="FILE.toml", help="Read settings from this file. Flags override them.")


def add_methods(parser: Parser) -> None:
    """Add `--methods` and `--set`."""
    parser.add_argument("--methods", metavar="A,B", help="Comma-separated methods to use. Default: the task's own.")
    text = "Set an option of a method, such as few-shot.shots=5. Can be repeated."
    parser.add_argument("--set", action="append", default=[], metavar="METHOD.OPTION=VALUE", help=text)


def method_options(assignments: list[str]) -> dict[str, dict[str, str]]:
    """Return the values of `--set` as `{method: {option: value}}`."""
    options: dict[str, dict[str, str]] = {}
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        method, dot, option = target.strip().partition(".")
        if not (equals and dot):
            raise InputError(f"--set {quoted(assignment)} is not METHOD.OPTION=VALUE, such as few-shot.shots=5.")
        options.setdefault(method, {})[option.replace("-", "_")] = value
    return options


def settings_of(arguments: argparse.Namespace, **overrides: Any) -> Settings:
    """Return the settings from the flags of `add_task`, `add_methods`, and the run and data options."""
    options, flags = method_options(arguments.set), given(arguments, RunOptions, DataOptions) | overrides
    task, offline = arguments.task, getattr(arguments, "offline", False)
    return resolve(
        task, methods=arguments.methods, options=options, config=arguments.config, given=flags, offline=offline
    )


def add_device(parser: Parser) -> None:
    """Add the `--device` of `report` and `costs`, which is the user's device and not the one that computes here."""
    text = "The user's device, whose speeds turn bytes and FLOPs into time. Default: phone."
    parser.add_argument("--device", default="phone", metavar="phone|laptop|FILE.toml", help=text)
