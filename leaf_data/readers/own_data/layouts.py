"""Find the columns of a user's own tables, by their usual names or by the options that name them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from leaf_data import limits
from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from leaf_data.readers import image_readers
from leaf_data.readers.data_warnings import are_sentences, is_placeholder
from leaf_data.readers.formats.columns import MissingColumn, Role, assign, key, recogniser
from leaf_data.readers.formats.files import DataFile, side_in
from leaf_data.readers.formats.tables import DataTable, tables
from leaf_data.readers.own_data import times
from leaf_data.readers.own_data.feature_columns import chosen_columns, parts_of
from leaf_data.readers.own_data.label_cells import class_names, label_columns
from leaf_data.readers.own_data.row_reader import ATTRIBUTE, CLASS
from silo_core.errors import InputError, listed, quoted
from silo_core.metrics import number_in

_PEOPLE = "user author client customer writer account speaker sender owner person patient member reviewer participant"
USUAL_NAMES = {
    "user": [person + end for person in _PEOPLE.split() for end in ("", " id", " name")] + ["uid", "screen name"],
    "text": "text tweet message body content comment review review_text sentence input question prompt utterance post "
    "description document note image img".split(),
    "label": "label labels class category target sentiment polarity topic intent tag y answer answers output".split(),
    "context": ["context", "passage"],
    "split": ["split", "set", "data split"],
    "time": "timestamp datetime created_at created_utc sent_at posted_at created date time".split(),
}
"""The column names that are recognised for each role. Case, spaces and underscores do not matter."""
_MAY_BE_NUMBERS = set(map(key, USUAL_NAMES["text"])) - {"text"}
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 50, 500
ROWS_OF_A_TABLE = 2**40
"""A row's place among all tables is its own number, plus this for each table before its own."""
Warn = Callable[[str], None]
_Top = Sequence[tuple[int, Sequence[Any]]]
"""A table's first rows, with their numbers."""


@dataclass(frozen=True)
class Layout:
    """A table, with the index of each role's column."""

    file: DataFile
    table: DataTable
    indices: dict[str, int]
    names_images: bool
    """Whether the input column holds paths of images."""
    label_columns: str | None = None
    """If the labels have several columns, the value of --label-column that names them."""
    time_columns: Sequence[int] = ()
    """The column with a usual name whose cells are dates, if there is one, and then any with the time of day."""
    features: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The result of `chosen_columns`. The role "features" has the index of the last, so that shorter rows show."""
    unread_numbers: Sequence[str] = ()
    """The columns of numbers that have no role, if the table could have features and none were asked for."""

    @property
    def columns(self) -> dict[str, str]:
        """The name of each role's column."""
        roles = [role for role in self.indices if not role.startswith((CLASS, "features"))]
        names = {role: self.table.columns[self.indices[role]] for role in roles}
        return names | ({"label": self.label_columns} if self.label_columns else {})


def all_layouts(tabular: list[DataFile], roles: dict[str, Role], kind: Kind, warn: Warn) -> Iterator[Layout]:
    """Yield the layout of each table in the files. All must have the same roles."""
    first, unusable = None, list[InputError]()
    for file in tabular:
        try:
            found = layouts(file, roles, kind, warn)
        except UnusableWorkbook as error:
            unusable.append(error)
            continue
        for layout in found:
            first = first or layout
            if differing := first.indices.keys() ^ layout.indices.keys():
                raise InputError(
                    f"Only one of {first.table.shown} and {layout.table.shown} has a {min(differing)} column. Add it "
                    "to the other, or move that out of the folder."
                )
            if differing := set(map(key, first.features)) ^ set(map(key, layout.features)):
                name = next(name for name in [*first.features, *layout.features] if key(name) in differing)
                raise InputError(
                    f"Only one of {first.table.shown} and {layout.table.shown} has the column {quoted(name)}. Add it "
                    "to the other, or name the features with --feature-columns."
                )
            yield layout
    if unusable and first is None:
        raise unusable[0]


