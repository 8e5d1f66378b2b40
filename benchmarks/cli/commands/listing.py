"""The commands that show what there is: `list` and `cache`."""

import json
import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic.fields import FieldInfo

from benchmarks import catalog
from benchmarks.cli.parsing import choices_of, command, show, switch, value
from benchmarks.declarations import Method
from silo_core.errors import InputError, unknown
from silo_core.runtime.environment import cache_root
from silo_core.storage.cache import PARTS, sweeping

_ACTION_HELP = "show lists the size of each part of the cache, and clear deletes its contents. Default: show."


@command()
def list_all(arguments: Namespace) -> None:
    """Show the tasks, the methods with their options, and the studies."""
    print("Tasks")
    for task in catalog.tasks().values():
        print(f"  {task.name:<15}{task.summary}\n  {'':<15}default methods: {', '.join(task.quick.methods)}")
    print("\nMethods and their options. Change one with --set METHOD.OPTION=VALUE. A task may set other defaults.")
    for method, fields, base in method_fields():
        print(f"\n  {method.name:<15}{method.summary}")
        for name, field in fields.items():
            choices = f"{' | '.join(choices_of(field))}; " if choices_of(field) else ""
            print(f"    {name:<22}{field.description} ({choices}default: {field.default})")
        if base:
            print(f"    and the other options of {base.name}")
    print("\nStudies")
    for study in catalog.studies().values():
        print(f"  {study.name:<17}{study.question}")


def method_fields() -> Iterator[tuple[Method, dict[str, FieldInfo], Method | None]]:
    """Yield each method, its options, and the earlier method that it extends, whose unchanged options are left out."""
    earlier: list[Method] = []
    for method in catalog.methods().values():
        base = next((other for other in earlier if other.options in method.options.__bases__), None)
        shown = {name: field.default for name, field in base.options.model_fields.items()} if base else {}
        fields = method.options.model_fields.items()
        yield method, {name: field for name, field in fields if (name, field.default) not in shown.items()}, base
        if fields:
            earlier.append(method)


@command(
    value("action", None, _ACTION_HELP, nargs="?", choices=["show", "clear"], default="show"),
    value("parts", "PART", f"Any of {', '.join(PARTS)}. Default: all parts.", nargs="*"),
    switch("--json", "Print the folder and the sizes in bytes as JSON."),
)
def cache(arguments: Namespace) -> None:
    """Show what the cache holds, or clear it."""
    from reports.tables import aligned
    from reports.units import in_bytes

    if unknown_parts := set(arguments.parts) - PARTS.keys():
        raise unknown("part of the cache", min(unknown_parts), PARTS)
    root, clearing = cache_root(), arguments.action == "clear"
    sizes = {name: _size(root / name) for name in arguments.parts or PARTS}
    if clearing and root.exists():
        with sweeping() as busy:  # it clears the part `scratch`
            if busy:
                raise InputError(f"A run is using the cache {root}. Clear it when that run has ended.")
            # Delete only inside the parts: the folder may also hold a user's own files, or a guard model.
            for entry in [entry for name in sizes.keys() - {"scratch"} for entry in (root / name).glob("*")]:
                remove = shutil.rmtree if entry.is_dir() and not entry.is_symlink() else Path.unlink
                remove(entry)
    if arguments.json:
        return print(json.dumps({"folder": str(root), "bytes": sizes, "cleared": clearing}))
    rows = [[name, PARTS[name], in_bytes(size)] for name, size in sizes.items()]
    rows.append(["all", "", in_bytes(sum(sizes.values()))])
    show(f"Cache: {root}", "", *aligned(["part", "holds", "removed" if clearing else "size"], rows))


def _size(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a run may have just removed it
            total += file.stat().st_size if file.is_file() else 0
    return total
