"""Names of image models: `ARCHITECTURE/TAG` of open_clip, or a hub name or folder of open_clip or timm."""

from pathlib import Path
from typing import Any, NamedTuple

from foundation_models.hub import CLIP_CONFIG, obtain
from silo_core.errors import MethodError


class ClipTag(NamedTuple):
    architecture: str
    settings: dict[str, Any]


def obtain_image_model(name: str, *, offline: bool) -> Path:
    tag = clip_tag(name)
    try:
        return obtain(tag.settings["hf_hub"].rstrip("/") if tag else name, offline=offline)
    except MethodError as error:
        raise MethodError(f"{name} needs weights, but {error}") if tag else error from None


def is_clip(name: str, folder: Path) -> bool:
    return (folder / CLIP_CONFIG).exists() or clip_tag(name) is not None


def clip_tag(name: str) -> ClipTag | None:
    if Path(name).expanduser().is_dir() or name.startswith("timm/"):
        return None
    import open_clip

    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models():
        return None
    settings = open_clip.get_pretrained_cfg(architecture, tag)
    if not settings.get("hf_hub"):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise MethodError(f"open_clip has no weights {tag!r} for {architecture} on the hub. Its tags are: {tags}")
    # open_clip only warns of this, and the model then loses about 2 points.
    if settings.get("quick_gelu", False) != open_clip.get_model_config(architecture).get("quick_gelu", False):
        plain = architecture.removesuffix("-quickgelu")
        fitting = f"{plain}-quickgelu" if settings.get("quick_gelu") else plain
        raise MethodError(f"the weights {tag} were trained with another activation (QuickGELU). Use {fitting}/{tag}")
    return ClipTag(architecture, settings)
