"""Read a user's own tables into a corpus, and record how they were read."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from leaf_data.options import DataOptions
from leaf_data.readers import image_readers
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats import arrow_tables, saved_datasets
from leaf_data.readers.formats.files import MIXED, DataFile
from leaf_data.readers.formats.rows import key
from leaf_data.readers.formats.sides import side_in
from leaf_data.readers.formats.tables import DataTable, Rows
from leaf_data.readers.formats.text import encoding_used
from leaf_data.readers.own_data.layouts import Layout, all_layouts, named_like_times, roles_for
from leaf_data.readers.own_data.row_reader import CLASS, RowReader
from silo_core.errors import listed


def read_tables(tabular: list[DataFile], files: list[DataFile], options: DataOptions, writer: CorpusWriter) -> None:
    """Add the rows of the `tabular` files to the writer. `files` includes any images that those rows name."""
    rows = RowReader(writer)
    finder = image_readers.ImageFinder(files, writer)
    described = saved_datasets.class_names(files)

    finds_times = not options.time_column and options.group_column in {None, "none"}
    writer.needs_times = not finds_times
    roles = roles_for(options, writer.kind)
    if "user" in roles and options.partition == "none":
        roles["user"] = replace(roles["user"], is_expected=True)

    def add(layout: Layout, place: int, cells: Sequence[Any], /, **values: Any) -> None:
        rows.place = place
        if finds_times and layout.time_columns:
            rows.time_cells = [cells[index] if index < len(cells) else None for index in layout.time_columns]
        rows.add(layout.table.side, **values)

    for number, layout in enumerate(all_layouts(tabular, roles, writer.kind, writer.warn)):
        if (label := layout.columns.get("label", "")) in described and label not in layout.table.orders:
            layout = replace(layout, table=_with_class_names(layout.table, layout.indices["label"], described[label]))
        _record_layout(layout, writer)
        rows.time_cells = None
        if finds_times:
            _record_time_column(layout, writer)
        rows.find_image = partial(finder.find, layout.file) if layout.names_images else None
        layout.each_row(number, partial(add, layout), partial(_note_skipped_row, layout, writer))
    rows.finish()
    if note := rows.times.note():
        writer.warn(note)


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
    if table.hidden_sheets:
        writer.warn(f"Hidden sheets are not read: {listed(table.hidden_sheets, 'and')}.")
    if table.encoding:
        note_encoding(layout.file, writer)


def _record_time_column(layout: Layout, writer: CorpusWriter) -> None:
    """Record the column of dates that was found, or warn of one that has such a name and no dates."""
    if layout.time_columns:
        writer.facts["read_columns"].setdefault("time", layout.table.columns[layout.time_columns[0]])
    elif unused := named_like_times(layout.table, layout.indices):
        column = layout.table.columns[unused[0]]
        writer.warn(
            f"The column {column!r} has no clear dates, and does not decide the split. If it orders each user's "
            f"examples, give --time-column {column!r}, so that no method trains on later ones than it is tested on."
        )


def note_encoding(file: DataFile, writer: CorpusWriter) -> None:
    """Record the file's encoding, and warn if it was guessed. Only UTF-8, UTF-16 and UTF-32 are certain."""
    known = writer.facts.setdefault("encodings", [])
    encoding = encoding_used(file)
    encoding = encoding if encoding == MIXED else codecs.lookup(encoding).name
    if encoding in known:
        return
    known.append(encoding)
    if not file.encoding and not encoding.startswith("utf"):
        writer.warn(
            f"{file.parts[-1]} is not plain UTF-8, and is read as {encoding}. If it was saved in another encoding, its "
            "letters are garbled: name that encoding with --encoding."
        )
