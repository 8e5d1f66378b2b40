"""The tables of Arora and Ré (2022), and their case study, at sizes that suit a laptop."""

from typing import Any

from benchmarks.declarations import Step, Study
from benchmarks.kind_defaults import WHOLE_MODELS
from benchmarks.studies import figures

_ON_OWN_EXAMPLES = ("local-ridge", "fed-ridge-personal")
"""One method of each side that learns from the user's own examples. The paper has none."""


def _defaults(*methods: str) -> dict[str, dict[str, Any]]:
    """Return these methods with their default options."""
    return {method: {} for method in methods}


def _head_or_whole(task: str, *local: str) -> Step:
    """Return a step that trains a head on a frozen model, or under `--preset paper` the whole model."""
    return Step(task, _defaults(*local, "fedavg-frozen", *_ON_OWN_EXAMPLES), paper_methods=_defaults(*local, "fedavg"))


# The learning rate of the small CNN was chosen on held-out training examples.
_CNN_FROM_SCRATCH = {"from-scratch": {"method": "fedavg", "model": "cnn", "image_size": 32, "learning_rate": 0.3}}
_VIT_FROM_SCRATCH = {"from-scratch": {"method": "fedavg", "start": "random"}}
_CIFAR10 = Step(
    "cifar10",
    _defaults("user-majority", "similarity", "fedavg-frozen", *_ON_OWN_EXAMPLES) | _CNN_FROM_SCRATCH,
    paper_methods=_defaults("user-majority", "similarity", "fedavg") | _VIT_FROM_SCRATCH,
)

TABLE_1 = Study(
    "table1",
    "Which wins on each of the seven benchmarks? (the paper's Tables 1 and 4)",
    [
        Step(
            "sent140", _defaults("user-majority", "similarity", "zero-shot", "adapted", "fedavg", "fed-ridge-personal")
        ),
        _head_or_whole("20news", "user-majority", "similarity", "zero-shot"),
        Step("mrqa", _defaults("user-majority", "few-shot", *WHOLE_MODELS)),
        Step("reddit", _defaults("user-majority", "zero-shot", *WHOLE_MODELS)),
        _head_or_whole("celeba", "user-majority", "similarity"),
        _CIFAR10,
        Step("femnist", _defaults("user-majority", "similarity", "fedavg", *_ON_OWN_EXAMPLES)),
    ],
    figures.dots("Each method on each task"),
    tables={"table4": figures.own("reports.sections.paper:table4")},
)

GRANULARITY = Study(
    "granularity",
    "Do frozen models lose more than FL when the classes lie close together? (the paper's Figure 2)",
    [_head_or_whole(task, "similarity", "zero-shot") for task in ("20news-coarse", "20news-fine")],
    figures.dots("Four topics far apart, and four close together"),
)
_PROMPTS = _defaults("zero-shot", "decomposed", "calibrated") | {"both": {"method": "decomposed", "calibrate": True}}
PROMPTING = Study(
    "prompting",
    "What do calibration and decomposition add to a plain prompt? (the paper's Table 2)",
    [Step("20news", _PROMPTS, {"max_test_examples": 4})],
    figures.dots("Prompting strategies"),
)

CASE_STUDY = Study(
    "case-study",
    "Do two demonstrations find a disguised phone number or price better than patterns do?",
    [Step(task, _defaults("regex", "few-shot")) for task in ("ads-phone", "ads-price")],
    figures.dots("Patterns against two demonstrations"),
)