class UnusableWorkbook(InputError):
    """No sheet of a workbook has the required columns."""


def layouts(file: DataFile, roles: dict[str, Role], kind: Kind, warn: Warn) -> list[Layout]:
    """Return the layout of the file's table, or of each sheet of a workbook that holds data."""
    found, rejected = [], list[tuple[DataTable, InputError]]()
    for table in tables(file, recogniser(roles)):
        try:
            found.append(_layout(file, table, roles, kind))
        except InputError as error:
            if not table.is_sheet:
                raise
            rejected.append((table, error))
    kept = [layout for layout in found if "text" in layout.indices] or found
    without_text = [layout.table for layout in found if "text" not in layout.indices and len(kept) < len(found)]
    for table in [table for table, _ in rejected if table.columns] + without_text:
        warn(f"The sheet {table.sheet!r} lacks the columns of the data, and was left out.")
    if not kept:
        faults = [fault for _, fault in sorted(rejected, key=lambda pair: -len(pair[0].columns))]
        raise UnusableWorkbook(str(faults[0]) if faults else f"{file.shown} has no visible sheet.")
    return _data_sheets(kept, kind, warn) if len(kept) > 1 else kept


def _layout(file: DataFile, table: DataTable, roles: dict[str, Role], kind: Kind) -> Layout:
    """Find the table's columns. Its first rows show whether the inputs are paths of images."""
    top = list(islice(table.rows, _SAMPLE_ROWS))
    table = replace(table, rows=chain(top, table.rows))
    image_columns = []
    for index in range(min(len(table.columns), _SAMPLE_COLUMNS)) if kind.has_classes else ():
        filled = [cells[index] for _, cells in top if index < len(cells) and cells[index]]
        if sum(map(image_readers.is_image_name, filled)) > 0.8 * len(filled):
            image_columns.append(index)
    # A column of image paths may have any name. It is the input unless another column has a usual name for that.
    text = roles.get("text")
    if text and image_columns and len(text.names) > 1 and set(map(key, text.names)).isdisjoint(map(key, table.columns)):
        roles = roles | {"text": replace(text, names=[table.columns[index] for index in image_columns])}
    others, wanted = _apart_from_features(roles, table, top)
    others, spread = _with_label_columns(others, table, kind)
    is_text_unknown = text and "text" not in others and not roles["features"].names
    try:
        indices = assign(table, others)
    except MissingColumn as error:
        hint = " If the inputs are texts, name their column with --text-column." if is_text_unknown else ""
        raise MissingColumn(f"{error}{hint}") from None
    if is_text_unknown and "group" in indices and _has_sentences(top, indices["group"]):
        raise InputError(  # or the run would silently learn from the other columns alone
            f"The table has no text column, and {table.columns[indices['group']]!r} holds free text. Name it with "
            "--text-column too, or leave it out with --text-column none."
        )
    if any(table.columns[index] in table.folder_cells for index in indices.values()):  # user=dev/ names no side
        table = replace(table, side=side_in(file.parts[-1]))
    if "split" in indices and not roles["split"].required and table.columns[indices["split"]] in table.rare_columns:
        del indices["split"]
    dates = _time_columns(table, top, indices)
    taken = {*indices.values(), *dates}
    features = chosen_columns(wanted, distinct(table.columns), taken) if wanted else {}
    if features:
        indices["features"] = max(index for index, _ in features.values())
    elif wanted and text and not roles["features"].names:  # nothing else is there, so it lacks a text
        indices = assign(table, others | {"text": text})
    elif wanted:
        raise InputError(f"--feature-columns leaves no column of {table.shown}.")
    unread = [] if wanted or "features" not in roles else list(enumerate(table.columns[:_SAMPLE_COLUMNS]))
    numbers = [name for index, name in unread if index not in taken and _has_numbers(top, index)]
    return Layout(file, table, indices, indices.get("text") in image_columns, spread, dates, features, numbers)


