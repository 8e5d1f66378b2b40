"""Choose a table's feature columns, collect their cells, and leave out those that are ids or give the label away."""

import csv
import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.stats import rankdata

from leaf_data.arrays import with_column
from leaf_data.examples import EMPTY
from leaf_data.readers import data_warnings, features
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.features import Features
from leaf_data.readers.formats.columns import key
from silo_core.errors import InputError, quoted, unknown
from silo_core.seeds import generator

_CELLS_AT_ONCE, _SAMPLE = 500_000, 20_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|index|idx|mrn|ssn)$|^(id[\W_]|unnamed|column \d+$))|[a-z]I[dD]$")
_MANY_VALUES = 50
IS_EMPTY = "is empty"
_LEFT_TO_CHANCE = 0.05
"""A column gives the label away if it leaves less than this share of the differences between labels."""
_Leaks = Callable[[np.ndarray, np.ndarray], bool]


def parts_of(given: str) -> list[str]:
    """Return the names and patterns in a value of --feature-columns. A name with a comma is in quotation marks."""
    lines = csv.reader(io.StringIO(given, newline=""), skipinitialspace=True)
    return [part.strip() for line in lines for part in line if part.strip()]


def chosen_columns(given: str, columns: Sequence[str], taken: Collection[int]) -> dict[str, tuple[int, str]]:
    """Return by its name each feature's index, and how it was chosen: "pattern", "name", or "+" to keep it anyway.

    No pattern matches a column in `taken`, which have another role.
    """
    chosen: dict[int, tuple[str, str]] = {}
    left_out = set()
    for part in [given] if given in columns else parts_of(given):
        sign = part[0] if part[0] in "+!" and part not in columns else ""
        name, is_pattern = part.removeprefix(sign), False
        found = [index for index, column in enumerate(columns) if column == name]
        if not found and (is_pattern := bool(re.search(r"[*?]", name))):
            pattern = name.casefold().replace("[", "[[]")
            found = [index for index, column in enumerate(columns) if fnmatchcase(column.casefold(), pattern)]
        found = found or [index for index, column in enumerate(columns) if key(column) == key(name)]
        if not found:
            raise unknown("feature column", name, columns)
        if sign == "!":
            left_out.update(found)
        elif is_pattern:
            chosen = {index: (columns[index], sign or "pattern") for index in found if index not in taken} | chosen
        elif found[0] in taken:
            raise InputError(f"--feature-columns has {quoted(name)}, which has another role, such as user or label.")
        else:
            chosen[found[0]] = name, sign or "name"
    return {name: (index, how) for index, (name, how) in sorted(chosen.items()) if index not in left_out}


