"""Give freed memory back to the system."""

import ctypes
from contextlib import suppress


def return_freed() -> None:
    """glibc keeps it for itself, and its heap grows where tensors come in ever new sizes."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
