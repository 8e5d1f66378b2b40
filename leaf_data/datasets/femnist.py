"""FEMNIST (Caldas et al. 2018): LEAF's JSON, the hub's Parquet, or NIST's Special Database 19. A user is a writer.

The demo data is Pillow's default font, with a size, slant and stroke width for each writer.
"""

import hashlib
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from leaf_data import images, limits
from leaf_data.datasets.sources import Source, pick
from leaf_data.downloads import HubFiles
from leaf_data.readers import image_readers
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats.columns import class_of, text_of
from leaf_data.readers.formats.files import DataFile, Side, data_files
from leaf_data.readers.leaf import read_leaf_or_parquet
from silo_core.errors import InputError, quoted
from silo_core.seeds import generator

_WRITERS, _IMAGES_EACH = 40, 80
CLASSES = list(string.digits + string.ascii_uppercase + string.ascii_lowercase)
_HUB_COLUMNS = {"image": ["image"], "user": ["writer_id"], "label": ["character"]}
_BY_CODE = {f"{ord(name):x}": name for name in CLASSES}


def generate(writer: CorpusWriter) -> None:
    """Add 28 x 28 images of digits and letters to the writer."""
    for number in range(_WRITERS):
        random = generator(0, "demo handwriting", number)
        font, stroke = ImageFont.load_default(int(random.integers(36, 48))), int(random.integers(2))
        slant = random.normal(0, 9)
        for _ in range(_IMAGES_EACH):
            # As on NIST's forms, digits are commoner than letters.
            label = pick(random, CLASSES[:10] if random.random() < 0.4 else CLASSES)
            sheet = Image.new("L", (56, 56), 255)
            x, y = 28 + random.normal(0, 2, 2)
            ImageDraw.Draw(sheet).text((x, y), label, 0, font, "mm", stroke_width=stroke)
            sheet = sheet.rotate(slant + random.normal(0, 5), Image.Resampling.BILINEAR, fillcolor=255)
            writer.add_image(f"demo{number:02}", images.png(sheet.resize((28, 28))), label)


def read(path: Path, writer: CorpusWriter) -> None:
    """Add the handwritten characters in `path` to the writer."""

    def add_leaf(user: str, x: Any, y: Any, side: Side | None) -> None:
        if not isinstance(x, list):
            raise InputError(f"x is {quoted(x)}, not a list of grey values")
        writer.add_image(user, images.from_grey_values(x), class_of(y, CLASSES), side=side)

    def add_hub(side: Side | None, image: Any, user: Any, label: Any) -> None:
        writer.add_image(text_of(user), image_readers.in_cell(image), class_of(label, CLASSES), side=side)

    with data_files(path) as files:
        if not read_leaf_or_parquet(files, add_leaf, _HUB_COLUMNS, add_hub):
            _read_nist(image_readers.image_files(files), path, writer)


def _read_nist(files: Sequence[DataFile], path: Path, writer: CorpusWriter) -> None:
    """Read NIST's folders. Each scan is there twice, under its class and its writer, and is matched by content."""

    def below(folder: str) -> list[tuple[DataFile, tuple[str, ...]]]:
        """Return each file under a folder of this name, with the parts of its path below that folder."""
        starts = ((file, len(file.parts) - file.parts[::-1].index(folder)) for file in files if folder in file.parts)
        return [(file, file.parts[start:]) for file, start in starts if len(file.parts) - start > 2]

    def digest(file: DataFile) -> bytes:
        return hashlib.sha256(file.read(limits.IMAGE_BYTES)).digest()

    labels = {digest(file): _BY_CODE.get(parts[0]) for file, parts in below("by_class")}
    if not labels or not (scans := below("by_write")):
        raise InputError(f"{path} holds no Parquet, no LEAF JSON, and not both of NIST's by_class and by_write.")
    for file, parts in scans:
        if label := labels.get(digest(file)):
            image_readers.add_file(writer, file, (parts[1], label, None))
        else:
            writer.drop("without a label")


SOURCE = Source("femnist", read, HubFiles("flwrlabs/femnist"), generate)
