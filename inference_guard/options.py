"""The options of training a risk model, and of rewriting."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from baselines_icl.options import PromptOptions
from silo_core.options import Options, with_default

_PAPER = {
    "encoder": "FacebookAI/roberta-base",
    "epochs": 3,
    "batch_size": 16,
    "learning_rate": 2e-5,
    "head_learning_rate": 1e-4,
    "max_tokens": 512,
    "pooling": "first",
    "side_weight": 0,
    "statements": 0,
    "twin_share": 0,
}


class TrainOptions(Options):
    preset: Literal["quick", "paper"] = Field(
        "quick", description="quick, or paper: roberta-base by the card's recipe."
    )
    seed: NonNegativeInt = Field(0, description="Of the first weights, the batches and dropout.")
    split_seed: NonNegativeInt = Field(0, description="Of the split of the personas.")
    encoder: str = Field("sentence-transformers/all-MiniLM-L6-v2", min_length=1, description="A hub name or a folder.")
    epochs: PositiveInt = Field(3, description="Passes over the training comments.")
    batch_size: PositiveInt = Field(32, description="Comments in each step.")
    learning_rate: PositiveFloat = Field(1e-4, description="Of the encoder.")
    head_learning_rate: PositiveFloat = Field(1e-3, description="Of the heads.")
    max_tokens: int = Field(128, ge=8, description="Longest comment in training; the rest is cut.")
    pooling: Literal["first", "mean"] = Field("mean", description="The heads read the first token, or the mean of all.")
    side_weight: NonNegativeFloat = Field(1, description="Of also learning SynthPAI's other attributes and topics.")
    twin_share: float = Field(0.5, ge=0, lt=1, description="The say of linear heads on a frozen copy of the encoder.")
    statements: NonNegativeInt = Field(600, description="Generated plain statements to train on as well.")

    @classmethod
    def with_preset(cls, given: Mapping[str, Any]) -> Self:
        return cls.parse({**(_PAPER if given.get("preset") == "paper" else {}), **given}, "the guard's training")


class RewriteOptions(Options):
    rewriter: str = with_default(PromptOptions, "guard_rewriter", PromptOptions.model_fields["guard_rewriter"].default)
    meaning_encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", min_length=1, description="The encoder that compares meanings."
    )
    least_similarity: float = Field(0.6, ge=0, le=1, description="Of each rewritten passage to its original.")

    @property
    def models(self) -> list[str]:
        return [] if self.rewriter == "none" else [self.rewriter, self.meaning_encoder]
