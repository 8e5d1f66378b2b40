"""The one reader of the JSON files that Silobench stores for users."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from silo_core.errors import InputError, first_line
from silo_core.storage.text_files import read_text

FORMAT = 1
"""The format of every JSON file. Within it, fields are only added."""
PERSONAL = "personal"
"""The folder, inside that of a saved method, with what belongs to single users."""
COPY_AGAIN = "Copy the whole folder of the saved model again."

_Stored = TypeVar("_Stored", bound=BaseModel)


def read_stored(
    path: Path, layout: type[_Stored], remedy: str, upgrade: Callable[[Any, Path], Any] = lambda content, path: content
) -> _Stored:
    """Return a file's content, after its migration `upgrade`. If it is damaged, the `InputError` ends with `remedy`."""
    try:
        text = read_text(path)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from error
    try:
        content = json.loads(text)
        version = content.get("format", FORMAT)
        if version <= FORMAT:
            json.dumps(content, ensure_ascii=False).encode()  # JSON allows lone surrogates, which cannot be printed
            return layout.model_validate(upgrade(content, path))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = first_line(error) if isinstance(error, ValueError) else "fields are missing or wrong"
        if isinstance(error, ValidationError):
            reason = f"{'.'.join(map(str, error.errors()[0]['loc']))} is missing or wrong"
        raise InputError(f"{path} is damaged, or is not Silobench's: {reason}. {remedy}") from error
    raise InputError(f"{path} has format {version}, and this Silobench reads up to {FORMAT}. Upgrade it.")
