"""Get every model that a run needs before its first method starts."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.settings import Settings
from foundation_models.hub import obtain
from silo_core.errors import MethodError
from silo_core.options import Options
from silo_core.progress import notice


def gather(settings: Settings, options: Mapping[str, Options], *, offline: bool) -> dict[str, Path | MethodError]:
    """For each method that needs a model, its folder or why there is none."""
    users: dict[str, list[str]] = {}
    for variant in settings.variants:
        if model := variant.method.pretrained(options[variant.name]):
            users.setdefault(model, []).append(variant.name)
    found: dict[str, Path | MethodError] = {}
    for model, names in users.items():
        try:
            found |= dict.fromkeys(names, obtain(model, offline=offline))
        except MethodError as error:
            notice(f"{' and '.join(names)} cannot run: {error}.")
            found |= dict.fromkeys(names, error)
    return found
