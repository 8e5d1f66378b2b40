"""The options that all methods for tables and numbers share."""

from typing import Literal

from pydantic import Field

from foundation_models.encoders.options import EncoderOptions
from silo_core.options import Options, with_default

ENCODING_SUMS, PRIVATE_SUMS = 2, 4
"""How many sums an encoding takes, and how many more a linear model under differential privacy."""


class TableOptions(Options):
    """How a text beside the features is read."""

    encoder: str | None = Field(
        None, min_length=1, description="Frozen encoder of the text column. Default: MiniLM, if there is a text."
    )
    max_tokens: int = with_default(EncoderOptions, "max_tokens", 128)
    precision: Literal["float32", "auto"] = with_default(EncoderOptions, "precision", "auto")


class LinearOptions(TableOptions):
    """The options of a linear model, with or without boosted trees."""

    trees: bool = Field(False, description="Add gradient-boosted trees to the linear model.")
    loss: Literal["huber", "squared"] = Field(
        "huber", description="The loss for numbers and ratings. Default with the metric mse: squared."
    )
    class_weights: Literal["none", "balanced"] = Field(
        "none", description="With balanced, each class's probability is divided by its share of the training examples."
    )
