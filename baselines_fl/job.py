"""A training job: plain settings and paths, from which any process can do its part."""

import math
from pathlib import Path

from pydantic import BaseModel

from baselines_fl.options import TrainingOptions
from silo_core.context import Context


class Job(BaseModel, frozen=True):
    federation: Path
    options: TrainingOptions
    context: Context

    def learning_rate(self, round_number: int) -> float:
        if self.options.schedule == "constant":
            return self.options.learning_rate
        return self.options.learning_rate * (1 + math.cos(math.pi * (round_number - 1) / self.options.rounds)) / 2