class FeatureCells:
    """The cells of the feature columns. They wait on disk, since only a whole column shows how to read its numbers."""

    def __init__(self, chosen: Mapping[str, str], writer: CorpusWriter) -> None:
        self.chosen, self._writer, self._rows, self._count = chosen, writer, list[Sequence[Any]](), 0
        self._file = writer.folder / "cells.parquet"
        self._schema = pa.schema([(str(place), pa.string()) for place in range(len(chosen))])
        self._sink = pq.ParquetWriter(self._file, self._schema, compression="none", write_statistics=False)
        writer.enter_context(self._sink)

    def add(self, cells: Sequence[Any]) -> int:
        """Keep one row's cells, in the order of `chosen`, and return the row's number."""
        self._rows.append(cells)
        self._count += 1
        if len(self._rows) * len(cells) >= _CELLS_AT_ONCE:
            self.flush()
        return self._count - 1

    def flush(self) -> None:
        """Write the waiting rows. The first ones show the table's decimal mark."""
        if columns := [features.as_texts(cells) for cells in zip(*self._rows, strict=True)]:
            if self._count == len(self._rows):
                self._writer.decimal_mark = features.decimal_mark(columns) or self._writer.decimal_mark
            self._sink.write_table(pa.table(columns, self._schema))
        self._rows = []

    def attached(self, table: pa.Table) -> pa.Table:
        """Return the examples with their features in place of the column `cells`, which has the numbers from `add`."""
        self._sink.close()
        writer, rows, kept, left_out = self._writer, table["cells"].to_numpy(), {}, []
        mark, leaks = writer.decimal_mark or ".", _leak_test(table, writer.kind.target in ("number", "ordinal"))
        with pq.ParquetFile(self._file) as file:
            for place, (name, how) in enumerate(self.chosen.items()):
                cells = file.read([str(place)]).column(0).combine_chunks().take(rows)
                numbers, codes = features.read_column(cells, mark)
                fault = None if how == "+" else self._fault(name, cells, numbers, codes, leaks)
                writer.facts.setdefault("faults", {})[name] = fault
                if fault and how == "name":
                    writer.doubt(f"The column {name!r} {fault}. Leave it out, or write +{name} to keep it.")
                if fault and how == "pattern":
                    left_out.append(f"{name!r} {fault}")
                else:
                    kept[name] = numbers, codes
                    if 0 < len(words := cells.filter(codes > EMPTY)) < (codes == 0).sum() / 10:
                        writer.warn(f"{name!r} has numbers, and {len(words):,} cells that are read as categories.")
        self._file.unlink()
        if left_out:
            writer.warn(f"Not used as features: {'; '.join(left_out)}. --feature-columns '*,+NAME' keeps one.")
        if not kept:
            raise InputError(f"The table has no text column, and no feature: {'; '.join(left_out)}. See --text-column.")
        more = f" and {len(kept) - _MANY_VALUES:,} more" if len(kept) > _MANY_VALUES else ""
        writer.warn(f"Features: {', '.join(map(quoted, list(kept)[:_MANY_VALUES]))}{more}.")
        names = sorted(kept, key=lambda name: (key(name), name))  # so that the order of the columns changes nothing
        writer.facts["features"] = Features(names=names, decimal_mark=mark).model_dump()
        numbers, codes = (np.column_stack(arrays) for arrays in zip(*map(kept.pop, names), strict=True))
        for name, values in features.as_columns(numbers, codes, table["text"].to_pylist()).items():
            table = with_column(table, name, values)
        return table.drop_columns("cells")

    def _fault(self, name: str, cells: pa.Array, numbers: np.ndarray, codes: np.ndarray, leaks: _Leaks) -> str | None:
        """Return why a column is no feature, in words that follow its name, or None."""
        filled, words = int((codes != EMPTY).sum()), cells.filter(codes > EMPTY)
        distinct = pc.count_distinct(words).as_py()
        if not filled:
            return IS_EMPTY
        if distinct > filled / 2 and data_warnings.are_sentences(words):
            if self._writer.may_lack_text:
                return "holds free text"
            self._writer.doubt(
                f"The table has no text column, and {name!r} holds free text. Name it with --text-column, or leave it "
                "out with --text-column none."
            )
        known = numbers[codes == 0]
        values = np.unique(known)
        is_whole = len(values) > 10 and (values % 1 == 0).all()
        counts_rows = is_whole and (np.diff(known) == 1).mean() > 0.9
        is_dense = is_whole and len(values) == filled > _MANY_VALUES and np.ptp(values) < 2 * filled
        has_many = distinct + len(values) > min(_MANY_VALUES, filled / 2) and (is_whole or distinct)
        if counts_rows or is_dense or (has_many and _ID_NAME.search(name)) or distinct > max(10, filled / 2):
            return "looks like an id"
        return "gives the label away" if leaks(numbers, codes) else None


def _leak_test(table: pa.Table, may_be_ordered: bool) -> _Leaks:
    """Return a test of whether the labels follow from a column's numbers and codes, on a random sample of the rows."""
    rows = generator(0, "leaks").permutation(len(table))[:_SAMPLE]
    labels = table["label"].take(rows).combine_chunks()
    amounts = features.read_numbers(labels, ".", lambda doubt: None)
    is_ordered = may_be_ordered and not np.isnan(amounts).any()
    values = rankdata(amounts) if is_ordered else np.asarray(pc.dictionary_encode(labels).indices)

    def leaks(numbers: np.ndarray, codes: np.ndarray) -> bool:
        """Return whether rows with equal or neighbouring cells nearly always have the same or the nearest labels."""
        numbers, codes = np.nan_to_num(numbers[rows]), codes[rows]
        order = np.lexsort((numbers, codes))
        are_equal = (np.diff(numbers[order]) == 0) & (np.diff(codes[order]) == 0)
        near, by_chance = (abs(np.diff(own)) if is_ordered else np.diff(own) != 0 for own in (values[order], values))
        near = near[are_equal] if are_equal.mean() > 1 / 2 else near
        return bool(np.count_nonzero(by_chance) >= 10 and near.mean() < _LEFT_TO_CHANCE * by_chance.mean())

    return leaks
