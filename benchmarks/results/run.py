"""`Run`, through which Python users read a run folder, or a folder of seeds.

A run folder holds no text. To put rows beside the predictions, the run's data is read again.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.data import task_data
from leaf_data.readers.formats.columns import key
from leaf_data.readers.own_data import library_data, whole_tables
from leaf_data.readers.own_data.whole_tables import SourceRow
from reports.analysis.comparison import Comparison, examples_of, groups
from reports.analysis.verdict import decision_of
from reports.render import plain
from reports.store import run as stored
from reports.store.results import MethodResult
from reports.store.run import StoredRun
from silo_core.errors import InputError, unknown
from silo_core.runtime.progress import notice


class RunData:
    """The scored examples of runs on one data set. If that has moved, `data` is its path, or the data in memory."""

    def __init__(self, runs: Sequence[StoredRun], data: Any = None) -> None:
        self._frame = data if isinstance(data, pd.DataFrame) else None
        if not isinstance(data, str | os.PathLike | None):
            data = library_data.stored(data)
        _, self._data = task_data.of_run(runs[0], {"data": data}, offline=True)
        examples, scored = self._data.federation.examples, set(examples_of(runs)["example"])
        self._tests = examples.take([row for row, example in enumerate(examples.ids) if example in scored])

    def texts(self) -> pd.DataFrame:
        """Return the columns `text` and `id` for each scored example. An image's text is its cell, or a placeholder."""
        tests, texts = self._tests, self._tests.texts
        if self._data.federation.kind.inputs == "image":
            cells = self.rows().get(self._data.columns.get("text"), [None] * len(tests))
            texts = [cell if isinstance(cell, str) else "(an image)" for cell in cells]
        if features := self._data.features:
            rows = self.rows()
            names = [name for name in rows if key(str(name)) in map(key, features.names)]
            cells = rows[names].astype(object).fillna("").to_dict("records")
            listed = ("; ".join(f"{name}: {_shown(cell)}" for name, cell in row.items()) for row in cells)
            texts = [f"{text}\n{own}".strip() for text, own in zip(texts, listed, strict=True)]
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
            rows = self._frame.iloc[[place - 1 for place in places]].reset_index(allow_duplicates=True)
            return rows.loc[:, ~rows.columns.duplicated(keep="last")].set_axis(tests.ids)  # an index may be a column
        found: dict[int, SourceRow | None] = dict.fromkeys(places)

        def keep(row: SourceRow) -> None:
            if row.place in found:
                found[row.place] = row

        whole_tables.read_rows(data.path, data.options, data.federation.kind, keep)
        as_text = [data.columns[role] for role in ("text", "context") if role in data.columns]
        return whole_tables.as_frame([row for place in places if (row := found[place])], as_text).set_axis(tests.ids)


def _shown(cell: Any) -> str:
    return f"{cell:g}" if isinstance(cell, float) else str(cell)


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


