"""A user's own data: tables, a LEAF folder or folders of images."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from leaf_data import images
from leaf_data.corpus import CorpusWriter
from leaf_data.kinds import Kind
from leaf_data.options import READING, DataOptions
from leaf_data.readers import next_word, pictures, tables
from leaf_data.readers.columns import listed, text_of
from leaf_data.readers.files import DataFile, data_files
from leaf_data.readers.leaf import leaf_files, read_leaf
from leaf_data.readers.own_tables import OwnRows, read_tables
from leaf_data.tidying import Side
from silo_core.errors import InputError, quoted

_KINDS = {None: Kind.TEXT_CLASS, "class": Kind.TEXT_CLASS, "next-word": Kind.NEXT_WORD, "answer": Kind.TEXT_ANSWER}
_PAPERWORK = ("readme", "license", "licence", "dataset_info")


def read(path: Path, options: DataOptions, writer: CorpusWriter) -> None:
    writer.kind = _KINDS[options.kind]
    with data_files(path) as files:
        tabular = [file for file in files if file.suffix in tables.SUFFIXES and not _is_paperwork(file)]
        if leaf := leaf_files(files):
            _refuse_columns(options, "a LEAF folder")
            _read_leaf(leaf, files, writer)
            _warn_of_unread([file for file in tabular if file.suffix != ".json"], writer)
        elif len(pictures.image_files(files)) > len(tabular):
            _refuse_columns(options, "a folder of images")
            if writer.kind != Kind.TEXT_CLASS:
                raise InputError(f"--kind {options.kind} needs text, and {path} holds images.")
            writer.kind = Kind.IMAGE_CLASS
            pictures.add_folders(writer, files)
        elif tabular or len(files) == 1:
            read_tables(tabular or files, options, writer)
            _warn_of_unread(
                [file for file in files if tabular and file not in tabular and not _is_paperwork(file)], writer
            )
        else:
            raise InputError(f"{path} holds no table, LEAF JSON or images.")


def _is_paperwork(file: DataFile) -> bool:
    return file.name.partition(".")[0] in _PAPERWORK


def _warn_of_unread(files: Sequence[DataFile], writer: CorpusWriter) -> None:
    if files:
        writer.warn(f"These files were not read: {listed([file.parts[-1] for file in files], 'and')}.")


def _refuse_columns(options: DataOptions, what: str) -> None:
    for name in sorted(READING - {"kind"}):
        if getattr(options, name) is not None:
            raise InputError(f"--{name.replace('_', '-')} is for tables, and this is {what}. Leave it out.")


def _read_leaf(leaf: Sequence[DataFile], files: Sequence[DataFile], writer: CorpusWriter) -> None:
    named: dict[str, pictures.Entry] = {}
    read_leaf(leaf, partial(_add_leaf, OwnRows(writer), named))
    pictures.add_named(writer, files, named)


def _add_leaf(rows: OwnRows, named: dict[str, pictures.Entry], user: str, x: Any, y: Any, side: Side | None) -> None:
    """`x` tells which of LEAF's shapes this is."""
    writer, first = rows.writer, x[0] if isinstance(x, list) and x else None
    if isinstance(x, str) and Path(x[-10:]).suffix.lower() in images.SUFFIXES and " " not in x:
        writer.kind = Kind.IMAGE_CLASS
        named[Path(x).name] = (user, text_of(y), side)
    elif isinstance(x, str):
        rows.add(side, user=user, text=x, label=y)
    elif isinstance(first, list):
        writer.kind = Kind.NEXT_WORD
        rows.add(side, user=user, text=next_word.from_leaf_windows(x, y))
    elif first is not None and len(x) >= 5 and isinstance(x[4], str):
        rows.add(side, user=user, text=x[4], label=y)
    elif isinstance(first, int | float):
        writer.kind = Kind.IMAGE_CLASS
        writer.add_image(user, images.from_grey_values(x), text_of(y), side=side)
    else:
        raise InputError(f"x is {quoted(x)}, which is neither a text nor an image")
