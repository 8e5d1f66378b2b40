"""Show what the cache holds, or clear it."""

import json
import shutil
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from benchmarks.cli.parsing import Parser
from silo_core.errors import InputError, unknown
from silo_core.runtime.environment import cache_root
from silo_core.runtime.progress import printable
from silo_core.storage.cache import PARTS


def declare(parser: Parser) -> None:
    """Add the arguments of `cache` to its parser."""
    action_help = "show lists the size of each part of the cache, and clear deletes its contents. Default: show."
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help=action_help)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. Default: all parts.")
    parser.add_argument("--json", action="store_true", help="Print the folder and the sizes in bytes as JSON.")


def main(arguments: Namespace) -> int:
    """Print the size of each chosen part of the cache, clear those parts if asked to, and return the exit status."""
    from reports.tables import aligned
    from reports.units import in_bytes
    from silo_core.storage.cache import sweeping

    if unknown_parts := set(arguments.parts) - PARTS.keys():
        raise unknown("part of the cache", min(unknown_parts), PARTS)
    root = cache_root()
    clearing = arguments.action == "clear"
    sizes = {name: _size(name) for name in arguments.parts or PARTS}
    if clearing and root.exists():
        with sweeping() as busy:
            if busy:
                raise InputError(f"A run is using the cache {root}. Clear it when that run has ended.")
            # Delete only inside the parts: the folder may also hold a user's own files, or a guard model.
            for name in sizes.keys() - {"scratch"}:  # `sweeping` has cleared that one
                _empty(root / name)
    if arguments.json:
        print(json.dumps({"folder": str(root), "bytes": sizes, "cleared": clearing}))
        return 0
    rows = [[name, PARTS[name], in_bytes(size)] for name, size in sizes.items()]
    rows.append(["all", "", in_bytes(sum(sizes.values()))])
    lines = aligned(["part", "holds", "removed" if clearing else "size"], rows)
    print(printable("\n".join([f"Cache: {root}", "", *lines])))
    return 0


def _empty(folder: Path) -> None:
    for entry in folder.iterdir() if folder.exists() else ():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def _size(part: str) -> int:
    total = 0
    for file in (cache_root() / part).rglob("*"):
        with suppress(FileNotFoundError):  # a run may have just removed it
            total += file.stat().st_size if file.is_file() else 0
    return total
