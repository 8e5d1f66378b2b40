"""Image embeddings: CLIP through open_clip (Radford et al. 2021), or a timm model without its head."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from foundation_models.converted.conversion import FLOAT32, Converted, Recipe
from foundation_models.encoders.encoder import cosine_distance
from foundation_models.encoders.image_encoder import BLANK, clip_tag, is_clip
from foundation_models.flops import countable, counted
from foundation_models.weights import read_json
from silo_core.errors import MethodError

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
