"""`Examples`, the container in which methods get data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL.Image import Image

from leaf_data.arrays import Indices
from leaf_data.images import decode
from silo_core.errors import InputError, first_line

FEATURES = ("numbers", "categories")
"""The columns that hold a table's features. Each has a list with an entry for every feature."""
CATEGORY_CODES, EMPTY = 8192, 1
"""A feature's cell has the code 0 if it is a number, `EMPTY` if it is missing, and else a hash of its category."""
_INPUT_COLUMNS = ("user", "example", "id", "row", "text", "context", "offset", "size", "content", *FEATURES)


@dataclass(frozen=True)
class Examples:
    """A table of examples, such as one user's training data or a batch."""

    table: pa.Table
    image_file: Path | None = None
    """The file that holds the images' bytes, if the inputs are images and the table has no column `content`."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def column(self, name: str) -> list[Any]:
        """Return a column's values, or None for each example if there is no such column."""
        return list(self.table[name].to_pylist()) if name in self.table.schema.names else [None] * len(self)

    @property
    def ids(self) -> list[str]:
        """The id of each example, which is unique in its data set. With --id-column it is the user's own."""
        return self.column("id" if "id" in self.table.schema.names else "example")

    @property
    def users(self) -> list[str]:
        """The id of each example's user."""
        return self.column("user")

    @property
    def texts(self) -> list[str]:
        """The input text of each example. For images, it is a hash of the image."""
        return self.column("text")

    @property
    def numbers(self) -> np.ndarray:
        """A row for each example and a column for each feature, with NaN for a cell that is no number."""
        return self._features("numbers")

    @property
    def categories(self) -> np.ndarray:
        """Like `numbers`, with the code of each cell's category."""
        return self._features("categories")

    def _features(self, name: str) -> np.ndarray:
        if name not in self.table.schema.names:
            return np.zeros((len(self), 0), np.uint16)
        lists = self.table[name].combine_chunks()
        return np.asarray(lists.flatten()).reshape(len(self), lists.type.list_size)

    @property
    def labels(self) -> list[str]:
        """The class, next word or answer of each example. The result of `inputs` has none.

        In a multi-label task it is the example's classes with "|" between them.
        """
        return list(self.table["label"].to_pylist())

    @property
    def answers(self) -> list[list[str]]:
        """All accepted answers of each example. Where there is only one, it is the label.

        In an ordinal task whose ratings were rounded to classes, it is the exact rating.
        """
        return [answers or [label] for answers, label in zip(self.column("answers"), self.labels, strict=True)]

    def image_bytes(self) -> Iterator[bytes]:
        """Yield each example's image as the bytes of its file."""
        if "content" in self.table.schema.names:
            yield from self.column("content")
            return
        with Path(str(self.image_file)).open("rb") as file:
            for offset, size in zip(self.column("offset"), self.column("size"), strict=True):
                file.seek(offset)
                yield file.read(size)

    def images(self) -> Iterator[Image]:
        """Yield each example's image, decoded to RGB."""
        for example, content in zip(self.ids, self.image_bytes(), strict=True):
            try:
                yield decode(content)
            except (OSError, ValueError, SyntaxError) as error:
                raise InputError(f"the image of example {example!r} is damaged: {first_line(error)}") from error

    def take(self, rows: Sequence[int] | Indices) -> "Examples":
        """Return the examples at these positions, in that order."""
        return replace(self, table=self.table.take(np.asarray(rows, np.intp)))

    def slice(self, start: int, stop: int) -> "Examples":
        """Return the examples from position `start` up to, but not including, `stop`."""
        return replace(self, table=self.table.slice(start, stop - start))

    def chunks(self, size: int) -> Iterator["Examples"]:
        """Yield the examples in consecutive batches of at most `size`."""
        return (self.slice(start, start + size) for start in range(0, len(self), size))

    def inputs(self) -> "Examples":
        """Return the examples without their labels or any other column that reveals the answer."""
        names = self.table.schema.names
        return replace(self, table=self.table.select([name for name in _INPUT_COLUMNS if name in names]))
