"""A trained model as files: `model.safetensors`, and in `model.json` what is needed to build it again."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from baselines_fl.config.options import ModelOptions
from baselines_fl.model_families import public_model
from baselines_fl.models.learner import Learner
from baselines_fl.models.networks.head import Head, RegressionHead
from baselines_fl.models.prompted import frozen_encoder
from baselines_fl.models.spec import ModelSpec
from foundation_models.encoders.image_models import obtain_image_model
from foundation_models.encoders.prefixes import prefix_for
from foundation_models.hub import commit_of, obtain, obtain_commit
from foundation_models.weights import weights_checksum
from leaf_data.kinds import Kind
from prompts.template import Template
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, first_line
from silo_core.plugins import is_import_path
from silo_core.storage.files import atomic, checksum, write_text

FORMAT, WEIGHTS, DESCRIPTION = 1, "model.safetensors", "model.json"


def write(spec: ModelSpec, learner: Learner, folder: Path) -> None:
    """Save a model in `folder`. Only trained weights are stored; the rest follows from the public model and seed."""
    weights = {
        name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in learner.weights().items()
    }
    with atomic(folder / WEIGHTS) as temporary:
        temporary.write_bytes(save(weights))
    options = spec.options.model_dump(include=set(ModelOptions.model_fields))
    stored = {"format": FORMAT, **vars(spec), "options": options, "checksum": checksum(folder / WEIGHTS)}
    if base := pretrained_folder(spec, offline=True):
        stored |= {"public_revision": commit_of(base), "public_checksum": weights_checksum(base)}
    # Defaults are stored too, so that the model stays the same if a default changes.
    if (
        spec.options.frozen
        and not spec.options.prompted
        and (prefix := prefix_for(spec.options.model, spec.options.prefix))
    ):
        options["prefix"] = prefix
    del stored["pooling"], stored["template"]
    if spec.template and spec.family.uses_template:
        stored["template"] = spec.template.model_dump()
    if learner.built_in and hasattr(learner, "pooling"):
        stored["pooling"] = learner.pooling
    if isinstance(learner, RegressionHead):
        stored["regression"] = True
    learner.export(folder)
    write_text(folder / DESCRIPTION, json.dumps(stored, indent=1) + "\n")


def read(folder: Path, *, offline: bool, trust_code: bool, use_cache: bool = False) -> tuple[ModelSpec, Learner]:
    """Load the model in `folder`, and return its specification and the learner. Raise `InputError` if that fails."""
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{folder} has format {stored['format']}, and this Silobench reads up to {FORMAT}.")
        options = ModelOptions.parse(stored["options"], str(folder / DESCRIPTION))
        # A model whose file names no pooling was trained on its first token.
        pooling = stored.get("pooling", "first")
        template = Template.parse(stored["template"], str(folder / DESCRIPTION)) if "template" in stored else None
        kind, fixed_statistics = Kind(stored["kind"]), stored["fixed_statistics"]
        spec = ModelSpec(kind, stored["classes"], options, stored["seed"], fixed_statistics, pooling, template)
        if stored.get("checksum") not in (None, checksum(folder / WEIGHTS)):
            raise InputError(f"{folder / WEIGHTS} is damaged: it is not the file that was saved. Copy it again.")
        weights = load_file(folder / WEIGHTS)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{folder} holds no whole saved model: {first_line(error)}.") from error
    if is_import_path(options.model) and not trust_code:
        raise InputError(
            f"Loading {folder} would import and run {options.model}. Allow that with trust_code=True or --trust-code."
        )
    try:
        base = _as_trained(spec, stored.get("public_revision"), stored.get("public_checksum"), offline)
    except MethodError as error:
        raise InputError(f"{folder} builds on a public model, and {error}.") from error
    if options.frozen and base:
        encoder = frozen_encoder(spec, base, Context(options.model, use_cache=use_cache))
        width = next((value.shape[-1] for key, value in weights.items() if key.endswith("weight")), 1)
        head = (RegressionHead if stored.get("regression") else Head)(
            spec.classes, lambda inputs: encoder.embed(inputs, "inputs").copy(), width, options.prompted
        )
        head.kind = spec.kind
        learner: Learner = head
    else:
        learner = spec.build(base, "cpu")
    if {key: value.shape for key, value in learner.weights().items()} != {k: v.shape for k, v in weights.items()}:
        raise InputError(f"The weights in {folder} do not fit the model that {DESCRIPTION} describes.")
    learner.load(weights)
    return spec, learner.eval()


def pretrained_folder(spec: ModelSpec, offline: bool) -> Path | None:
    """Return the folder of the pretrained model on which a model builds, if it does."""
    name = public_model(spec.options, spec.kind)
    return (obtain_image_model if spec.kind.inputs == "image" else obtain)(name, offline=offline) if name else None


def _as_trained(spec: ModelSpec, commit: str | None, expected: str | None, offline: bool) -> Path | None:
    """Return that folder with the weights that training used. On others, the trained weights would mean nothing."""
    base = pretrained_folder(spec, offline)
    if base is None or expected is None or weights_checksum(base) == expected:
        return base
    name = public_model(spec.options, spec.kind)
    if name and commit and commit_of(base) not in (None, commit):
        base = obtain_commit(base, commit, offline=offline)
        if weights_checksum(base) == expected:
            return base
    raise MethodError(f"the weights of {name} in {base} are not those with which it was trained")
