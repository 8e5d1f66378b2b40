"""Fetch a data set's file from its public home into the cache, checked."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from silo_core.cache import cache_folder, cache_root
from silo_core.errors import first_line
from silo_core.files import atomic
from silo_core.progress import progress

# Seconds to wait for the server, short so that a machine without internet soon goes on.
_CONNECT_SECONDS, _READ_SECONDS = 4, 15


class DownloadError(Exception):
    """The data could not be had. The message says why."""


@dataclass(frozen=True)
class WebFile:
    url: str
    filename: str
    sha256: str

    def by_hand(self) -> str:
        return f"download {self.url} and give it to --data"

    def cached(self, source: str) -> Path | None:
        path = cache_root() / "downloads" / source / self.filename
        return path if path.is_file() and self._matches(path) else None

    def fetch(self, source: str) -> Path:
        import requests

        mirror = os.environ.get("SILOBENCH_MIRROR")
        url = f"{mirror.rstrip('/')}/{self.filename}" if mirror else self.url
        path = cache_folder("downloads") / source / self.filename
        try:
            with (
                requests.get(url, stream=True, timeout=(_CONNECT_SECONDS, _READ_SECONDS)) as response,
                atomic(path) as temporary,
            ):
                if not response.ok:
                    raise DownloadError(f"{url} answered {response.status_code} {response.reason}")
                length = response.headers.get("Content-Length", "")
                with (
                    temporary.open("wb") as file,
                    progress(self.filename, int(length) if length.isdigit() else None, "B") as advance,
                ):
                    for block in response.iter_content(2**18):
                        advance(file.write(block))
                if not self._matches(temporary):
                    raise DownloadError(f"what {url} sent does not have the expected SHA-256 checksum")
        except (requests.ConnectionError, requests.Timeout) as error:
            raise DownloadError(f"{url} cannot be reached") from error
        except (requests.RequestException, OSError) as error:
            raise DownloadError(f"the download of {url} broke off: {first_line(error)}") from error
        return path

    def _matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
