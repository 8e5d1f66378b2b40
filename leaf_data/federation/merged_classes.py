"""Replace a task's classes by groups of them (--merge-classes)."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from silo_core.errors import InputError, listed, quoted


def groups_in(text: str) -> dict[str, list[str]]:
    """Return the groups of a text such as `a=x,y;b=z*`, each with its classes or patterns."""
    groups: dict[str, list[str]] = {}
    for part in filter(str.strip, text.split(";")):
        name, _, members = (piece.strip() for piece in part.partition("="))
        if not (name and members):
            raise InputError(f"--merge-classes has {quoted(part)}, which is not GROUP=CLASS,CLASS.")
        groups.setdefault(name, []).extend(member.strip() for member in members.split(",") if member.strip())
    if len(groups) < 2:
        raise InputError("--merge-classes needs two groups or more, with a ; between them.")
    return groups


def group_of_each(classes: Sequence[str], text: str) -> dict[str, str]:
    """Return for each class the first group in the text that lists it."""
    group_of: dict[str, str] = {}
    for group, patterns in groups_in(text).items():
        for pattern in patterns:
            matching = [pattern] if pattern in classes else [name for name in classes if fnmatchcase(name, pattern)]
            if not matching:
                raise InputError(f"--merge-classes has {quoted(pattern)}. The classes are {listed(classes, 'and')}.")
            group_of = dict.fromkeys(matching, group) | group_of
        if group not in group_of.values():
            raise InputError(f"The classes of {quoted(group)} are all in earlier groups of --merge-classes.")
    if missing := [name for name in classes if name not in group_of]:
        raise InputError(f"--merge-classes leaves out {listed(missing, 'and')}. A last group NAME=* takes the rest.")
    return group_of
