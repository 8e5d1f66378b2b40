"""Read a user's own path, which may hold tables, a LEAF folder or folders of images, into a corpus."""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from leaf_data import images
from leaf_data.kinds import Kind
from leaf_data.options import READING, DataOptions
from leaf_data.readers import next_word
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats import arrow_tables, tables
from leaf_data.readers.formats.columns import Role, data_rows, key, text_of
from leaf_data.readers.formats.files import MIXED, DataFile, Side, data_files, encoding_used, side_in
from leaf_data.readers.formats.tables import DataTable, Rows, cell_at
from leaf_data.readers.image_readers import Entry, ImageFinder, add_folders, add_named, image_files
from leaf_data.readers.leaf import Pairs, leaf_files, read_leaf
from leaf_data.readers.own_data import layouts
from leaf_data.readers.own_data.feature_columns import FeatureCells
from leaf_data.readers.own_data.layouts import Layout, roles_for
from leaf_data.readers.own_data.row_reader import CLASS, RowReader
from silo_core.errors import InputError, listed, quoted

_KINDS = {(kind.inputs, kind.target): kind for kind in Kind}
_DOCUMENTATION = ("readme", "license", "licence", "dataset_info")


def _read_tables(tabular: list[DataFile], files: list[DataFile], options: DataOptions, writer: CorpusWriter) -> None:
    """Add the rows of the `tabular` files to the writer. `files` includes any images that those rows name."""
    rows, finder, described = RowReader(writer), ImageFinder(files, writer), arrow_tables.saved_class_names(files)
    finds_times = not options.time_column and options.group_column in {None, "none"}
    writer.needs_times = not finds_times
    roles = roles_for(options, writer.kind)
    if "user" in roles and options.partition == "none":
        roles["user"] = replace(roles["user"], is_expected=True)
    for count, layout in enumerate(layouts.all_layouts(tabular, roles, writer.kind, writer.warn)):
        if (label := layout.columns.get("label", "")) in described and label not in layout.table.orders:
            layout = replace(layout, table=_with_class_names(layout.table, layout.indices["label"], described[label]))
        _record_layout(layout, writer)
        if finds_times:
            _record_time_column(layout, writer)
        rows.find_image = partial(finder.find, layout.file) if layout.names_images else None
        features = _feature_indices(layout, options, rows) if layout.features else []
        skip = partial(_note_skipped_row, layout, writer)
        for number, cells, values in data_rows(layout.table, layout.indices, skip, layouts.USUAL_NAMES):
            if features:
                values["features"] = [cell_at(cells, index) for index in features]
            if finds_times and layout.time_columns:
                values["dates"] = [cell_at(cells, index) for index in layout.time_columns]
            try:
                rows.add(layout.table.side, place=count * layouts.ROWS_OF_A_TABLE + number, **values)
            except InputError as error:
                raise layout.table.fault(number, error) from error
    rows.finish()
    if note := rows.times.note():
        writer.warn(note)


def _feature_indices(layout: Layout, options: DataOptions, rows: RowReader) -> list[int]:
    """Return the index of each feature, in the order that they have in the first table."""
    writer = rows.writer
    if rows.feature_cells is None:
        if options.context_column not in (None, "none") and "text" not in layout.indices:
            raise InputError("--context-column needs a text column. Name that with --text-column.")
        rows.feature_cells = FeatureCells({name: how for name, (_, how) in layout.features.items()}, writer)
        writer.kind, writer.add_features = _KINDS["table", writer.kind.target], rows.feature_cells.attached
        writer.may_lack_text = bool(options.text_column or options.feature_columns)
    alike = {key(name): found for name, found in layout.features.items()}
    return [(layout.features.get(name) or alike[key(name)])[0] for name in rows.feature_cells.chosen]


