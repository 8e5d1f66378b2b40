"""Inspect and call the command line. Calling uses only what every release has, so it works on an older checkout."""

import argparse
import io
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass
from unittest import mock


@dataclass(frozen=True)
class Command:
    """A command such as `run` or `guard scan`."""

    parser: argparse.ArgumentParser
    summary: str
    declared_in: dict
    """For each flag that was made from an option, by the option's name: the `Options` class that declares it."""

    @property
    def arguments(self):
        """Return its positional arguments and flags, without `--help`."""
        return [action for action in self.parser._actions if action.dest != "help"]


def commands():
    """Return every command by its name, as `main` builds them."""
    from benchmarks.cli import parsing
    from benchmarks.cli.main import main

    add_flags, groups = parsing.Flags.__call__, []

    def record_group(flags, parser):
        names = [name for name in flags.options.model_fields if flags.only is None or name in flags.only]
        groups.append((parser, dict.fromkeys(names, flags.options)))
        add_flags(flags, parser)

    def walk(parser, name, summary):
        choosers = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
        if not choosers:
            declared_in = {key: value for owner, group in groups if owner is parser for key, value in group.items()}
            return {name: Command(parser, summary, declared_in)}
        found = {}
        for choice in choosers[0]._choices_actions:
            found |= walk(choosers[0].choices[choice.dest], f"{name} {choice.dest}".strip(), choice.help)
        return found

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(parsing.Flags, "__call__", record_group))
        parse = stack.enter_context(mock.patch.object(parsing.Parser, "parse_args", autospec=True))
        parse.side_effect = SystemExit
        with suppress(SystemExit):
            main([])
    return walk(parse.call_args.args[0], "", "")


def call(*words):
    """Run a command in this process, and return its exit status and standard output."""
    from benchmarks.cli.main import main

    with redirect_stdout(io.StringIO()) as printed:
        status = main([str(word) for word in words])
    return status, printed.getvalue()


def output_of(*words):
    """Run a command that must succeed, and return its standard output."""
    status, printed = call(*words)
    assert status == 0, f"{words} ended with the exit status {status}:\n{printed}"
    return printed
