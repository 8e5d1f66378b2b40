"""The data options: where the data is, how it is read and split, and who is scored."""

import codecs
import csv
import io
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic import Field, PositiveInt, field_validator

from silo_core.options import Options

DEMO = "demo"
# The options that change how a user's own files are parsed.
READING = {"kind", "user_column", "text_column", "label_column", "context_column", "split_column", "time_column"}
READING |= {"attributes", "encoding", "group_column", "id_column", "feature_columns"}
# The options that choose which users and examples are scored. They do not change the split.
SCORING = {"users", "min_test_examples", "max_test_examples", "test_budget", "slow_test_budget", "looks"}
_Count = PositiveInt | Literal["all"]


class Partition(NamedTuple):
    """A parsed value of --partition: the scheme, the number of users or shards, and that scheme's parameter."""

    scheme: str
    parts: int
    alpha: float = math.inf
    classes: int = 0
    """For the scheme `classes`, how many each user has."""

    @classmethod
    def parse(cls, text: str) -> "Partition":
        """Return the partition that a text such as `iid:100` describes, or raise `ValueError`."""
        scheme, *numbers = text.split(":")
        expected = {"iid": 1, "shards": 1, "dirichlet": 2, "classes": 2}.get(scheme)
        if len(numbers) == expected and numbers[0].isdecimal() and 0 < int(numbers[0]) <= 10**7:
            if scheme in {"iid", "shards"}:
                return cls(scheme, int(numbers[0]))
            if scheme == "dirichlet" and 0 < float(numbers[1]) < math.inf:
                return cls(scheme, int(numbers[0]), alpha=float(numbers[1]))
            if scheme == "classes" and numbers[1].isdecimal() and int(numbers[1]) > 0:
                return cls(scheme, int(numbers[0]), classes=int(numbers[1]))
        raise ValueError("write iid:N, dirichlet:N:ALPHA, classes:N:C, shards:N or none, with numbers above 0")


class DataOptions(Options):
    """The options that say where the data is, how it is read and split, and who is scored."""

    data: str | None = Field(
        None, min_length=1, description="File or folder with the task's data, or 'demo' for synthetic data."
    )
    split_seed: int = Field(0, ge=0, lt=2**63, description="Random seed of the split and of the choice of users.")
    test_fraction: float | None = Field(
        None, gt=0, lt=1, description="Fraction of each user's examples to test on. Replaces the files' own split."
    )
    holdout_users: float = Field(
        0.0, ge=0, lt=1, description="Fraction of users to keep out of shared training. Only these users are scored."
    )
    validation: bool = Field(False, description="Score on held-out training examples, not test examples, for tuning.")
    validation_fraction: float | None = Field(
        None,
        description="With --validation, the fraction of each user's training examples to hold out. Default: 0.2.",
        gt=0,
        lt=1,
    )
    min_examples: PositiveInt = Field(1, description="Drop users who have fewer than this many examples.")
    max_examples: _Count = Field("all", description="Keep at most this many examples of each user, or 'all'.")
    train_examples: PositiveInt | None = Field(
        None, description="Keep this many of each user's training examples, and drop the users who have fewer."
    )
    users: _Count = Field(
        "all", description="Number of users to score in the first look, or 'all'. Training is not limited to them."
    )
    min_test_examples: PositiveInt = Field(1, description="Score only users with at least this many test examples.")
    max_test_examples: _Count = Field("all", description="Score at most this many test examples per user, or 'all'.")
    test_budget: _Count | None = Field(
        None,
        description="Score about this many test examples in all, or 'all'. Users with the most are capped, and each "
        "keeps one.",
    )
    slow_test_budget: _Count | None = Field(
        None,
        description="A lower --test-budget for slow methods: those with a served model, or a model of over 150 MB.",
    )
    looks: int = Field(
        1,
        ge=1,
        le=8,
        description="How often a run may score the best methods, each time on twice as many users and examples, until "
        "the verdict is settled. Default: 4 in the preset quick, unless you limit the users or examples.",
    )
    sampling: Literal["all-users", "leaf"] = Field(
        "all-users",
        description="all-users: the scored users stand for all, those with one example too. leaf: as in LEAF, a user's "
        "only example is for training, and the scored users are a plain sample of the others.",
    )
    partition: str = Field(
        "none",
        description="Create artificial users: iid:N spreads the examples evenly over N users, dirichlet:N:ALPHA gives "
        "N users skewed classes (more so for a small ALPHA), classes:N:C gives N users C classes each, and shards:N "
        "splits each real user into N.",
    )
    merge_classes: str | None = Field(
        None,
        description="Replace the classes by groups of them, as in 'sport=baseball,hockey;science=sci.*'. A * matches "
        "any text.",
    )
    classes: str | None = Field(
        None, min_length=1, description="TOML file with class descriptions, an instruction and demonstrations."
    )
    kind: Literal["class", "next-word", "answer", "ordinal", "multi-label", "number"] | None = Field(
        None,
        description="What to predict in your own data: class (the default), ordinal for ratings, number, "
        "multi-label for any number of classes, next-word or answer.",
    )
    user_column: str | None = Field(None, description="Column of your table with the user's id, or 'none'.")
    text_column: str | None = Field(None, description="Column of your table with the input text or image, or 'none'.")
    feature_columns: str | None = Field(
        None,
        min_length=1,
        description="Columns with numbers or categories to predict from, as A,B or by a pattern such as 'lab_*'. !A "
        "leaves a column out, and +A keeps one that looks like an id or like the label. Default without a text "
        "column: all others.",
    )
    label_column: str | None = Field(
        None,
        description="Column of your table with the class or the answer. For one column per class, name them as A,B,C "
        "or by a pattern such as 'type.*'.",
    )
    context_column: str | None = Field(
        None, description="Column with a question's passage, or with more text for a class to depend on, or 'none'."
    )
    group_column: str | None = Field(
        None,
        description="Column whose groups each stay on one side of the split, for all users. It may be the text column.",
    )
    id_column: str | None = Field(
        None, description="Column with a unique id for each row, which the predictions then have."
    )
    split_column: str | None = Field(None, description="Column of your table that says train or test, or 'none'.")
    attributes: str | None = Field(
        None, min_length=1, description="Private columns, as A,B, for `audit` to infer. No method sees them."
    )
    time_column: str | None = Field(
        None, description="Column with dates, or 'none' for a random split. Each user's latest examples are the test."
    )
    encoding: str | None = Field(None, description="Encoding of your text files, such as cp1251. Default: detected.")

    @field_validator("label_column", mode="before")
    @classmethod
    def _names_as_text(cls, names: object) -> object:
        return ",".join(map(str, names)) if isinstance(names, list | tuple) else names

    @field_validator("feature_columns", mode="before")
    @classmethod
    def _names_as_csv(cls, names: object) -> object:
        if isinstance(names, str) or not isinstance(names, Iterable):
            return names
        csv.writer(line := io.StringIO()).writerow(names)
        return line.getvalue().removesuffix("\r\n")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode("utf-8" if name is None else name)
        except (LookupError, UnicodeError):
            raise ValueError("name an encoding that Python knows, such as utf-8, cp1252, cp1251 or shift_jis") from None
        return name and codecs.lookup(name).name

    @field_validator("partition")
    @classmethod
    def _known_partition(cls, text: str) -> str:
        if text != "none":
            Partition.parse(text)
        return text
