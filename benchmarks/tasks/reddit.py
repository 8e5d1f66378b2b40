"""Reddit: what is a comment's next word? A user is an author."""

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import prompting
from benchmarks.tasks import paper_models
from leaf_data.kinds import Kind

_METHODS = ("majority", "user-majority", "zero-shot", "few-shot", "fedavg")

REDDIT = Task(
    name="reddit",
    summary="The next word of comments; a user is an author",
    kind=Kind.NEXT_WORD,
    source="leaf_data.datasets.reddit:SOURCE",
    template="next-word",
    quick=Preset(
        data={"test_fraction": 0.2, "users": 300, "max_test_examples": 6}, methods=(*_METHODS, "personalised")
    ),
    paper=Preset(
        data={"test_fraction": 0.1, "sampling": "leaf"},
        methods=_METHODS,
        options={
            **prompting(model=paper_models.GPT_NEO, max_tokens=128),
            "fedavg": {
                "rounds": 3000,
                "hidden": 256,
                "words": 10_000,
                "max_tokens": 10,
                "text_words": 200,
                "round_examples": 32,
            },
        },
    ),
    demo_options={"fedavg": {"rounds": 100}},
)
