"""Download the files of a data set on the Hugging Face hub, given as `hf://datasets/OWNER/NAME`, into the cache.

The library datasets only says which files belong to which configuration and split. They are read like any user's files.
"""

import json
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from leaf_data import images
from leaf_data.readers.formats.arrow_tables import INFO, names_in_info
from leaf_data.readers.formats.files import side_in, side_in_path
from leaf_data.readers.own_data.in_memory import splits_to_read
from silo_core.errors import InputError, first_line, listed
from silo_core.options import is_on
from silo_core.runtime.environment import patched
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cache_folder, digest, scratch
from silo_core.storage.files import is_out_of_room, write_text

_ADDRESS = re.compile(
    r"hf://datasets/(?P<name>[\w.-]+/\w[\w.-]*)(?:@(?P<revision>refs/(?:convert|pr)/\w+|[\w.%-]+))?(?:/(?P<part>[^:]*))?"
)
_CONVERTED = "refs/convert/parquet"
"""The branch in which the hub keeps a Parquet copy of a data set, with a folder for each configuration."""
_LISTING = ".whole"
"""The file that lists a download. It is written once all files have arrived."""


def fetch(address: str, *, offline: bool) -> tuple[str, Path]:
    """Return the data set's name on the hub, and the folder in the cache that has its files.

    `@REVISION` may follow the name. After a further `/` comes a configuration's name, or the path of files in the
    repository, which has a dot or a star.
    """
    from filelock import FileLock

    found = _ADDRESS.fullmatch(address)
    if not found:
        raise InputError(f"{address} is not hf://datasets/OWNER/NAME, with @REVISION or /CONFIGURATION if needed.")
    name, revision, part = found["name"], unquote(found["revision"] or "main"), (found["part"] or "").strip("/")
    folder = cache_folder("downloads") / f"hub-{digest([name, revision, part])}" / name.partition("/")[2]
    if offline or is_on(os.environ.get("HF_HUB_OFFLINE")):
        if not (folder / _LISTING).is_file():
            raise InputError(
                f"{address} is not in Silobench's cache. Leave --offline out once, or download it with "
                f"`silobench data info {address}`."
            )
        return name, folder
    try:
        with FileLock(folder.parent.with_suffix(".lock")):
            _download(name, *_listing(name, revision, part), folder)
    except Exception as error:  # the libraries raise many types, for the network and for the files alike
        if isinstance(error, InputError) or is_out_of_room(error):
            raise
        reason = " ".join(str(error.__cause__ or error).split())[:400] or first_line(error)
        earlier = " --offline uses the earlier download." if (folder / _LISTING).is_file() else ""
        advice = f"Check the name and the connection. For a private data set, set HF_TOKEN.{earlier}"
        if "config" in reason.lower():
            advice = f"Name a configuration as in {address.rstrip('/')}/CONFIGURATION."
        raise InputError(f"Cannot load {address}: {reason.rstrip('.')}. {advice}") from error
    return name, folder


def _listing(name: str, revision: str, part: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Return each file's path in the cache and its `COMMIT/PATH` on the hub, and the description of the columns."""
    import datasets

    is_path = "*" in part or re.search(r"\.[a-z]\w*$", part)
    if revision == _CONVERTED and not is_path:
        part, is_path = f"{part or '*'}/**", True
    choice = {"data_files": part} if is_path else {"name": part or None}
    # The library would otherwise ask another server about the columns.
    with scratch() as unused, patched(datasets.config, "USE_PARQUET_EXPORT", False):
        builder = datasets.load_dataset_builder(
            f"hf://datasets/{name}", revision=revision, cache_dir=str(unused), **choice
        )
    splits, files = splits_to_read(list(map(str, builder.config.data_files))), {}
    has_sides = len(set(map(side_in, splits))) > 1
    for split in splits:
        for url in builder.config.data_files[split]:
            source = url.removeprefix(f"hf://datasets/{name}@")
            path = PurePosixPath(source.partition("/")[2])
            if has_sides and side_in_path(path.parts) != side_in(split) and path.suffix.lower() not in images.SUFFIXES:
                path = path.parent / split / path.name  # the readers take a file's side from its folder's name
            files[str(path)] = source
    if part == "*/**" and len(folders := sorted({path.partition("/")[0] for path in files})) > 1:
        raise ValueError(f"it has the configurations {listed(folders, 'and')}")
    return files, {"features": builder.info.features.to_dict() if builder.info.features else {}}


def _download(name: str, files: dict[str, str], info: dict[str, Any], folder: Path) -> None:
    """Fill the folder with these files, unless it has them already."""
    from huggingface_hub import hf_hub_download

    listing, complete = json.dumps(files), folder / _LISTING
    if complete.is_file() and complete.read_text(encoding="utf-8") == listing:
        return
    notice(f"Downloading {name}.")
    # The earlier copy stays until the new one is whole.
    draft = folder.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    for path, source in files.items():
        commit, _, own = source.partition("/")
        arrived = Path(str(hf_hub_download(name, own, repo_type="dataset", revision=commit, local_dir=draft)))
        (draft / path).parent.mkdir(exist_ok=True)
        arrived.replace(draft / path)
    if names_in_info(info):
        write_text(draft / INFO, json.dumps(info))
    write_text(draft / _LISTING, listing)
    shutil.rmtree(folder, ignore_errors=True)
    draft.replace(folder)
