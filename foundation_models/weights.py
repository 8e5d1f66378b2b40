"""Find the files that hold a model's weights.

A repository often has the same weights in several formats. Only one format is downloaded, checked and counted in costs.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from silo_core.storage.cache import digest
from silo_core.storage.files import checksum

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
