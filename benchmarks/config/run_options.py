"""The options that apply to a whole run."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import Field, field_validator

from silo_core.options import Options

OF_THE_DECISION = {"margin", "population", "repeats", "refits"}
"""The options that change no method's result. A run folder keeps them until others are given."""

NOT_OF_A_STUDY = {"data", "partition", "holdout_users", "merge_classes", "attributes", "classes"}
NOT_OF_A_STUDY |= {"engine", "ray_address", "keep_prompts", "sweep", "device"}
"""The run and data options that a study of real sites does not take."""
_ROLES = "user text label context time split group id".split()
OF_A_SITE = {"device", "encoding", *(f"{role}_column" for role in _ROLES)}
"""The options that each real site may set for itself."""


class RunOptions(Options):
    """The options that apply to a whole run, as opposed to its data or one of its methods."""

    preset: Literal["quick", "paper"] = Field(
        "quick", description="Which defaults to use: quick is sized for a laptop, and paper follows Arora and Ré."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Random seed of the methods. The data's split has its own seed.")
    metric: str | None = Field(
        None,
        description="How predictions are scored. For classes: accuracy, balanced-accuracy or macro-f1. "
        "For ratings: mae or quadratic-kappa. For several labels: micro-f1 or macro-f1. "
        "For numbers: mae or mse. For text answers: f1, exact-match, phone-match or price-match. Default: the "
        "task's own.",
    )
    engine: Literal["local", "ray"] = Field(
        "local", description="Where federated methods run: local is this process, and ray is Flower's simulation."
    )
    ray_address: str | None = Field(
        None, min_length=1, description="HOST:PORT of a Ray cluster to join, with --engine ray. Default: $RAY_ADDRESS."
    )
    device: str = Field("auto", min_length=1, description="Where models run: auto, cpu, cuda, cuda:N or mps.")
    keep_prompts: bool = Field(False, description="Store each prompt in predictions.parquet. It holds users' texts.")
    margin: float = Field(
        2.0,
        description="Points that federating must gain to be chosen. For mae, a point is 1% of the scale of ratings, "
        "or of the interquartile range of numbers.",
        ge=0,
        le=100,
    )
    population: Literal["sampled", "fixed"] = Field(
        "sampled",
        description="sampled: the data's users stand for others. fixed: they are all that there will be, so "
        "intervals resample examples within users. Default for a few large users, such as hospitals: fixed.",
    )
    repeats: Literal["suspect", "legitimate"] = Field(
        "suspect",
        description="suspect: if many test inputs are training inputs too, only the others decide. legitimate: "
        "inputs will repeat so in real use, and all decide.",
    )
    refits: int = Field(
        2,
        ge=0,
        le=20,
        description="With how many further seeds a finalist is fitted, if the randomness of its training leaves the "
        "verdict open.",
    )
    sweep: list[str] | None = Field(
        None,
        description="METHOD.OPTION=A,B,C runs the method once with each value, and plots its score against the "
        "option. Repeatable.",
    )

    @field_validator("sweep", mode="before")
    @classmethod
    def _as_texts(cls, value: object) -> object:
        """Also take one text, or a dictionary such as `{"few-shot.shots": [1, 3]}`."""
        if isinstance(value, Mapping):
            lists = {name: [values] if isinstance(values, str) else values for name, values in value.items()}
            if all(isinstance(values, Iterable) for values in lists.values()):
                return [f"{name}={','.join(map(str, values))}" for name, values in lists.items()]
        return [value] if isinstance(value, str) else value
