"""Download the pretrained models that a run needs, before its first method starts."""

from collections.abc import Mapping
from pathlib import Path

from foundation_models.encoders.options import obtain_for
from leaf_data.kinds import Kind
from silo_core.errors import MethodError
from silo_core.runtime.progress import notice

Folders = Mapping[str, Path]
"""The folder of each pretrained model, by the model's name."""


def gather(needs: Mapping[str, list[str]], kind: Kind, *, offline: bool) -> dict[str, Folders | MethodError]:
    """Fetch the models that each method needs. Return for each method their folders, or why one cannot be had."""
    folders: dict[str, Path] = {}
    failed: dict[str, MethodError] = {}
    for model in dict.fromkeys(model for models in needs.values() for model in models):
        try:
            folders[model] = obtain_for(kind.inputs, model, offline=offline)
        except MethodError as error:
            names = [name for name, models in needs.items() if model in models]
            notice(f"{' and '.join(names)} cannot run: {error}.")
            failed |= dict.fromkeys(names, error)
    return {name: failed.get(name) or {model: folders[model] for model in models} for name, models in needs.items()}
