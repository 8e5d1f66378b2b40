"""A study of the paper's question on incentives: how good is FL without the users who do better alone?"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.declarations import Step, Study
from silo_core.errors import InputError
from silo_core.seeds import generator
from silo_core.storage.files import write_text

if TYPE_CHECKING:
    from reports.analysis.comparison import Comparison
    from reports.plots.plot import Plot
    from reports.store.run import StoredRun

_METHODS: dict[str, dict[str, Any]] = {
    "alone": {"method": "local-only", "frozen": True},
    "everyone": {"method": "fedavg-frozen"},
}
# Half of a user's tweets train, and half of those are held out. So each user decides on at least five.
_DATA = {"min_examples": 20, "users": "all", "min_test_examples": 1}
_HELD_OUT = Step("sent140", _METHODS, _DATA | {"validation": True, "validation_fraction": 0.5})
_CONTROLS = ("random-1", "random-2", "random-3")
"""Variants that leave out as many users at random. They show what FL loses merely by having fewer users."""
_RETRAINED = {name: {"method": "fedavg-frozen"} for name in ("those-who-stay", *_CONTROLS)}


def _leavers(held_out: StoredRun) -> dict[str, dict[str, Any]]:
    """Write the ids of the users whom each variant leaves out, and return its option `without` that names the file."""
    if held_out.failures:
        raise InputError(f"Who opts out is not known, since {' and '.join(held_out.failures)} failed.")
    scores = held_out.user_scores
    leaving = {"those-who-stay": scores.index[scores["alone"] > scores["everyone"]].tolist()}
    if len(leaving["those-who-stay"]) == held_out.results["data"]["users"]:
        raise InputError(f"Every user does better alone, so nobody is left to train. See {held_out.folder}.")
    for name in _CONTROLS:
        shuffled = generator(held_out.results["seed"], "random leavers", name).permutation(scores.index.tolist())
        leaving[name] = sorted(shuffled[: len(leaving["those-who-stay"])])
    files = {name: held_out.folder / f"opt-out-{name}.txt" for name in _CONTROLS}
    files["those-who-stay"] = held_out.folder / "opt-out.txt"
    for name, path in files.items():
        write_text(path, "".join(f"{user}\n" for user in leaving[name]))
    return {name: {"without": path} for name, path in files.items()}


def _figure(comparisons: Sequence[Comparison]) -> Plot:
    from leaf_data.federation.user_lists import read_users
    from reports.plots.studies.scores import by_group

    (comparison,) = comparisons
    entry = comparison.entries.get("those-who-stay")
    leaves = comparison.users.index.isin(read_users(Path(entry.result.options["without"])) if entry else [])
    caption = (
        "Users opt out if they do strictly better alone on their held-out training examples. "
        "The random variants train without as many users, drawn at random."
    )
    return by_group(comparison, {"opt out": leaves, "stay": ~leaves}, "FL with and without those who opt out", caption)


OPT_OUT = Study(
    "opt-out",
    "What happens to FL when the users who do better alone stay away?",
    [Step("sent140", _METHODS | _RETRAINED, _DATA, first=_HELD_OUT, choose=_leavers)],
    _figure,
)
