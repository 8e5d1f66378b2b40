"""Studies of the figures, the tables and the case study of Arora and Ré (2022), at sizes that suit a laptop."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING, Any

from benchmarks.declarations import Step, Study
from benchmarks.kind_defaults import WHOLE_MODELS
from benchmarks.studies import figures

if TYPE_CHECKING:
    from reports.store.results import MethodResult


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
    tables={"table4": figures.own("reports.render.table1:table4")},
)

GRANULARITY = Study(
    "granularity",
    "Do frozen models lose more than FL when the classes lie close together? (the paper's Figure 2)",
    [_head_or_whole(task, "similarity", "zero-shot") for task in ("20news-coarse", "20news-fine")],
    figures.dots("Four topics far apart, and four close together"),
)
_STRATEGIES = _defaults("zero-shot", "decomposed", "calibrated") | {"both": {"method": "decomposed", "calibrate": True}}
PROMPTING = Study(
    "prompting",
    "What do calibration and decomposition add to a plain prompt? (the paper's Table 2)",
    [Step("20news", _STRATEGIES, {"max_test_examples": 4})],
    figures.dots("Prompting strategies"),
)

CASE_STUDY = Study(
    "case-study",
    "Do two demonstrations find a disguised phone number or price better than patterns do?",
    [Step(task, _defaults("regex", "few-shot")) for task in ("ads-phone", "ads-price")],
    figures.dots("Patterns against two demonstrations"),
)


ACTIVE_USERS = {"users": 150, "min_test_examples": 5, "sampling": "leaf"}
"""The data options for a small sample of Sent140's users who have several tweets on each side of the split."""
# Demonstrations need users who have tweets of their own. The studies of size score the same users.
_ACTIVE = ACTIVE_USERS | {"max_test_examples": 4}
# As in the paper, no prompt describes the task, so that only the demonstrations tell it.
_DEMONSTRATIONS: dict[str, dict[str, Any]] = {"zero-shot": {"instruction": False}} | {
    f"{demos}-{shots}": {"method": "few-shot", "demos": demos, "shots": shots, "instruction": False}
    for demos in ("own", "pooled", "public")
    for shots in (3, 5)
}
PERSONALISATION = Study(
    "personalisation",
    "Whose demonstrations help: the user's own, everyone's, or public ones? (the paper's Figure 3)",
    [
        Step("sent140", _DEMONSTRATIONS, _ACTIVE),
        Step("reddit", _DEMONSTRATIONS, _ACTIVE | {"users": 100, "min_test_examples": 3, "max_test_examples": 3}),
    ],
    figures.lines(
        "Score by the number of demonstrations",
        lambda result: (result.options["demos"], result.options["shots"]) if result.options["shots"] else None,
        label="demonstrations",
    ),
)

_WITHOUT_HINT = {"template": str(files("prompts") / "templates" / "paper-demonstrations.toml")}
_PROMPTS: dict[str, dict[str, Any]] = {
    "hint-0": {"shots": 0},
    "hint-3": {},
    "paper-0": _WITHOUT_HINT | {"shots": 0},
    "paper-3": _WITHOUT_HINT,
}
_AGAINST_SKEW: dict[str, dict[str, Any]] = {
    "calibrated-3": {"calibrate": True},
    "balanced-4": {"select": "balanced", "shots": 4},
}
_GAINS = {
    "paper-3": ("paper-0", "the paper's protocol"),
    "hint-3": ("hint-0", "with the hint"),
    "calibrated-3": ("hint-0", "hint, calibrated"),
    "balanced-4": ("hint-0", "hint, 4 with even labels"),
}
"""For each variant with demonstrations, the one without that it is compared with, and the name of its row."""
_LARGEST = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_ENCODERS = "bi-encoders"
_FAMILIES = {
    "plain: GPT": ["distilbert/distilgpt2", "EleutherAI/gpt-neo-125m"],
    "plain: SmolLM2": ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M"],
    "instruction-tuned: SmolLM2": [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")],
    "instruction-tuned: Flan-T5": ["google/flan-t5-small", "google/flan-t5-base"],
    _ENCODERS: [f"sentence-transformers/all-{name}-v2" for name in ("MiniLM-L6", "MiniLM-L12", "mpnet-base")],
}
_MODELS = {
    model.partition("/")[2].lower().replace(".", "_"): (family, model)  # a variant's name cannot have a dot
    for family, models in _FAMILIES.items()
    for model in models
}


def _at_size(size: str, users: int, draws: int, prompts: dict[str, dict[str, Any]]) -> Step:
    """Return a step with these prompts on the SmolLM2 of this size."""
    shared = {"method": "few-shot", "model": f"HuggingFaceTB/SmolLM2-{size}-Instruct", "instruction": False}
    methods = {name: shared | own for name, own in prompts.items()}
    return Step("sent140", methods, _ACTIVE | {"users": users}, name=f"size-{size}", draws=draws)


DEMONSTRATIONS = Study(
    "demonstrations",
    "Does the protocol, the model's size or the labels' skew decide if demonstrations help? (the paper's Figure 3)",
    [
        # A larger model gets fewer users and draws, for the time that it takes.
        _at_size("135M", 100, 3, _PROMPTS | _AGAINST_SKEW),
        _at_size("360M", 75, 2, _PROMPTS),
        _at_size("1.7B", 50, 1, _PROMPTS),
    ],
    figures.own("reports.plots.studies.scores:gains", _GAINS),
)
LABEL_ENTROPY = Study(
    "label-entropy",
    "Do a user's own demonstrations help most when their labels vary least? (the paper's Figure 5)",
    [Step("sent140", {name: _DEMONSTRATIONS[name] for name in ("own-3", "pooled-3")}, _ACTIVE | {"users": 300})],
    figures.own("reports.plots.studies.scores:by_entropy", "own-3", "pooled-3"),
)


def _variants(*without: str) -> dict[str, dict[str, Any]]:
    """Return a variant for each model, except for these models and families."""
    return {
        name: {"method": "similarity" if family == _ENCODERS else "zero-shot", "model": model}
        for name, (family, model) in _MODELS.items()
        if family not in without and model not in without
    }


def _by_size(result: MethodResult) -> tuple[str, float] | None:
    """Return a result's model family and millions of parameters. "(!)" marks a model that was trained on the data."""
    if result.name not in _MODELS:
        return None
    family = _MODELS[result.name][0]
    return f"{family} (!)" if result.overlap else family, round(result.details["parameters"] / 1e6, 2)


_FIGURE = figures.lines("Zero-shot score by the model's size", _by_size, label="parameters, millions", log=True)

MODEL_SIZE = Study(
    "model-size",
    "Do larger models, or instruction-tuned ones, do better without examples? (the paper's Figure 2)",
    [Step("sent140", _variants(_ENCODERS, _LARGEST) | {"fedavg": {}}, _ACTIVE)],
    _FIGURE,
)
_ON_BOTH_TASKS: dict[str, dict[str, Any]] = _variants("plain: GPT") | {"fed-ridge": {}}
SCALE = Study(
    "scale",
    "Does size help up to 1.7B parameters, and do bi-encoders do as well with fewer? (the paper's Figure 2)",
    [
        Step("sent140", _ON_BOTH_TASKS, _ACTIVE | {"users": 100}),
        Step("20news", _ON_BOTH_TASKS, {"max_test_examples": 3}),
    ],
    _FIGURE,
)
