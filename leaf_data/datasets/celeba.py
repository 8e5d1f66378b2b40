"""CelebA (Liu et al. 2015): its lists and images, LEAF's JSON or the hub's Parquet. A user is an identity.

The demo data is cartoon faces. Each identity has a skin tone, a hair colour and a smile rate. Some smiles are faint.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from leaf_data.datasets.sources import Source
from leaf_data.downloads import HubFiles
from leaf_data.images import png
from leaf_data.readers import image_readers
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats.columns import text_of
from leaf_data.readers.formats.files import DataFile, Side, at, data_files, lines
from leaf_data.readers.leaf import read_leaf_or_parquet
from silo_core.errors import InputError, quoted
from silo_core.seeds import generator

_IDENTITIES, _IMAGES_EACH = 80, 12
_HUB_COLUMNS = {"image": ["image"], "user": ["celeb_id"], "label": ["Smiling"]}
_LISTS = ("identity_celeba", "list_attr_celeba")
_CELL = re.compile(r'[^\s,;"]+')
_LABELS = dict.fromkeys(["1", "true"], "smiling") | dict.fromkeys(["0", "-1", "false"], "not smiling")


def generate(writer: CorpusWriter) -> None:
    """Add the faces to the writer, labelled smiling or not smiling."""
    for number in range(_IDENTITIES):
        random = generator(0, "demo faces", number)
        tone, smile_rate = random.uniform(0.45, 1), random.beta(2, 2)
        skin, hair = (int(250 * tone), int(205 * tone), int(170 * tone)), tuple(random.integers(10, 150, 3).tolist())
        for _ in range(_IMAGES_EACH):
            smiles = random.random() < smile_rate
            picture = Image.new("RGB", (64, 64), tuple(random.integers(120, 256, 3).tolist()))
            draw, (x, y) = ImageDraw.Draw(picture), (32 + random.normal(0, 2, 2)).tolist()
            draw.ellipse((x - 23, y - 28, x + 23, y + 12), hair)
            draw.ellipse((x - 20, y - 21, x + 20, y + 26), skin)
            for eye in (x - 8, x + 8):
                draw.ellipse((eye - 2, y - 6, eye + 2, y - 2), "black")
            bend = random.normal(4 if smiles else -2, 2)
            draw.line([(x + 11 * t / 5, y + 11 + bend * (1 - (t / 5) ** 2)) for t in range(-5, 6)], "darkred", 3)
            writer.add_image(f"demo{number:02}", png(picture), "smiling" if smiles else "not smiling")


def read(path: Path, writer: CorpusWriter) -> None:
    """Add the images in `path` to the writer, labelled smiling or not smiling."""
    named: dict[str, image_readers.Entry] = {}

    def add_leaf(user: str, x: Any, y: Any, side: Side | None) -> None:
        named[text_of(x)] = (user, _label(y), side)

    def add_hub(side: Side | None, image: Any, user: Any, label: Any) -> None:
        # No identity is on both sides of the official split, so that split is ignored.
        writer.add_image(text_of(user), image_readers.in_cell(image), _label(label))

    with data_files(path) as files:
        if not read_leaf_or_parquet(files, add_leaf, _HUB_COLUMNS, add_hub):
            named = _from_lists(files, path)
        image_readers.add_named(writer, files, named)


def _from_lists(files: Sequence[DataFile], path: Path) -> dict[str, image_readers.Entry]:
    """Return the user and label of each image that CelebA's two original lists name."""
    identities, attributes = (next((file for file in files if file.name.startswith(name)), None) for name in _LISTS)
    if not (identities and attributes):
        raise InputError(f"{path} holds no Parquet, no LEAF JSON and no {_LISTS[1 if identities else 0]}.txt.")
    users = {cells[0]: cells[-1] for cells in map(_CELL.findall, lines(identities)) if cells}
    entries: dict[str, image_readers.Entry] = {}
    header: list[str] = []
    for line, cells in enumerate(map(_CELL.findall, lines(attributes)), 1):
        if "Smiling" in cells:
            # The original header has no name for the first column.
            header = cells if cells[0] == "image_id" else ["image_id", *cells]
        elif header and cells:
            try:
                if len(cells) != len(header) or cells[0] not in users:
                    raise InputError(f"the row needs {len(header)} fields and an image in {identities.parts[-1]}")
                entries[cells[0]] = (users[cells[0]], _label(cells[header.index("Smiling")]), None)
            except InputError as error:
                raise at(attributes, line, error) from error
    if not header:
        raise InputError(f"{attributes.shown} has no attribute Smiling.")
    return entries


def _label(value: Any) -> str:
    if text_of(value).lower() not in _LABELS:
        raise InputError(f"Smiling is {quoted(value)}, not 1, 0 or -1")
    return _LABELS[text_of(value).lower()]


_HOME = HubFiles("flwrlabs/celeba", ("img_align+identity+attr/*.parquet",))
_TERMS = "CelebA is for non-commercial research only and may not be redistributed. The download is about 12 GB."
SOURCE = Source("celeba", read, _HOME, generate, terms=_TERMS)
