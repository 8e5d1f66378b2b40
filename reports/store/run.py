"""The reader of one run folder, and the pseudonyms under which pages show its users. The public `Run` builds on it."""

import hmac
import re
import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from reports.statistics import scores
from reports.store.results import REMEDY, MethodResult, Results, read_results
from silo_core.errors import InputError, first_line
from silo_core.storage.files import read_toml, write_text

RESULTS, PREDICTIONS, USERS, SETTINGS = "results.json", "predictions.parquet", "users.parquet", "run.toml"
MODELS, UNRELEASED = "models", "unreleased"
"""The folders of saved methods: those that may be given to others, and those that only `decide` and audits read."""
REFITS = "refits"
"""The folder with a run folder for each further seed of a random finalist."""
_REQUIRED_COLUMNS = {"method", "user", "example", "label", "prediction", "score"}
KEY = "pseudonyms.key"
"""The file in a run folder with the random key of its pseudonyms. No page shows it."""
_QUOTED_ID = re.compile(r"""\b(user|example) ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class StoredRun:
    """A run folder, opened for reading. Its tables are read when they are first used."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._results = read_results(self.folder / RESULTS)
        self._metric = self._results.scoring
        self._names = [method.name for method in self._results.methods]

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def results(self) -> dict[str, Any]:
        """The content of `results.json`."""
        return self._results.model_dump(mode="json")

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each method that failed, by the method's name."""
        return {failure.name: failure.error for failure in self._results.failures}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method, with the figures of the printed table as fractions.

        `ci95_low` and `ci95_high` belong to `user_mean`.
        """
        no_interval = (None, None)
        rows = []
        for method in self._shown_methods():
            gap, ends = method.difference.compared(self._metric) if method.difference else (None, None)
            row = [method.name, method.privacy, method.score, method.user_mean, *(method.ci95 or no_interval)]
            row += [gap, *(ends or no_interval), method.seconds, self._results.data.demo]
            rows.append([*row, *(method.score_ci95 or no_interval)])
        columns = ["method", "privacy", "score", "user_mean", "ci95_low", "ci95_high", "difference", "difference_low"]
        columns += ["difference_high", "seconds", "synthetic", "score_ci95_low", "score_ci95_high"]
        return pd.DataFrame(rows, columns=columns).astype({name: float for name in columns[2:] if name != "synthetic"})

    def _shown_methods(self) -> list[MethodResult]:
        return self._results.methods

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each method and test example."""
        return self._checked(self._read(PREDICTIONS, _REQUIRED_COLUMNS))

    @cached_property
    def _slim_predictions(self) -> pd.DataFrame:
        wanted = {*_REQUIRED_COLUMNS, "answers", "seen", "look", *scores.OF_THE_SAMPLE}
        return self._checked(self._read(PREDICTIONS, _REQUIRED_COLUMNS, only=wanted))

    def _checked(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the predictions of the finished methods. Raise `InputError` if some are missing."""
        if "look" in table:  # a run that was killed between two files may have left the rows of another look
            looks = table["method"].map({method.name: method.look for method in self._results.methods})
            table = table[table["look"].fillna(1) == looks].drop(columns="look")
        counts = table["method"].value_counts()
        for method in self._results.methods:
            if counts.get(method.name, 0) != (method.test_examples or self._results.data.test_examples):
                raise InputError(f"{self.folder / PREDICTIONS} lacks predictions of {method.name}. {REMEDY}")
        # A run that was killed between two files may have left rows of a method that results.json does not list.
        return table[table["method"].isin(self._names)].reset_index(drop=True)

    @cached_property
    def users(self) -> pd.DataFrame:
        """A row for each scored user: examples, label entropy, and what each method cost them."""
        return self._read(USERS, {"user", "train_examples", "test_examples", "label_entropy"})

    @cached_property
    def user_scores(self) -> pd.DataFrame:
        """The metric for each user (rows) and method (columns)."""
        return scores.by_user(self.predictions, self._metric, self._names)

    def _read(self, name: str, columns: set[str], only: set[str] | None = None) -> pd.DataFrame:
        path = self.folder / name
        require_examples(self)
        try:
            wanted = [column for column in pq.read_schema(path).names if column in only] if only else None
            table = pd.read_parquet(path, columns=wanted)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error).rstrip('.')}. {REMEDY}") from error
        if missing := columns - set(table):
            raise InputError(f"{path} lacks the column {min(missing)}. {REMEDY}")
        return table


def results_of(run: StoredRun) -> Results:
    """Return `Run.results` as typed objects, which are not part of the public API."""
    return run._results


def require_examples(run: StoredRun) -> None:
    """Raise `InputError` if the run is a study of real sites."""
    if run._results.real_sites:
        raise InputError(f"{run.folder} is a study of real sites. It has only totals, and no examples or users.")


def slim_predictions(run: StoredRun) -> pd.DataFrame:
    """Return `Run.predictions` without the large columns, such as prompts, which a report does not need."""
    return run._slim_predictions


def scored_model(run_folder: Path, name: str) -> Path:
    """Return the folder in which a method is saved as it was scored. Under DP, `models/` may hold another model."""
    unreleased = run_folder / UNRELEASED / name
    return unreleased if unreleased.exists() else run_folder / MODELS / name


def refits_of(run: StoredRun) -> list[StoredRun]:
    """Open the run folders in which the run's random finalists were fitted with further seeds."""
    return [StoredRun(file.parent) for file in sorted((run.folder / REFITS).glob(f"*/{RESULTS}"))]


def unfinished_methods(run: StoredRun) -> list[str]:
    """Return the methods that the run was asked for, and that have neither a result nor a failure yet."""
    asked = read_toml(run.folder / SETTINGS).get("methods", {}) if (run.folder / SETTINGS).is_file() else {}
    return [name for name in asked if name not in run._names and name not in run.failures]


def runs_in(*folders: Path) -> list[StoredRun]:
    """Open run folders, each once. A folder may also hold several directly, as `--seeds` and `study` write them."""
    runs = []
    for folder in folders:
        inside = [] if (folder / RESULTS).exists() else sorted(folder.glob(f"*/{RESULTS}"))
        runs += [StoredRun(file.parent) for file in inside] or [StoredRun(folder)]
    return list({run.folder.resolve(): run for run in runs}.values())


def pseudonyms(run_folder: Path, ids: pd.Index) -> pd.Series:
    """Return a pseudonym for each user id: a number, in an order that follows from the run folder's secret key."""
    stem = "pseudonym "
    while ids.astype(str).str.startswith(stem).any():  # a pseudonym must not be anyone's real id
        stem += "#"
    key = _key(run_folder / KEY)
    places = np.argsort(np.argsort([hmac.digest(key, str(user).encode(), "sha256").hex() for user in ids]))
    return pd.Series([f"{stem}{place + 1}" for place in places], ids)


def _key(file: Path) -> bytes:
    """Return the stored key, or a new one. If the folder cannot keep that, each page gets other pseudonyms."""
    with suppress(OSError):
        if stored := file.read_bytes().strip():
            return stored
    new = secrets.token_hex(16)
    with suppress(OSError):
        write_text(file, new + "\n")
    return new.encode()


def without_ids(note: str) -> str:
    """Return a note on the data, or the error of a failed method, without the ids that it quotes."""
    return _QUOTED_ID.sub(r"\1 (hidden)", note)
