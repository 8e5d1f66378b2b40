"""Download a data set's files into the cache, and check them."""

import errno
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from http import HTTPStatus
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from silo_core.errors import first_line
from silo_core.runtime.progress import progress
from silo_core.storage.cache import cache_folder, cache_root
from silo_core.storage.files import PARTIAL, checksum, is_out_of_room, write_text

if TYPE_CHECKING:
    from requests import Response

# Seconds to connect and to wait for bytes. They are short, so that a machine without internet soon gives up.
_TIMEOUTS = (4, 15)
_LISTING_SECONDS = 30
_RETRIES, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 3, 0.5, 20
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_MANIFEST = ".whole"
"""The file that lists a hub download's files and checksums. It is written once they have all arrived."""


class DownloadError(Exception):
    """A download failed. The message says why."""


@dataclass(frozen=True)
class WebFile:
    """A data set that is published as one file at a URL."""

    url: str
    filename: str
    sha256: str | None
    """None if the publisher gives no checksum. A zip's members are then checked as they are read."""
    must_contain: str = ""
    """For a text file without a checksum: a string that the file contains and an error page does not."""

    def by_hand(self) -> str:
        """Return the instruction for getting the file without Silobench."""
        return f"download {self.url} and give it to --data"

    def cached(self, source: str) -> Path | None:
        """Return an earlier download for the source of this name, or None if there is no intact one."""
        path = cache_root() / "downloads" / source / self.filename
        return path if self.is_at(path) else None

    def fetch(self, source: str) -> Path:
        """Download the file into the cache folder of the source of this name, and return its path."""
        mirror, path = _mirror(), cache_folder("downloads") / source / self.filename
        _download(replace(self, url=f"{mirror}/{self.filename}") if mirror else self, path, {})
        return path

    def is_at(self, path: Path) -> bool:
        """Return whether `path` is an intact copy of this file."""
        if not path.is_file():
            return False
        if self.sha256:
            return checksum(path) == self.sha256
        return self.must_contain.encode() in path.read_bytes() if self.must_contain else zipfile.is_zipfile(path)


@dataclass(frozen=True)
class HubFiles:
    """A data set on the Hugging Face hub. Each file is checked against the SHA-256 that the hub lists."""

    repository: str
    patterns: tuple[str, ...] = ("*.parquet",)

    def by_hand(self) -> str:
        """Return the instruction for getting the files without Silobench."""
        files = "the Parquet files" if self.patterns[0].endswith(".parquet") else self.patterns[0]
        return f"download {files} of the Hugging Face data set {self.repository} and give them to --data"

    def cached(self, source: str) -> Path | None:
        """Return the folder of an earlier download for the source of this name, or None if it is not intact."""
        folder = cache_root() / "downloads" / source
        try:
            listed = json.loads((folder / _MANIFEST).read_bytes())
            return folder if all(checksum(folder / name) == sha256 for name, sha256 in listed.items()) else None
        except (OSError, ValueError, AttributeError):
            return None

    def fetch(self, source: str) -> Path:
        """Download the files into the cache folder of the source of this name, and return that folder."""
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers

        folder, hub = cache_folder("downloads") / source, _mirror() or constants.ENDPOINT
        # The user's token is sent to the hub, and never to a mirror.
        headers = {} if _mirror() else build_hf_headers()
        manifest = {}
        for name, sha256 in self._checksums(hub).items():
            path = folder / name.replace("\\", "_").replace("/", "_").lstrip(".")
            url = f"{hub}/datasets/{self.repository}/resolve/main/{quote(name)}"
            _download(WebFile(url, path.name, sha256), path, headers)
            manifest[path.name] = sha256
        write_text(folder / _MANIFEST, json.dumps(manifest))
        return folder

    def _checksums(self, hub: str) -> dict[str, str]:
        """Return the SHA-256 of each file in the repository that matches a pattern."""
        from huggingface_hub import HfApi

        # The hub's client would retry an unreachable server for 23 seconds, so find that out first.
        with _get(hub, {}):
            api = HfApi(endpoint=hub, token=False if _mirror() else None)
        tree = api.list_repo_tree(self.repository, repo_type="dataset", recursive=True)
        try:
            # `list_repo_tree` takes no timeout and overrides the HTTP client's, so a thread does the waiting.
            with ThreadPool(1) as pool:
                entries: list[Any] = pool.apply_async(list, [tree]).get(_LISTING_SECONDS)
            wanted = [file for file in entries if any(fnmatch(file.path, pattern) for pattern in self.patterns)]
            found = {file.path: file.lfs.sha256 for file in wanted}
        except Exception as error:  # the client passes on whatever HTTP, JSON or a missing field raises
            reason = first_line(error)
            raise DownloadError(f"{hub} gave no list of {self.repository}'s files and checksums ({reason})") from error
        if not found:
            raise DownloadError(f"{self.repository} has no file that matches {self.patterns[0]}")
        return found


