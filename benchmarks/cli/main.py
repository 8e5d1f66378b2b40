"""The entry point of the command line. It runs one command, and turns errors into messages and exit statuses."""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from benchmarks.cli.commands import listing, privacy, results, running, sites
from benchmarks.cli.parsing import Parser, one_of
from silo_core.errors import InputError, MethodError
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cache_root, scratch
from silo_core.storage.files import is_out_of_room

_COMMANDS = {
    "run": running.run,
    "decide": running.decide,
    "predict": results.predict,
    "export": results.export,
    "sites": sites.sites,
    "list": listing.list_all,
    "fetch": running.fetch,
    "data": running.data,
    "report": results.report,
    "check": results.check,
    "study": running.study,
    "costs": results.costs,
    "audit": privacy.audit,
    "guard": privacy.guard,
    "cache": listing.cache,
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
    one_of("command", **_COMMANDS)(parser)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parsed = parser.parse_args(arguments)
        # A scratch folder tells `cache clear` that the cache is in use.
        with scratch() if parsed.command in _USING_THE_CACHE else nullcontext():
            status: int = parsed.main(parsed) or 0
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
    advice = ["Check the disk, its connection and your quota."] if getattr(error, "errno", None) == errno.EIO else []
    if file.is_relative_to(cache_root()):
        advice.append("The file is in the cache. Set SILOBENCH_CACHE to use another cache folder.")
    return " ".join(advice)
