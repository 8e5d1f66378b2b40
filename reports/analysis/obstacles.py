"""Reasons why a run's scores cannot decide between staying local and federating, whatever their intervals say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from reports.analysis.comparison import Comparison, Entry
from reports.store.run import unfinished_methods

Side = Literal["local", "federate"]
BOTH_SIDES: frozenset[Side] = frozenset({"local", "federate"})
Cause = Literal["synthetic", "one user", "unfinished", "behind", "cut", "failed", "language", "seen"]


@dataclass(frozen=True)
class Obstacle:
    """A reason why the scores cannot decide. No verdict goes against a side that it may have weakened."""

    cause: Cause
    sides: frozenset[Side] = BOTH_SIDES
    """The sides whose scores may be misleading."""
    methods: Sequence[str] = ()
    """The methods that it is about, if it is not about the data."""


def sides_of(privacy: str | None) -> frozenset[Side]:
    """Return the side of a method with this privacy level: none for a pooled one, and both if the level is unknown."""
    if privacy is None:
        return BOTH_SIDES
    if privacy == "local":
        return frozenset({"local"})
    return frozenset({"federate"} if privacy.startswith("federated") else ())


def of_run(comparison: Comparison, margin: float) -> Iterator[Obstacle]:
    """Yield the obstacles of a run, the most basic first. `margin` is in the metric's own unit."""
    results, entries = comparison.results, list(comparison.entries.values())
    if results.data.demo and not results.data.is_generated:
        yield Obstacle("synthetic")
    if results.data.users == 1:
        yield Obstacle("one user")
    yield from _about("unfinished", [(name, None) for run in comparison.runs for name in unfinished_methods(run)])
    yield from _about("cut", [(entry.name, entry.privacy) for entry in entries if entry.result.is_cut_alike])
    yield from _about("failed", [(failure.name, failure.privacy) for failure in results.failures])
    missed = [entry for entry in entries if entry.result.unknown_language and _is_missed(comparison, entry, margin)]
    yield from _about("language", [(entry.name, entry.privacy) for entry in missed])


def _about(cause: Cause, methods: list[tuple[str, str | None]]) -> Iterator[Obstacle]:
    """Yield the obstacle for those of these methods, each with its privacy level, that are on a side."""
    sides = {name: sides_of(privacy) for name, privacy in methods if sides_of(privacy)}
    if sides:
        yield Obstacle(cause, frozenset().union(*sides.values()), list(sides))


def _is_missed(comparison: Comparison, entry: Entry, margin: float) -> bool:
    """Return whether a side may lose only because this method of its own may not be a finalist.

    That is so if no other method of the side reads the input, or if this one beats them and would not have lost.
    """
    sides, candidates = sides_of(entry.privacy), [one for one in comparison.entries.values() if one.may_be_finalist]
    own = [one for one in candidates if sides_of(one.privacy) == sides]
    rivals = [comparison.merit(one) for one in candidates if sides_of(one.privacy) - sides]
    if all(one.result.constant_answer for one in own):
        return True
    merit, lead = comparison.merit(entry), margin if "local" in sides else -margin
    return merit > max(map(comparison.merit, own)) and all(merit + lead >= rival for rival in rivals)
