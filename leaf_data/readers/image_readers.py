"""Read images from a table's cells, from files that a table or list names, and from folders of classes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from leaf_data import images, limits
from leaf_data.readers.corpus import NOBODY, CorpusWriter
from leaf_data.readers.formats.files import SIDES, DataFile, Side, plain_file, signature
from leaf_data.readers.spelling import visible
from silo_core.errors import InputError, quoted

_LAYOUT_ADVICE = "Arrange images as user/class/file."
Entry = tuple[str, str, Side | None]
"""An image's user, label and side."""


def in_cell(cell: Any) -> bytes:
    """Return the bytes of the image in a cell. Hugging Face's `datasets` stores `{"bytes": ..., "path": ...}`."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(content, bytes):
        raise InputError(f"expected an image's bytes, not {quoted(cell)}")
    return content


def image_files(files: Sequence[DataFile]) -> list[DataFile]:
    """Return the files whose suffix is that of an image."""
    return [file for file in files if file.suffix in images.SUFFIXES]


def is_image_name(cell: Any) -> bool:
    """Return whether the cell looks like the path of an image file."""
    return isinstance(cell, str) and "\n" not in cell.strip() and cell.strip().lower().endswith(tuple(images.SUFFIXES))


class ImageFinder:
    """An index of image files, for finding those that a table's cells name."""

    def __init__(self, files: Sequence[DataFile], writer: CorpusWriter) -> None:
        self._writer = writer
        self._by_ending: dict[tuple[str, ...], list[DataFile]] = {}
        for file in image_files(files):
            for start in range(len(file.parts)):
                self._by_ending.setdefault(file.parts[start:], []).append(file)

    def find(self, table: DataFile, name: str) -> DataFile:
        """Return the image that a cell names: by its path from the table's folder, or else by the end of its path."""
        written = PurePosixPath(name.replace("\\", "/"))
        if table.path and os.path.isfile(path := table.path.parent / Path(written)):  # noqa: PTH113
            self._writer.facts.setdefault("linked_files", {}).update(signature([path]))
            return plain_file(path)
        found = self._by_ending.get(table.parts[:-1] + written.parts) or self._by_ending.get(written.parts, [])
        if len(found) != 1:
            fault = "matches several files" if found else "is missing"
            raise InputError(
                f"the column holds paths of images, and {quoted(name, 80)} {fault}. "
                "Write each path from the table's folder, or name a folder that holds both the table and the images"
            )
        return found[0]


def add_file(writer: CorpusWriter, file: DataFile, entry: Entry, **more: Any) -> None:
    """Add an image file to the writer as one example."""
    user, label, side = entry
    try:
        writer.add_image(user, file.read(limits.IMAGE_BYTES), label, **{"side": side} | more)
    except InputError as error:
        raise InputError(f"{file.shown}: {str(error).rstrip('.')}.") from error


def add_named(writer: CorpusWriter, files: Sequence[DataFile], entries: Mapping[str, Entry]) -> None:
    """Add the images whose file names are the keys of `entries`, whichever folder they are in."""
    missing = dict(entries)
    for file in image_files(files):
        if file.parts[-1] in missing:
            add_file(writer, file, missing.pop(file.parts[-1]))
    if missing:
        raise InputError(
            f"{len(missing):,} listed images are missing, such as {quoted(next(iter(missing)))}. "
            "Name a folder that holds both the lists and the images."
        )


def add_folders(writer: CorpusWriter, files: Sequence[DataFile]) -> None:
    """Add images that are arranged as `user/class/file` or `class/file`, optionally under `train/` and `test/`."""
    found = image_files(files)
    folders = [file.parts[:-1] for file in found]
    # An archive, or a parent that was named by mistake, adds an outer folder, which is skipped.
    while min(map(len, folders)) > 1 and len({folder[0] for folder in folders}) == 1:
        folders = [folder[1:] for folder in folders]
    is_split = all(len(folder) > 1 and folder[0].lower() in SIDES for folder in folders)
    side_folders = int(is_split)
    depth = min(2, max(map(len, folders)) - side_folders)
    classes = {visible(folder[-1]) for folder in folders if folder}
    if len(classes) > limits.CLASSES:
        raise InputError(f"The folders are above the limit of {limits.CLASSES:,} classes. {_LAYOUT_ADVICE}")
    # Folders A and a with the same parent, as for handwritten letters, are two classes.
    ignoring_case = {(folder[:-1], "".join(folder[-1:]).casefold()) for folder in folders}
    writer.merges_labels = len(set(folders)) == len(ignoring_case)
    for file, folder in zip(found, folders, strict=True):
        if not depth or len(folder) - side_folders != depth:
            raise InputError(f"{file.shown} is not in a folder of the expected depth. {_LAYOUT_ADVICE}")
        side = SIDES[folder[0].lower()] if is_split else None
        add_file(writer, file, (folder[-2] if depth == 2 else NOBODY, visible(folder[-1]), side))
    writer.dropped += Counter({"files that are not images": len(files) - len(found)})