class Run(stored.StoredRun):
    """A run folder, or the folder of a run's seeds, opened for reading. Its tables are read when first used.

    Over several seeds the scores are means. `data` is only for `examples`, if the run's data has moved: a path, or the
    data frame or data set that it ran on.
    """

    def __init__(self, folder: str | Path, *, data: Any = None) -> None:
        folder = Path(folder).expanduser()
        self._runs = sorted(stored.runs_in(folder), key=lambda run: stored.results_of(run).seed)
        if len(groups(self._runs)) > 1:
            raise InputError(f"The runs in {folder} were scored on different examples. Open one of them.")
        super().__init__(self._runs[0].folder)
        self._has_seeds, self.folder = self.folder != folder, folder
        self._has_means = self._has_seeds or bool(stored.refits_of(self._runs[0]))
        # A shallow copy is enough to keep a data frame as it is now, since pandas copies on write.
        self._data = data.copy(deep=False) if isinstance(data, pd.DataFrame) else data
        if self._has_seeds:
            self._results = self._comparison.results

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison(self._runs)

    def _shown_methods(self) -> list[MethodResult]:
        return self._comparison.results.methods if self._has_means else self._results.methods

    @cached_property
    def seeds(self) -> dict[int, "Run"]:
        """The run of each seed, by the seed."""
        return {stored.results_of(run).seed: Run(run.folder, data=self._data) for run in self._runs}

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each method and test example. A folder of seeds has them for each seed, with a column `seed`."""
        if not self._has_seeds:
            return self._runs[0].predictions
        return pd.concat([run.predictions.assign(seed=run.results["seed"]) for run in self._runs], ignore_index=True)

    @cached_property
    def users(self) -> pd.DataFrame:
        """A row for each scored user: examples, label entropy, and what each method cost them."""
        if not self._has_seeds:
            return self._runs[0].users
        return pd.concat([run.users for run in self._runs]).groupby("user", as_index=False, sort=False).mean()

    @cached_property
    def user_scores(self) -> pd.DataFrame:
        """The metric for each user (rows) and method (columns)."""
        return self._comparison.user_scores().rename_axis("user") if self._has_means else self._runs[0].user_scores

    @cached_property
    def decision(self) -> dict[str, Any] | None:
        """The decision, as `decide --json` prints it. None if the run lacks a local or a federated method."""
        decision = decision_of(self._comparison)
        return decision.as_json() if decision else None

    @property
    def winner(self) -> Path:
        """The folder of the saved method that the decision chooses, for `Model`. If it is undecided, the local one."""
        if self.decision is None:
            raise InputError(
                f"{self.folder} has no decision, which takes a local and a federated method. Name a method's folder, "
                f"as in {self._runs[0].folder / stored.MODELS / 'METHOD'}."
            )
        return self._runs[0].folder / stored.MODELS / str(self.decision["recommended"])

    @cached_property
    def examples(self) -> pd.DataFrame:
        """`predictions`, with every column of each example's row in the data, which is read again for this.

        A column of the data whose name is taken, such as `user`, gets the ending `_source` if its values differ.
        """
        return beside(self.predictions, self._source_rows.loc[self.predictions["example"]])

    def disagreements(self, first: str | None = None, second: str | None = None) -> pd.DataFrame:
        """Return the examples on which two methods disagree, with a column for each method and the data's columns.

        The methods are by default the finalists of the decision. Of several seeds, the first is shown.
        """
        if first is None or second is None:
            if self.decision is None or first or second:
                raise InputError("Name two methods, as in disagreements('local-ridge', 'fed-ridge').")
            first, second = self.decision["finalists"].values()
        entries = self._comparison.entries
        for name in {first, second} - entries.keys():
            raise unknown("method", name, entries)
        made = pd.DataFrame({name: entries[name].trials[0].rows["prediction"] for name in (first, second)}).dropna()
        made = made[made[first] != made[second]]
        rows = pd.concat([self._comparison.examples.loc[made.index, ["user", "example", "label"]], made], axis=1)
        return beside(rows, self._source_rows.loc[rows["example"]])

    @cached_property
    def _source_rows(self) -> pd.DataFrame:
        return RunData(self._runs, self._data).rows()

    def _repr_html_(self) -> str:
        """Return the decision and the table, which Jupyter shows."""
        return plain.html(self._comparison)


def saved_method(folder: Path) -> Path:
    """Return the folder itself, or for a run folder that of its winner."""
    if not ((folder / stored.RESULTS).exists() or any(folder.glob(f"*/{stored.RESULTS}"))):
        return folder
    run = Run(folder)
    if (real := stored.results_of(run).real_sites) and not real.own:
        raise InputError(f"The models of {folder} are at its sites. Each has them in run/ of its own folder.")
    winner, is_decided = run.winner, run.decision and run.decision["decision"] != "undecided"
    reason = "the run's winner" if is_decided else "the best local method: nothing is decided"
    notice(f"Using {winner.name}, {reason}.")
    if not winner.exists():
        raise InputError(f"{winner.name} is not saved in {folder}. Run it again, with --config {folder / 'run.toml'}.")
    return winner
