"""The options of the methods that train."""

import math
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from baselines_fl.config.federated_options import DeploymentOptions, means_off, secret_by_default
from baselines_fl.model_families import is_pretrained
from foundation_models.encoders.options import EncoderOptions
from silo_core.options import Options, is_on, with_default
from table_models.options import ENCODING_SUMS, PRIVATE_SUMS, LinearOptions

PERSONAL_RATE = 0.1
COUNTS_WEIGHT = 0.5
"""`fed-ridge` sends class counts scaled by this, so that they add little to the norm that the noise must hide."""


class ModelOptions(Options):
    """The options that decide which model is built. A saved model stores them."""

    model: str = Field(
        "lstm",
        min_length=1,
        description="The model to train: lstm, cnn, mlp, a pretrained model's hub name or folder, or MODULE:NAME.",
    )
    frozen: bool = Field(False, description="Train only a linear head, on the pretrained model's embeddings.")
    start: Literal["pretrained", "random"] = Field(
        "pretrained", description="Whether a pretrained model starts from its own weights or from random ones."
    )
    max_tokens: PositiveInt = Field(25, description="Most tokens read of a text. Longer texts are cut, and counted.")
    image_size: int = with_default(EncoderOptions, "image_size", 28)
    hidden: PositiveInt = Field(100, description="Width of the hidden layers of lstm and mlp.")
    words: PositiveInt = Field(10_000, description="Size of the vocabulary, for next-word tasks.")
    text_words: PositiveInt = Field(32, description="Most words of each text to train on, for next-word tasks.")
    vocabulary: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        description="The public model whose tokenizer gives the vocabulary, for next-word tasks.",
    )
    prefix: str | None = with_default(EncoderOptions, "prefix", None)
    precision: Literal["float32", "auto"] = with_default(EncoderOptions, "precision", "auto")
    prompted: bool = Field(
        False,
        description="Train the head on a causal language model's state for the zero-shot prompt, starting from "
        "zero-shot. Default: true for such a model.",
    )
    lora_rank: PositiveInt | None = Field(
        None, description="Train only LoRA adapters of this rank in a causal language model, on the zero-shot prompt."
    )
    lora_layers: PositiveInt | None = Field(
        None, description="How many of the last layers get LoRA adapters. Default: 10."
    )
    lora_freeze_a: bool = Field(
        False,
        description="Keep each adapter's first matrix at its public random start (FFA-LoRA). Default: true with "
        "epsilon.",
    )

    @model_validator(mode="before")
    @classmethod
    def _lora_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("lora_rank"):
            return values
        is_private = not means_off("epsilon", values.get("epsilon", "inf"))
        return {"lora_layers": 10, "lora_freeze_a": is_private, **values}


class TrainingOptions(ModelOptions):
    """The options of gradient descent, which every method that trains has."""

    optimizer: Literal["sgd", "adamw"] = Field(
        "sgd", description="The optimiser. In federated training, each client starts a new one in each round."
    )
    learning_rate: PositiveFloat = Field(
        2.0, description="The optimiser's learning rate, before the schedule lowers it."
    )
    schedule: Literal["constant", "cosine"] = Field(
        "cosine", description="How the learning rate changes over the training."
    )
    batch_size: PositiveInt = Field(32, description="Examples in each gradient step.")
    epochs: PositiveInt = Field(1, description="Passes over the training examples; if federated, in each round.")
    max_examples: PositiveInt | Literal["all"] = Field("all", description="Use at most this many of a user's examples.")
    class_weights: Literal["none", "balanced"] = Field(
        "none", description="With balanced, rare classes weigh more in the loss."
    )


class FedAvgOptions(DeploymentOptions, TrainingOptions):
    """The options of `fedavg`."""

    rounds: PositiveInt = Field(1000, description="Rounds of federated training.")
    cohort: PositiveInt = Field(100, description="Users drawn for each round; all of them if there are fewer.")
    round_examples: PositiveInt | Literal["all"] = Field(
        "all", description="Most examples that a user trains on in a round, drawn anew each time."
    )
    train_users: PositiveInt | Literal["all"] = Field("all", description="How many users can be drawn for training.")
    without: str | None = Field(
        None, min_length=1, description="A file with the ids of users who opt out of training, one on each line."
    )
    tune: bool = Field(False, description="Search for learning_rate on held-out training examples first.")
    curve_points: PositiveInt = Field(15, description="How many times the learning curve is measured.")


class SumOptions(FedAvgOptions):
    """The options of sums over users. Each of the `rounds` is one sum, without a model.

    If DP protects records, the statistic itself must keep each record's part within `clip`.
    """

    rounds: PositiveInt = 1
    cohort: PositiveInt = 2**62
    simulated_users: PositiveInt | None = None
    """If given, the sum and its noise are those of a data set that has only so many of the users."""


class FrozenOptions(FedAvgOptions):
    """The options of `fedavg-frozen`: those of `fedavg`, with defaults for a linear head."""

    model: str = with_default(EncoderOptions, "model", EncoderOptions.model_fields["model"].default)
    frozen: bool = with_default(ModelOptions, "frozen", True)
    max_tokens: int = with_default(EncoderOptions, "max_tokens", 128)
    image_size: int = with_default(EncoderOptions, "image_size", 224)
    rounds: PositiveInt = with_default(FedAvgOptions, "rounds", 200)
    cohort: PositiveInt = with_default(FedAvgOptions, "cohort", 20)
    learning_rate: PositiveFloat = with_default(TrainingOptions, "learning_rate", 0.5)


