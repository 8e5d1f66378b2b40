"""A risk model's folder: a Hugging Face model, and `guard.json`, which records how it was trained."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from inference_guard.model.synthpai import LABELS, Labels
from reports.store.run_folder import is_vacant
from silo_core.errors import InputError, first_line
from silo_core.storage.cache import cache_root, digest
from silo_core.storage.files import FORMAT, PARTIAL, checksum, read_stored

FACTS = "guard.json"
ADAPTER = "rewriter"
"""The subfolder with the rewriter adapter, if the model has one."""
CHECKPOINTS = f".checkpoints{PARTIAL}"
"""The subfolder from which an interrupted training resumes."""


class Facts(BaseModel):
    """The contents of `guard.json`: a model's training data, options and test metrics."""

    format: int = FORMAT
    labels: Labels
    data_fingerprint: str
    options: dict[str, Any]
    comments: dict[str, int]
    """The number of comments in each split."""
    seen_personas: list[str]
    """The personas of the training and validation splits, each as its `synthpai.alias`."""
    metrics: dict[str, dict[str, float | None]]
    """Measured on the personas of the test split."""
    training_seconds: float
    device: str
    thresholds: dict[str, float] = {}
    """For each attribute, the probability from which flagging gave the highest F1 on the validation split."""
    checksums: dict[str, str] = {}
    """The SHA-256 hash of each weight file, by its path in the folder."""

    @property
    def marks_tokens(self) -> bool:
        """Whether the model was trained to say which tokens state an attribute."""
        return self.options.get("pooling") == "tokens" and bool(self.options.get("statements"))

    @property
    def trained_on(self) -> str:
        """The training data and the origin of its labels, in words."""
        return LABELS[self.labels]

    def has_same_metrics(self, other: "Facts") -> bool:
        """Return whether the models have metrics, and all that both have are equal."""
        return bool(self.metrics and other.metrics) and all(
            row[metric] == other.metrics[name][metric]
            for name, row in self.metrics.items()
            for metric in row.keys() & other.metrics[name].keys()
        )


def folder_of(named: str | Path | None) -> Path:
    """Return the model's folder: the named one, else `$SILOBENCH_GUARD`, else `guard` in the cache folder."""
    return Path(named or os.environ.get("SILOBENCH_GUARD") or cache_root() / "guard").expanduser().absolute()


def is_untrained(named: str | Path | None) -> bool:
    """Return whether no folder is named, and the default one has no model."""
    return not (named or os.environ.get("SILOBENCH_GUARD") or (folder_of(None) / FACTS).exists())


def read_facts(folder: Path) -> Facts:
    """Read `guard.json`. Raise `InputError` if it is missing, damaged or of a newer format."""
    if not (folder / FACTS).is_file():
        out = "" if folder == folder_of(None) else f" --out {folder}"
        raise InputError(
            f"There is no guard model in {folder}. Make one with `silobench guard train{out}`, in two minutes if you "
            "add `--preset small`."
        )
    return read_stored(folder / FACTS, Facts, "Remove the guard model and train again.")


def verify(folder: Path, facts: Facts) -> None:
    """Raise `InputError` if a weight file is not the one that was saved. Damaged weights may still load."""
    for name, expected in facts.checksums.items():
        if (folder / name).is_file() and checksum(folder / name) != expected:
            raise damaged(folder, ValueError(f"{name} is not the file that was saved"))


def adapter_base(folder: Path) -> str | None:
    """Return the pretrained model that the folder's rewriter adapter belongs to, or None if it has no adapter."""
    if not (folder / ADAPTER).is_dir():
        return None
    try:
        return str(json.loads((folder / ADAPTER / "adapter_config.json").read_bytes())["base_model_name_or_path"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, error) from error


def version(folder: Path) -> str:
    """Return a hash of the model's files. An evaluation written into the folder does not change it."""
    files = sorted([*folder.iterdir(), *(folder / ADAPTER).glob("*")])
    return digest([(file.name, checksum(file)) for file in files if file.suffix in {".json", ".safetensors"}])


def damaged(folder: Path, error: Exception) -> InputError:
    """Return the error for a model folder that cannot be read."""
    return InputError(f"The guard model in {folder} is damaged ({first_line(error)}). Remove it and train again.")


def check_vacant(folder: Path) -> None:
    """Create the folder, and raise an error if it already holds files or cannot be written to."""
    if not is_vacant(folder):
        what = "a guard model" if (folder / FACTS).exists() else "other files"
        raise InputError(f"{folder} holds {what} already. Name a new folder with --out.")
    folder.parent.mkdir(mode=0o700 if folder.parent == cache_root() else 0o777, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def write(folder: Path, save_model: Callable[[Path], None], facts: Facts, card: str) -> None:
    """Write a model with its card and facts. `guard.json` is moved in last, so it marks a complete model."""
    check_vacant(folder)
    with tempfile.TemporaryDirectory(PARTIAL, ".", folder) as name:
        draft = Path(name)
        save_model(draft)
        facts.checksums = {file.relative_to(draft).as_posix(): checksum(file) for file in draft.rglob("*.safetensors")}
        (draft / "README.md").write_text(card, encoding="utf-8")
        (draft / FACTS).write_text(facts.model_dump_json(indent=1) + "\n", encoding="utf-8")
        for file in sorted(draft.iterdir(), key=lambda file: file.name == FACTS):
            file.replace(folder / file.name)
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
