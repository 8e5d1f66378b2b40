"""Read Parquet and Arrow files, with what pandas and the library datasets store in them about classes.

In a folder that `save_to_disk` wrote, only some files are data.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from leaf_data.readers.formats import json_text
from leaf_data.readers.formats.files import DataFile, side_of, too_large
from silo_core.errors import InputError, first_line

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
FIRST_BYTES = (_PARQUET, _ARROW_FILE, _ARROW_STREAM)
_ROWS_AT_ONCE = 512

Batches = Callable[[], Iterator[pa.RecordBatch]]
INFO = "dataset_info.json"
Parts = tuple[str, ...]


def opened(file: DataFile) -> tuple[pa.Schema, Batches]:
    """Return the file's schema and a function that yields its rows. Raise `InputError` if they expand too far."""
    import pyarrow.parquet as pq

    head, content = file.read(8), file.seekable()

    def arrow_reader() -> Any:
        source = pa.memory_map(str(content)) if isinstance(content, Path) else content.getvalue()
        return pa.ipc.open_file(source) if head.startswith(_ARROW_FILE) else pa.ipc.open_stream(source)

    with _explained(file):
        parquet = pq.ParquetFile(content) if head.startswith(_PARQUET) else None
        schema = parquet.schema_arrow if parquet else arrow_reader().schema
    stored = [parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups)] if parquet else []
    if sum(stored) > file.most_bytes:
        raise too_large(file.shown, file.most_bytes)

    def batches() -> Iterator[pa.RecordBatch]:
        """Yield batches that fit the size limit even if one value fills its row group and is repeated in every row."""
        with _explained(file):
            if parquet:
                yield from parquet.iter_batches(max(1, min(_ROWS_AT_ONCE, file.most_bytes // max(1, *stored, 1))))
                return
            reader = arrow_reader()
            is_file = head.startswith(_ARROW_FILE)
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
                batch.validate(full=True)  # unlike Parquet, these bytes are used as they are
                yield from (batch.slice(start, _ROWS_AT_ONCE) for start in range(0, len(batch), _ROWS_AT_ONCE))

    # The file stores a repeated value once, so only reading it shows how far it expands.
    columns = (column for batch in batches() for column in batch.columns)
    sizes = ((own.dictionary_decode() if pa.types.is_dictionary(own.type) else own).nbytes for own in columns)
    if any(total > file.most_bytes for total in accumulate(sizes)):
        raise too_large(file.shown, file.most_bytes)
    return schema, batches


@contextmanager
def _explained(file: DataFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {file.shown}: it is damaged or cut off ({first_line(error)}).") from error


def ordered_categories(schema: pa.Schema, batches: Batches) -> dict[str, list[str]]:
    """Return the categories of each column that pandas wrote as an ordered category."""
    places = [place for place, kind in enumerate(schema.types) if pa.types.is_dictionary(kind) and kind.ordered]
    if not places or (first := next(batches(), None)) is None:
        return {}
    return {schema.names[place]: list(map(str, first[place].dictionary.to_pylist())) for place in places}


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names that the library datasets stores in a file for the numbered classes of each column."""
    try:
        return names_in_info(json.loads(schema.metadata[b"huggingface"])["info"])
    except (TypeError, KeyError, ValueError):
        return {}


def names_in_info(info: Any) -> dict[str, list[str]]:
    """Return the names of each column's numbered classes, from the description that datasets has of a data set."""
    try:
        kinds = {name: kind[0] if isinstance(kind, list) else kind for name, kind in info["features"].items()}
        kinds = {name: kind.get("feature", kind) for name, kind in kinds.items()}
        return {name: list(map(str, kind["names"])) for name, kind in kinds.items() if kind.get("names")}
    except (TypeError, LookupError, AttributeError):
        return {}


def named(cell: Any, names: Sequence[str]) -> Any:
    """Return the name of the class with this number, or of each in a list. A number without one, as -1, is None."""
    if isinstance(cell, list):
        return [name for number in cell if (name := named(number, names)) is not None]
    if isinstance(cell, str):  # a text file may have the names or their numbers
        if cell in names or not cell.removeprefix("-").isdecimal():
            return cell
        cell = int(cell)
    return names[int(cell)] if cell in range(len(names)) else None


def saved_extras(files: Sequence[DataFile]) -> tuple[set[Parts], set[Parts]]:
    """Return the `parts` of the files of saved data sets that are not read, in two sets.

    The first describe the data, or are cached results of `map` and `filter`. The second are those of splits such as
    "unsupervised", if there are others such as "train".
    """
    saved = {file.parts[:-1] for file in files if file.name == "state.json"}
    saved &= {file.parts[:-1] for file in files if file.suffix == ".arrow"}
    inside = [file for file in files if file.parts[:-1] in saved]
    lists_of_splits = {file.parts for file in files if saved and file.name == "dataset_dict.json"}
    without_rows = {file.parts for file in inside if not file.name.startswith("data-")} | lists_of_splits
    others = {file.parts for file in inside if side_of(file) is None}
    return without_rows, others if lists_of_splits and len(others) < len(inside) else set()


def saved_class_names(files: Sequence[DataFile]) -> dict[str, list[str]]:
    """Return the names of each column's numbered classes, if a description of the data set lies beside the files."""
    described = (file for file in files if file.parts == (INFO,))
    return next((names_in_info(json_text.document(file)) for file in described), {})
