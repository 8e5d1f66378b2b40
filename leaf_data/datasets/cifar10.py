"""CIFAR-10 (Krizhevsky 2009): its binary version, LEAF's JSON or the hub's Parquet.

In the demo data, each class is a noisy coloured polygon, not a picture of the thing.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from leaf_data.datasets.sources import Source
from leaf_data.downloads import HubFiles
from leaf_data.images import png
from leaf_data.readers import image_readers
from leaf_data.readers.corpus import NOBODY, CorpusWriter
from leaf_data.readers.formats.columns import class_of
from leaf_data.readers.formats.files import DataFile, Side, data_files
from leaf_data.readers.leaf import read_leaf_or_parquet
from silo_core.errors import InputError
from silo_core.seeds import generator

_TRAIN, _TEST = 1000, 400
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_VALUES = 3 * 32 * 32


def generate(writer: CorpusWriter) -> None:
    """Add 32 x 32 training and test images to the writer. They have no users."""
    colours = generator(0, "demo colours").integers(30, 226, (len(CLASSES), 2, 3))
    for number in range(_TRAIN + _TEST):
        random, index = generator(0, "demo sketches", number), number % len(CLASSES)
        background, fill = map(tuple, (colours[index] + random.normal(0, 35, (2, 3))).clip(0, 255).astype(int))
        picture = Image.new("RGB", (32, 32), background)
        x, y, radius = random.uniform([12, 12, 7], [20, 20, 13]).tolist()
        ImageDraw.Draw(picture).regular_polygon((x, y, radius), 3 + index % 5, random.uniform(0, 40), fill)
        noisy = (np.asarray(picture) + random.normal(0, 6, (32, 32, 3))).clip(0, 255).astype(np.uint8)
        writer.add_image(NOBODY, png(noisy), CLASSES[index], side=Side.TRAIN if number < _TRAIN else Side.TEST)


def read(path: Path, writer: CorpusWriter) -> None:
    """Add the images in `path` to the writer. Only LEAF's JSON names users."""

    def add_leaf(user: str, x: Any, y: Any, side: Side | None) -> None:
        writer.add_image(user, _from_numbers(x), class_of(y, CLASSES), side=side)

    def add_hub(side: Side | None, image: Any, label: Any) -> None:
        writer.add_image(NOBODY, image_readers.in_cell(image), class_of(label, CLASSES), side=side)

    with data_files(path) as files:
        if read_leaf_or_parquet(files, add_leaf, {"image": ["img", "image"], "label": ["label"]}, add_hub):
            return
        if not (batches := [file for file in files if file.suffix == ".bin"]):
            raise InputError(
                f"{path} holds no Parquet, LEAF JSON or .bin batches. CIFAR-10's Python version is a pickle, which "
                "could run code and is never opened: use cifar-10-binary.tar.gz."
            )
        for file in batches:
            _read_batch(file, writer)


def _read_batch(file: DataFile, writer: CorpusWriter) -> None:
    """Read a binary batch. A record is one byte for the class, then the red, green and blue planes."""
    content = np.frombuffer(file.read(), np.uint8)
    if len(content) % (1 + _VALUES) or content[:: 1 + _VALUES].max(initial=0) >= len(CLASSES):
        raise InputError(f"{file.shown} is cut off, or is not a batch of CIFAR-10.")
    side = Side.TEST if file.name.startswith("test") else Side.TRAIN
    for record in content.reshape(-1, 1 + _VALUES):
        picture = record[1:].reshape(3, 32, 32).transpose(1, 2, 0)
        writer.add_image(NOBODY, png(picture), CLASSES[record[0]], side=side)


def _from_numbers(x: Any) -> bytes:
    """Return a PNG of LEAF's `x`: 32 x 32 x 3 values or three planes, from 0 to 255 or from 0 to 1."""
    with suppress(TypeError, ValueError):
        values = np.array(x)
        pixels = values if values.shape == (32, 32, 3) else values.reshape(3, 32, 32).transpose(1, 2, 0)
        pixels = pixels * 255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else pixels
        if 0 <= pixels.min() <= pixels.max() <= 255:
            return png(pixels.round().astype(np.uint8))
    raise InputError(f"x must be {_VALUES} numbers from 0 to 1, or to 255")


SOURCE = Source("cifar10", read, HubFiles("uoft-cs/cifar10"), generate)
