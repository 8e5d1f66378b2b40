"""MRQA: answer a question from a passage. A user is a domain, or a part of one."""

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import prompting
from benchmarks.tasks import paper_models
from leaf_data.kinds import Kind

_METHODS = ("majority", "few-shot", "fedavg")
# As in the paper, every prompt shows the same one demonstration.
_ONE_SHOT = {"shots": 1, "demos": "public"}

MRQA = Task(
    name="mrqa",
    summary="Questions about passages; a user is a domain or a shard of one",
    kind=Kind.TEXT_ANSWER,
    source="leaf_data.datasets.mrqa:SOURCE",
    template="mrqa",
    quick=Preset(
        data={"partition": "shards:20", "test_fraction": 0.2, "users": 60, "max_test_examples": 5},
        methods=(*_METHODS, "personalised"),
        options={"few-shot": _ONE_SHOT},
    ),
    paper=Preset(
        data={"test_fraction": 0.2, "max_test_examples": 500},
        methods=_METHODS,
        options={
            **prompting(model=paper_models.GPT_NEO, max_tokens=1024),
            "few-shot": _ONE_SHOT | {"model": paper_models.GPT_NEO, "max_tokens": 1024},
            "fedavg": paper_models.DISTILBERT
            | {"max_tokens": 384, "rounds": 30, "cohort": 6, "round_examples": 500, "curve_points": 5},
        },
    ),
    demo_options={"fedavg": {"rounds": 100}},
)
