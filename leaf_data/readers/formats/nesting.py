"""Treat nested records as flat rows. The `id` inside the object `user` is the column `user.id`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

Keys = tuple[str, ...]
_ONE_VALUE = {"bytes", "text"}
"""An object with one of these keys is also a column itself: Hugging Face stores images and answers that way."""


def paths(record: dict[str, Any], outer: Keys = ()) -> Iterator[Keys]:
    """Yield the sequence of keys that leads to each of the record's columns."""
    for key, value in record.items():
        is_object = type(value) is dict
        if not is_object or not _ONE_VALUE.isdisjoint(value):
            yield (*outer, key)
        if is_object:
            yield from paths(value, (*outer, key))


def outline(fields: Iterable[pa.Field]) -> dict[str, Any]:
    """Return a record with the keys of an Arrow schema and no values."""
    return {field.name: outline(field.type) if pa.types.is_struct(field.type) else None for field in fields}


class RecordCells(Sequence[Any]):
    """A record viewed as a list of cells. They are looked up on demand, since records can have thousands of keys."""

    def __init__(self, record: dict[str, Any], columns: list[Keys]) -> None:
        self._record, self._columns = record, columns

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, place: Any) -> Any:
        value: Any = self._record
        for key in self._columns[place]:
            value = value.get(key) if isinstance(value, dict) else None
        return value
