"""Find a model's files: in a folder, in the cache of the Hugging Face hub, or by downloading them.

Models are always loaded from the folder found here, so a cached model needs no network.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from foundation_models.weights import INDEX, STATIC, first_module, preferred, weight_files, with_shards
from silo_core.errors import MethodError, first_line
from silo_core.options import is_on
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest
from silo_core.storage.files import is_out_of_room

_PUBLISHERS = {
    r"(all|multi-qa|paraphrase)-.*": "sentence-transformers",
    r"SmolLM.*": "HuggingFaceTB",
    r"gpt-neo-.*": "EleutherAI",
    r"flan-t5-.*": "google",
    r"(resnet\d+|vit_\w+)\..*": "timm",
    r"gpt2.*": "openai-community",
    r"distil(bert-.*|gpt2)": "distilbert",
}
"""Patterns of well-known model names, and the account on the hub that publishes each."""
CLIP_CONFIG = "open_clip_config.json"
PROMPTS_CONFIG = "config_sentence_transformers.json"
_TIMEOUT_SECONDS = 10
_SMALL_FILES = (".json", ".txt", ".model", ".jinja")
_OTHER_RUNTIMES = ("onnx/", "openvino/", "coreml/", "runs/", "original/")
_ENCODER_CONFIGS = ["modules.json", PROMPTS_CONFIG, "?_Pooling/config.json", "?_Dense/config.json"]
_WEIGHTS = ("*.safetensors", "*.bin")
_TOKENIZERS = ("tokenizer.json", "vocab.*", "*.model")

Check = Callable[[Path], None]
"""A function that reads the configuration in a model's folder, and raises `MethodError` if the model is unsuitable."""


class HubUnreachable(MethodError):
    """A model is not on this machine and cannot be fetched now: no network, the hub is down, or offline mode is on."""


class HubRefused(MethodError):
    """The hub does not have a model, or does not give it to this user."""


def full_name(model: str) -> str:
    """Return a model's name on the hub. Well-known models may be given without their publisher."""
    known = (f"{publisher}/{model}" for pattern, publisher in _PUBLISHERS.items() if re.fullmatch(pattern, model))
    return model if "/" in model else next(known, model)


def obtain(model: str, *, offline: bool, check: Check = lambda folder: None) -> Path:
    """Return the folder with a model's files, downloading them if needed. `check` runs before weights are fetched."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not _has(first_module(folder).folder, _WEIGHTS):
            raise MethodError(f"the folder {model} holds no model weights (*.safetensors or *.bin)")
        check(folder)
        return folder.resolve()
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise MethodError(f"the model {model} is neither a folder nor a name on the Hugging Face hub")
    if cached := _cached(name := full_name(model)):
        check(cached)
    return cached or _download(name, None, offline, check)


def obtain_commit(folder: Path, commit: str, *, offline: bool) -> Path:
    """Return another commit of the model in this folder of the hub's cache, downloading it if needed."""
    name = folder.parents[1].name.removeprefix("models--").replace("--", "/")
    return _cached(name, commit) or _download(name, commit, offline, lambda folder: None)


def obtain_config(model: str, *, offline: bool) -> Path:
    """Return a folder with the model's `config.json`, without downloading its weights."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if (folder := Path(model).expanduser()).is_dir():
        return folder
    with _explained(name := full_name(model)):
        if isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            return Path(cached).parent
        _require_online(name, offline)
        return Path(hf_hub_download(name, "config.json")).parent


def revision(folder: Path) -> str:
    """Return a string that changes when the model does: the hub's commit, or a hash of the files' sizes and times."""
    if commit := commit_of(folder):
        return commit
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return digest([(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files])


def commit_of(folder: Path) -> str | None:
    """Return the hub's commit of which a model's folder is the copy, or None for a user's own folder."""
    return folder.name if folder.parent.name == "snapshots" else None


def _has(folder: Path, patterns: Sequence[str]) -> bool:
    return any(file.is_file() for pattern in patterns for file in folder.glob(pattern))


