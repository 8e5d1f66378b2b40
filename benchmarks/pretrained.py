"""Get every model that a run needs before its first method starts."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.settings import Settings
from foundation_models.hub import obtain
from foundation_models.image_models import obtain_image_model
from leaf_data.kinds import Kind
from silo_core.errors import MethodError
from silo_core.options import Options
from silo_core.progress import notice


def gather(settings: Settings, options: Mapping[str, Options], *, offline: bool) -> dict[str, Path | MethodError]:
    """For each method that needs a model, its folder or why there is none."""
    users: dict[str, list[str]] = {}
    for variant in settings.variants:
        if model := variant.method.pretrained(options[variant.name], settings.task.kind):
            users.setdefault(model, []).append(variant.name)
    fetch = obtain_image_model if settings.task.kind == Kind.IMAGE_CLASS else obtain
    found: dict[str, Path | MethodError] = {}
    for model, names in users.items():
        try:
            found |= dict.fromkeys(names, fetch(model, offline=offline))
        except MethodError as error:
            notice(f"{' and '.join(names)} cannot run: {error}.")
            found |= dict.fromkeys(names, error)
    return found
