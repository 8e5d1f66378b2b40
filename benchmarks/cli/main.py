"""Choose the command, and turn what goes wrong into an exit status."""

import os
import sys
from collections.abc import Sequence

from benchmarks.cli import audit, cache, check, costs, data, fetch, guard, listing, report, run, study
from benchmarks.cli.parsing import Parser
from silo_core.errors import InputError
from silo_core.files import is_out_of_room
from silo_core.progress import notice

_COMMANDS = {
    "run": run,
    "list": listing,
    "fetch": fetch,
    "data": data,
    "report": report,
    "check": check,
    "study": study,
    "costs": costs,
    "audit": audit,
    "guard": guard,
    "cache": cache,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="python -m benchmarks",
        description="Silobench: federated learning against in-context learning, on the same users.",
        epilog="Exit status: 0 done, 1 check found a change or guard a risk, 2 bad usage or input, 3 a method failed.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        command.declare(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parsed = parser.parse_args(arguments)
        status: int = _COMMANDS[parsed.command].execute(parsed)
        sys.stdout.flush()
    except InputError as error:
        notice(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        notice("Stopped. What had finished is kept, and the same command goes on from there.")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        advice = " Make room, and the same command goes on from there." * is_out_of_room(error)
        notice(f"Error: cannot use {error.filename or 'a file'}: {error.strerror or error}.{advice}")
        return 2
    return status
