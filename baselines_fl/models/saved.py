"""A trained model as files: `model.safetensors`, and in `model.json` what is needed to build it again."""

from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from baselines_fl.config.options import ModelOptions
from baselines_fl.model_families import public_model
from baselines_fl.models.learner import Learner, ModelSpec, Pooling
from baselines_fl.models.networks.head import RegressionHead
from baselines_fl.models.public_model import PublicModel
from foundation_models.encoders.options import obtain_for
from foundation_models.hub import commit_of, obtain_commit, weights_checksum
from leaf_data.kinds import Kind
from prompts.template import Template
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, first_line
from silo_core.plugins import require_trust
from silo_core.storage import migrations
from silo_core.storage.files import COPY_AGAIN, FORMAT, checksum, read_stored, write_bytes, write_text
from table_models.encoding import Encoding

WEIGHTS, DESCRIPTION = "model.safetensors", "model.json"


class _Description(BaseModel):
    """The content of `model.json`: the fields of a `ModelSpec`, and what identifies the weights."""

    format: int = FORMAT
    kind: Kind
    classes: list[str]
    options: ModelOptions
    seed: int
    fixed_statistics: bool
    pooling: Pooling | None = None
    template: Template | None = None
    encoding: Encoding | None = None
    regression: bool = False
    """Whether it is a `RegressionHead`."""
    checksum: str | None = None
    public_revision: str | None = None
    public_checksum: str | None = None


def write(public: PublicModel, learner: Learner, folder: Path) -> None:
    """Save a model in `folder`. Only trained weights are stored; the rest follows from the public model and seed."""
    write_tensors(learner.weights(), folder / WEIGHTS)
    spec, base = public.spec, public.folder
    # Defaults are stored too, so that the model stays the same if a default changes.
    options = spec.options.model_dump(include=set(ModelOptions.model_fields))
    described = vars(spec) | {
        "options": options | {"prefix": public.encoder.prefix if public.encoder else ""},
        "pooling": getattr(learner, "pooling", None) if learner.built_in else None,
        "template": spec.template if spec.family.uses_template else None,
        "regression": isinstance(learner, RegressionHead),
        "checksum": checksum(folder / WEIGHTS),
        "public_revision": base and commit_of(base),
        "public_checksum": base and weights_checksum(base),
    }
    learner.export(folder)
    write_text(folder / DESCRIPTION, _Description(**described).model_dump_json(indent=1, exclude_none=True) + "\n")


def read(folder: Path, context: Context, *, offline: bool, trust_code: bool) -> tuple[PublicModel, Learner]:
    """Load the model in `folder`, and return what it builds on and the learner. Raise `InputError` if that fails."""
    stored = read_stored(folder / DESCRIPTION, _Description, COPY_AGAIN, migrations.trained_model)
    weights = read_tensors(folder / WEIGHTS)
    if stored.checksum not in (None, checksum(folder / WEIGHTS)):
        raise InputError(f"{folder / WEIGHTS} is damaged: it is not the file that was saved. {COPY_AGAIN}")
    require_trust([stored.options.model], trust_code, f"Loading {folder}")
    spec = ModelSpec(**{name: getattr(stored, name) for name in ModelSpec.__dataclass_fields__})
    try:
        public = PublicModel(spec, _as_trained(spec, stored, offline), context)
    except MethodError as error:
        raise InputError(f"{folder} builds on a public model, and {error}.") from error
    width = next((value.shape[-1] for key, value in weights.items() if key.endswith("weight")), 1)
    learner = public.learner(width + spec.options.prompted * len(spec.classes), stored.regression)
    if {key: value.shape for key, value in learner.weights().items()} != {k: v.shape for k, v in weights.items()}:
        raise InputError(f"The weights in {folder} do not fit the model that {DESCRIPTION} describes.")
    for name, value in learner.weights().items():
        value.copy_(weights[name])
    return public, learner.eval()


def write_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """Write named tensors as a safetensors file."""
    copies = {key: value.detach().cpu().clone(memory_format=torch.contiguous_format) for key, value in tensors.items()}
    write_bytes(path, save(copies))


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Return the tensors that `write_tensors` wrote. Raise `InputError` if the file is missing or damaged."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged: {first_line(error)}. {COPY_AGAIN}") from error


def _as_trained(spec: ModelSpec, stored: _Description, offline: bool) -> Path | None:
    """Return the pretrained model with the weights that training used. On others, the trained ones mean nothing."""
    if (name := public_model(spec.options, spec.kind)) is None:
        return None
    base = obtain_for(spec.kind.inputs, name, offline=offline)
    if stored.public_checksum in (None, weights_checksum(base)):
        return base
    if stored.public_revision and commit_of(base) not in (None, stored.public_revision):
        base = obtain_commit(base, stored.public_revision, offline=offline)
        if weights_checksum(base) == stored.public_checksum:
            return base
    raise MethodError(f"the weights of {name} in {base} are not those with which it was trained")
