"""Flags made from the declarations of options, and usage errors in one line."""

import argparse
from collections.abc import Collection
from typing import Any, NoReturn

from silo_core.errors import InputError, quoted, unknown
from silo_core.options import Options


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would stop working when a later release adds a flag.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, rest = super().parse_known_args(args, namespace)
        for flag in (word.partition("=")[0] for word in rest if word.startswith("--")):
            known = [name for action in self._actions for name in action.option_strings]
            raise InputError(
                str(unknown("option", flag, known)).partition(" Choose")[0] + f" See `{self.prog} --help`."
            )
        return parsed, rest


def add_flags(parser: Parser, title: str, options: type[Options], only: Collection[str] | None = None) -> None:
    """Values stay text here. The declaration checks them, as it does those from TOML and Python."""
    group = parser.add_argument_group(title)
    for name, field in options.model_fields.items():
        if only is None or name in only:
            switch: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"metavar": "X"}
            flag, text = "--" + name.replace("_", "-"), (field.description or "").replace("%", "%%")
            group.add_argument(flag, default=None, help=text, **switch)


def given(arguments: argparse.Namespace, *groups: type[Options]) -> dict[str, Any]:
    """The flags of these groups that the user gave."""
    values = {name: getattr(arguments, name, None) for group in groups for name in group.model_fields}
    return {name: value for name, value in values.items() if value is not None}


def add_task(parser: Parser) -> None:
    parser.add_argument(
        "task", nargs="?", metavar="TASK|PATH", help="A task of `list`, or a file or folder of your own."
    )
    parser.add_argument("--config", metavar="FILE.toml", help="Settings in a file. Flags override them.")


def add_methods(parser: Parser) -> None:
    parser.add_argument("--methods", metavar="A,B", help="The methods; by default the preset's.")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="METHOD.OPTION=VALUE",
        help="A method's option. Repeatable.",
    )


def method_options(assignments: list[str]) -> dict[str, dict[str, str]]:
    options: dict[str, dict[str, str]] = {}
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        method, dot, option = target.strip().partition(".")
        if not (equals and dot):
            raise InputError(f"--set {quoted(assignment)} is not METHOD.OPTION=VALUE, such as few-shot.shots=5.")
        options.setdefault(method, {})[option.replace("-", "_")] = value
    return options


def add_device(parser: Parser) -> None:
    parser.add_argument(
        "--device", default="phone", metavar="phone|laptop|FILE.toml", help="The device on which costs become time."
    )