def _mirror() -> str:
    return os.environ.get("SILOBENCH_MIRROR", "").rstrip("/")


def _download(file: WebFile, path: Path, headers: dict[str, str]) -> None:
    """Download the file to `path` and check it.

    Only a file with a checksum is resumed, since nothing else can show that its parts belong together.
    """
    from filelock import FileLock

    part = path.with_name(f".{path.name}{PARTIAL}")
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if file.is_at(path):  # another run has just fetched it
            return
        # If the part that an earlier run left leads to a wrong checksum, start again from the first byte.
        resume_at = part.stat().st_size if file.sha256 and part.exists() else 0
        for start in [resume_at, 0] if resume_at else [0]:
            _receive(file, part, start, headers)
            if file.is_at(part):
                part.replace(path)
                return
        part.unlink()
    raise DownloadError(f"the file from {file.url} does not have the expected checksum")


def _receive(file: WebFile, part: Path, start: int, headers: dict[str, str]) -> None:
    """Write the file to `part` from byte `start` on, and ask again after each interruption.

    Only an attempt that gets no further than an earlier one counts as a failure.
    """
    import requests

    furthest, failures, name = start, 0, part.name[1:].removesuffix(PARTIAL)
    while True:
        wanted = headers | ({"Range": f"bytes={start}-", "Accept-Encoding": "identity"} if start else {})
        with _get(file.url, wanted) as response:
            if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return
            if not response.ok:
                raise DownloadError(f"{file.url} answered {response.status_code}")
            length = response.headers.get("Content-Length", "")
            mode = "ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
            with part.open(mode) as sink, progress(name, int(length) if length.isdigit() else None, "B") as advance:
                try:
                    for block in response.iter_content(2**16):
                        advance(sink.write(block))
                    sink.flush()
                    return os.fsync(sink.fileno())
                except requests.RequestException as error:
                    failures += sink.tell() <= furthest
                    if failures > _RETRIES:
                        raise DownloadError(f"the download of {file.url} broke off: {first_line(error)}") from error
                    furthest, start = max(sink.tell(), furthest), sink.tell() if file.sha256 else 0


@contextmanager
def _get(url: str, headers: dict[str, str]) -> Iterator["Response"]:
    """Yield the response to a GET request, turning network errors into `DownloadError`.

    A busy server is asked again. An unreachable one is not, so that a machine without internet fails quickly.
    """
    import requests
    from requests.adapters import HTTPAdapter, Retry

    retry = Retry(
        status=_RETRIES,
        connect=0,
        read=1,
        other=0,
        status_forcelist=_TEMPORARY_STATUSES,
        backoff_factor=_FIRST_PAUSE_SECONDS,
        retry_after_max=_LONGEST_PAUSE_SECONDS,
        raise_on_status=False,
    )
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            with session.get(url, stream=True, headers=headers, timeout=_TIMEOUTS) as response:
                yield response
    except (requests.ConnectionError, requests.Timeout) as error:
        raise DownloadError(f"{url} cannot be reached") from error
    except OSError as error:
        if is_out_of_room(error) or error.errno == errno.EIO:  # a disk problem must not lead to the demo data
            raise
        raise DownloadError(f"the download of {url} broke off: {first_line(error)}") from error
