"""A federated training job: plain settings and paths, from which any process can do its part."""

import math
from pathlib import Path

from pydantic import BaseModel

from baselines_fl.config.options import FedAvgOptions, TrainingOptions
from leaf_data.federation.federation import Federation
from prompts.template import Template
from silo_core.context import Context
from silo_core.storage.cache import digest
from table_models.encoding import Encoding


def decay(options: TrainingOptions, done: int, total: int) -> float:
    """Return the share of the learning rate that is left after `done` of `total` rounds or steps."""
    return 1.0 if options.schedule == "constant" else (1 + math.cos(math.pi * done / total)) / 2


def training_view(federation: Federation, options: FedAvgOptions) -> Federation:
    """Return the examples that users train on. Under DP, no user's examples may depend on another user's."""
    return (federation if options.private else federation.shared()).capped(train=options.max_examples)


class Job(BaseModel, frozen=True):
    """Everything that the server and the clients need to know about one federated training."""

    federation: Path
    options: FedAvgOptions
    context: Context
    pretrained: Path | None = None
    """The folder of the pretrained model, of the public vocabulary, or of a frozen encoder's embeddings."""
    class_weights: list[float] | None = None
    template: Template | None = None
    """The task's prompt template, if the model family uses one."""
    encoding: Encoding | None = None
    rate_factors: tuple[float, ...] = ()
    """If given, one head is trained for each of these multiples of the learning rate, all in the same rounds."""

    @property
    def checkpoints(self) -> str | None:
        """The folder for this job's checkpoints, if any. Each tuning trial has its own."""
        folder, options = self.context.checkpoints, self.options
        name = digest([self.federation.name, options.rounds, options.learning_rate, self.rate_factors])
        return folder and str(Path(folder, name))

    def open_federation(self) -> Federation:
        """Return the users' examples as training sees them."""
        return training_view(Federation(self.federation), self.options)

    def changed(self, **options: object) -> "Job":
        """Return a copy of the job with these options replaced."""
        return self.model_copy(update={"options": self.options.model_copy(update=options)})

    def learning_rate(self, round_number: int) -> float:
        """Return the clients' learning rate in a round. The first round is 1."""
        return self.options.learning_rate * decay(self.options, round_number - 1, self.options.rounds)
