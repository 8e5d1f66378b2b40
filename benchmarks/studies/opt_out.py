"""The paper's worry about incentives: what is left of FL once those who do as well alone stay away?"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.declarations import Step, Study
from silo_core.errors import InputError
from silo_core.files import write_text

if TYPE_CHECKING:
    from reports.comparison import Comparison
    from reports.plots.plot import Plot
    from reports.run import Run

_METHODS: dict[str, dict[str, Any]] = {
    "alone": {"method": "local-only", "frozen": True},
    "everyone": {"method": "fedavg-frozen"},
}
# Only a user with several examples can hold some out and compare.
_DATA = {"min_examples": 10, "users": "all", "min_test_examples": 1}


def _leavers(held_out: Run) -> dict[str, dict[str, Any]]:
    if held_out.failures:
        raise InputError(f"Who opts out is not known, since {' and '.join(held_out.failures)} failed.")
    scores, path = held_out.user_scores, held_out.folder / "opt-out.txt"
    leaving = scores.index[scores["alone"] >= scores["everyone"]]
    if len(leaving) == held_out.results["data"]["users"]:
        raise InputError(f"Every user does as well alone, so nobody is left to train. See {held_out.folder}.")
    write_text(path, "".join(f"{user}\n" for user in leaving))
    return {"those-who-stay": {"without": path}}


def _figure(comparisons: Sequence[Comparison]) -> Plot:
    from leaf_data.user_lists import read_users
    from reports.plots.studies import by_group

    (comparison,) = comparisons
    entry = comparison.entries.get("those-who-stay")
    leaves = comparison.users.index.isin(read_users(Path(entry.result.options["without"])) if entry else [])
    caption = "Users opt out if they do at least as well alone on their held-out training examples."
    return by_group(comparison, {"opt out": leaves, "stay": ~leaves}, "FL with and without those who opt out", caption)


OPT_OUT = Study(
    "opt-out",
    "What happens to FL when the users who do as well alone stay away?",
    [
        Step(
            "sent140",
            _METHODS | {"those-who-stay": {"method": "fedavg-frozen"}},
            _DATA,
            first=Step("sent140", _METHODS, _DATA | {"validation": True}),
            choose=_leavers,
        )
    ],
    _figure,
)
