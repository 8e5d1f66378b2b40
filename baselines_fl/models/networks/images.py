"""Image classifiers: two convolutions as in LEAF (Caldas et al. 2018), but narrower, or a pretrained timm model."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from baselines_fl.models.learner import Classifier, ModelSpec
from foundation_models.encoders.images import load_timm
from leaf_data.examples import Examples

_DECODED_BYTES = 128 * 2**20


class _PixelCache(dict[str, np.ndarray]):
    """Decoded images, by their digest. Decoding takes as long as training."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # copies of a model share it


class Cnn(Classifier):
    """A small convolutional classifier, on images resized to a square of `image_size` pixels."""

    thread_safe = True

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__(classes := spec.classes)
        self._size = size = spec.options.image_size
        self._decoded = _PixelCache()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * (size // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, len(classes))),
        )

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits for these examples."""
        return self.layers(self.inputs(examples))

    def inputs(self, examples: Examples) -> Tensor:
        """Return the images as a tensor of shape (examples, 3, size, size), with values from 0 to 1."""
        if len(self._decoded) * 3 * self._size**2 > _DECODED_BYTES:
            self._decoded.clear()
        digests = examples.texts
        found = {digest: pixels for digest in digests if (pixels := self._decoded.get(digest)) is not None}
        if new := [index for index, digest in enumerate(digests) if digest not in found]:
            for index, image in zip(new, examples.take(new).images(), strict=True):
                found[digests[index]] = np.asarray(image.resize((self._size, self._size)))
            self._decoded.update(found)
        batch = torch.from_numpy(np.stack([found[digest] for digest in digests])).to(self.device).permute(0, 3, 1, 2)
        # White becomes 0, so that the paper around a letter is like the padding.
        return 1 - batch / 255


class PretrainedImageModel(Classifier):
    """A timm model with a new classification head, trained whole."""

    examples_at_once = 32

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__(spec.classes)
        size, is_pretrained = spec.options.image_size, spec.options.start == "pretrained"
        self.network, self._transform = load_timm(folder, size, len(spec.classes), is_pretrained)

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits for these examples."""
        pixels = torch.stack([self._transform(image) for image in examples.images()]).to(self.device)
        # Batch normalisation refuses a single small image, and a user's last batch may be one.
        return self.network(pixels.repeat(2, 1, 1, 1))[:1] if len(pixels) == 1 else self.network(pixels)
