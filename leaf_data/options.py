"""The data options: where the data is, how it is split and who is scored."""

from typing import Literal

from pydantic import Field, PositiveInt

from silo_core.options import Options

DEMO = "demo"


class DataOptions(Options):
    data: str | None = Field(
        None, min_length=1, description="File or folder with the task's data, or 'demo' for synthetic data."
    )
    split_seed: int = Field(0, ge=0, lt=2**63, description="Fixes the split and the scored users.")
    test_fraction: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Share of each user's examples to test on. It replaces a split that the files bring.",
    )
    min_examples: PositiveInt = Field(1, description="Drop users with fewer examples.")
    max_examples: PositiveInt | Literal["all"] = Field("all", description="Keep at most this many examples of a user.")
    users: PositiveInt | Literal["all"] = Field(
        "all", description="How many users to score, or 'all'. Training still draws on every user."
    )
    min_test_examples: PositiveInt = Field(1, description="Score only users with this many test examples.")
