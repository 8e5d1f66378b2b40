"""The default template, methods and options for each kind of task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from leaf_data.kinds import TABLES, Kind

CLIP = "ViT-B-32-quickgelu/openai"
SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"
RIDGE_METHODS = ("local-ridge", "fed-ridge", "fed-ridge-personal", "fed-ridge-dp")
"""One encoder used four ways: by each user alone, federated, then personalised, and that with differential privacy."""
RIDGE_VARIANTS: dict[str, dict[str, Any]] = {
    "fed-ridge-personal": {"method": "fed-ridge", "personalise": True},
    "fed-ridge-dp": {"method": "fed-ridge", "epsilon": 4},
}
WHOLE_MODELS = ("fedavg", "personalised")
"""The federated methods for tasks without classes: the shared model, and that after fine-tuning on each device."""
_LINEAR_VARIANTS: dict[str, dict[str, Any]] = {
    "fed-linear-personal": {"method": "fed-linear", "personalise": True},
    "fed-linear-dp": {"method": "fed-linear", "epsilon": 4},
    "fed-trees-personal": {"method": "fed-trees", "personalise": True},
}
_RESNET = {"model": "timm/resnet18.a1_in1k", "image_size": 128}


def prompting(**options: Any) -> dict[str, dict[str, Any]]:
    """Return these options under the name of each method that prompts a language model."""
    return dict.fromkeys(("zero-shot", "few-shot", "calibrated", "decomposed"), options)


def on_encoder(**options: Any) -> dict[str, dict[str, Any]]:
    """Return the same options for every method that learns from a frozen encoder, so that they compare fairly."""
    return dict.fromkeys(("prototypes", "fedavg-frozen", "local-ridge", "fed-ridge"), options)


@dataclass(frozen=True)
class KindDefaults:
    """The defaults for one kind of task. A task's own declaration overrides them."""

    template: str
    """The name of a file in `prompts/templates/`."""
    methods: tuple[str, ...]
    """The methods to run if the task lists none, as on a user's own data."""
    options: Mapping[str, Mapping[str, Any]]
    """Options by the name of their method."""


_CONSTANT = ("majority", "user-majority")
_ON_EMBEDDINGS = (*_CONSTANT, "similarity", "prototypes")
_FOR_TEXT_CLASSES = (*_ON_EMBEDDINGS, "zero-shot", "few-shot", "fedavg-frozen", "adapted", *RIDGE_METHODS)
_FOR_RATINGS_AND_LABEL_SETS = (*_CONSTANT, "zero-shot", "adapted", "fedavg-frozen", *RIDGE_METHODS)
_FOR_WRITING = (*_CONSTANT, "zero-shot", "few-shot", *WHOLE_MODELS)
_FOR_NUMBERS = (*_CONSTANT, "local-linear", "fed-linear", "fed-linear-personal", "fed-linear-dp")
_FOR_TABLES = (*_FOR_NUMBERS, "local-trees", "fed-trees", "fed-trees-personal")

_MLP = {"model": "mlp", "hidden": 64, "rounds": 100, "round_examples": 256, "learning_rate": 0.1}
_WORD_LSTM = {"rounds": 1000, "learning_rate": 5.0, "cohort": 20, "round_examples": 8, "hidden": 128, "words": 5000}
_ANSWER_CNN = {"model": "cnn", "rounds": 400, "cohort": 8, "round_examples": 8, "learning_rate": 0.4, "max_tokens": 256}
_OF_NEXT_WORDS = {**prompting(max_tokens=32, answer_tokens=6), "fedavg": _WORD_LSTM | {"max_tokens": 32}}
_OF_IMAGES = {
    "similarity": {"model": CLIP},
    **on_encoder(**_RESNET),
    **RIDGE_VARIANTS,
    "adapted": {"wraps": "prototypes", "encoder": _RESNET["model"]},
    "residual": {"encoder": _RESNET["model"]},
    "fedavg": {"model": "cnn", "rounds": 200, "cohort": 10, "batch_size": 20, "learning_rate": 0.2},
}

KINDS = {
    Kind.TEXT_CLASS: KindDefaults("text-class", _FOR_TEXT_CLASSES, RIDGE_VARIANTS),
    Kind.TEXT_ORDINAL: KindDefaults("text-ordinal", _FOR_RATINGS_AND_LABEL_SETS, RIDGE_VARIANTS),
    Kind.TEXT_MULTI_LABEL: KindDefaults("text-multi-label", _FOR_RATINGS_AND_LABEL_SETS, RIDGE_VARIANTS),
    Kind.TEXT_NUMBER: KindDefaults("answer", _FOR_NUMBERS, _LINEAR_VARIANTS),
    **dict.fromkeys(TABLES, KindDefaults("text-class", _FOR_TABLES, _LINEAR_VARIANTS | {"fedavg": _MLP})),
    Kind.IMAGE_CLASS: KindDefaults("image-class", (*_ON_EMBEDDINGS, "fedavg-frozen", *RIDGE_METHODS), _OF_IMAGES),
    Kind.NEXT_WORD: KindDefaults("next-word", _FOR_WRITING, _OF_NEXT_WORDS),
    Kind.TEXT_ANSWER: KindDefaults("answer", _FOR_WRITING, {**prompting(max_tokens=256), "fedavg": _ANSWER_CNN}),
}
