"""20 Newsgroups: which group was a post sent to? Also the paper's two subsets of four groups."""

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import RIDGE_METHODS, on_encoder, prompting
from benchmarks.tasks import paper_models
from leaf_data.kinds import Kind

_METHODS = ("majority", "user-majority", "similarity", "zero-shot", "calibrated", "prototypes", "fedavg-frozen")
_EMBEDDING_LIMITS = {"max_tokens": 96, "max_examples": 60}
_USERS = {"partition": "iid:100", "test_fraction": 0.4}
# `similarity` has a larger encoder, which is slow. With all 20 groups, only a few users fit a federated model on it.
_MPNET = {"model": "sentence-transformers/all-mpnet-base-v2", "max_tokens": 128}
_FOR_ALL_GROUPS = {"fed-ridge-mpnet": {"method": "fed-ridge", **_MPNET, "cohort": 10}}
_FOR_FOUR_GROUPS = {f"{name}-mpnet": {"method": name, **_MPNET} for name in ("local-ridge", "fed-ridge")}


def _task(name: str, summary: str, source: str, classes: tuple[str, ...] = ()) -> Task:
    """Return a task on 20 Newsgroups, with all its groups or only with these `classes`."""
    on_mpnet = _FOR_FOUR_GROUPS if classes else _FOR_ALL_GROUPS
    return Task(
        name=name,
        summary=summary,
        kind=Kind.TEXT_CLASS,
        source=f"leaf_data.datasets.newsgroups:{source}",
        template="20news",
        classes=classes,
        quick=Preset(
            data=_USERS | {"users": 50, "test_budget": 2000, "slow_test_budget": 500},
            methods=(*_METHODS, *RIDGE_METHODS, *on_mpnet),
            options={**prompting(max_tokens=64), **on_encoder(**_EMBEDDING_LIMITS), **on_mpnet},
        ),
        paper=Preset(
            data=_USERS,
            methods=("majority", "user-majority", "similarity", "zero-shot", "calibrated", "fedavg"),
            options={
                **prompting(model=paper_models.GPT_NEO, max_tokens=512),
                "similarity": {"model": paper_models.MPNET, "max_tokens": 512},
                "fedavg": paper_models.DISTILBERT | {"max_tokens": 256, "rounds": 30, "cohort": 10, "curve_points": 5},
            },
        ),
    )


NEWS = _task("20news", "Topic of newsgroup posts, 20 classes; split among 100 artificial users", "SOURCE")
COARSE = _task(
    "20news-coarse",
    "Topic of newsgroup posts, 4 unrelated classes",
    "COARSE",
    ("talk.politics.misc", "rec.sport.baseball", "sci.med", "rec.autos"),
)
FINE = _task(
    "20news-fine",
    "Topic of newsgroup posts, 4 similar classes",
    "FINE",
    ("talk.politics.misc", "talk.religion.misc", "talk.politics.guns", "talk.politics.mideast"),
)