def _with_class_names(table: DataTable, index: int, names: list[str]) -> DataTable:
    """Return the table with the names of the classes in place of their numbers in the column at `index`."""

    def rows() -> Rows:
        for number, cells in table.rows:
            own = cells if isinstance(cells, list) else [cells[place] for place in range(len(cells))]
            own[index : index + 1] = [arrow_tables.named(cell, names) or "" for cell in own[index : index + 1]]
            yield number, own

    return replace(table, rows=rows(), orders={table.columns[index]: names}, numbered=frozenset([table.columns[index]]))


def _table_name(layout: Layout) -> str:
    """Return the table's name without its folders, which should not appear in a report."""
    name = Path(layout.file.parts[-1]).name
    return f"{name}, sheet {layout.table.sheet}" if layout.table.is_sheet else name


def _note_skipped_row(layout: Layout, writer: CorpusWriter, what: str, number: int) -> None:
    if writer.drop(f"with {what}") == 1:
        row = f"{layout.table.unit} {number} of {_table_name(layout)}"
        writer.warn(f"Rows that look like {what} were left out, such as {row}.")


def _record_layout(layout: Layout, writer: CorpusWriter) -> None:
    """Record the columns and the encoding that were chosen, and warn about what is not used."""
    table, indices = layout.table, layout.indices
    writer.facts.setdefault("read_columns", layout.columns)
    in_columns = [role.removeprefix(CLASS) for role in indices if role.startswith(CLASS)]
    label = layout.columns.get("label", "")
    if len(order := in_columns or table.orders.get(label, [])) > len(writer.facts.setdefault("label_order", [])):
        is_declared = not {"*", "?"} & set(label) if in_columns else label not in table.numbered
        writer.facts |= {"label_order": order, "is_order_declared": is_declared}
    if table.has_made_users:
        writer.facts["has_made_users"] = True
    if "user" not in indices:
        writer.facts["columns"] = table.columns
    if table.side is not None and not {"split", "time"} & indices.keys():
        folders = [part for part in layout.file.parts[:-1] if side_in(part) == table.side]
        writer.named_sides[folders[-1] if folders else _table_name(layout)] = table.side
    if "split" not in indices and "split" in map(key, table.rare_columns):
        writer.warn("Most records have no key 'split', so it is not used. Give every record one to keep that split.")
    if len(layout.unread_numbers) > 2 and not layout.names_images:
        writer.warn(
            f"Methods read only the text, and not {listed(layout.unread_numbers, 'or')}. To predict from other columns "
            "too, give --feature-columns."
        )
    if table.hidden_sheets:
        writer.warn(f"Hidden sheets are not read: {listed(table.hidden_sheets, 'and')}.")
    if table.encoding:
        _note_encoding(layout.file, writer)


def _record_time_column(layout: Layout, writer: CorpusWriter) -> None:
    """Record the column of dates that was found, or warn of one that has such a name and no dates."""
    if layout.time_columns:
        writer.facts["read_columns"].setdefault("time", layout.table.columns[layout.time_columns[0]])
    elif unused := layouts.named_like_times(layout.table, layout.indices):
        column = layout.table.columns[unused[0]]
        writer.warn(
            f"The column {column!r} has no clear dates, and does not decide the split. If it orders each user's "
            f"examples, give --time-column {column!r}, so that no method trains on later ones than it is tested on."
        )


def _note_encoding(file: DataFile, writer: CorpusWriter) -> None:
    """Record the file's encoding, and warn if it was guessed. Only UTF-8, UTF-16 and UTF-32 are certain."""
    known = writer.facts.setdefault("encodings", [])
    encoding = encoding_used(file)
    encoding = encoding if encoding == MIXED else codecs.lookup(encoding).name
    if encoding not in known and not file.encoding and not encoding.startswith("utf"):
        writer.warn(
            f"{file.parts[-1]} is not plain UTF-8, and is read as {encoding}. If it was saved in another encoding, its "
            "letters are garbled: name that encoding with --encoding."
        )
    known[:] = dict.fromkeys([*known, encoding])


