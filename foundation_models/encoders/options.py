"""The options of a frozen encoder, for every method that uses one."""

from typing import Literal

from pydantic import Field

from silo_core.errors import InputError
from silo_core.options import Options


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
        "float32",
        description="Number format of a frozen model. auto multiplies in 8 bits if that is faster here and agrees "
        "with float32.",
    )

    def size(self, for_images: bool) -> int:
        """Return the input size that applies: pixels for images, tokens for texts."""
        return self.image_size if for_images else self.max_tokens


def check_prefix(prefix: str | None, embeds_texts: bool) -> None:
    """Raise `InputError` if a prefix is set for a method that embeds no texts with a frozen encoder."""
    if prefix and not embeds_texts:
        raise InputError("prefix is for a frozen encoder of texts. Leave it out.")
