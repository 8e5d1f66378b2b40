"""The settings of an audit."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from silo_core.options import Options

SAME_DOMAIN = "same-domain"
POOLS = ("news", "reviews")
"""The sources of queries from other domains than the victim's."""
MEMBERSHIP_OPTIONS = {"seed", "device", "references"}
"""The options that a membership attack reads. The others apply only to extraction and attribute inference."""
GRID = (
    *(f"soften-{tau}" for tau in (0, 0.5, 5)),
    *(f"noise-{sigma}" for sigma in (0.05, 0.2, 0.5)),
    *("reverse-sigmoid", "nasty-teacher", "most-least", "top-2"),
)
"""The defences that `--defences all` tries."""
_DEFENCE = re.compile(r"(soften|noise)-\d{1,6}(\.\d+)?|top-[1-9]\d*|reverse-sigmoid|nasty-teacher|most-least")
_PAPER = {
    "model": "google-bert/bert-base-uncased",
    "victim_examples": "all",
    "test_examples": "all",
    "max_tokens": 128,
    "epochs": 5,
    "most_examples": "all",
    "learning_rate": 2e-5,
    "batch_size": 32,
    "layers": "all",
}


class Recipe(Options):
    """How an audit fine-tunes its victims and their copies."""

    max_tokens: int = Field(40, ge=4, description="Tokens kept of each text. Default: 40; with preset paper, 128.")
    epochs: PositiveInt = Field(2, description="Epochs of fine-tuning. Default: 2; with preset paper, 5.")
    most_examples: PositiveInt | Literal["all"] = Field(
        5000, description="Limit on epochs x examples, met by fewer epochs. Default: 5000; with --epochs or paper, all."
    )
    learning_rate: PositiveFloat = Field(2e-4, description="Peak learning rate. Default: 2e-4; preset paper: 2e-5.")
    batch_size: PositiveInt = Field(16, description="Texts per fine-tuning step. Default: 16; with preset paper, 32.")
    layers: PositiveInt | Literal["all"] = Field(3, description="Top encoder layers to train. Default: 3; paper: all.")
    seed: int = Field(0, ge=0, lt=2**63, description="Random seed of the training and of the choice of queries.")


class AuditOptions(Recipe):
    """All options of `audit`. The victim is the audited model, and a copy is the attacker's imitation of it."""

    preset: Literal["quick", "paper"] = Field("quick", description="Set of defaults: quick (for a laptop) or paper.")
    model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", min_length=1, description="Encoder to fine-tune: hub name or folder."
    )
    copy_model: str | None = Field(None, min_length=1, description="Encoder of the attacker's copy. Default: --model.")
    other_victims: tuple[str, ...] = Field((), description="More encoders to fine-tune and attack, as A,B.")
    victim_examples: PositiveInt | Literal["all"] = Field(
        1000, description="Most training examples of the victim, and of the attacker. Default: 1000; paper: all."
    )
    test_examples: PositiveInt | Literal["all"] = Field(1000, description="Most test texts. Default: 1000; paper: all.")
    queries: tuple[Literal["same-domain", "news", "reviews"], ...] | None = Field(
        None, description="Query sources, from same-domain,news,reviews. Default: all available; for a run, the first."
    )
    multiples: tuple[PositiveFloat, ...] | None = Field(
        None, description="Numbers of news and review queries, as multiples of the victim's examples. Default: 0.1,1,5."
    )
    news: str | None = Field(None, min_length=1, description="News queries: a table with a column text, or a .txt.")
    reviews: str | None = Field(None, min_length=1, description="Review queries: a table with a column text, or .txt.")
    defences: tuple[str, ...] = Field(
        (), description=f"Defences to try: all, or some of {','.join(GRID)}. The number in a name may be changed."
    )
    references: int | None = Field(
        None,
        description="For a run: reference models for membership, an even number. Default: 32 for a head, else 2.",
        ge=2,
        le=1024,
        multiple_of=2,
    )
    device: str = Field("auto", min_length=1, description="Where models run: auto, cpu, cuda, cuda:N or mps.")

    @field_validator("other_victims", "queries", "multiples", "defences", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        parts = [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value
        return parts if parts is None else tuple(dict.fromkeys(parts))

    @field_validator("defences")
    @classmethod
    def _known_defences(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        expanded = (GRID if name == "all" else [name] for name in names if name != "none")
        names = tuple(dict.fromkeys(chain.from_iterable(expanded)))
        if not all(map(_DEFENCE.fullmatch, names)):
            raise ValueError(f"give all, or some of {', '.join(GRID)}")
        return names

    @classmethod
    def with_preset(cls, given: Mapping[str, Any]) -> Self:
        """Parse the options that a user gave, with the preset's defaults for the others."""
        defaults = dict(_PAPER) if given.get("preset") == "paper" else {}
        if "epochs" in given:
            defaults["most_examples"] = "all"
        return cls.parse({**defaults, **given}, "the audit")

    def changed(self) -> list[str]:
        """Return the names of the options that differ from the preset's defaults."""
        defaults = self.with_preset({"preset": self.preset})
        return [name for name, value in self if value != getattr(defaults, name)]

    @property
    def recipe(self) -> Recipe:
        """The options that concern fine-tuning."""
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))