def read(path: Path, options: DataOptions, writer: CorpusWriter) -> None:
    """Add the examples in `path` to the writer, and set the writer's kind of task."""
    writer.kind, writer.is_users_own = _KINDS["text", options.kind or "class"], True
    with data_files(path, options.encoding) as files:
        tabular = _tabular(files)
        if leaf := leaf_files(files):
            _refuse_column_options(options, "a LEAF folder")
            rows, named = RowReader(writer), dict[str, Entry]()
            read_leaf(leaf, partial(_add_leaf, rows, named), _next_character_fault)
            rows.finish()
            for file in leaf:
                _note_encoding(file, writer)
            add_named(writer, files, named)
            _warn_of_unread([file for file in tabular if file.suffix != ".json"], writer)
        elif listing := _image_tables(tabular, files, roles_for(options, writer.kind), writer.kind):
            _read_tables(listing, files, options, writer)
            _warn_of_unread([file for file in tabular if file not in listing], writer)
        elif len(image_files(files)) > len(tabular):
            _refuse_column_options(options, "a folder of images")
            if writer.kind != Kind.TEXT_CLASS:
                raise InputError(f"--kind {options.kind} needs text, and {path} holds images.")
            writer.kind = Kind.IMAGE_CLASS
            add_folders(writer, files)
            _warn_of_unread(tabular, writer)
        elif tabular or len(files) == 1:
            _read_tables(tabular or files, files, options, writer)
            known = {file.parts for file in tabular or files} | arrow_tables.saved_extras(files)[0]
            _warn_of_unread([file for file in files if file.parts not in known and not _is_documentation(file)], writer)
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
    unused = set.union(*arrow_tables.saved_extras(files))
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
            found = layouts.layouts(file, roles, kind, warn=lambda note: None)[0]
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
        if getattr(options, name) not in (None, "none" if name in ("time_column", "feature_columns") else None):
            raise InputError(f"--{name.replace('_', '-')} is for tables, and this is {what}. Leave it out.")


def _next_character_fault(pairs: Pairs) -> str:
    """Return why LEAF's next-character layout is refused, or "" for any other.

    There, each x is a window of the same length, and its y is the character that the next window ends with.
    """
    if len(pairs) > 1 and all(isinstance(x, str) and isinstance(y, str) and len(y) == 1 for x, y in pairs):
        shifted = sum(x[1:] + y == following for (x, y), (following, _) in pairwise(pairs))
        if (shifted > len(pairs) / 2 or any(y == " " for _, y in pairs)) and len({len(x) for x, _ in pairs}) == 1:
            return (
                "this is LEAF's next-character layout, as for Shakespeare. Silobench predicts words, not characters: "
                "put each user's whole lines in a table, and give --kind next-word"
            )
    return ""


def _add_leaf(rows: RowReader, named: dict[str, Entry], user: str, x: Any, y: Any, side: Side | None) -> None:
    """Add one LEAF example. The type of `x` shows which of LEAF's data sets it is modelled on."""
    writer = rows.writer
    first = x[0] if isinstance(x, list) and x else None
    if isinstance(x, str) and Path(x[-10:]).suffix.lower() in images.SUFFIXES and " " not in x:  # CelebA
        writer.kind = Kind.IMAGE_CLASS
        named[Path(x).name] = (user, text_of(y), side)
    elif isinstance(first, list) or (isinstance(x, str) and isinstance(y, dict)):  # Reddit
        writer.kind = Kind.NEXT_WORD
        rows.add(side, user=user, text=next_word.from_leaf_windows(x, y))
    elif isinstance(x, str):
        rows.add(side, user=user, text=x, label=y)
    elif first is not None and len(x) >= 5 and isinstance(x[4], str):  # Sent140
        rows.add(side, user=user, text=x[4], label=y)
    elif isinstance(first, int | float):  # FEMNIST
        writer.kind = Kind.IMAGE_CLASS
        writer.add_image(user, images.from_grey_values(x), text_of(y), side=side)
    else:
        raise InputError(f"x is {quoted(x)}, which is neither a text nor an image")
