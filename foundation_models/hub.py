"""Find a model's files: in a folder, in the hub's cache, or by download.

Models are always loaded from the folder found here, so a cached model needs no network.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from silo_core.cache import digest
from silo_core.errors import MethodError, first_line
from silo_core.files import is_out_of_room
from silo_core.progress import notice

_PUBLISHERS = {
    r"(all|multi-qa|paraphrase)-.*": "sentence-transformers",
    r"SmolLM.*": "HuggingFaceTB",
    r"gpt-neo-.*": "EleutherAI",
    r"flan-t5-.*": "google",
    r"(resnet\d+|vit_\w+)\..*": "timm",
    r"gpt2.*": "openai-community",
    r"distil(bert-.*|gpt2)": "distilbert",
}
CLIP_CONFIG = "open_clip_config.json"
_PATIENCE_SECONDS = 10
_SMALL_FILES = (".json", ".txt", ".model", ".jinja")
_OTHER_RUNTIMES = ("onnx/", "openvino/", "coreml/", "runs/", "original/")
_WEIGHTS = ("*.safetensors", "*.bin")
_TOKENIZERS = ("tokenizer.json", "vocab.*", "*.model")


def full_name(model: str) -> str:
    """Well-known models may be named without their publisher."""
    for pattern, publisher in _PUBLISHERS.items():
        if "/" not in model and re.fullmatch(pattern, model):
            return f"{publisher}/{model}"
    return model


def obtain(model: str, *, offline: bool) -> Path:
    """The folder with the model's files."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not _has(folder, _WEIGHTS):
            raise MethodError(f"the folder {model} holds no model weights (*.safetensors or *.bin)")
        return folder.resolve()
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise MethodError(f"the model {model} is neither a folder nor a name on the Hugging Face hub")
    name = full_name(model)
    if cached := _cached(name):
        return cached
    if offline:
        raise MethodError(
            f"the model {name} is not on this machine. Run `python -m benchmarks fetch` where there is internet"
        )
    return _download(name)


def obtain_config(model: str, *, offline: bool) -> Path:
    """A folder with the model's `config.json`, and perhaps no weights."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if (folder := Path(model).expanduser()).is_dir():
        return folder
    try:
        cached = try_to_load_from_cache(full_name(model), "config.json")
        file = (
            cached
            if isinstance(cached, str)
            else hf_hub_download(full_name(model), "config.json", local_files_only=offline)
        )
    except Exception as error:  # the hub's client passes on the errors of its HTTP library too
        raise MethodError(f"the model {model} is no folder, and its config.json cannot be had from the hub") from error
    return Path(file).parent


def revision(folder: Path) -> str:
    """Changes when the model does: the hub's commit, or the state of a folder's files."""
    if folder.parent.name == "snapshots":
        return folder.name
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return digest([(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files])


def _has(folder: Path, patterns: Sequence[str]) -> bool:
    return any(file.is_file() for pattern in patterns for file in folder.glob(pattern))


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(name, config) for config in (CLIP_CONFIG, "config.json"))
    return next((Path(file).parent for file in found if isinstance(file, str) and _is_whole(Path(file).parent)), None)


def _is_whole(folder: Path) -> bool:
    """Another program, or a download that broke off, may have left only some of the files."""
    if (folder / CLIP_CONFIG).exists():
        return _has(folder, ["open_clip*" + weights for weights in (".safetensors", ".bin")])
    try:
        parts = [
            part
            for index in folder.glob("*.index.json")
            for part in json.loads(index.read_bytes())["weight_map"].values()
        ]
        if (folder / "modules.json").exists():
            modules = json.loads((folder / "modules.json").read_bytes())
            parts += [f"{m['path']}/config.json" for m in modules if m["type"].endswith(("Pooling", "Dense"))]
        is_for_images = "pretrained_cfg" in json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError, KeyError):
        return False
    reads_input = is_for_images or _has(folder, _TOKENIZERS)
    return reads_input and _has(folder, _WEIGHTS) and all((folder / part).exists() for part in parts)


def _download(name: str) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    try:
        listed = HfApi().model_info(name, timeout=_PATIENCE_SECONDS).siblings or []
        files = [file.rfilename for file in listed if not file.rfilename.startswith(_OTHER_RUNTIMES)]
        if CLIP_CONFIG in files:
            files = [file for file in files if file.startswith("open_clip") or file.endswith(_SMALL_FILES)]
        # A repository often has its weights in several formats. One is enough.
        weights = [file for file in files if file.endswith(".safetensors")]
        small = [file for file in files if file.endswith(_SMALL_FILES) and not (weights and ".bin." in file)]
        weights = weights or [file for file in files if "pytorch_model" in file and file.endswith(".bin")]
        if not weights:
            raise FileNotFoundError("it has no PyTorch weights")
        notice(f"Downloading {name}.")
        # Weights come last, so that with them the folder is whole.
        snapshot_download(name, allow_patterns=small)
        return Path(str(snapshot_download(name, allow_patterns=weights)))
    except Exception as error:  # the hub's client passes on the errors of its HTTP library too
        if is_out_of_room(error):
            raise
        responses = [getattr(fault, "response", None) for fault in (error, error.__cause__)]
        status = next((response.status_code for response in responses if response is not None), None)
        reason = f"the hub answered {status}" if status else first_line(error)
        raise MethodError(
            f"the model {name} cannot be had ({reason}). Check its name and your access, or name a folder"
        ) from error
