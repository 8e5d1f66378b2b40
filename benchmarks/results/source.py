"""Read a run's data again, to put its rows beside the predictions. A run folder itself holds no text."""

import os
from typing import Any

import pandas as pd

from benchmarks.data import task_data
from leaf_data.readers.own_data import in_memory, source_rows
from leaf_data.readers.own_data.source_rows import SourceRow
from reports.store.run import StoredRun


class RunData:
    """The data of a run. `data` is where it is now if it has moved: a path, or what `run` was given in memory."""

    def __init__(self, run: StoredRun, data: Any = None) -> None:
        self._frame = data if isinstance(data, pd.DataFrame) else None
        if not isinstance(data, str | os.PathLike | None):
            data = in_memory.stored(data)
        _, self._data = task_data.of_run(run, {"data": data}, offline=True)
        sample = self._data.sample()
        self._tests = sample.federation.test(sample.users)

    def texts(self) -> pd.DataFrame:
        """Return the columns `text` and `id` for each scored example. An image's text is its cell, or a placeholder."""
        tests, texts = self._tests, self._tests.texts
        if self._data.federation.kind.inputs == "image":
            cells = self.rows().get(self._data.columns.get("text"), [None] * len(tests))
            texts = [cell if isinstance(cell, str) else "(an image)" for cell in cells]
        passages = tests.column("context")
        texts = [f"{text}\nContext: {more}" if more else text for text, more in zip(texts, passages, strict=True)]
        return pd.DataFrame({"text": texts, "id": [own or "" for own in tests.column("id")]}, tests.ids)

    def rows(self) -> pd.DataFrame:
        """Return the source's row of each scored example, with the example's id as the index.

        For data that is no table, the columns are what the methods read.
        """
        data, tests, places = self._data, self._tests, self._tests.column("place")
        if data.path is None or None in places:
            names = ["text", "context"] if data.federation.kind.inputs == "text" else []
            known = [name for name in names if name in tests.table.column_names]
            return pd.DataFrame({name: tests.column(name) for name in known}, tests.ids)
        if self._frame is not None:  # the rows of a Parquet file are numbered from 1
            rows = self._frame.iloc[[place - 1 for place in places]]
            return rows.reset_index(allow_duplicates=True).pipe(_without_repeated_columns).set_axis(tests.ids)
        found: dict[int, SourceRow | None] = dict.fromkeys(places)

        def keep(row: SourceRow) -> None:
            if row.place in found:
                found[row.place] = row

        source_rows.read_rows(data.path, data.options, data.federation.kind, keep)
        as_text = [data.columns[role] for role in ("text", "context") if role in data.columns]
        return source_rows.as_frame([row for place in places if (row := found[place])], as_text).set_axis(tests.ids)


def _without_repeated_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop a level of the index that is a column too."""
    return rows.loc[:, ~rows.columns.duplicated(keep="last")]


def beside(rows: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with the columns of `source`, which has the same length.

    A column of the source whose name is taken gets the ending `_source`, unless the two have the same values.
    """
    joined = rows.reset_index(drop=True)
    for name, values in source.reset_index(drop=True).items():
        if name in joined and joined[name].astype(str).equals(values.astype(str)):
            continue
        while name in joined:
            name = f"{name}_source"
        joined[name] = values
    return joined