def _apart_from_features(roles: dict[str, Role], table: DataTable, top: _Top) -> tuple[dict[str, Role], str | None]:
    """Return the roles that have one column each, and which columns are features, as --feature-columns says it.

    A usual name gives no role to a column that is named as a feature, and makes no text of a column of numbers.
    """
    if "features" not in roles:
        return roles, None
    roles = dict(roles)
    wanted = next(iter(roles.pop("features").names), None)
    named = {key(part.lstrip("+")) for part in parts_of(wanted or "-") if part[0] != "!" and "*" not in part}
    keys = list(map(key, table.columns))
    numeric = {name for index, name in enumerate(keys) if name in _MAY_BE_NUMBERS and _has_numbers(top, index)}
    present = set(keys)
    for name, role in roles.items():
        if len(role.names) > 1 and (name != "label" or present & set(map(key, role.names)) - named):
            unwanted = named | numeric if name == "text" else named
            roles[name] = replace(role, names=[own for own in role.names if key(own) not in unwanted] or role.names)
    text = roles.get("text")
    if text and (len(text.names) == 1 or present & set(map(key, text.names))):
        return roles, wanted
    return {name: role for name, role in roles.items() if name != "text"}, wanted or "*"


def _has_numbers(top: _Top, index: int) -> bool:
    """Return whether most of a column's first cells are numbers, if they are filled."""
    cells = [str(row[index]) for _, row in top if index < len(row) and row[index] not in (None, "")]
    return 2 * sum(number_in(cell) is not None for cell in cells) > len(cells)


def _has_sentences(top: _Top, index: int) -> bool:
    cells = [str(row[index]) for _, row in top if index < len(row) and row[index]]
    return bool(cells) and are_sentences(pa.array(cells))


def distinct(columns: Sequence[str]) -> list[str]:
    """Return the names with a number after each that is empty or repeated."""
    names: dict[str, None] = {}
    for number, name in enumerate(columns, 1):
        names[name if name and name not in names else f"{name or 'column'} {number}"] = None
    return list(names)


def _time_columns(table: DataTable, top: _Top, indices: dict[str, int]) -> list[int]:
    """Return a layout's `time_columns`, judged by the first rows. A column that is empty there may have dates."""
    dates, clocks, empty = [], [], []
    for index in named_like_times(table, indices):
        cells = [row[index] for _, row in top if index < len(row) and not is_placeholder(str(row[index]))]
        if not cells:
            empty.append(index)
        elif 2 * sum(times.is_moment(cell, table.columns[index]) for cell in cells) >= len(cells):
            dates.append(index)
        elif 2 * sum(map(times.is_clock, cells)) >= len(cells):
            clocks.append(index)
    return dates[:1] + clocks[:1] if dates else empty[:1]


def named_like_times(table: DataTable, indices: dict[str, int]) -> list[int]:
    """Return the columns without a role that have a usual name for times, in the order of those names."""
    ranks = {key(name): rank for rank, name in enumerate(USUAL_NAMES["time"])}
    found = [index for index, name in enumerate(table.columns) if key(name) in ranks and index not in indices.values()]
    return sorted(found, key=lambda index: ranks[key(table.columns[index])])


def _with_label_columns(roles: dict[str, Role], table: DataTable, kind: Kind) -> tuple[dict[str, Role], str | None]:
    """If --label-column names several columns, return roles with one for each class, and that option's value."""
    if "label" not in roles or len(roles["label"].names) > 1:
        return roles, None
    named, rest = roles["label"].names[0], {name: role for name, role in roles.items() if name != "label"}
    others = [role.names[0] for role in rest.values() if len(role.names) == 1]
    columns = label_columns(named, table.columns, others)
    if columns is None:
        return roles, None
    if len(columns) == 1 and kind.target != "multi-label":
        return rest | {"label": replace(roles["label"], names=columns)}, None
    if not kind.has_classes:
        raise InputError(f"--kind {kind.target} takes one label column, and {quoted(named)} names {len(columns)}.")
    if len(columns) > limits.CLASSES:
        raise InputError(f"--label-column has {len(columns):,} columns, above the limit of {limits.CLASSES:,} classes.")
    names = class_names(columns)
    by_class = {CLASS + name: replace(roles["label"], names=[own]) for name, own in zip(names, columns, strict=True)}
    return rest | by_class, named


