"""The entry point of the command line. It runs one command, and turns errors into messages and exit statuses."""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from benchmarks.cli.commands import (
    cache,
    check,
    costs,
    data,
    decide,
    export,
    fetch,
    listing,
    predict,
    report,
    run,
    sites,
    study,
)
from benchmarks.cli.commands.privacy import audit, guard
from benchmarks.cli.parsing import Parser
from silo_core.errors import InputError, MethodError
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cache_root, scratch
from silo_core.storage.files import is_out_of_room

_COMMANDS = {
    "run": run,
    "decide": decide,
    "predict": predict,
    "export": export,
    "sites": sites,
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
_USING_THE_CACHE = {"run", "decide", "fetch", "data", "study", "audit", "sites", "export"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default those of this process, and return its exit status."""
    atexit.register(gc.freeze)  # Python's last garbage collection takes up to a second, and frees nothing of use
    parser = Parser(
        prog="silobench",
        description="Silobench compares federated learning with in-context learning on the same users.",
        epilog="Exit status: 0 success; 1 `check` found a change, or `guard --fail-on` found a risk; "
        "2 bad usage or input; 3 a method failed.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        command.declare(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parsed = parser.parse_args(arguments)
        # A scratch folder tells `cache clear` that the cache is in use.
        with scratch() if parsed.command in _USING_THE_CACHE else nullcontext():
            status: int = _COMMANDS[parsed.command].main(parsed)
        sys.stdout.flush()
    except InputError as error:
        notice(f"Error: {error}")
        return 2
    except MethodError as error:
        notice(f"The {'study' if parsed.command == 'sites' else parsed.command} failed: {error}.")
        return 3
    except KeyboardInterrupt:
        notice("Stopped. Finished work is saved. Run the same command again to resume.")
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Without this, Python fails again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if not (isinstance(error, OSError) or is_out_of_room(error)):
            raise
        file = getattr(error, "filename", None) or "a file"
        reason = getattr(error, "strerror", None) or error
        notice(f"Error: cannot use {file}: {reason}. {_remedy(error, Path(str(file)))}".rstrip())
        return 2
    return status


def _remedy(error: Exception, file: Path) -> str:
    """Return advice for a failed read or write, or an empty text if there is none."""
    if is_out_of_room(error):
        return "Make room on the disk, then run the same command again to resume."
    advice = []
    if getattr(error, "errno", None) == errno.EIO:
        advice.append("Check the disk, its connection and your quota.")
    if file.is_relative_to(cache_root()):
        advice.append("The file is in the cache. Set SILOBENCH_CACHE to use another cache folder.")
    return " ".join(advice)
