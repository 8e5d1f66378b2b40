"""The options of a frozen encoder, and the encoder that they select for each type of input."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from silo_core.context import Context
from silo_core.errors import InputError
from silo_core.options import Options

if TYPE_CHECKING:
    from foundation_models.encoders.encoder import Encoder

_BY_INPUT = {"text": ("text_encoder:TextEncoder", "max_tokens"), "image": ("images:ImageEncoder", "image_size")}
_BY_INPUT["table"] = _BY_INPUT["text"]
"""For each type of input, its encoder in this package, and the option that has the size of an input."""


class EncoderOptions(Options):
    """Which frozen encoder is used, and how its inputs are prepared."""

    model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="Pretrained encoder: a Hugging Face name, a folder, or for CLIP open_clip's ARCHITECTURE/TAG.",
    )
    max_tokens: int = Field(
        128,
        ge=4,
        description="Maximum tokens of a text. Longer texts are truncated and counted. Default on your own data: all "
        "that the model reads.",
    )
    image_size: int = Field(224, ge=8, le=1024, description="Side of an image in pixels, if the model allows a choice.")
    prefix: str | None = Field(
        None, description="Text put before each input of a frozen encoder. E5 and Nomic have defaults."
    )
    precision: Literal["float32", "auto"] = Field(
        "auto",
        description="Number format of a frozen model. auto takes 8 bits on a CPU, if they agree with float32. Default "
        "with the preset paper: float32.",
    )


def check_prefix(prefix: str | None, embeds_texts: bool) -> None:
    """Raise `InputError` if a prefix is set for a method that embeds no texts with a frozen encoder."""
    if prefix and not embeds_texts:
        raise InputError("prefix is for a frozen encoder of texts. Leave it out.")


def obtain_for(inputs: str, name: str, *, offline: bool) -> Path:
    """Return the folder of a pretrained model for this type of input, after a download if one is needed."""
    return _encoder_class(inputs).obtain(name, offline=offline)


def open_encoder(inputs: str, name: str, folder: Path, options: dict[str, Any], context: Context) -> "Encoder":
    """Return the encoder for this type of input. `options` may have any fields of `EncoderOptions`, and others."""
    chosen = EncoderOptions().model_dump() | options
    size = chosen[_BY_INPUT[inputs][1]]
    return _encoder_class(inputs)(name, folder, size, context, chosen["prefix"], chosen["precision"])


def _encoder_class(inputs: str) -> Any:
    return pkgutil.resolve_name(f"foundation_models.encoders.{_BY_INPUT[inputs][0]}")
