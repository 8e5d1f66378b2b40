"""The options of federated training."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from foundation_models.options import EncoderOptions
from silo_core.options import Options, with_default

FROM_SCRATCH = ("lstm", "cnn")


class TrainingOptions(Options):
    rounds: PositiveInt = Field(1000, description="Rounds of training.")
    cohort: PositiveInt = Field(100, description="Users in each round; all of them if there are fewer.")
    optimizer: Literal["sgd", "adamw"] = Field("sgd", description="Each user's optimiser, new in each round.")
    learning_rate: PositiveFloat = Field(2.0, description="Of that optimiser.")
    schedule: Literal["constant", "cosine"] = Field("cosine", description="How the rate falls over the rounds.")
    batch_size: PositiveInt = Field(32, description="Examples in each of a user's steps.")
    epochs: PositiveInt = Field(1, description="Passes over a user's examples in each round.")
    max_examples: PositiveInt | Literal["all"] = Field("all", description="Use at most this many of a user's examples.")
    round_examples: PositiveInt | Literal["all"] = Field("all", description="And this many in a round, drawn anew.")
    class_weights: Literal["none", "balanced"] = Field("none", description="Whether rare classes weigh more.")
    curve_points: PositiveInt = Field(15, description="How often the learning curve is measured.")


class FrozenOptions(TrainingOptions, EncoderOptions):
    rounds: PositiveInt = with_default(TrainingOptions, "rounds", 200)
    cohort: PositiveInt = with_default(TrainingOptions, "cohort", 20)
    learning_rate: PositiveFloat = with_default(TrainingOptions, "learning_rate", 0.5)


class FedAvgOptions(TrainingOptions):
    model: str = Field("lstm", min_length=1, description="lstm, cnn, or a pretrained model's hub name or folder.")
    max_tokens: PositiveInt = Field(25, description="Longest text; the rest is cut, and counted.")
    image_size: int = with_default(EncoderOptions, "image_size", 28)
    hidden: PositiveInt = Field(100, description="Width of lstm's layers.")
    words: PositiveInt = Field(10_000, description="For the next word, the size of the vocabulary.")
    text_words: PositiveInt = Field(32, description="For the next word, train on this many of each text.")
    vocabulary: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description="The public model whose tokenizer gives those words."
    )
