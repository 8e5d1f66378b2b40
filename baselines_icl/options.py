"""The options of the methods that train nothing."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from foundation_models.options import EncoderOptions
from silo_core.options import Options, with_default


class DescriptionOptions(EncoderOptions):
    ensemble: bool = Field(False, description="Average each class description over the template's sentences.")


class SimilarityOptions(DescriptionOptions):
    model: str = with_default(EncoderOptions, "model", "sentence-transformers/all-mpnet-base-v2")


class PrototypeOptions(DescriptionOptions):
    description_weight: NonNegativeFloat = Field(1.0, description="A class description counts as this many examples.")
    max_examples: PositiveInt | Literal["all"] = Field("all", description="Use at most this many of a user's examples.")


class PromptOptions(Options):
    model: str = Field(
        "HuggingFaceTB/SmolLM2-135M-Instruct", min_length=1, description="Language model: a hub name or a folder."
    )
    max_tokens: PositiveInt = Field(128, description="Longest input or demonstration; the rest is cut, and counted.")
    answer_tokens: PositiveInt = Field(16, description="Longest generated answer.")
    shots: NonNegativeInt = Field(0, description="Demonstrations in each prompt, at most.")
    demos: Literal["own", "pooled", "public"] = Field(
        "own", description="Which are shown: the user's own examples, as many of everyone's, or the template's."
    )


class FewShotOptions(PromptOptions):
    shots: NonNegativeInt = with_default(PromptOptions, "shots", 3)
