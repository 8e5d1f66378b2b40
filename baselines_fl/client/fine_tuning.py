"""The fine-tuning that a user does after the last round. It is saved with the model, so a device can do it later."""

from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from baselines_fl.client.turn import Turn
from baselines_fl.config import plugins
from baselines_fl.config.federated_options import DeploymentOptions
from baselines_fl.config.options import FedAvgOptions, TrainingOptions
from baselines_fl.models.learner import Classifier, Learner, Weights
from foundation_models.training.randomness import seeded
from leaf_data.examples import Examples
from leaf_data.federation.federation import Cap
from silo_core.seeds import generator


class FineTuning(BaseModel):
    """How each user turns the shared model into their personal one. It holds no user's data."""

    epochs: int
    learning_rate: float
    optimizer: str
    batch_size: int
    max_examples: Cap
    class_weights: list[float] | None
    round: int
    seed: int
    client: str | None
    client_options: dict[str, Any]

    @classmethod
    def of(cls, options: FedAvgOptions, class_weights: list[float] | None, seed: int) -> Self | None:
        """Return the fine-tuning that a training's options ask for, or None if users keep the shared model."""
        epochs, share = options.fine_tuning()
        if not epochs and not hasattr(plugins.client(options), "personalise"):
            return None
        return cls(
            epochs=epochs or options.epochs,
            learning_rate=share * options.learning_rate,
            class_weights=class_weights,
            round=options.rounds + 1,
            seed=seed,
            **options.model_dump(include={"optimizer", "batch_size", "max_examples", "client", "client_options"}),
        )

    def train(self, learner: Learner, user: str, examples: Examples, state: Weights) -> int:
        """Fine-tune the learner in place, and return the number of examples trained on."""
        if isinstance(learner, Classifier):
            learner.class_weights = self.class_weights
        random = generator(self.seed, "personal batches", user)
        options = TrainingOptions(**self.model_dump(include={"optimizer", "batch_size", "epochs"}))
        shuffled = examples.take(random.permutation(len(examples)))
        turn = Turn(learner.train(), user, self.round, self.learning_rate, state, True, {}, shuffled, options, random)
        with seeded(str(learner.device), self.seed, "personal dropout", user):
            getattr(self._client, "personalise", Turn.fit)(turn)
        return turn.examples_seen

    @cached_property
    def _client(self) -> Any:
        return plugins.client(DeploymentOptions(client=self.client, client_options=self.client_options))
