"""The options of federated training."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from silo_core.options import Options


class TrainingOptions(Options):
    model: Literal["lstm"] = Field("lstm", description="What is trained.")
    rounds: PositiveInt = Field(1000, description="Rounds of training.")
    cohort: PositiveInt = Field(100, description="Users in each round; all of them if there are fewer.")
    learning_rate: PositiveFloat = Field(2.0, description="Of each user's optimiser.")
    schedule: Literal["constant", "cosine"] = Field("cosine", description="How the rate falls over the rounds.")
    batch_size: PositiveInt = Field(32, description="Examples in each of a user's steps.")
    epochs: PositiveInt = Field(1, description="Passes over a user's examples in each round.")
    max_tokens: PositiveInt = Field(25, description="Longest input; the rest is cut, and counted.")
