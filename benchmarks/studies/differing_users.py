"""Studies of users who differ: in the classes that they have, or in the task itself (the paper's section 3.2)."""

from typing import Any

from benchmarks.declarations import Step, Study
from benchmarks.studies import figures

_USERS = 100
_DATA = {"users": "all"}
_LOCAL: dict[str, dict[str, Any]] = {"similarity": {}, "local-ridge": {}}

_CLASSES_A_USER = {f"classes-{count}": count for count in (20, 10, 5, 2, 1)}
_UNDER_SKEW: dict[str, dict[str, Any]] = _LOCAL | {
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
        Step("20news", _UNDER_SKEW, _DATA | {"partition": f"classes:{_USERS}:{count}"}, name=name)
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
        Step("20news", _LOCAL | _BY_FEDERATION_SIZE, _DATA | {"merge_classes": groups, "seed": seed}, name=name)
        for seed, (name, groups) in enumerate(_SCHEMAS.items())
    ],
    figures.own("reports.plots.studies.scores:by_schemas", _SCHEMA_COUNTS),
)
