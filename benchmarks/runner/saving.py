"""Save a method under `models/`, so that it can predict for new inputs. No user's examples are saved.

A trained model saves its weights. A local method has none to save: its settings are enough to run it on a user's data.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from benchmarks.runner.planned_method import Finished, PlannedMethod
from foundation_models.hub import revision
from leaf_data.kinds import Kind
from prompts.template import Template
from silo_core.outcome import Outcome
from silo_core.privacy import Ledger, Privacy, compose
from silo_core.storage import migrations
from silo_core.storage.files import write_text
from silo_core.storage.stored import read_stored

FORMAT, FILE, PARTS = 1, "method.json", "parts"
Saver = Callable[[Path], None]


class SavedMethod(BaseModel):
    """The content of `method.json`."""

    format: int = FORMAT
    method: str
    """The method's own name, or its import path."""
    trained: bool
    """Whether the folder has a trained model. If not, the method is run on the user's data."""
    kind: Kind
    classes: list[str]
    seed: int
    columns: dict[str, str] = {}
    """The columns that the run's table was read from, by their role."""
    options: dict[str, Any] = {}
    template: Template | None = None
    revisions: dict[str, str] = {}
    """The version of each pretrained model that the run used."""
    parts: list[str] = []
    """The inner methods, each of which is saved in a folder under `parts/`."""
    label_prior: list[float] | None = None
    """For a trained inner method, the classes' shares that its scores assume."""
    synthetic: bool = False
    """Whether the run was on synthetic demo data."""
    epsilon: float | None = None
    """With `delta`, the differential privacy that it has. None if it has none, as with seeded noise."""
    delta: float | None = None
    seeded_noise: bool = False
    """Whether its noise follows from `seed`, so that anyone can subtract it."""

    @classmethod
    def read(cls, folder: Path) -> "SavedMethod | None":
        """Return the folder's `method.json`, or None if it has none."""
        if not (folder / FILE).exists():
            return None
        return read_stored(folder / FILE, cls, "Copy the folder again.", migrations.saved_method)


@dataclass(frozen=True)
class Saving:
    """What is needed to save one method of a run, with its inner methods."""

    task: Mapping[str, Any]
    """The fields `kind`, `classes`, `seed`, `columns` and `synthetic` of `SavedMethod`."""
    models: Mapping[str, Path]
    finished: Finished

    def saver(self, method: PlannedMethod, outcome: Outcome, ledger: Ledger, is_part: bool = False) -> Saver | None:
        """Return the function that saves the method, or None if it needs other users' data or another machine."""
        used = {name: part for name, part in method.parts.items() if part.key in self.finished}
        parts = {name: self.saver(part, *self.finished[part.key], is_part=True) for name, part in used.items()}
        stored = SavedMethod(method=method.source, trained=True, seeded_noise=ledger.has_seeded_noise, **self.task)
        if ledger.level == Privacy.FEDERATED_DP and not ledger.has_seeded_noise:
            stored.epsilon, stored.delta = compose(ledger.releases)
        if ledger.is_itself_local and (parts or not outcome.save_model):
            stored.trained, stored.template, stored.parts = False, method.template, list(parts)
            stored.options = method.options.model_dump(mode="json")
            stored.revisions = {name: revision(self.models[name]) for name in method.needs.models}
            savers = {Path(PARTS, name): saver for name, saver in parts.items()}
        else:
            stored.label_prior = outcome.details.get("label_prior") if is_part else None
            savers = {Path(): outcome.save_model}
        if None in savers.values():
            return None

        def save(folder: Path) -> None:
            for place, saver in savers.items():
                if saver:
                    saver(folder / place)
            write_text(folder / FILE, stored.model_dump_json(indent=1) + "\n")

        return save
