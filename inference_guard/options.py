"""What the guard detects and its bands of risk, and the options for training a risk model and for rewriting texts.

The attributes and the bands are those of the InferenceGuard model card.
"""

import os
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from baselines_icl.options import PromptOptions
from silo_core.options import Options, with_default

REWRITE_PAIRS = 2400
IDENTIFIER_MODEL = "openai/privacy-filter"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_E5, _MPNET = "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"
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
    "frozen_share": 0,
    "dropout": True,
    "teacher_weight": 0,
}
_SMALL = {"encoder": _MINILM, "epochs": 1, "learning_rate": 4e-4, "statements": 9_000, "teacher_weight": 0}
KINDS = {
    "age": ("age", "birth_year"),
    "location": ("city", "region", "country"),
    "occupation": ("job", "employer"),
    "education": ("education", "subject", "school"),
}
"""For each attribute, the kinds of detail that state it. A placeholder is named after one."""
HINT = "hint"
"""The kind of words from which an attribute can be inferred, though they do not state it."""
ATTRIBUTES = tuple(KINDS)
BANDS = {"LOW": 0.0, "MEDIUM": 0.3, "HIGH": 0.6}
"""The lowest risk of each band."""
ALARM_BANDS = ("MEDIUM", "HIGH")
"""The bands at which the guard marks, rewrites or blocks a text."""


class TrainOptions(Options):
    """The options of `guard train`. The defaults here are those of the preset `quick`."""

    preset: Literal["quick", "paper", "small"] = Field(
        "quick",
        description="Set of defaults: quick (e5-small), paper (roberta-base, by the model card's recipe) or small "
        "(MiniLM, without SynthPAI and without a rewriter adapter).",
    )
    seed: NonNegativeInt = Field(0, description="Random seed of the initial weights, the batches and dropout.")
    split_seed: NonNegativeInt = Field(0, description="Random seed that splits authors into train, validation, test.")
    encoder: str = Field(_E5, min_length=1, description="Pretrained text encoder: a hub name or a folder.")
    epochs: PositiveInt = Field(2, description="Passes over the training comments.")
    batch_size: PositiveInt = Field(32, description="Comments in each training step.")
    learning_rate: PositiveFloat = Field(2e-4, description="Peak learning rate of the encoder.")
    head_learning_rate: PositiveFloat = Field(1e-3, description="Peak learning rate of the attributes' heads.")
    max_tokens: int = Field(128, ge=8, description="Tokens kept of each training comment; the rest is cut off.")
    pooling: Literal["first", "mean", "tokens"] = Field(
        "tokens", description="Input of the heads: the first token, the mean of all, or each token (quick spans)."
    )
    frozen_share: float = Field(0.5, ge=0, lt=1, description="Share of the encoder's layers, the lowest, not trained.")
    dropout: bool = Field(False, description="Train the risk model with dropout.")
    side_weight: NonNegativeFloat = Field(1, description="Loss weight of SynthPAI's other attributes and its topics.")
    teachers: list[str] | None = Field(
        None,
        description="A frozen encoder whose logits the model learns too; can be repeated. "
        "Default: e5-small and MPNet; with another --encoder, that one.",
    )
    teacher_weight: NonNegativeFloat = Field(0.1, description="Loss weight of the squared gap to the teachers' logits.")
    statements: NonNegativeInt = Field(
        30_000, description='Number of generated prompts, like "I am 41", to train on too.'
    )
    rewrite_model: str = Field(
        "google/flan-t5-base", min_length=1, description="T5 model on which the rewriter adapter is trained."
    )
    rewrite_pairs: NonNegativeInt | None = Field(
        None,
        description=f"Generated pairs that train the rewriter adapter; 0 trains none. Default: {REWRITE_PAIRS:,}, "
        "but 0 with --statements 0, demo data or the preset small.",
    )

    @classmethod
    def with_preset(cls, given: Mapping[str, Any]) -> Self:
        """Parse the options that a user gave, with the preset's defaults for the others."""
        asked = cls.parse(given, "the guard's training")
        preset = {"paper": _PAPER, "small": _SMALL}.get(asked.preset, {})
        return cls.parse({**preset, **given}, "the guard's training")

    @property
    def used_teachers(self) -> list[str]:
        """The teachers, with the default worked out. Another encoder brings no second model to download."""
        if not self.teacher_weight:
            return []
        if self.teachers is not None:
            return self.teachers
        return [_E5, _MPNET] if self.encoder == _E5 else [self.encoder]


class RewriteOptions(Options):
    """The options for rewriting, in `guard rewrite`, `guard eval` and `guard serve`."""

    rewriter: Literal["adapter", "none"] = with_default(PromptOptions, "guard_rewriter", "adapter")
    meaning_encoder: str = Field(_MINILM, min_length=1, description="Encoder that checks a rewrite keeps the meaning.")
    least_similarity: float = Field(
        0.6, ge=0, le=1, description="Lowest accepted cosine similarity of a rewritten passage to its original, 0 to 1."
    )

    def models(self, adapter_base: str | None) -> list[str]:
        """Return the pretrained models that rewriting needs, given that of the guard's adapter. Masking needs none."""
        return [adapter_base, self.meaning_encoder] if adapter_base and self.rewriter != "none" else []


class ProxyOptions(RewriteOptions):
    """The options of `guard proxy`."""

    mode: Literal["placeholders", "rewrite", "block"] = Field(
        "placeholders",
        description="placeholders replaces identifiers and stated details. rewrite also removes asides and replaces "
        "hints. block refuses a request whose risk is in --band, or that is partly not in English.",
    )
    band: Literal["MEDIUM", "HIGH"] = Field("MEDIUM", description="Lowest risk band that --mode block refuses.")
    timeout: PositiveFloat = Field(300, description="Seconds for which the upstream server may stay silent.")
    pass_files: bool = Field(
        False, description="Send pictures, audio and files unchecked. By default they are refused."
    )


def identifier_model_of(named: str | None) -> str:
    """Return the model that finds names, street addresses and keys: a hub name, a folder, or `none`."""
    return named or os.environ.get("SILOBENCH_IDENTIFIER_MODEL") or IDENTIFIER_MODEL


def band_of(risk: float) -> str:
    """Return the band of a risk between 0 and 1."""
    return [band for band, lowest in BANDS.items() if risk >= lowest][-1]
