"""Write data that is in memory into the cache as one Parquet file, which is then read like any user's table.

The data is a pandas `DataFrame`, a `Dataset` or `DatasetDict` of the library datasets, or a partitioner of
flwr-datasets.
"""

import copy
import json
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from leaf_data.arrow_files import with_column
from leaf_data.readers.formats import arrow_tables
from leaf_data.readers.formats.files import Side, side_in
from leaf_data.readers.formats.rows import key
from leaf_data.readers.formats.tables import OWN_METADATA
from leaf_data.readers.own_data.layouts import USUAL_NAMES
from leaf_data.readers.spelling import encodable
from silo_core.errors import InputError, first_line, listed, quoted
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cached_folder, scratch
from silo_core.storage.files import checksum

PARTITION = "partition"
"""The column that has each row's user, if a partitioner made the users."""


def is_partitioner(value: object) -> bool:
    """Return whether the value is a partitioner of flwr-datasets. That library need not be installed."""
    return hasattr(value, "load_partition") and hasattr(value, "is_dataset_assigned")


def stored(data: Any, partitioner: Any = None, split_column: str | None = None) -> Path:
    """Return the file in the cache that holds the data. Equal data gives the same file.

    `split_column` is the run's option of that name. A partitioner gets the sides of that split evenly mixed.
    """
    if partitioner is not None and not is_partitioner(partitioner):
        raise InputError(f"partitioner must be one of flwr-datasets, not {quoted(partitioner)}.")
    name, convert = ("DataFrame", _of_frame) if isinstance(data, pd.DataFrame) else ("Dataset", _of_datasets)
    table, facts = None if data is None else convert(data), {}
    if partitioner is not None:
        table, facts["has_made_users"] = _partitioned(table, partitioner, split_column)
    assert table is not None
    table = table.replace_schema_metadata({**(table.schema.metadata or {}), OWN_METADATA: json.dumps(facts)})
    with scratch() as draft:
        pq.write_table(table, draft / name)
        move_into: Callable[[Path], Any] = partial(shutil.move, draft / name)
        return cached_folder("corpora", [name, checksum(draft / name)], move_into) / name


def _of_frame(frame: pd.DataFrame) -> pa.Table:
    """Return the frame's columns, and the levels of its index that have a name."""
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"The data frame has several columns called {listed(repeated, 'and')}. Rename or drop some.")
    columns: dict[str, Any] = {}
    for number, name in enumerate(frame.index.names):
        if name is not None and str(name) not in names:
            level = frame.index.set_names([None] * frame.index.nlevels).get_level_values(number)
            if not columns.setdefault(str(name), level).equals(level):
                raise InputError(f"The frame's index has several levels called {quoted(name)}. Rename or drop one.")
    columns |= {name: frame.iloc[:, number] for number, name in enumerate(names)}
    return pa.table({name: _array(values) for name, values in columns.items()})


def _array(values: Any) -> pa.Array:
    """Return a column for Arrow. One of mixed or unknown types becomes texts, as it would in a CSV file."""
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        array = pa.array(values, from_pandas=True)
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        # pandas' intervals and periods are extensions, and Parquet cannot hold an object without fields.
        if not (isinstance(kind, pa.ExtensionType) or (pa.types.is_struct(kind) and kind.num_fields == 0)):
            return array
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, names = values.array.codes, [encodable(str(name)) for name in values.dtype.categories]
        return pa.DictionaryArray.from_arrays(codes, names, mask=codes < 0, ordered=bool(values.dtype.ordered))
    texts = (None if pd.api.types.is_scalar(own) and pd.isna(own) else encodable(str(own)) for own in values)
    return pa.array(texts, pa.large_string())


