"""Some examples: a user's, a batch, or everyone's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from leaf_data.grouping import Indices

_INPUT_COLUMNS = ("user", "example", "text")


@dataclass(frozen=True)
class Examples:
    table: pa.Table

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def column(self, name: str) -> list[Any]:
        return list(self.table[name].to_pylist())

    @property
    def ids(self) -> list[str]:
        return self.column("example")

    @property
    def users(self) -> list[str]:
        return self.column("user")

    @property
    def texts(self) -> list[str]:
        return self.column("text")

    @property
    def labels(self) -> list[str]:
        return self.column("label")

    def take(self, rows: Sequence[int] | Indices) -> "Examples":
        return Examples(self.table.take(np.asarray(rows, np.intp)))

    def slice(self, start: int, stop: int) -> "Examples":
        return Examples(self.table.slice(start, stop - start))

    def inputs(self) -> "Examples":
        """The same examples without anything that gives their answer away."""
        return Examples(self.table.select([name for name in _INPUT_COLUMNS if name in self.table.column_names]))
