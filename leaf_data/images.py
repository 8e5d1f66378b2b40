"""Check, decode and encode images. They are stored unchanged in one file, and decoded only when a model needs them."""

import hashlib
import io
import math
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from leaf_data import limits
from silo_core.errors import InputError, first_line

IMAGES = "images.bin"
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
# Pillow can open more formats, but runs external programs for some of them.
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF"]


def digest(content: bytes) -> str:
    """Return the hash that stands for an image in the column `text`."""
    return hashlib.sha256(content).hexdigest()[:32]


def checked(content: bytes) -> Image.Image:
    """Return a rough decoding of the image, or raise `InputError` if it is damaged or too large."""
    if len(content) > limits.IMAGE_BYTES:
        raise InputError(f"the image is above the limit of {limits.IMAGE_BYTES:,} bytes")
    image = header(content)
    try:
        image.draft(None, (1, 1))  # a JPEG is read to its end, at an eighth of its size
        image.load()
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"the image is damaged or cut off ({first_line(error)}). Replace or remove it") from error
    return image


def header(content: bytes) -> Image.Image:
    """Open an image without decoding its pixels, and check its format and size."""
    too_large = InputError(f"the image is above the limit of {limits.IMAGE_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"the image is damaged, or its format is not one of {', '.join(_FORMATS)}") from error
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise too_large
    return image


def decode(content: bytes) -> Image.Image:
    """Return the image as a viewer shows it: upright, in RGB, with white behind transparent pixels."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=_FORMATS))
    if is_deep(image):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    """Return whether the image has more than 8 bits per channel."""
    return image.mode == "F" or image.mode.startswith("I")


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale 16-bit and 32-bit pixel values to 8 bits.

    Pillow would clip them at 0 and 255, which makes most such images all black or all white. The scale depends only on
    the image itself, so that one user's images never change another's.
    """
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if values.dtype.kind == "u":
        return (values >> 8).astype(np.uint8)
    if values.dtype.kind == "f" and -0.1 < low <= high < 1.1:  # resizing overshoots a little
        low, high = 0.0, 1.0
    elif 0 <= low <= high <= 255:
        low, high = 0.0, 255.0
    scaled = (np.nan_to_num(values.astype(np.float64), nan=low).clip(low, high) - low) / ((high - low) or 1)
    return np.asarray(255 * scaled).round().astype(np.uint8)


def png(image: Image.Image | np.ndarray) -> bytes:
    """Return the image or pixel array encoded as PNG."""
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(content, "PNG", compress_level=1)
    return content.getvalue()


def from_grey_values(values: Sequence[float]) -> bytes:
    """Return a PNG of an image in LEAF's form: a square of numbers, row by row, with 1.0 for white."""
    side = math.isqrt(len(values))
    try:
        square = np.array(values, np.float64).reshape(side, side)
    except (TypeError, ValueError):
        raise InputError(f"x has {len(values)} entries, which are not a square of numbers") from None
    if not side or not 0 <= square.min() <= square.max() <= 1:
        raise InputError("x must hold grey values from 0 to 1")
    return png((square * 255).round().astype(np.uint8))
