"""The options of the methods that train nothing."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from foundation_models.encoders.options import EncoderOptions
from foundation_models.language.options import LanguageModelOptions
from silo_core.errors import InputError
from silo_core.options import Options, with_default
from table_models.options import LinearOptions, TableOptions


class DescriptionOptions(EncoderOptions):
    """The options of methods that compare inputs with embedded class descriptions."""

    ensemble: bool = Field(False, description="Embed each class as the mean of the template's ensemble sentences.")


class SimilarityOptions(DescriptionOptions):
    """The options of `similarity`, which has a larger default encoder."""

    model: str = with_default(EncoderOptions, "model", "sentence-transformers/all-mpnet-base-v2")


class PrototypeOptions(DescriptionOptions):
    """The options of `prototypes`."""

    description_weight: NonNegativeFloat = Field(2.0, description="Weight of a class's description, in examples.")
    max_examples: PositiveInt | Literal["all"] = Field("all", description="Maximum training examples per user.")


class LocalRidgeOptions(DescriptionOptions):
    """The options of `local-ridge`."""

    penalty: PositiveFloat | None = Field(
        None,
        description="Fit one plain ridge regression, which this penalty pulls to the descriptions. Default: each user "
        "averages over several penalties.",
    )
    max_examples: PositiveInt | Literal["all"] = with_default(PrototypeOptions, "max_examples", "all")
    class_weights: Literal["none", "balanced"] = Field(
        "none", description="With balanced, each class that a user has weighs the same in their regression."
    )


class WrapperOptions(Options):
    """The options of a method that personalises another one's label scores. Subclass it to add your own."""

    wraps: str = Field(
        "zero-shot", min_length=1, description="The method, or variant in the run, whose label scores are adapted."
    )
    method_options: dict[str, Any] = Field(
        {}, description="Options of that method, as JSON. Default: those that it has in this run."
    )
    encoder: str | None = Field(None, min_length=1, description="Frozen encoder that gives the examples' vectors.")
    max_tokens: int = with_default(EncoderOptions, "max_tokens", 128)
    precision: Literal["float32", "auto"] = with_default(EncoderOptions, "precision", "auto")
    image_size: int = with_default(EncoderOptions, "image_size", 128)
    max_examples: PositiveInt | Literal["all"] = with_default(PrototypeOptions, "max_examples", "all")

    @field_validator("method_options", mode="before")
    @classmethod
    def _from_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @property
    def used_encoder(self) -> str | None:
        """The encoder, if these options need one."""
        return self.encoder

    def remarks(self) -> list[str]:
        """Return what the report says beside the method."""
        return [f"personalises {self.wraps}"]


class AdaptedOptions(WrapperOptions):
    """The options of `adapted`."""

    prior_weight: PositiveFloat = Field(
        8.0,
        description="How many of a user's labels weigh as much as the inner method's prior, which is often uniform.",
    )
    neighbours: NonNegativeInt = Field(0, description="Also let this many of the user's nearest examples vote.")
    neighbour_weight: float = Field(
        0.25, gt=0, lt=1, description="Weight of that vote, for a user with many examples. It is less with few."
    )
    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", min_length=1, description="Frozen encoder that finds the neighbours."
    )

    @property
    def used_encoder(self) -> str | None:
        """The encoder, if neighbours vote."""
        return self.encoder if self.neighbours else None

    def remarks(self) -> list[str]:
        """Return what is adapted, and how."""
        votes = f" and {self.neighbours} nearest examples" if self.neighbours else ""
        return [f"{self.wraps} with each user's label prior{votes}"]


class ResidualOptions(WrapperOptions):
    """The options of `residual`."""

    wraps: str = with_default(WrapperOptions, "wraps", "fed-ridge")
    encoder: str = with_default(WrapperOptions, "encoder", EncoderOptions.model_fields["model"].default)
    class_weights: Literal["none", "balanced"] = with_default(LocalRidgeOptions, "class_weights", "none")

    def remarks(self) -> list[str]:
        """Return what is corrected, and how."""
        return [f"each user corrects {self.wraps} by a regression on its errors"]


