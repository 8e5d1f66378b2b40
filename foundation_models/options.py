"""The options of a frozen encoder, for every method that uses one."""

from pydantic import Field

from silo_core.options import Options


class EncoderOptions(Options):
    model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="Encoder: a hub name, a folder, or for CLIP ARCHITECTURE/TAG.",
    )
    max_tokens: int = Field(128, ge=4, description="Longest text; the rest is cut, and counted.")
    image_size: int = Field(224, ge=8, le=1024, description="An image's side in pixels, if the model takes any size.")

    def size(self, for_images: bool) -> int:
        return self.image_size if for_images else self.max_tokens
