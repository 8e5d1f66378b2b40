"""Detect whether a user's path holds tables, a LEAF folder or folders of images, and read it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from leaf_data import images
from leaf_data.kinds import Kind
from leaf_data.options import READING, DataOptions
from leaf_data.readers import next_word
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats import saved_datasets, tables
from leaf_data.readers.formats.columns import Role, text_of
from leaf_data.readers.formats.files import DataFile, data_files
from leaf_data.readers.formats.sides import Side
from leaf_data.readers.image_readers import Entry, add_folders, add_named, image_files
from leaf_data.readers.leaf import Pairs, leaf_files, read_leaf
from leaf_data.readers.own_data.layouts import layouts, roles_for
from leaf_data.readers.own_data.row_reader import RowReader
from leaf_data.readers.own_data.table_reader import note_encoding, read_tables
from silo_core.errors import InputError, listed, quoted

_KINDS = {kind.target: kind for kind in Kind if kind.inputs == "text"}
_DOCUMENTATION = ("readme", "license", "licence", "dataset_info")


def read(path: Path, options: DataOptions, writer: CorpusWriter) -> None:
    """Add the examples in `path` to the writer, and set the writer's kind of task."""
    writer.kind, writer.is_users_own = _KINDS[options.kind or "class"], True
    with data_files(path, options.encoding) as files:
        tabular = _tabular(files)
        if leaf := leaf_files(files):
            _refuse_column_options(options, "a LEAF folder")
            named: dict[str, Entry] = {}
            rows = RowReader(writer)
            read_leaf(leaf, partial(_add_leaf, rows, named), _refuse_next_characters)
            rows.finish()
            for file in leaf:
                note_encoding(file, writer)
            add_named(writer, files, named)
            _warn_of_unread([file for file in tabular if file.suffix != ".json"], writer)
        elif listing := _image_tables(tabular, files, roles_for(options, writer.kind), writer.kind):
            read_tables(listing, files, options, writer)
            _warn_of_unread([file for file in tabular if file not in listing], writer)
        elif len(image_files(files)) > len(tabular):
            _refuse_column_options(options, "a folder of images")
            if writer.kind != Kind.TEXT_CLASS:
                raise InputError(f"--kind {options.kind} needs text, and {path} holds images.")
            writer.kind = Kind.IMAGE_CLASS
            add_folders(writer, files)
            _warn_of_unread(tabular, writer)
        elif tabular or len(files) == 1:
            read_tables(tabular or files, files, options, writer)
            if tabular:
                known = {file.parts for file in tabular} | saved_datasets.without_rows(files)
                others = [file for file in files if file.parts not in known and not _is_documentation(file)]
                _warn_of_unread(others, writer)
        else:
            raise InputError(f"{path} holds no table, LEAF JSON or images.")


def data_tables(files: list[DataFile], roles: dict[str, Role], kind: Kind) -> list[DataFile]:
    """Return the files that `read` takes as tables: none in a LEAF folder, or in folders of images."""
    tabular = _tabular(files)
    if leaf_files(files):
        return []
    if listing := _image_tables(tabular, files, roles, kind):
        return listing
    return [] if len(image_files(files)) > len(tabular) else tabular or files


def _tabular(files: list[DataFile]) -> list[DataFile]:
    unused = saved_datasets.without_rows(files) | saved_datasets.other_splits(files)
    tabular = [file for file in files if file.suffix in tables.SUFFIXES and file.parts not in unused]
    return [file for file in tabular if not _is_documentation(file)]


def _image_tables(tabular: list[DataFile], files: list[DataFile], roles: dict[str, Role], kind: Kind) -> list[DataFile]:
    """Return the tables that label the folder's images.

    A table without a user column is ignored if the folders name users, as in `user/class/file`.
    """
    if not (images_here := image_files(files)):
        return []
    folders_name_users = len({file.parts[-3:-2] for file in images_here}) > 1
    listing = []
    for file in tabular:
        with suppress(InputError):  # an unrelated table may be in the same folder
            found = layouts(file, roles, kind, warn=lambda note: None)[0]
            if found.names_images and ("user" in found.indices or not folders_name_users):
                listing.append(file)
    return listing


def _is_documentation(file: DataFile) -> bool:
    return file.name.partition(".")[0] in _DOCUMENTATION


def _warn_of_unread(files: Sequence[DataFile], writer: CorpusWriter) -> None:
    if files:
        writer.warn(f"These files were not read: {listed(['/'.join(file.parts[-2:]) for file in files], 'and')}.")


def _refuse_column_options(options: DataOptions, what: str) -> None:
    for name in sorted(READING - {"kind", "encoding"}):
        if getattr(options, name) is not None and (name, getattr(options, name)) != ("time_column", "none"):
            raise InputError(f"--{name.replace('_', '-')} is for tables, and this is {what}. Leave it out.")


def _refuse_next_characters(pairs: Pairs) -> None:
    """Raise `InputError` for LEAF's next-character layout.

    There, each x is a window of the same length, and its y is the character that the next window ends with.
    """
    if not all(isinstance(x, str) and isinstance(y, str) and len(y) == 1 for x, y in pairs):
        return
    shifted = sum(x[1:] + y == following for (x, y), (following, _) in pairwise(pairs))
    follows = shifted > len(pairs) / 2 or any(y == " " for _, y in pairs)
    if follows and len(pairs) > 1 and len({len(x) for x, _ in pairs}) == 1:
        raise InputError(
            "this is LEAF's next-character layout, as for Shakespeare. Silobench predicts words, not characters: "
            "put each user's whole lines in a table, and give --kind next-word"
        )


def _add_leaf(rows: RowReader, named: dict[str, Entry], user: str, x: Any, y: Any, side: Side | None) -> None:
    """Add one LEAF example. The type of `x` shows which of LEAF's data sets it is modelled on."""
    writer = rows.writer
    first = x[0] if isinstance(x, list) and x else None
    if isinstance(x, str) and Path(x[-10:]).suffix.lower() in images.SUFFIXES and " " not in x:  # CelebA
        writer.kind = Kind.IMAGE_CLASS
        named[Path(x).name] = (user, text_of(y), side)
    elif isinstance(x, str) and isinstance(y, dict):  # LEAF's full Reddit, whose y describes the comment
        writer.kind = Kind.NEXT_WORD
        rows.add(side, user=user, text=x)
    elif isinstance(x, str):
        rows.add(side, user=user, text=x, label=y)
    elif isinstance(first, list):  # Reddit as windows of tokens
        writer.kind = Kind.NEXT_WORD
        rows.add(side, user=user, text=next_word.from_leaf_windows(x, y))
    elif first is not None and len(x) >= 5 and isinstance(x[4], str):  # Sent140
        rows.add(side, user=user, text=x[4], label=y)
    elif isinstance(first, int | float):  # FEMNIST
        writer.kind = Kind.IMAGE_CLASS
        writer.add_image(user, images.from_grey_values(x), text_of(y), side=side)
    else:
        raise InputError(f"x is {quoted(x)}, which is neither a text nor an image")
