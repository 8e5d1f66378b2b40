"""The study `map`: the decision on subsamples of one data set, by their users and the examples that each has."""

from dataclasses import replace
from typing import Any

from benchmarks.declarations import LoadedStep, Step, Study
from benchmarks.kind_defaults import RIDGE_VARIANTS
from benchmarks.studies import figures
from leaf_data.kinds import CLASSIFICATION
from silo_core.errors import InputError

_WHOLE = "whole"
_DRAWS = 3
_COLUMNS = 5
_USERS = (3, 10, 30, 100, 300, 1000, 3000, 10_000)
_LEAST_SCORED = 30
"""A column needs so many users who have its number of examples, or half of the users if that is fewer."""
_MOST_EMBEDDED = 20_000
"""No cell trains on more examples, since embedding them takes most of the time."""
_LEAST_RATIO = 1.8
"""A column's two largest numbers of users differ by at least this factor."""


def _steps(loaded: LoadedStep) -> list[Step]:
    """Return a step on the data as it is, and one for each number of training examples."""
    federation = loaded.federation
    if federation.kind not in CLASSIFICATION:
        needed = "classes, ratings or several labels of texts or images"
        raise InputError(f"The map needs {needed}, and this is a {federation.kind} task.")
    if len(federation.population) < 2:
        raise InputError("The map needs two users or more with training examples.")
    data = {**loaded.step.data, "metric": loaded.metric}
    local = _local_methods(loaded)
    steps = [replace(loaded.step, methods=local | _federated(loaded, ""), data=data, name=_WHOLE, draws=_DRAWS)]
    for examples in _example_counts(loaded):
        # Every user has `examples` training examples, so a preset's own limit on them must not apply.
        methods = {name: {"max_examples": "all"} if name in {"prototypes", "local-ridge"} else {} for name in local}
        most = min(int((federation.train_sizes >= examples).sum()), max(2, _MOST_EMBEDDED // examples))
        for users in [*(users for users in _USERS if users * _LEAST_RATIO <= most), most]:
            methods |= _federated(loaded, f"-{users}", simulated_users=users, cohort=users, max_examples="all")
        own_data = data | {"train_examples": examples}
        steps.append(Step(loaded.step.task, methods, own_data, name=f"examples-{examples}", draws=_DRAWS))
    return steps


def _local_methods(loaded: LoadedStep) -> dict[str, dict[str, Any]]:
    """Return the local methods of the data's default line-up, without the slow prompts that seldom win."""
    wanted = ["user-majority", "similarity", "prototypes", "local-ridge"]
    if "adapted" in loaded.usual_methods:
        wanted += ["zero-shot", "adapted"]
    return {name: {} for name in wanted if name in loaded.usual_methods or name == "local-ridge"}


def _federated(loaded: LoadedStep, suffix: str, **options: Any) -> dict[str, dict[str, Any]]:
    """Return the line-up's variants of `fed-ridge` with these options. That with DP is there if the data allows it."""
    variants = {"fed-ridge": {"method": "fed-ridge"}} | RIDGE_VARIANTS
    # Secure aggregation would change no score.
    variants["fed-ridge-dp"] = variants["fed-ridge-dp"] | {"secret_seed": False, "secure": False}
    return {name + suffix: own | options for name, own in variants.items() if loaded.allows_dp or "epsilon" not in own}


def _example_counts(loaded: LoadedStep) -> list[int]:
    """Return numbers of training examples in equal ratios, from 1 to the most that enough users have."""
    sizes = sorted(loaded.federation.train_sizes[loaded.eligible].tolist(), reverse=True)
    enough = min(_LEAST_SCORED, (len(sizes) + 1) // 2)
    most = max(1, min(sizes[enough - 1], _MOST_EMBEDDED // _USERS[0]))
    return sorted({round(most ** (column / (_COLUMNS - 1))) for column in range(_COLUMNS)})


MAP = Study(
    "map",
    "With how many users, and how many examples each, does staying local turn into federating?",
    # 707 users have 16 training posts each, so that every column keeps them all.
    [Step("20news", {}, {"partition": "iid:707", "users": "all", "test_budget": 2121, "slow_test_budget": 1414})],
    figures.own("reports.plots.studies.decision_map:figure", _WHOLE),
    tables={"map": figures.own("reports.plots.studies.decision_map:table", _WHOLE)},
    steps_from_data=_steps,
)
