"""The frozen encoder of images: CLIP through open_clip (Radford et al. 2021), or a timm model."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image

from foundation_models import readability
from foundation_models.architectures import countable, counted
from foundation_models.converted.conversion import FLOAT32, Converted, Recipe
from foundation_models.encoders.encoder import Encoder, Inputs, cosine_distance
from foundation_models.hub import CLIP_CONFIG, obtain, read_json, revision
from foundation_models.loading import resident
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


_BATCH = 32
Transform = Callable[[Any], torch.Tensor]


class ImageNetwork:
    """A loaded CLIP or timm model that embeds images. CLIP embeds class descriptions too."""

    def __init__(self, name: str, folder: Path, size: int | None, device: str) -> None:
        self._device = device
        if is_clip(name, folder):
            model, self.transform, self.tokenizer = _load_clip(name, folder)
            self.encode = model.encode_image
        else:
            model, self.transform = load_timm(folder, size, classes=0)
            self.encode = model
        self.model = model.to(device).eval()

    @torch.inference_mode()
    def images(self, images: Iterator[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector for each image, and a zero for each to say that it was not truncated."""
        parts = []
        while batch := [self.transform(image) for image in islice(images, _BATCH)]:
            pixels = torch.stack(batch).to(self._device, memory_format=torch.channels_last)
            parts.append(self.encode(pixels).float().cpu().numpy())
        vectors = np.concatenate(parts)
        return vectors, np.zeros(len(vectors))

    def size(self) -> tuple[int, int]:
        """Return the number of parameters that a device needs, and the FLOPs for one image.

        CLIP's text tower is left out, since a device receives the class descriptions already embedded.
        """
        pixels = self.transform(BLANK)[None]
        with countable(self.model, self._device) as device, torch.no_grad():
            flops = counted(lambda: self.encode(pixels.to(device)))
        return sum(value.numel() for value in getattr(self.model, "visual", self.model).parameters()), flops

    def preparation(self) -> dict[str, Any]:
        """Return the side to which an image is scaled and cropped, the filter, and how it is standardised."""
        steps = {type(step).__name__: step for step in cast(Any, self.transform).transforms}
        side, scaling = steps["CenterCrop"].size[0] if "CenterCrop" in steps else None, steps.get("Resize")
        if not (scaling and scaling.size in (side, [side]) and scaling.interpolation.value in {"bilinear", "bicubic"}):
            raise MethodError("its model does not prepare images by scaling the shorter side and cropping the centre")
        mean, deviation = (list(map(float, own)) for own in (steps["Normalize"].mean, steps["Normalize"].std))
        return {"side": side, "filter": scaling.interpolation.value, "mean": mean, "deviation": deviation}

    @torch.no_grad()
    def recipe(self) -> Recipe:
        """Return how to convert the model. It is checked on an image of noise."""
        pixels = torch.randn(self.transform(BLANK)[None].shape, generator=torch.Generator())

        def found(model: Converted, texts: Sequence[str]) -> np.ndarray:
            return np.tile(model.graph(FLOAT32)(pixels=pixels.numpy())[0], (len(texts), 1))

        visual, expected = getattr(self.model, "visual", self.model), self.encode(pixels).numpy()
        return Recipe(visual, {"pixels": pixels}, ["vectors"], [], expected, found, cosine_distance, 0)

    @torch.inference_mode()
    def texts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return CLIP's vector for each text, and a zero for each, since their truncation is not counted."""
        batches = self.tokenizer(texts).to(self._device).split(_BATCH)
        vectors = torch.cat([self.model.encode_text(batch) for batch in batches])
        return vectors.float().cpu().numpy(), np.zeros(len(texts))


def load_timm(folder: Path, size: int | None, classes: int, pretrained: bool = True) -> tuple[Any, Transform]:
    """Return a timm model with a new head for `classes` classes (none for 0), and its image preprocessing."""
    import timm

    if "pretrained_cfg" not in read_json(folder / "config.json"):
        raise MethodError(f"{folder} is not a model of timm. A CLIP model can be trained only with frozen=true")
    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=0)
    if classes:
        model.reset_classifier(classes)
    settings = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    if size and not model.pretrained_cfg.get("fixed_input_size"):
        settings["input_size"] = (3, size, size)
    return model, timm.data.create_transform(**settings)


def _load_clip(name: str, folder: Path) -> tuple[Any, Transform, Any]:
    import open_clip

    if (tag := clip_tag(name)) is None:
        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        return model, transform, open_clip.get_tokenizer(f"local-dir:{folder}")
    weights = next(file for ending in (".safetensors", ".bin") for file in sorted(folder.glob(f"open_clip*{ending}")))
    architecture = name.partition("/")[0]
    # Given a file in place of a tag, open_clip no longer knows that tag's image preprocessing.
    preprocessing = {f"image_{key}": tag[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    model, _, transform = open_clip.create_model_and_transforms(architecture, str(weights), **preprocessing)
    return model, transform, open_clip.get_tokenizer(architecture)
