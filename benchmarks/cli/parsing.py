"""How a command declares its arguments, and the arguments that several commands share."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn, get_args

from pydantic.fields import FieldInfo

from benchmarks.config.config_file import RunOptions
from leaf_data.options import DataOptions
from silo_core.errors import InputError, quoted, unknown
from silo_core.options import Options
from silo_core.runtime.progress import printable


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


Argument = Callable[[Parser], object]
"""Adds one or more arguments to a parser."""
Main = Callable[[argparse.Namespace], int | None]
"""Carries out a command, and returns its exit status. None stands for 0."""
Command = tuple[str, tuple[Argument, ...]]
"""A command's summary, and its arguments."""


def command(*arguments: Argument) -> Callable[[Main], Command]:
    """Return a decorator that makes a function a command with these arguments. Its docstring is the summary."""

    def declared(main: Main) -> Command:
        return " ".join((main.__doc__ or "").split()), (*arguments, lambda parser: parser.set_defaults(main=main))

    return declared


def one_of(what: str, **commands: Command) -> Argument:
    """Return the argument that chooses one of these commands."""

    def add(parser: Parser) -> None:
        chooser = parser.add_subparsers(dest=what, metavar=what.upper(), required=True)
        for name, (summary, arguments) in commands.items():
            own = chooser.add_parser(name, help=summary, description=summary)
            for add_to in arguments:
                add_to(own)

    return add


def value(names: str, metavar: str | None, text: str, **settings: Any) -> Argument:
    """Return a positional argument, or a flag with a value and one or more names. `settings` are argparse's."""
    return lambda parser: parser.add_argument(*names.split(), metavar=metavar, help=text, **settings)


def switch(name: str, text: str) -> Argument:
    """Return a flag that takes no value."""
    return lambda parser: parser.add_argument(name, action="store_true", help=text)


@dataclass(frozen=True)
class Flags:
    """One flag for each field of `options`, or for those named in `only`."""

    title: str
    options: type[Options]
    only: Collection[str] | None = None

    def __call__(self, parser: Parser) -> None:
        """Add the flags. Values stay text here: `options` checks them later, as it does those from TOML and Python."""
        group = parser.add_argument_group(self.title)
        for name, field in self.options.model_fields.items():
            if self.only is None or name in self.only:
                metavar = "|".join(choices_of(field)) or "VALUE"
                how: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"metavar": metavar}
                if list[str] in get_args(field.annotation):
                    how["action"] = "append"
                text = (field.description or "").replace("%", "%%")
                group.add_argument("--" + name.replace("_", "-"), default=None, help=text, **how)


def choices_of(field: FieldInfo) -> list[str]:
    """Return the allowed values of an option that is one of a few words, and an empty list for any other."""
    members = get_args(field.annotation)
    if len(members) == 2 and members[1] is type(None):
        members = get_args(members[0])
    return [choice for choice in members if isinstance(choice, str)]


def given(arguments: argparse.Namespace, *groups: type[Options]) -> dict[str, Any]:
    """Return the values of the flags that the user gave: those of these groups, or else the run and data options."""
    names = [name for group in groups or (RunOptions, DataOptions) for name in group.model_fields]
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None) is not None}


def method_options(assignments: list[str]) -> dict[str, dict[str, str]]:
    """Return the values of `--set` as `{method: {option: value}}`."""
    options: dict[str, dict[str, str]] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        method, dot, option = target.strip().partition(".")
        if not (equals and dot):
            raise InputError(f"--set {quoted(assignment)} is not METHOD.OPTION=VALUE, such as few-shot.shots=5.")
        options.setdefault(method, {})[option.replace("-", "_")] = text
    return options


def show(*lines: str) -> None:
    """Print these lines, with their control characters escaped."""
    print(printable("\n".join(lines)))


REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
CONFIG = value("--config", "FILE.toml", "Read settings from this file. Flags override them.")
_SET_HELP = "Set an option of a method, such as few-shot.shots=5. Can be repeated."
METHODS = (
    value("--methods", "A,B", "Comma-separated methods to use. Default: the task's own."),
    value("--set", "METHOD.OPTION=VALUE", _SET_HELP, **REPEATABLE),
)
NO_CACHE = switch("--no-cache", "Neither read nor write cached model outputs.")
OFFLINE = switch("--offline", "Download no data and no models.")