class PersonalisedOptions(FedAvgOptions):
    """The options of `personalised`: those of `fedavg`, and the fine-tuning after it."""

    personal_epochs: PositiveInt = Field(3, description="Epochs of fine-tuning on each user's device.")
    personal_rate: PositiveFloat = Field(
        PERSONAL_RATE, description="Learning rate of the fine-tuning, as a share of learning_rate."
    )


class AloneOptions(TrainingOptions):
    """The options of `local-only`, and the base of `central`'s. Both keep one optimiser for the whole training."""

    optimizer: Literal["sgd", "adamw"] = with_default(TrainingOptions, "optimizer", "adamw")
    learning_rate: PositiveFloat = Field(
        0.005,
        description="The optimiser's learning rate. Default: 0.005; 0.001 for LoRA; 5e-5 for a whole pretrained model.",
    )
    epochs: PositiveInt = with_default(TrainingOptions, "epochs", 10)

    @model_validator(mode="before")
    @classmethod
    def _lower_rate_if_pretrained(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("lora_rank"):
            return {"learning_rate": 1e-3, **values}
        whole = is_pretrained(str(values.get("model", "lstm"))) and not is_on(values.get("frozen"))
        return {"learning_rate": 5e-5, **values} if whole else values


class CentralOptions(AloneOptions):
    """The options of `central`."""

    epochs: PositiveInt = with_default(TrainingOptions, "epochs", 2)
    least_steps: PositiveInt = Field(
        500, description="Small data gets more epochs, up to 30, to reach this many gradient steps."
    )
    tune: bool = with_default(FedAvgOptions, "tune", False)
    train_users: PositiveInt | Literal["all"] = Field(
        "all", description="Pool only this many users: the same ones as in federated training."
    )

    def passes(self, examples: int) -> int:
        """Return the number of epochs for this many examples, taking `least_steps` into account."""
        return max(self.epochs, min(30, math.ceil(self.least_steps / math.ceil(examples / self.batch_size))))


class SummingOptions(Options):
    """The options that the methods which fit a model from federated sums share."""

    epsilon: float | None = with_default(DeploymentOptions, "epsilon", None)
    unit: Literal["user", "record"] = with_default(DeploymentOptions, "unit", "user")
    delta: float | None = with_default(DeploymentOptions, "delta", None)
    secret_seed: bool | None = with_default(DeploymentOptions, "secret_seed", None)
    personalise: bool = Field(
        False,
        description="Each user then corrects the shared model with their own examples. Default: true with epsilon.",
    )
    secure: bool = Field(
        False, description="Secure aggregation: the server sees only the sum. Default: true with epsilon."
    )
    secure_corrupt: float | None = with_default(DeploymentOptions, "secure_corrupt", None)
    secure_bits: int | None = with_default(DeploymentOptions, "secure_bits", None)

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "epsilon" in values and means_off("epsilon", values["epsilon"]):
            values = {name: value for name, value in values.items() if name not in {"epsilon", "delta", "secret_seed"}}
        with_noise = dict.fromkeys(["personalise", "secure"], values.get("epsilon") is not None)
        return with_noise | values | secret_by_default(values)


class FedLinearOptions(SummingOptions, LinearOptions):
    """The options of `fed-linear`."""

    def of_the_sum(self) -> SumOptions:
        """Return the options of its sums. Under DP, a row or a user adds a norm of at most 1 to each."""
        return sums_of_rows(self, ENCODING_SUMS + PRIVATE_SUMS)


class FedTreesOptions(FedLinearOptions):
    """The options of `fed-trees`."""

    trees: bool = with_default(LinearOptions, "trees", True)


def sums_of_rows(options: Options, sums: int, **changes: Any) -> SumOptions:
    """Return the options of so many sums over the rows of a table, with the privacy that these options ask for."""
    shared = {*SummingOptions.model_fields, "without", "train_users", "max_examples"} - {"personalise"}
    given = options.model_dump(include=shared, exclude_none=True) | changes
    return SumOptions.parse(given | ({"clip": 1, "rounds": sums} if given.get("epsilon") else {}), "its sums")


class RidgeOptions(SummingOptions, EncoderOptions):
    """The options of `fed-ridge`."""

    penalty: PositiveFloat = Field(3.0, description="Weight of the squared norm of the coefficients in the loss.")
    cohort: PositiveInt = Field(5000, description="Expected number of users in the one round; all if there are fewer.")
    max_examples: PositiveInt | Literal["all"] = with_default(TrainingOptions, "max_examples", "all")
    class_weights: Literal["none", "balanced"] = Field(
        "none", description="With balanced, each class's scores are divided by its share of the training examples."
    )
    statistic: Literal["auto", "full", "class-sums"] = Field(
        "auto",
        description="What users send with epsilon: all that ridge regression needs, or only class sums, which need "
        "fewer users. auto chooses by their number.",
    )
    simulated_users: PositiveInt | None = Field(
        None,
        description="Train as if the data had only this many users, drawn by the seed. Epsilon then treats them "
        "as fixed.",
    )

    def of_the_sum(self) -> SumOptions:
        """Return the options of the one sum that it needs. Under DP, its clip is the largest norm of a statistic."""
        others = {*EncoderOptions.model_fields, "penalty", "statistic", "personalise"}
        given = self.model_dump(exclude=others, exclude_none=True)
        if self.epsilon is not None:
            given["clip"] = math.sqrt(2 + COUNTS_WEIGHT**2 if self.class_weights == "balanced" else 2)
        elif self.secure:
            given["secure_range"] = 1.0  # an embedding has length 1, so no example adds more than 1 to any value
        return SumOptions.parse(given, "its sum")

    def of_the_head(self) -> ModelOptions:
        """Return the options of the model that it gives."""
        return ModelOptions(frozen=True, **self.model_dump(include=set(EncoderOptions.model_fields)))
