"""A training job: plain settings and paths, from which any process can do its part."""

import math
from pathlib import Path

from pydantic import BaseModel, Field

from baselines_fl.options import FedAvgOptions, FrozenOptions
from leaf_data.federation import Federation
from silo_core.context import Context


class Job(BaseModel, frozen=True):
    federation: Path
    options: FrozenOptions | FedAvgOptions = Field(union_mode="left_to_right")
    context: Context
    pretrained: Path | None = None
    """The folder of the model that training starts from, of the public vocabulary, or of frozen embeddings."""
    class_weights: list[float] | None = None

    def open_federation(self) -> Federation:
        return Federation(self.federation).capped(train=self.options.max_examples)

    def learning_rate(self, round_number: int) -> float:
        if self.options.schedule == "constant":
            return self.options.learning_rate
        return self.options.learning_rate * (1 + math.cos(math.pi * (round_number - 1) / self.options.rounds)) / 2
