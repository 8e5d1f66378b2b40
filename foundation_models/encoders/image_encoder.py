"""The frozen encoder of images, by its name: open_clip's `ARCHITECTURE/TAG`, or a model of open_clip or timm."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from foundation_models import readability
from foundation_models.encoders.encoder import Encoder, Inputs
from foundation_models.hub import CLIP_CONFIG, obtain, revision
from foundation_models.loading import resident
from foundation_models.weights import read_json
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.runtime.progress import untimed
from silo_core.storage.cache import code_version

# The hub's names of CLIP and SigLIP in transformers' format, which open_clip cannot load.
_OPENAI_CLIP = re.compile(r"openai/clip-vit-(?P<size>base|large)-patch(?P<patch>\d+)(?P<pixels>-\d+)?")
_GOOGLE_SIGLIP = re.compile(
    r"google/siglip(?P<version>2?)-(?P<size>base|large|so400m|giant-opt)-patch(?P<patch>\d+)(?P<pixels>-\w+)"
)
_SIZES = {"base": "B", "large": "L", "so400m": "SO400M", "giant-opt": "gopt"}
BLANK = Image.new("RGB", (64, 64))
_CLIP = "ViT-B-32-quickgelu/openai"
_EXAMPLES = {"siglip": "ViT-B-16-SigLIP/webli", "clip": _CLIP, "": f"timm/resnet18.a1_in1k or {_CLIP}"}


def obtain_image_model(name: str, *, offline: bool) -> Path:
    """Return an image model's folder. A format that cannot be loaded is refused before the weights are downloaded."""
    if tag := clip_tag(name):
        try:
            return obtain(tag["hf_hub"].rstrip("/"), offline=offline)
        except MethodError as error:
            raise type(error)(f"{name} needs weights, but {error}") from None
    if not Path(name).expanduser().is_dir() and (equivalent := _open_clip_equivalent(name)):
        raise MethodError(f"{name} is in transformers' format. Name the same model of open_clip: {equivalent}")

    def check(folder: Path) -> None:
        config = read_json(folder / "config.json")
        if "pretrained_cfg" not in config and not (folder / CLIP_CONFIG).exists():  # timm's key, and open_clip's file
            example = next(own for family, own in _EXAMPLES.items() if family in str(config.get("model_type", "")))
            raise MethodError(f"{name} is not a model of timm or open_clip. Name one that is, such as {example}")

    return obtain(name, offline=offline, check=check)


def _open_clip_equivalent(name: str) -> str | None:
    if found := _OPENAI_CLIP.fullmatch(name):
        ending, tag = f"{found['pixels'] or ''}-quickgelu", "openai"
    elif found := _GOOGLE_SIGLIP.fullmatch(name):
        ending, tag = f"-SigLIP{found['version']}{found['pixels']}".removesuffix("-224"), "webli"
    else:
        return None
    import open_clip

    architecture = f"ViT-{_SIZES[found['size']]}-{found['patch']}{ending}"
    return f"{architecture}/{tag}" if open_clip.get_pretrained_cfg(architecture, tag) else None


class ImageEncoder(Encoder):
    """A model that embeds images, scaled to `size` pixels a side. It has no use for a prefix or another precision."""

    obtain = staticmethod(obtain_image_model)
    _chunk = 256

    def __init__(self, name: str, folder: Path, size: int | None, context: Context, *unused: object) -> None:
        super().__init__(name, folder, context)
        self._size, self.reads_descriptions = size, is_clip(name, folder)
        # With open_clip the name also says which architecture the weights go into.
        self.identity = ("images", code_version("foundation_models"), revision(folder), name, size, context.device)

    def description_warnings(self, descriptions: Mapping[str, str]) -> list[str]:
        """Return warnings about descriptions that CLIP cannot tell apart. It reads every byte, but it folds case."""
        rows = self._network().tokenizer(list(descriptions.values())).tolist()
        return readability.class_warnings(list(descriptions), rows, [False] * len(rows))

    def facts(self) -> dict[str, Any]:
        """Return the model's name, its parameters and their bytes, and its precision."""
        parameters = self._measured[0]
        return {"parameters": parameters, "model_bytes": 4 * parameters, "precision": "float32", "encoder": self._name}

    def flops(self, inputs: Inputs) -> np.ndarray:
        """Return the FLOPs of embedding each image."""
        return np.full(len(inputs.texts), self._measured[1], float)

    @property
    def width(self) -> int:
        """The length of its vectors."""
        return int(self._network().images(iter([BLANK]))[0].shape[1])

    def converted(self) -> tuple[Any, dict[str, Any]]:
        """Return the model as an ONNX graph, or None if it does not convert, and how its pixels are prepared."""
        from foundation_models.converted.conversion import converted

        network = self._network()
        return converted(self._name, self._folder, self.identity, network.recipe), network.preparation()

    @cached_property
    def _measured(self) -> tuple[int, int]:
        """The number of parameters, and the FLOPs for one image."""
        with untimed():
            return self._network().size()

    def _compute(self, inputs: Inputs, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        return self._network().images(inputs.take(rows).images())

    def _network(self) -> Any:
        def load() -> Any:
            from foundation_models.encoders.image_network import ImageNetwork

            return ImageNetwork(self._name, self._folder, self._size, self._context.device)

        return resident(self.identity, self._name, self._folder, load)


def is_clip(name: str, folder: Path) -> bool:
    """Return whether the model is loaded by open_clip rather than timm."""
    return (folder / CLIP_CONFIG).exists() or clip_tag(name) is not None


def clip_tag(name: str) -> dict[str, Any] | None:
    """Return open_clip's settings for a name of the form `ARCHITECTURE/TAG`; None for any other name."""
    if Path(name).expanduser().is_dir() or name.startswith("timm/"):
        return None
    import open_clip

    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models():
        return None
    settings = open_clip.get_pretrained_cfg(architecture, tag)
    if not settings.get("hf_hub"):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise MethodError(f"open_clip has no weights {tag!r} for {architecture} on the hub. Its tags are: {tags}")
    # open_clip only warns of a wrong activation, and the model then loses about 2 points of accuracy.
    if settings.get("quick_gelu", False) != open_clip.get_model_config(architecture).get("quick_gelu", False):
        plain = architecture.removesuffix("-quickgelu")
        fitting = f"{plain}-quickgelu" if settings.get("quick_gelu") else plain
        raise MethodError(f"the weights {tag} were trained with another activation (QuickGELU). Use {fitting}/{tag}")
    return settings
