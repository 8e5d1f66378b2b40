"""Put data from pandas, datasets, flwr-datasets or the hub into the cache, to be read like any user's files.

The data is a pandas `DataFrame`, a `Dataset` or `DatasetDict` of the library datasets, or a partitioner of
flwr-datasets.

The library datasets only says which files belong to which configuration and split. They are read like any user's files.
"""

import copy
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from leaf_data import images
from leaf_data.arrays import with_column
from leaf_data.readers.formats import arrow_tables
from leaf_data.readers.formats.arrow_tables import INFO, names_in_info
from leaf_data.readers.formats.columns import key
from leaf_data.readers.formats.files import Side, side_in, side_in_path
from leaf_data.readers.formats.tables import OWN_METADATA
from leaf_data.readers.own_data.layouts import USUAL_NAMES
from leaf_data.readers.spelling import encodable
from silo_core.errors import InputError, first_line, listed, quoted
from silo_core.options import is_on
from silo_core.runtime.environment import patched
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cache_folder, cached_folder, digest, scratch
from silo_core.storage.files import checksum, is_out_of_room, write_text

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


_ADDRESS = re.compile(
    r"hf://datasets/(?P<name>[\w.-]+/\w[\w.-]*)(?:@(?P<revision>refs/(?:convert|pr)/\w+|[\w.%-]+))?(?:/(?P<part>[^:]*))?"
)
_CONVERTED = "refs/convert/parquet"
"""The branch in which the hub keeps a Parquet copy of a data set, with a folder for each configuration."""
_LISTING = ".whole"
"""The file that lists a download. It is written once all files have arrived."""


def fetch(address: str, *, offline: bool) -> tuple[str, Path]:
    """Return the data set's name on the hub, and the folder in the cache that has its files.

    `@REVISION` may follow the name. After a further `/` comes a configuration's name, or the path of files in the
    repository, which has a dot or a star.
    """
    from filelock import FileLock

    found = _ADDRESS.fullmatch(address)
    if not found:
        raise InputError(f"{address} is not hf://datasets/OWNER/NAME, with @REVISION or /CONFIGURATION if needed.")
    name, revision, part = found["name"], unquote(found["revision"] or "main"), (found["part"] or "").strip("/")
    folder = cache_folder("downloads") / f"hub-{digest([name, revision, part])}" / name.partition("/")[2]
    if offline or is_on(os.environ.get("HF_HUB_OFFLINE")):
        if not (folder / _LISTING).is_file():
            raise InputError(
                f"{address} is not in Silobench's cache. Leave --offline out once, or download it with "
                f"`silobench data info {address}`."
            )
        return name, folder
    try:
        with FileLock(folder.parent.with_suffix(".lock")):
            _download(name, *_listing(name, revision, part), folder)
    except Exception as error:  # the libraries raise many types, for the network and for the files alike
        if isinstance(error, InputError) or is_out_of_room(error):
            raise
        reason = " ".join(str(error.__cause__ or error).split())[:400] or first_line(error)
        earlier = " --offline uses the earlier download." if (folder / _LISTING).is_file() else ""
        advice = f"Check the name and the connection. For a private data set, set HF_TOKEN.{earlier}"
        if "config" in reason.lower():
            advice = f"Name a configuration as in {address.rstrip('/')}/CONFIGURATION."
        raise InputError(f"Cannot load {address}: {reason.rstrip('.')}. {advice}") from error
    return name, folder


def _listing(name: str, revision: str, part: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Return each file's path in the cache and its `COMMIT/PATH` on the hub, and the description of the columns."""
    import datasets

    is_path = "*" in part or re.search(r"\.[a-z]\w*$", part)
    if revision == _CONVERTED and not is_path:
        part, is_path = f"{part or '*'}/**", True
    choice = {"data_files": part} if is_path else {"name": part or None}
    # The library would otherwise ask another server about the columns.
    with scratch() as unused, patched(datasets.config, "USE_PARQUET_EXPORT", False):
        builder = datasets.load_dataset_builder(
            f"hf://datasets/{name}", revision=revision, cache_dir=str(unused), **choice
        )
    splits, files = splits_to_read(list(map(str, builder.config.data_files))), {}
    has_sides = len(set(map(side_in, splits))) > 1
    for split in splits:
        for url in builder.config.data_files[split]:
            source = url.removeprefix(f"hf://datasets/{name}@")
            path = PurePosixPath(source.partition("/")[2])
            if has_sides and side_in_path(path.parts) != side_in(split) and path.suffix.lower() not in images.SUFFIXES:
                path = path.parent / split / path.name  # the readers take a file's side from its folder's name
            files[str(path)] = source
    if part == "*/**" and len(folders := sorted({path.partition("/")[0] for path in files})) > 1:
        raise ValueError(f"it has the configurations {listed(folders, 'and')}")
    return files, {"features": builder.info.features.to_dict() if builder.info.features else {}}


def _download(name: str, files: dict[str, str], info: dict[str, Any], folder: Path) -> None:
    """Fill the folder with these files, unless it has them already."""
    from huggingface_hub import hf_hub_download

    listing, complete = json.dumps(files), folder / _LISTING
    if complete.is_file() and complete.read_text(encoding="utf-8") == listing:
        return
    notice(f"Downloading {name}.")
    # The earlier copy stays until the new one is whole.
    draft = folder.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    for path, source in files.items():
        commit, _, own = source.partition("/")
        arrived = Path(str(hf_hub_download(name, own, repo_type="dataset", revision=commit, local_dir=draft)))
        (draft / path).parent.mkdir(exist_ok=True)
        arrived.replace(draft / path)
    if names_in_info(info):
        write_text(draft / INFO, json.dumps(info))
    write_text(draft / _LISTING, listing)
    shutil.rmtree(folder, ignore_errors=True)
    draft.replace(folder)
