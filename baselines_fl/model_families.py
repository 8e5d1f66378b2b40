"""The families of models that can be trained, and which of them a method's options select.

A new family is one file in `models/networks/` and one entry in `FAMILIES`. Federated, private, local and central
training, saving and loading then work with it. This file imports no PyTorch, so that options are checked at once.
"""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from leaf_data.kinds import CLASSIFICATION, ONE_CLASS, TABLES, TEXT_CLASSIFICATION, Kind
from silo_core.errors import InputError
from silo_core.plugins import is_import_path

PROMPTED_KINDS = TEXT_CLASSIFICATION & ONE_CLASS
"""The kinds on which a language model can be trained through the zero-shot prompt."""


@dataclass(frozen=True)
class ModelFamily:
    """One way to build a trainable model, for some kinds of task."""

    name: str
    kinds: Collection[Kind]
    builder: str
    """`MODULE:NAME` in `models/networks/`. Called with a `ModelSpec` and a folder, it gives an untrained `Learner`."""
    _: KW_ONLY
    selected_by: Callable[[Any], bool] | None = None
    """Tells whether some `ModelOptions` select it. If None, it trains from scratch and `model=NAME` selects it."""
    public_model: str | None = None
    """The option that names a public model to fetch. The builder gets that model's folder."""
    ghost_clipping: bool = False
    """Whether its learner has `traced`, with which many clients' updates are clipped in one backward pass."""
    uses_template: bool = False
    """Whether the builder needs the task's prompt template, as `spec.template`."""


def is_from_scratch(model: str) -> bool:
    """Return whether the option `model` names a family that starts from random weights, such as `lstm`."""
    return any(family.name == model and family.selected_by is None for family in FAMILIES)


def is_pretrained(model: str) -> bool:
    """Return whether the option `model` names a pretrained model, on the hub or in a folder."""
    return not is_from_scratch(model) and not is_import_path(model)


_pretrained = partial(ModelFamily, selected_by=lambda given: is_pretrained(given.model), public_model="model")
_head = partial(_pretrained, builder="head:build", ghost_clipping=True)
# The first that suits the task and is selected by the options is used.
FAMILIES = [
    _pretrained("LoRA", PROMPTED_KINDS, "lora:Lora", selected_by=lambda given: given.lora_rank, uses_template=True),
    _head("prompted", PROMPTED_KINDS, selected_by=lambda given: given.frozen and given.prompted, uses_template=True),
    _head("linear head", CLASSIFICATION, selected_by=lambda given: given.frozen),
    ModelFamily("own", set(Kind) - TABLES, "own:build", selected_by=lambda given: is_import_path(given.model)),
    ModelFamily("lstm", TEXT_CLASSIFICATION, "lstm:LstmClassifier", ghost_clipping=True),
    ModelFamily("lstm", {Kind.NEXT_WORD}, "lstm:NextWordLstm", public_model="vocabulary"),
    ModelFamily("mlp", TABLES, "mlp:Mlp", ghost_clipping=True),
    ModelFamily("cnn", {Kind.IMAGE_CLASS}, "images:Cnn"),
    ModelFamily("cnn", {Kind.TEXT_ANSWER}, "spans:SpanCnn"),
    _pretrained("transformer", TEXT_CLASSIFICATION, "transformer:TransformerClassifier"),
    _pretrained("transformer", {Kind.TEXT_ANSWER}, "transformer:TransformerSpans"),
    _pretrained("timm", {Kind.IMAGE_CLASS}, "images:PretrainedImageModel"),
]


def family_of(options: Any, kind: Kind) -> ModelFamily:
    """Return the family that these `ModelOptions` select for this kind of task."""
    suitable = [family for family in FAMILIES if kind in family.kinds]
    for family in suitable:
        if family.selected_by(options) if family.selected_by else family.name == options.model:
            return family
    choices = [family.name for family in suitable if family.selected_by is None]
    if any(family.public_model == "model" for family in suitable):
        choices.append("a pretrained model")
    own = "" if kind in TABLES else " or your own as MODULE:NAME"
    raise InputError(f"{options.model} cannot be trained on a {kind} task. Use {', '.join(choices)}{own}.")


def public_model(options: Any, kind: Kind) -> str | None:
    """Return the name of the public model that must be fetched to build the selected model, if there is one."""
    option = family_of(options, kind).public_model
    return getattr(options, option) if option else None
