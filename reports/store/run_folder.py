"""The writer of a run folder. If it is killed at any moment, the folder holds every method that had finished.

`results.json` is written last, and only the methods that it lists count as finished.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from reports.statistics.scores import Estimate, Scored, paired
from reports.store.results import (
    DataFacts,
    Difference,
    Failure,
    Look,
    MethodResult,
    Results,
    default_baseline,
    read_results,
)
from reports.store.run import MODELS, PREDICTIONS, RESULTS, UNRELEASED, USERS, StoredRun
from silo_core.errors import InputError
from silo_core.runtime.progress import notice
from silo_core.storage.files import PARTIAL, atomic, private_folder, remove_partial, write_text

_LOCK = ".lock"
_IGNORED_FILES = {_LOCK, ".DS_Store", "Thumbs.db", "desktop.ini"}
_JOINT_REPORT = {"report.html", "figures", "tables"}
_NO_PREDICTIONS = dict.fromkeys(["method", "user", "example", "label", "prediction"], "str") | {"score": "float"}


def is_vacant(folder: Path) -> bool:
    """Return whether the folder is missing or empty. Raise `InputError` if the path cannot become a folder."""
    try:
        return all(file.name in _IGNORED_FILES or file.name.endswith(PARTIAL) for file in folder.iterdir())
    except FileNotFoundError:
        return True
    except OSError as error:
        raise InputError(f"Cannot use {folder} for --out: {error.strerror}. Name a new folder.") from error


def check_parent(folder: Path, belongs: Callable[[str], bool]) -> None:
    """Raise `InputError` unless a folder for several runs holds only those runs and their joint report.

    `belongs` tells from an entry's name whether it is one of the runs.
    """
    if not is_vacant(folder):
        names = {entry.name for entry in folder.iterdir() if not entry.name.endswith(PARTIAL)} - _IGNORED_FILES
        others = {name for name in names if not belongs(name)}
        if others != names:  # some of the runs are there, so a report beside them is theirs
            others -= _JOINT_REPORT
        if others:
            name = min(others)
            raise InputError(f"{folder} holds {name}, which is none of these runs. Name a new folder with --out.")


def stored_results(folder: Path) -> Results | None:
    """Return the results in a run folder, or None if it is vacant. Raise `InputError` if it holds other files."""
    if is_vacant(folder):
        return None
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} holds files that are not a Silobench run. Name a new folder with --out.")
    return read_results(folder / RESULTS)


def check(folder: Path, wanted: Results) -> None:
    """Raise `InputError` if the folder holds a run that the `wanted` run cannot resume or extend."""
    if stored := stored_results(folder):
        for what, value in wanted.identity().items():
            if stored.identity()[what] != value:
                raise InputError(f"{folder} holds a run with another {what}. Name a new folder with --out.")


def write_totals(folder: Path, results: Results) -> StoredRun:
    """Write the results of a study of real sites, which have no tables beside them, and return the run."""
    check(folder, results)
    private_folder(folder)
    _write_results(folder, results)
    return StoredRun(folder)


@contextmanager
def writing(folder: Path, wanted: Results, users: pd.DataFrame) -> Iterator["RunFolder"]:
    """Lock the folder against other processes, and yield its writer."""
    check(folder, wanted)
    try:
        private_folder(folder)
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing {folder}. Wait until it has ended.") from None
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}. Name another folder with --out.") from error
    with lock:
        check(folder, wanted)
        remove_partial(folder)
        yield RunFolder(folder, wanted, users)


class RunFolder:
    """A run folder that is open for writing. It keeps the results that the folder already holds."""

    def __init__(self, path: Path, wanted: Results, users: pd.DataFrame) -> None:
        self.path = path
        self.results = wanted.model_copy(deep=True)
        self._users, self._first_users = users, pd.Index(users["user"])
        self._predictions = pd.DataFrame(columns=list(_NO_PREDICTIONS)).astype(_NO_PREDICTIONS)
        if stored := stored_results(path):
            self.results.failures = stored.failures
        if stored and stored.methods:
            run = StoredRun(path)
            self.results.methods, self.results.look, self._predictions = stored.methods, stored.look, run.predictions
            if stored.look.number > 1:
                self.results.data, self._users = stored.data, run.users
            else:
                self._users = _with_costs(users, run.users)
        else:
            self._write_results()
            self._write_tables()

    def holds(self, name: str, signature: str) -> bool:
        """Return whether the folder already has this method's result with this signature."""
        return any((method.name, method.signature) == (name, signature) for method in self.results.methods)

    def add(
        self,
        result: MethodResult,
        predictions: pd.DataFrame,
        user_costs: dict[str, list[float]],
        savers: Mapping[str, Callable[[Path], None]] | None = None,
    ) -> None:
        """Store a finished method, saved in the sub-folders of `savers`. An earlier result moves to `replaced/`."""
        self._set_aside(result.name)
        # A model here was left by a run that was killed before it stored its result.
        self._remove_models(result.name)
        for place, save in (savers or {}).items():
            save(self.path / place / result.name)
        self._predictions = pd.concat([self._predictions, predictions], ignore_index=True)
        costs = pd.DataFrame(user_costs, self._first_users).add_prefix(f"{result.name}.")
        self._users = self._users.drop(columns=list(costs), errors="ignore").join(costs, on="user")
        self._write_tables()
        self.results.look = self.results.look.model_copy(update={"decided_in": None})
        self.results.methods.append(self._counted(result, len(predictions)))
        self._forget_failure(result.name)
        self._write_results()

    def begin(self, look: Look, data: DataFacts, users: pd.DataFrame) -> None:
        """Start a later look, with these users. Each method keeps its scores until it is `renewed`."""
        self._users = _with_costs(users, self._users)
        self._write_tables()
        sizes = [method.test_examples or self.results.data.test_examples for method in self.results.methods]
        self.results.look, self.results.data = look, data
        self.results.methods = list(map(self._counted, self.results.methods, sizes))
        self._write_results()

    def renew(self, result: MethodResult, predictions: pd.DataFrame) -> None:
        """Replace a method's result and predictions by those of a later look."""
        # Until results.json names the new look, the table needs the rows of both.
        before, self._predictions = self._predictions, pd.concat([self._predictions, predictions], ignore_index=True)
        self._write_tables(looks=np.repeat([0, result.look], [len(before), len(predictions)]))
        result = self._counted(result, len(predictions))
        self.results.methods = [result if one.name == result.name else one for one in self.results.methods]
        self._forget_failure(result.name)
        self._write_results()
        self._predictions = pd.concat([before[before["method"] != result.name], predictions], ignore_index=True)
        self._write_tables()

    def fail(self, failure: Failure, keeps_result: bool = False) -> None:
        """Record that a method failed, until it succeeds. By default its earlier result moves to `replaced/`."""
        if not keeps_result:
            self._set_aside(failure.name)
        self._forget_failure(failure.name)
        self.results.failures.append(failure)
        self._write_results()

    def finish(self, order: list[str]) -> StoredRun:
        """Put the methods in this order, store their intervals and differences, and return the run."""
        methods = self.results.methods
        methods.sort(key=lambda method: order.index(method.name) if method.name in order else -1)
        baseline = default_baseline(methods)
        metric, population = self.results.scoring, self.results.population_size
        rows = [self._predictions[self._predictions["method"] == method.name] for method in methods]
        estimates = zip(methods, rows, Estimate.of_each(rows, metric, population), strict=True)
        scored = {method.name: Scored([own], estimate) for method, own, estimate in estimates}
        for method in methods:
            estimate = scored[method.name].estimate
            method.ci95, method.score_ci95 = estimate.user_mean.interval(), estimate.score.interval()
            method.difference = None
            if baseline and method.name != baseline:
                pair = paired(scored[method.name], scored[baseline], metric, population)
                method.difference = pair and Difference(baseline=baseline, **pair[0].minus(pair[1]).figures())
        self._write_results()
        return StoredRun(self.path)

    def _forget_failure(self, name: str) -> None:
        self.results.failures = [failure for failure in self.results.failures if failure.name != name]

    def _set_aside(self, name: str) -> None:
        """Move a result that is being replaced into `replaced/`, as a run folder of its own."""
        old = [method for method in self.results.methods if method.name == name]
        if not old:
            return
        folder = self._free_place(f"{name}-{old[0].signature[:8]}")
        rows = self._predictions["method"] == name
        _write_table(self._predictions[rows], folder / PREDICTIONS)
        _write_table(self._users, folder / USERS)
        for place in (MODELS, UNRELEASED):
            if (self.path / place / name).is_dir():
                shutil.copytree(self.path / place / name, folder / place / name, dirs_exist_ok=True)
        result = old[0].model_copy(update={"difference": None})
        alone = self.results.model_copy(update={"methods": [result], "failures": []})
        write_text(folder / RESULTS, alone.model_dump_json(indent=1))
        notice(f"{name} had other settings or other code before. That result is now in {folder}.")
        self.results.methods.remove(old[0])
        self._write_results()
        self._remove_models(name)
        self._predictions = self._predictions[~rows]
        self._users = self._users[[column for column in self._users if not column.startswith(f"{name}.")]]
        self._write_tables()

    def _remove_models(self, name: str) -> None:
        for place in (MODELS, UNRELEASED):
            shutil.rmtree(self.path / place / name, ignore_errors=True)

    def _free_place(self, name: str) -> Path:
        """Return an unused folder in `replaced/`. None is overwritten, as a secret seed's result cannot be repeated."""
        places = (self.path / "replaced" / (f"{name}-{number}" if number > 1 else name) for number in count(1))
        return next(place for place in places if not (place / RESULTS).exists())

    def _counted(self, result: MethodResult, examples: int) -> MethodResult:
        return result.model_copy(
            update={"test_examples": examples if examples < self.results.data.test_examples else None}
        )

    def _write_tables(self, looks: np.ndarray | None = None) -> None:
        """Write both tables. `looks` has the look of each row, or 0 for that of its method's stored result."""
        rows = self._predictions
        if looks is not None:
            stored = rows["method"].map({method.name: method.look for method in self.results.methods})
            rows = rows.assign(look=np.where(looks, looks, stored))
        _write_table(rows, self.path / PREDICTIONS)
        _write_table(self._users, self.path / USERS)

    def _write_results(self) -> None:
        _write_results(self.path, self.results)


def _with_costs(users: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Return the table that describes these users, with the costs that the `stored` one has for them."""
    return users.merge(stored.drop(columns=list(users.columns.drop("user")), errors="ignore"), how="left", on="user")


def _write_results(folder: Path, results: Results) -> None:
    write_text(folder / RESULTS, results.model_dump_json(indent=1) + "\n")


def _write_table(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as temporary:
        table.to_parquet(temporary, index=False, compression="zstd")
