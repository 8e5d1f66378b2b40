"""The base class of all options. A field's description is its help text, wherever help is shown."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from silo_core.errors import InputError, quoted, unknown


class Options(BaseModel):
    """An immutable group of validated options. Subclass it and declare each option as a pydantic field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_unexpected_bool(cls, value: Any, info: Any) -> Any:
        """Refuse true or false for an option of another type. pydantic would take them as 1 and 0."""
        if isinstance(value, bool) and not _accepts_bool(cls.model_fields[info.field_name].annotation):
            raise ValueError("this option does not take true or false")
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Return the options of `owner`, such as a method, or raise `InputError` about the first bad value."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown(f"option of {owner}", name, cls.model_fields)
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = error.errors()
            location = problems[0]["loc"][:1]
            reasons = dict.fromkeys(
                problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
                for problem in problems
                if problem["loc"][:1] == location
            )
            reason = ", or ".join(reasons)
            if not location:  # a validator of the whole group
                raise InputError(f"Bad settings for {owner}: {reason}.") from None
            name = str(location[0])
            if name not in values:
                raise InputError(f"{owner} needs a value for {name}.") from None
            raise InputError(f"Bad value {quoted(values[name])} for {name} of {owner}: {reason}.") from None


def _accepts_bool(annotation: Any) -> bool:
    """Return whether the type allows true or false, as `bool | None`, `Literal[False, "auto"]` and `Any` do."""
    if annotation in (bool, Any, object) or isinstance(annotation, bool):
        return True
    return any(map(_accepts_bool, get_args(annotation)))


def is_on(switch: object) -> bool:
    """Return whether an unvalidated value, such as an environment variable's, is a way to write true."""
    return str(switch).lower() in {"true", "1", "yes", "on", "y", "t"}


def with_default(group: type[Options], name: str, default: Any) -> Any:
    """Return a copy of the field `name` of another group of options: the same help and limits, a new default."""
    field = copy(group.model_fields[name])
    field.default = default
    return field
