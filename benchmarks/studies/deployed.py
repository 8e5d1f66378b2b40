"""Studies of what the paper leaves open: federated learning with noise, attackers, few users, or no pretraining."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from benchmarks.declarations import Step, Study
from benchmarks.kind_defaults import RIDGE_VARIANTS
from benchmarks.studies import figures
from benchmarks.studies.paper_figures import ACTIVE_USERS

if TYPE_CHECKING:
    from reports.store.results import MethodResult

_LOCAL: dict[str, dict[str, Any]] = {"user-majority": {}, "zero-shot": {}, "adapted": {}}
_PERSONAL = RIDGE_VARIANTS["fed-ridge-personal"]
_HEAD = {"method": "fedavg-frozen", "curve_points": 10}
# Larger cohorts and fewer rounds reduce the noise in the averaged update.
# These values were chosen on held-out training examples.
_LARGE_COHORTS = _HEAD | {"cohort": 500, "rounds": 100, "learning_rate": 0.5}

_BY_BUDGET = {
    f"{name}-{epsilon}": options | {"epsilon": epsilon, "secret_seed": False}
    for name, options in {"epsilon": _LARGE_COHORTS, "ridge": _PERSONAL | {"secure": False}}.items()
    for epsilon in (1, 2, 4, 8, math.inf)
}


def _by_budget(result: MethodResult) -> tuple[str, float] | None:
    return (_line(result), result.options["epsilon"] or math.inf) if "epsilon" in result.options else None


def _line(result: MethodResult) -> str:
    return "fed-ridge, personalised" if result.method == "fed-ridge" else "fedavg-frozen"


PRIVACY_BUDGET = Study(
    "privacy-budget",
    "How much accuracy does user-level differential privacy cost, and does FL still beat a local method?",
    [Step("sent140", _LOCAL | _BY_BUDGET)],
    figures.lines("Score by privacy budget", _by_budget, label="ε", evenly=True),
)

_STRATEGIES = {"mean": "fedavg", "median": "median"}
_ATTACKS = {"random": "random-update", "label": "label-flip"}
_ATTACKED = {
    f"{rule}-{name}-{percent}": _HEAD | {"strategy": strategy, "attack": attack, "attackers": percent / 100}
    for name, attack in _ATTACKS.items()
    for rule, strategy in _STRATEGIES.items()
    for percent in (0, 10, 20, 30, 40)
}


def _by_attackers(result: MethodResult) -> tuple[str, float] | None:
    """Return the name of a result's line and its percentage of attackers, or None for a method that does not train."""
    if not result.curve:
        return None
    return f"{result.options['attack']}, {result.name.partition('-')[0]}", 100 * result.options["attackers"]


ATTACKERS = Study(
    "attackers",
    "How many attackers does the mean withstand, and how many the median?",
    [Step("sent140", _LOCAL | _ATTACKED, ACTIVE_USERS)],
    figures.lines("Score by the share of attackers", _by_attackers, label="attackers, % of the users"),
)

_MODELS = {"head": _HEAD, "lstm": {"method": "fedavg", "curve_points": 10}}
_POPULATIONS = {"head": (10, 30, 100, 300, 1000, 3000, 10_000, "all"), "lstm": (100, 1000, 10_000, "all")}
_BY_USERS = {f"{name}-{n}": _MODELS[name] | {"train_users": n} for name in _MODELS for n in _POPULATIONS[name]}
_BY_USERS |= {f"ridge-{n}": _PERSONAL | {"simulated_users": n, "cohort": n} for n in _POPULATIONS["head"][:-1]}
USERS_NEEDED = Study(
    "users-needed",
    "How many users must take part before FL passes a frozen model?",
    [Step("sent140", _LOCAL | _BY_USERS)],
    figures.lines(
        "Score by the number of users who train",
        lambda result: (
            (result.name.partition("-")[0], result.details["train_users"]) if result.name in _BY_USERS else None
        ),
        label="users who train",
        log=True,
        passing=True,
    ),
)

_WHOLE_MODEL = {
    "method": "fedavg",
    "model": "sentence-transformers/all-MiniLM-L6-v2",
    "max_tokens": 64,
    "optimizer": "adamw",
    "batch_size": 8,
    "rounds": 20,
    "cohort": 5,
    "curve_points": 2,
}
_STARTS: dict[str, dict[str, Any]] = {
    "from-scratch": _WHOLE_MODEL | {"start": "random", "learning_rate": 5e-4},
    "from-pretrained": _WHOLE_MODEL | {"learning_rate": 1e-4},
}
PRETRAINING = Study(
    "pretraining",
    "How much of FL's accuracy comes from starting with a pretrained model?",
    [Step("20news-coarse", {"similarity": {}, **_STARTS, "fedavg-frozen": {}})],
    figures.dots("One architecture, from scratch and from pretrained weights"),
)
