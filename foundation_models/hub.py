"""Find a model's files and weights: in a folder, in the hub's cache, or by download.

A repository often has the same weights in several formats. Only one format is downloaded, checked and counted in costs.

Models are always loaded from the folder found here, so a cached model needs no network.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from silo_core.errors import MethodError, first_line
from silo_core.options import is_on
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest
from silo_core.storage.files import checksum, is_out_of_room

INDEX = ".index.json"
"""The suffix of the file that lists the shards of a large model."""
STATIC = "StaticEmbedding"
"""The kind of module that has one vector for each token, in place of a transformer."""

# Patterns of file names, in the order in which the libraries prefer them. The last two catch unusual names.
_FORMATS = (
    r"open_clip.*\.safetensors",
    r"open_clip.*\.bin",
    r"model\.safetensors",
    r"model\.safetensors\.index\.json",
    r"pytorch_model\.bin",
    r"pytorch_model\.bin\.index\.json",
    r".*\.safetensors",
    r".*pytorch_model.*\.bin",
)
# sentence-transformers keeps further layers in numbered folders, such as 2_Dense.
_LAYER_FOLDER = re.compile(r"(\w+_)?\d+_\w+(/.*)?")


class Module(NamedTuple):
    """One layer of a sentence-transformers model: the name of its class, and the folder with its files."""

    kind: str
    folder: Path


def read_json(file: Path) -> dict[str, Any]:
    """Return one of a model's configurations, or {} if it is missing or damaged. Loading the model reports that."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def first_module(folder: Path) -> Module:
    """Return the part of a model that reads the input. Without a `modules.json`, that is the whole model."""
    try:
        first = json.loads((folder / "modules.json").read_bytes())[0]
        return Module(first["type"].rpartition(".")[2], folder / first["path"])
    except (OSError, ValueError, LookupError, TypeError):
        return Module("Transformer", folder)


def preferred(names: Iterable[str]) -> list[str]:
    """Return those of a model's file paths that are its weights in the preferred format; for shards, their index."""
    by_folder: dict[PurePosixPath, list[PurePosixPath]] = {}
    for path in map(PurePosixPath, sorted(names)):
        if not path.parent.name or _LAYER_FOLDER.fullmatch(str(path.parent)):
            by_folder.setdefault(path.parent, []).append(path)
    chosen = []
    for paths in by_folder.values():
        by_format = ([str(path) for path in paths if re.fullmatch(pattern, path.name)] for pattern in _FORMATS)
        chosen += next(filter(None, by_format), [])
    return chosen


def with_shards(folder: Path, names: Iterable[str]) -> list[str]:
    """Return the paths with each index replaced by the shards that it lists. The indexes must be in `folder`."""
    files = []
    for name in names:
        if name.endswith(INDEX):
            shards = set(json.loads((folder / name).read_bytes())["weight_map"].values())
            files += [str(PurePosixPath(name).parent / shard) for shard in sorted(shards)]
        else:
            files.append(name)
    return files


def weight_files(folder: Path) -> list[Path]:
    """Return the files that the model in this folder is loaded from. An interrupted download may lack some."""
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    return [folder / name for name in with_shards(folder, preferred(names))]


def weights_checksum(folder: Path) -> str:
    """Return a hash of a model's weight files, which is the same for every copy of them."""
    return digest([checksum(file) for file in weight_files(folder)])


def weight_bytes(folder: Path) -> int:
    """Return the size of the weight files, which a device downloads and stores whatever precision it then uses."""
    return sum(file.stat().st_size for file in weight_files(folder))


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
