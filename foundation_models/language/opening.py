"""Get the language model that a method names."""

from pathlib import Path

from foundation_models.hub import revision
from foundation_models.language.interface import LanguageModel
from foundation_models.loading import resident
from silo_core.context import Context


def open_model(folder: Path, context: Context) -> LanguageModel:
    def load() -> LanguageModel:
        from foundation_models.language.local import LocalModel

        return LocalModel(folder, context.device)

    return resident(("language model", revision(folder), context.device), str(folder), load)