def _cached(name: str, commit: str | None = None) -> Path | None:
    """Return the model's folder in the hub's cache, or None if a file that is needed to load it is missing.

    An interrupted download, or another program, may have left only some files. The hub's client notices that only if
    it has cached the repository's file list too, so the weights and the tokenizer are also checked here.
    """
    from huggingface_hub import snapshot_download

    try:
        found = snapshot_download(name, revision=commit, local_files_only=True, allow_patterns=_ENCODER_CONFIGS)
        folder = Path(str(found))
        if (folder / CLIP_CONFIG).exists():
            return folder if _has(folder, ["open_clip" + pattern for pattern in _WEIGHTS]) else None
        kind, first = first_module(folder)
        config = {} if kind == STATIC else json.loads((first / "config.json").read_bytes())
        can_read = "pretrained_cfg" in config or _has(first, _TOKENIZERS)  # an image model needs no tokenizer
        files = weight_files(folder)
        has_every_layer = {first, *folder.glob("?_Dense")} <= {file.parent for file in files}
        return folder if can_read and has_every_layer and all(map(Path.exists, files)) else None
    except (OSError, ValueError, KeyError):
        return None


def _require_online(name: str, offline: bool) -> None:
    """Raise `HubUnreachable` if --offline or the hub's own HF_HUB_OFFLINE forbids a download."""
    from huggingface_hub import is_offline_mode

    missing = f"the model {name} is not on this machine"
    remedy = "Run `silobench fetch` where there is internet"
    # The hub's client reads the variable only once, when it is imported.
    if is_offline_mode() or is_on(os.environ.get("HF_HUB_OFFLINE")):
        raise HubUnreachable(f"{missing}, and HF_HUB_OFFLINE forbids a download. {remedy}, without that variable")
    if offline:
        raise HubUnreachable(f"{missing}. {remedy}")


def _download(name: str, commit: str | None, offline: bool, check: Check) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    _require_online(f"{name} at {commit}" if commit else name, offline)
    with _explained(name):
        listed = HfApi().model_info(name, revision=commit, timeout=_TIMEOUT_SECONDS).siblings or []
        files = [file.rfilename for file in listed if not file.rfilename.startswith(_OTHER_RUNTIMES)]
        if not (chosen := preferred(files)):
            raise MethodError(f"the model {name} has no PyTorch weights. Name one with *.safetensors or *.bin files")
        other_indexes = {file for file in files if file.endswith(INDEX) and file not in chosen}
        small = [file for file in files if file.endswith(_SMALL_FILES) and file not in other_indexes]
        notice(f"Downloading {name}.")
        # Weights come last, so that `check` can refuse first and a folder with weights is complete.
        folder = Path(str(snapshot_download(name, revision=commit, allow_patterns=small)))
        check(folder)
        return Path(str(snapshot_download(name, revision=commit, allow_patterns=with_shards(folder, chosen))))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn an error during a download into a `MethodError` that gives the cause and a remedy."""
    from huggingface_hub.utils import httpx

    try:
        yield
    except Exception as error:  # the hub's client passes on the errors of its HTTP library too
        if isinstance(error, MethodError) or is_out_of_room(error):
            raise
        errors = (error, error.__cause__)  # the client may wrap an HTTP error in one about its cache
        responses = [getattr(wrapped, "response", None) for wrapped in errors]
        status = next((response.status_code for response in responses if response is not None), 0)
        reason = f"the hub answered {status}" if status else first_line(error)
        cause = f"the model {name} cannot be downloaded ({reason})"
        if status in {401, 403}:
            raise HubRefused(
                f"{cause}. Check its name. If it is gated or private, accept its licence on its page on the hub, and "
                "put your access token in the environment variable HF_TOKEN"
            ) from error
        if status == 429 or status >= 500 or any(isinstance(wrapped, httpx.TransportError) for wrapped in errors):
            raise HubUnreachable(f"{cause}. Check the network and try again, or name a folder") from error
        raise (HubRefused if status == 404 else MethodError)(f"{cause}. Check its name, or name a folder") from error