def _of_datasets(data: Any) -> pa.Table:
    """Return the rows of a `Dataset`, or those of a `DatasetDict` with their side of the split in a column."""
    import datasets

    if isinstance(data, datasets.Dataset):
        return _of_dataset(data)
    if not isinstance(data, datasets.DatasetDict) or not data:
        raise InputError(
            "Name a task or a file, or give a pandas DataFrame, a datasets.Dataset or DatasetDict, or a partitioner of "
            f"flwr-datasets. This is {type(data).__name__}."
        )
    splits = splits_to_read(list(map(str, data)))
    tables, sides = _with_same_classes([_of_dataset(data[name]) for name in splits]), list(map(side_in, splits))
    if len(set(sides)) > 1:
        tables = [_with(own, "split", Side(side or 0).name.lower()) for own, side in zip(tables, sides, strict=True)]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The splits do not have the same columns: {first_line(error)}.") from error


def splits_to_read(names: list[str]) -> list[str]:
    """Return those of a data set's splits that are named after a side, or all if none is."""
    sides = [name for name in names if side_in(name) is not None]
    if sides and (others := [name for name in names if name not in sides]):
        notice(f"Only splits named train, validation or test are read, and not {listed(others, 'or')}.")
    return sides or names


def _with_same_classes(tables: list[pa.Table]) -> list[pa.Table]:
    """Return tables in which a class number means the same, although each split may have numbered its own classes."""
    own = [arrow_tables.class_names(table.schema) for table in tables]
    shared: dict[str, list[str]] = {}
    for column, names in sorted((pair for one in own for pair in one.items()), key=lambda pair: -len(pair[1])):
        shared[column] = list(dict.fromkeys([*shared.get(column, []), *names]))
    if all(one == shared for one in own):
        return tables
    for place, table in enumerate(tables):
        for column in shared.keys() & set(table.column_names):
            cells = [arrow_tables.named(cell, (shared | own[place])[column]) for cell in table[column].to_pylist()]
            tables[place] = with_column(tables[place], column, pa.array(cells))
    return [table.replace_schema_metadata() for table in tables]


def _of_dataset(dataset: Any) -> pa.Table:
    """Return a `Dataset` with the names of its classes, and with its images' bytes in place of their paths."""
    from datasets.table import embed_table_storage

    table = dataset.with_format("arrow")[:].replace_schema_metadata(dataset.features.arrow_schema.metadata)
    return embed_table_storage(table)


def _with(table: pa.Table, name: str, value: str) -> pa.Table:
    """Return the table with a column that has one value. A column that has this name already is renamed."""
    metadata = table.schema.metadata
    table = table.rename_columns([f"{own}_source" if own == name else own for own in table.column_names])
    return table.append_column(name, pa.repeat(value, len(table))).replace_schema_metadata(metadata)


def _partitioned(table: pa.Table | None, partitioner: Any, split_column: str | None) -> tuple[pa.Table, bool]:
    """Return the partitions as one table, and whether they are made users and not the values of a column."""
    import datasets

    if partitioner.is_dataset_assigned() == (table is not None):
        raise InputError("Give the data once: as the first argument, or as the partitioner's dataset.")
    if table is not None:
        partitioner = copy.deepcopy(partitioner)  # it takes data only once, and the caller may use it again
        partitioner.dataset = datasets.Dataset(_with_mixed_sides(table, split_column))
    try:
        partitions = [partitioner.load_partition(number) for number in range(partitioner.num_partitions)]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The partitioner failed: {first_line(error).rstrip('.')}.") from error
    real_ids, digits = getattr(partitioner, "partition_id_to_natural_id", None), len(str(len(partitions) - 1))
    names = [str(real_ids[number]) if real_ids else f"user-{number:0{digits}}" for number in range(len(partitions))]
    tables = [_with(_of_dataset(part), PARTITION, name) for part, name in zip(partitions, names, strict=True)]
    return pa.concat_tables(tables, promote_options="permissive"), not real_ids


def _with_mixed_sides(table: pa.Table, split_column: str | None) -> pa.Table:
    """Spread each side's rows evenly over the table, in their order. Most partitioners cut consecutive rows."""
    wanted = set(map(key, [split_column] if split_column else USUAL_NAMES["split"]))
    if not (found := [name for name in table.column_names if key(name) in wanted]):
        return table
    sides = pd.Series(list(map(str, table[found[0]].to_pylist())))
    places = (sides.groupby(sides).cumcount() + 0.5) / sides.map(sides.value_counts())
    return table.take(np.argsort(places.to_numpy(), kind="stable"))
