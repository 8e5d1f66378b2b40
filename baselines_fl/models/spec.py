"""The specification of a model, from which any process builds the same initial weights."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path

from baselines_fl.config.options import ModelOptions
from baselines_fl.model_families import ModelFamily, family_of
from baselines_fl.models.learner import Classifier, Learner, Pooling
from foundation_models.finetune import seeded
from leaf_data.kinds import Kind
from prompts.template import Template
from table_models.encoding import Encoding


@dataclass(frozen=True)
class ModelSpec:
    """Everything that decides a model before training."""

    kind: Kind
    classes: list[str]
    options: ModelOptions
    seed: int
    fixed_statistics: bool = False
    """Whether batch normalisation keeps its initial running statistics."""
    pooling: Pooling | None = None
    """For a transformer classifier, which hidden state stands for a text. None lets the architecture decide."""
    template: Template | None = None
    """The task's prompt template. Only a family that `uses_template` can rely on it."""
    encoding: Encoding | None = None
    """For a table, how its rows are encoded. This alone comes from users' examples, by federated sums."""

    @property
    def family(self) -> ModelFamily:
        """The model family that the options select."""
        return family_of(self.options, self.kind)

    def build(self, folder: Path | None, device: str, class_weights: list[float] | None = None) -> Learner:
        """Return the untrained model. `folder` has the family's public model, or for a head the embeddings."""
        builder = pkgutil.resolve_name(f"baselines_fl.models.networks.{self.family.builder}")
        with seeded("cpu", self.seed, "initial weights"):
            learner: Learner = builder(self, folder or Path())
        learner.fixed_statistics = self.fixed_statistics
        if isinstance(learner, Classifier):
            learner.kind, learner.class_weights = self.kind, class_weights
        learner.to(device)
        if not learner.built_in:
            exchanged, buffers = learner.weights(), learner.named_buffers()
            learner.initial_buffers = {name: value.clone() for name, value in buffers if name not in exchanged}
        return learner
