"""`TrainedTableModel`: what `fed-linear` and `fed-trees` give. A run uses it as it does a `TrainedModel`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from baselines_fl.costs import Training
from foundation_models.encoders.encoder import Encoder
from foundation_models.encoders.options import obtain_for, open_encoder
from foundation_models.hub import weights_checksum
from leaf_data.access import Access
from leaf_data.examples import Examples
from silo_core.context import Context
from silo_core.errors import InputError, MethodError
from silo_core.outcome import Outcome, added, user_costs
from silo_core.storage.files import COPY_AGAIN, FORMAT, read_stored, write_text
from table_models import predicting
from table_models.options import LinearOptions
from table_models.predicting import TableModel

FILE = "table-model.json"


class Shared(BaseModel):
    """The content of `table-model.json`."""

    format: int = FORMAT
    options: LinearOptions
    personalise: bool
    encoder_checksum: str | None
    model: TableModel


@dataclass
class TrainedTableModel:
    """The shared model of a table, with the encoder of its text column if it has one."""

    shared: Shared
    encoder: Encoder | None
    training: Training | None = None
    """None for a model that was loaded."""
    label_prior: list[float] | None = None

    @property
    def personal(self) -> bool:
        """Whether each user corrects it with their own examples."""
        return self.shared.personalise

    def predict(self, access: Access, context: Context) -> Outcome:
        """Return the predictions for the scored users."""
        shared, training = self.shared, self.training
        outcome = predicting.predict(access, context, self.encoder, shared.options, shared.model, shared.personalise)
        if training is None:
            return outcome
        spent = user_costs(len(access.scored), **{name: own[access.scored] for name, own in training.costs.items()})
        return replace(
            outcome,
            client_updates=training.client_updates,
            user_costs=added(outcome.user_costs, spent),
            details=training.details | outcome.details,
            warnings=training.warnings,
            remarks=training.remarks,
        )

    def reading(self, inputs: Examples) -> dict[str, int]:
        """Return nothing, since `predict` counts the texts that are cut or unreadable."""
        return {}

    def save(self, folder: Path, with_personal: bool) -> None:
        """Write the model into `folder`. It has nothing of single users."""
        write_text(folder / FILE, self.shared.model_dump_json() + "\n")

    @classmethod
    def load(cls, folder: Path, context: Context, *, offline: bool, trust_code: bool) -> Self:
        """Return the model that `save` wrote. Raise `InputError` if that fails."""
        shared = read_stored(folder / FILE, Shared, COPY_AGAIN)
        if (name := shared.options.encoder) is None:
            return cls(shared, None)
        try:
            base = obtain_for("text", name, offline=offline)
        except MethodError as error:
            raise InputError(f"{folder} builds on a public model, and {error}.") from error
        if weights_checksum(base) != shared.encoder_checksum:
            raise InputError(f"The weights of {name} in {base} are not those with which {folder} was trained.")
        return cls(shared, open_encoder("text", name, base, shared.options.model_dump(), context))
