"""Some examples: a user's, a batch, or everyone's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL.Image import Image

from leaf_data.grouping import Indices
from leaf_data.images import decode
from silo_core.errors import InputError, first_line

_INPUT_COLUMNS = ("user", "example", "row", "text", "context", "offset", "size")


@dataclass(frozen=True)
class Examples:
    table: pa.Table
    image_file: Path | None = None

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def column(self, name: str) -> list[Any]:
        """None for each example if the data has no such column."""
        return list(self.table[name].to_pylist()) if name in self.table.schema.names else [None] * len(self)

    @property
    def ids(self) -> list[str]:
        return self.column("example")

    @property
    def users(self) -> list[str]:
        return self.column("user")

    @property
    def texts(self) -> list[str]:
        """For images, their digests."""
        return self.column("text")

    @property
    def labels(self) -> list[str]:
        return list(self.table["label"].to_pylist())

    @property
    def answers(self) -> list[list[str]]:
        """Every accepted answer of each example."""
        return [answers or [label] for answers, label in zip(self.column("answers"), self.labels, strict=True)]

    def image_bytes(self) -> Iterator[bytes]:
        with Path(str(self.image_file)).open("rb") as file:
            for offset, size in zip(self.column("offset"), self.column("size"), strict=True):
                file.seek(offset)
                yield file.read(size)

    def images(self) -> Iterator[Image]:
        for example, content in zip(self.ids, self.image_bytes(), strict=True):
            try:
                yield decode(content)
            except (OSError, ValueError, SyntaxError) as error:
                raise InputError(f"the image of example {example!r} is damaged: {first_line(error)}") from error

    def take(self, rows: Sequence[int] | Indices) -> "Examples":
        return replace(self, table=self.table.take(np.asarray(rows, np.intp)))

    def slice(self, start: int, stop: int) -> "Examples":
        return replace(self, table=self.table.slice(start, stop - start))

    def chunks(self, size: int) -> Iterator["Examples"]:
        return (self.slice(start, start + size) for start in range(0, len(self), size))

    def inputs(self) -> "Examples":
        """The same examples without anything that gives their answer away."""
        names = self.table.schema.names
        return replace(self, table=self.table.select([name for name in _INPUT_COLUMNS if name in names]))
