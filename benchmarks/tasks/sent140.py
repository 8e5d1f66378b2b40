"""Sentiment140: is a tweet positive or negative? A user is a Twitter account."""

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import RIDGE_METHODS, SMOL_LM, prompting
from benchmarks.tasks import paper_models
from leaf_data.kinds import Kind

_METHODS = ("majority", "user-majority", "similarity", "zero-shot", "few-shot", "fedavg", "fedavg-frozen")

SENT140 = Task(
    name="sent140",
    summary="Sentiment of tweets; a user is an account",
    kind=Kind.TEXT_CLASS,
    source="leaf_data.datasets.sent140:SOURCE",
    template="sent140",
    # Most users have one tweet, and few have enough for a score of their own. So half of the tweets are tested.
    quick=Preset(
        data={"test_fraction": 0.5, "users": 800},
        methods=(*_METHODS, "few-shot-calibrated", "adapted", "fedavg-lm", "fedavg-lm-adapted", *RIDGE_METHODS),
        options={
            # A small model leans towards one label after any demonstrations, and calibration removes that bias.
            "few-shot-calibrated": {"method": "few-shot", "calibrate": True},
            "fedavg-frozen": {"learning_rate": 0.1},
            # The language model is slow, so fewer users train a head on it.
            "fedavg-lm": {
                "method": "fedavg-frozen",
                "model": SMOL_LM,
                "train_users": 1800,
                "cohort": 100,
                "learning_rate": 0.03,
            },
            "fedavg-lm-adapted": {"method": "adapted", "wraps": "fedavg-lm"},
            "fed-ridge": {"penalty": 10, "cohort": 6000},
        },
    ),
    # The paper scores 2.5% of the users who have a test tweet.
    paper=Preset(
        data={"test_fraction": 0.1, "users": 6400, "sampling": "leaf"},
        methods=_METHODS,
        options={
            "similarity": {"model": paper_models.MPNET},
            **prompting(model=paper_models.GPT_NEO),
        },
    ),
    demo_options={"fedavg": {"rounds": 150, "cohort": 50, "curve_points": 10}},
)