def _data_sheets(sheets: list[Layout], kind: Kind, warn: Warn) -> list[Layout]:
    """Return the sheets that hold data, and warn about the others.

    The main sheet is the largest that is not a legend. A sheet with other columns is left out if it is small, has no
    users or is a legend, unless its name says train or test.
    """
    rows = {sheet.table.sheet: list(sheet.table.rows) for sheet in sheets}

    def is_legend(sheet: Layout) -> bool:
        """Return whether the sheet lists each label once, as a key to the classes does."""
        if not kind.has_classes or "label" not in sheet.indices:
            return False
        own, index = rows[sheet.table.sheet], sheet.indices["label"]
        return len({tuple(cells[index : index + 1]) for _, cells in own}) == len(own)

    def names(sheet: Layout) -> list[str]:
        return [key(sheet.columns.get(role, "")) for role in ("user", "text", "label")]

    main = max(sheets, key=lambda sheet: (not is_legend(sheet), len(rows[sheet.table.sheet])))
    kept = []
    for sheet in sheets:
        is_small = len(rows[sheet.table.sheet]) < len(rows[main.table.sheet]) / 5
        lacks_users = "user" in main.indices and "user" not in sheet.indices
        if names(sheet) != names(main) and sheet.table.side is None and (is_small or lacks_users or is_legend(sheet)):
            warn(f"The sheet {sheet.table.sheet!r} has other columns than {main.table.sheet!r}, and was left out.")
        else:
            kept.append(replace(sheet, table=replace(sheet.table, rows=iter(rows[sheet.table.sheet]))))
    if len(kept) > 1 and any(sheet.table.side is None for sheet in kept):
        warn(f"The sheets {listed([str(sheet.table.sheet) for sheet in kept], 'and')} are read as one table.")
    return kept


def roles_for(options: DataOptions, kind: Kind) -> dict[str, Role]:
    """Return the columns to look for, given the kind of task and the options that name columns."""
    is_required = {"user": False, "text": True, "label": True, "context": False, "split": False, "time": False}
    is_by_time = options.time_column not in {None, "", "none"}
    unused = {"label": kind.target == "next-word", "time": not is_by_time, "split": is_by_time}
    # For classes a context is read only if it is named, since a column of that name may be for something else.
    unused["context"] = kind.target == "next-word" or (kind.target != "answer" and not options.context_column)
    if options.group_column and is_by_time:
        raise InputError("--group-column and --time-column each decide the split. Leave one out.")
    roles, listed_features = {}, options.feature_columns
    has_features = kind.target not in ("next-word", "answer") and listed_features != "none"
    if has_features:  # it is no role of one column, but tells `_layout` what to do
        roles["features"] = Role([listed_features] if listed_features else [], shares=True)
    elif listed_features not in (None, "none"):
        raise InputError(f"--feature-columns has no use with --kind {kind.target}. Leave one out.")
    for role, required in is_required.items():
        named, flag = getattr(options, f"{role}_column"), f"--{role}-column"
        if named == "none" and (not required or (role == "text" and has_features)):
            continue
        if not unused.get(role):
            roles[role] = Role([named], True, flag) if named else Role(USUAL_NAMES[role], required, flag)
        elif named:
            other = "--time-column" if role == "split" else f"--kind {options.kind or 'class'}"
            raise InputError(f"{flag} has no use with {other}. Leave one out.")
    for role, named in (("group", options.group_column), ("id", options.id_column)):
        if named and named != "none":
            roles[role] = Role([named], True, f"--{role}-column", shares=True)
    for name in filter(None, map(str.strip, (options.attributes or "").split(","))):
        roles[ATTRIBUTE + name] = Role([name], True, "--attributes")
    return roles
