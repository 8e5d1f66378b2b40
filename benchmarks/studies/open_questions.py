"""Studies of what the paper leaves open: noise, attackers, few users, no pretraining, users who differ or opt out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.declarations import Step, Study
from benchmarks.kind_defaults import RIDGE_VARIANTS
from benchmarks.studies import figures
from benchmarks.studies.paper_figures import ACTIVE_USERS
from silo_core.errors import InputError
from silo_core.seeds import generator
from silo_core.storage.files import write_text

if TYPE_CHECKING:
    from reports.analysis.comparison import Comparison
    from reports.plots.plot import Plot
    from reports.store.results import MethodResult
    from reports.store.run import StoredRun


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
    line = "fed-ridge, personalised" if result.method == "fed-ridge" else "fedavg-frozen"
    return (line, result.options["epsilon"] or math.inf) if "epsilon" in result.options else None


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


def _by_users(result: MethodResult) -> tuple[str, float] | None:
    return (result.name.partition("-")[0], result.details["train_users"]) if result.name in _BY_USERS else None


USERS_NEEDED = Study(
    "users-needed",
    "How many users must take part before FL passes a frozen model?",
    [Step("sent140", _LOCAL | _BY_USERS)],
    figures.lines("Score by the number of users who train", _by_users, label="users who train", log=True, passing=True),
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


# Studies of users who differ: in the classes that they have, or in the task itself (the paper's section 3.2).
_USERS = 100
_EVERYONE = {"users": "all"}
_ALONE: dict[str, dict[str, Any]] = {"similarity": {}, "local-ridge": {}}

_CLASSES_A_USER = {f"classes-{count}": count for count in (20, 10, 5, 2, 1)}
_UNDER_SKEW: dict[str, dict[str, Any]] = _ALONE | {
    "adapted": {"wraps": "similarity"},
    "fedavg-frozen": {"curve_points": 2},
    "fed-ridge": {},
    "fed-ridge-personal": {},
    "fed-ridge-adapted": {"method": "adapted", "wraps": "fed-ridge"},
}
NON_IID = Study(
    "non-iid",
    "Which side wins as users' data goes from IID to one class for each user?",
    [
        Step("20news", _UNDER_SKEW, _EVERYONE | {"partition": f"classes:{_USERS}:{count}"}, name=name)
        for name, count in _CLASSES_A_USER.items()
    ],
    figures.across_runs("Score by how many classes a user has", _CLASSES_A_USER, label="classes a user", evenly=True),
)

# A schema is a task's set of labels. Each of these groups the 20 newsgroups in another way.
_SCHEMAS = {
    "subjects": "computers=comp.*;cars and sport=rec.*;science=sci.*;politics=talk.politics.*;for sale=misc.*;"
    "religion=*",
    "interests": "software=comp.graphics,comp.os.*,comp.windows.*;hardware and electronics=comp.sys.*,sci.electronics;"
    "sport=rec.sport.*;vehicles=rec.*;science=sci.*;for sale=misc.*;politics and religion=*",
    "work-or-leisure": "technology and science=comp.*,sci.*;hobbies and shopping=rec.*,misc.*;politics and religion=*",
    "help-desk": "windows=comp.os.*,comp.windows.*;computer hardware=comp.sys.*;graphics=comp.graphics;"
    "encryption=sci.crypt;sport, science, politics or religion=*",
    "news-desk": "world politics=talk.politics.mideast;domestic politics=talk.politics.*,sci.crypt;health=sci.med;"
    "space=sci.space;sport=rec.sport.*;religion=alt.*,soc.*,talk.religion.*;computers, cars and goods=*",
    "shop": "computers and electronics=comp.*,sci.electronics,sci.crypt;cars and motorcycles=rec.autos,"
    "rec.motorcycles;sport=rec.sport.*;second-hand goods=misc.*;science, politics and religion=*",
}
_SCHEMA_COUNTS = (1, 2, 5, 10, 20, 50)
"""With so many schemas among the users, each federation has that fraction of them."""
_BY_FEDERATION_SIZE = {
    name: options
    for count in _SCHEMA_COUNTS
    for name, options in {
        f"fed-ridge-{count}": {"method": "fed-ridge", "personalise": True, "simulated_users": _USERS // count},
        f"fedavg-frozen-{count}": {"method": "fedavg-frozen", "train_users": _USERS // count, "curve_points": 1},
    }.items()
}
TASK_PRIVACY = Study(
    "task-privacy",
    "What does FL lose and cost when users have different label sets, so that each set needs its own federation?",
    [
        # Each schema has its own seed, so that other users are drawn for its federations.
        Step(
            "20news",
            _ALONE | _BY_FEDERATION_SIZE,
            _EVERYONE | {"merge_classes": groups, "seed": seed},
            name=name,
        )
        for seed, (name, groups) in enumerate(_SCHEMAS.items())
    ],
    figures.own("reports.plots.studies.scores:by_schemas", _SCHEMA_COUNTS),
)


# The paper's question on incentives.
_ALONE_AND_TOGETHER: dict[str, dict[str, Any]] = {
    "alone": {"method": "local-only", "frozen": True},
    "everyone": {"method": "fedavg-frozen"},
}
# Half of a user's tweets train, and half of those are held out. So each user decides on at least five.
_DECIDING_USERS = {"min_examples": 20, "users": "all", "min_test_examples": 1}
_HELD_OUT = Step("sent140", _ALONE_AND_TOGETHER, _DECIDING_USERS | {"validation": True, "validation_fraction": 0.5})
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


def _by_opting_out(comparisons: Sequence[Comparison]) -> Plot:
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
    [Step("sent140", _ALONE_AND_TOGETHER | _RETRAINED, _DECIDING_USERS, first=_HELD_OUT, choose=_leavers)],
    _by_opting_out,
)