class PromptOptions(LanguageModelOptions):
    """The options of all prompting methods, with the defaults of `zero-shot`."""

    shots: NonNegativeInt = Field(0, description="Maximum number of demonstrations (solved examples) in each prompt.")
    demos: Literal["own", "pooled", "public"] = Field(
        "own", description="Source of the demonstrations: the user's own examples, all users', or the template's."
    )
    select: Literal["random", "nearest", "balanced"] = Field(
        "random",
        description="How demonstrations are chosen: at random, nearest to each input, or at random with the labels as "
        "even as the examples allow.",
    )
    encoder: str = Field("sentence-transformers/all-MiniLM-L6-v2", description="Text encoder for select=nearest.")
    instruction: bool = Field(True, description="Start each prompt with the task's description.")
    calibrate: bool = Field(False, description="Divide each label's probability by that on content-free inputs.")
    group_size: Annotated[int, Field(ge=2)] | Literal["all"] = Field(
        "all", description="Classes per prompt. With fewer than all, the model chooses in groups, then among winners."
    )
    template: str | None = Field(None, min_length=1, description="TOML file with your own wording of the prompt.")
    max_tokens: PositiveInt = Field(
        128, description="Tokens to which each input and demonstration is truncated. Default on your own data: 256."
    )
    answer_tokens: PositiveInt = Field(16, description="Maximum number of tokens in a generated answer.")
    guard: Literal["off", "report", "block", "rewrite"] = Field(
        "off", description="What the guard does with texts that reveal their author, before the model sees them."
    )
    guard_model: str | None = Field(
        None, min_length=1, description="Folder of a guard model. Default: where `guard train` saves it."
    )
    guard_band: Literal["MEDIUM", "HIGH"] = Field("MEDIUM", description="Lowest risk band on which the guard acts.")
    guard_rewriter: Literal["adapter", "none"] = Field(
        "adapter",
        description="What rewrites a risky text: the guard's rewriter adapter, if it has one. Without one, or "
        "with none, revealing phrases are only masked.",
    )

    @property
    def uses_encoder(self) -> bool:
        """Whether an encoder is needed to find the demonstrations nearest to each input."""
        return self.select == "nearest" and self.shots > 0

    def check(self, has_classes: bool) -> None:
        """Raise `InputError` if the options conflict with each other, or need classes that the task lacks."""
        self.check_back_end()
        for_classes = self.calibrate or self.group_size != "all" or self.scoring not in {"auto", "generate"}
        if for_classes and not has_classes:
            raise InputError("calibrate, group_size and scoring are for tasks with classes.")
        if self.calibrate and self.scoring == "generate":
            raise InputError("calibrate needs labels' probabilities, which scoring=generate does not give.")
        if self.group_size != "all" and not self.instruction:
            raise InputError("group_size needs instruction=true, since the instruction lists each group's classes.")
        if self.uses_encoder and self.demos != "own":
            raise InputError("select=nearest chooses among a user's own examples, so it needs demos=own.")
        if self.select == "balanced" and (self.demos == "public" or not has_classes):
            raise InputError("select=balanced needs a task with classes, and demos=own or demos=pooled.")
        if self.guard_model and self.guard == "off":
            raise InputError("guard_model does nothing without guard=report, block or rewrite.")


class FewShotOptions(PromptOptions):
    """The prompting options with three demonstrations by default."""

    shots: NonNegativeInt = with_default(PromptOptions, "shots", 3)


class CalibratedOptions(PromptOptions):
    """The prompting options with calibration on by default."""

    calibrate: bool = with_default(PromptOptions, "calibrate", True)


class DecomposedOptions(PromptOptions):
    """The prompting options with groups of four classes by default."""

    group_size: Annotated[int, Field(ge=2)] | Literal["all"] = with_default(PromptOptions, "group_size", 4)


class RegexOptions(Options):
    """The options of `regex`."""

    value: Literal["phone", "price"] = Field("phone", description="What the built-in patterns look for.")
    pattern: str | None = Field(None, description="Your own regex. Its first group, or whole match, is the answer.")

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(str(error)) from error
        return pattern


class LocalTreesOptions(LinearOptions):
    """The options of `local-trees`."""

    trees: bool = with_default(LinearOptions, "trees", True)


class EstimatorOptions(TableOptions):
    """The options of `local-estimator`."""

    estimator: str = Field(
        "", description="Import path of a class, function or object that gives an estimator, as MODULE:NAME."
    )
    estimator_options: dict[str, Any] = Field({}, description="Keyword arguments for the estimator, as JSON.")
    class_weights: Literal["none", "balanced"] = with_default(LinearOptions, "class_weights", "none")

    @field_validator("estimator_options", mode="before")
    @classmethod
    def _from_json(cls, value: Any) -> Any:
        parsed = json.loads(value) if isinstance(value, str) else value
        if "null" in json.dumps(parsed, default=lambda value: None):
            raise ValueError(
                "it should be JSON without null. For other values, name a function that makes the estimator"
            )
        return parsed
