"""The options of the methods that train nothing."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from silo_core.options import Options


class SimilarityOptions(Options):
    model: str = Field(
        "sentence-transformers/all-mpnet-base-v2",
        min_length=1,
        description="Encoder: a hub name or a folder.",
    )
    max_tokens: int = Field(128, ge=4, description="Longest input; the rest is cut, and counted.")


class PromptOptions(Options):
    model: str = Field(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        min_length=1,
        description="Language model: a hub name or a folder.",
    )
    max_tokens: PositiveInt = Field(128, description="Longest input or demonstration; the rest is cut, and counted.")
    shots: NonNegativeInt = Field(0, description="Demonstrations in each prompt, at most.")
    demos: Literal["own", "pooled"] = Field(
        "own", description="Whose training examples are shown: the user's own, or as many of everyone's."
    )


class FewShotOptions(PromptOptions):
    shots: NonNegativeInt = Field(3, description=PromptOptions.model_fields["shots"].description)
