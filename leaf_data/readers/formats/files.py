"""List and open the data files at a path, which may be a file, a folder or an archive, compressed or not.

Archives are read in place. Nothing is extracted, so a member's name can never cause a write outside the archive.

A file's name or folder may state its side of a split: train, validation or test.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from leaf_data import limits
from silo_core.errors import InputError, first_line
from silo_core.storage.files import encoding_of

Opener = Callable[[], AbstractContextManager[Any]]

EXPORT_FACTS = "silobench.json"
MIXED = "UTF-8 with some lines in Windows-1252"
"""The encoding of files that were assembled from the web, such as Sentiment140."""
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
}
_COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz"}
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_SYSTEM_FILE = re.compile(
    r"(?i:__macosx|thumbs\.db|desktop\.ini)|_SUCCESS|_temporary|_(common_)?metadata|_(started|committed)_\d+"
)
_BLOCK_BYTES, _CACHED_BYTES, _SAMPLE_LINES = 2**20, 2**26, 1000
_IO_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)


class Side(IntEnum):
    """The part of a split that the data's own files assign an example to."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SIDES = {
    **dict.fromkeys(["train", "training"], Side.TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], Side.VALIDATION),
    **dict.fromkeys(["test", "testing"], Side.TEST),
}


def side_in(name: str) -> Side | None:
    """Return the side that a name such as `train_01.csv` mentions, or None if it mentions none or several."""
    sides = {SIDES[word] for word in re.split("[^a-z]+", name.lower()) if word in SIDES}
    return sides.pop() if len(sides) == 1 else None


@dataclass(frozen=True)
class DataFile:
    """A file of data, on disk or inside an archive, that is decompressed as it is read."""

    shown: str
    """The file's name in messages."""
    parts: tuple[str, ...]
    """The parts of its path below the path that the user named, ending with its name."""
    _opener: Opener
    most_bytes: int
    """The largest size that it may have once decompressed."""
    path: Path | None = None
    """Its path on disk, or None inside an archive."""
    encoding: str | None = None
    """The encoding of its text, if the user or the reader named one."""

    @property
    def name(self) -> str:
        """The file's name in lower case, without a compression suffix such as .gz."""
        name = PurePosixPath(self.parts[-1].lower())
        return name.stem if name.suffix in _COMPRESSED_SUFFIXES else name.name

    @property
    def suffix(self) -> str:
        """The suffix of `name`, such as .csv."""
        return PurePosixPath(self.name).suffix

    @property
    def folder_cells(self) -> dict[str, str | None]:
        """The columns that are in the names of its folders, as in `user=ann/`, where pandas and Spark put them."""
        pairs = (map(unquote, part.split("=", 1)) for part in self.parts[:-1] if "=" in part[1:])
        return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Yield a binary stream of the decompressed content."""
        with _explain_read_errors(self.shown), ExitStack() as stack:
            stream = stack.enter_context(self._opener())
            head = stream.peek(10)
            if head.startswith(b"\x28\xb5\x2f\xfd"):
                raise InputError(f"{self.shown} is compressed with Zstandard. Unpack it: zstd -d --long=31 FILE")
            for magic, decompress in _DECOMPRESSORS.items():
                if head.startswith(magic):
                    stream = stack.enter_context(decompress(stream))
            yield io.BufferedReader(_LimitedStream(stream, self.most_bytes, self.shown), 2**16)

    def read(self, most: int = -1) -> bytes:
        """Return the content. With `most`, stop one byte past that size, so that the caller can detect an excess."""
        with self.open() as stream:
            return stream.read(most + 1 if most >= 0 else -1)

    @cached_property
    def likely_encoding(self) -> str | None:
        """The encoding that the file's bytes suggest, judged by the lines that are not UTF-8; None if none fits.

        This reads the whole file, so a file that expands too far is refused before any of it is parsed.
        """
        utf8_lines, other_lines = 0, list[bytes]()
        with self.open() as stream:
            if b"\0" in stream.peek():  # UTF-16 and UTF-32 cannot be cut into lines as bytes
                return encoding_of(stream.read())
            while block := stream.read(_BLOCK_BYTES) + stream.readline():
                if len(other_lines) < _SAMPLE_LINES and not block.isascii():
                    for line in (line for line in block.splitlines(keepends=True) if not line.isascii()):
                        if line.decode(errors="replace").encode() == line:
                            utf8_lines += 1
                        else:
                            other_lines.append(line)
        if not other_lines:
            return "utf_8"
        # Text in another encoding is rarely valid UTF-8, so this is a UTF-8 file with some lines cut or pasted in.
        return MIXED if 3 * utf8_lines >= len(other_lines) else encoding_of(b"".join(other_lines))

    def seekable(self) -> Path | io.BytesIO:
        """Return a path or a buffer that allows random access, as Parquet needs."""
        if self.path and self.path.suffix.lower() not in _COMPRESSED_SUFFIXES:
            return self.path
        return io.BytesIO(self.read())


def side_of(file: DataFile) -> Side | None:
    """Return the side of the split that the file's folder names, or else the one that its own name does."""
    return side_in_path(file.parts)


def side_in_path(parts: Sequence[str]) -> Side | None:
    """Return `side_of` for a file with these parts in its path."""
    return next((side for part in parts[-2:] if (side := side_in(part)) is not None), None)


@contextmanager
def data_files(path: Path, encoding: str | None = None) -> Iterator[list[DataFile]]:
    """Yield the list of all files in `path`, with archives replaced by their members.

    A compressed tar is fast to read only in the order of that list.
    """
    with ExitStack() as archives:
        found: list[DataFile] = []
        for file in visible_files(path):
            parts = file.relative_to(path).parts or (file.name,)
            with _explain_read_errors(str(file)):
                found += _expand(file, parts, archives)
        yield [replace(file, encoding=encoding) for file in found]


def visible_files(path: Path) -> list[Path]:
    """Return the files on disk at or below `path`, without hidden files, system files and Silobench's own output."""
    if not path.is_dir():
        return [path]

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    found: list[Path] = []
    seen: set[str] = set()
    for folder, folders, files in os.walk(path, onerror=refuse, followlinks=True):
        # Skip a run folder or an export that was written inside the data's folder.
        is_output = {"results.json", "run.toml"} <= set(files) or (bool(seen) and EXPORT_FACTS in files)
        if (real := os.path.realpath(folder)) in seen or is_output:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_system_file(name))
        found += [Path(folder, name) for name in sorted(files) if not _is_system_file(name)]
    if broken := [file for file in found if not file.exists()]:
        raise InputError(f"{broken[0]} is a link to nothing. Repair or remove it.")
    return found


def signature(files: Iterable[Path]) -> dict[str, list[int]]:
    """Return each existing file's size and times. They change with every write, even one that restores the date."""
    stats = ((file, file.stat()) for file in files if file.exists())
    return {str(file): [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for file, stat in stats}


def plain_file(path: Path) -> DataFile:
    """Return the `DataFile` for a file on disk."""
    most = max(limits.EXPANSION_FLOOR_BYTES, limits.EXPANSION_RATIO * path.stat().st_size)
    return DataFile(str(path), (path.name,), partial(path.open, "rb"), most, path)


def _is_system_file(name: str) -> bool:
    """Return whether the name is hidden, or is one that desktops, office programs and Spark leave beside data."""
    return name.startswith((".", "~$")) or _SYSTEM_FILE.fullmatch(name) is not None


def _expand(file: Path, parts: tuple[str, ...], archives: ExitStack) -> Iterator[DataFile]:
    """Yield the members of an archive, or the file itself if it is no archive."""
    most = plain_file(file).most_bytes
    members: Iterator[tuple[str, int, Opener]]
    if file.name.lower().endswith(".zip"):
        members = _zip_members(archives.enter_context(zipfile.ZipFile(file)), file)
    elif file.name.lower().endswith(_TAR_SUFFIXES):
        members = _tar_members(archives.enter_context(tarfile.open(file)))  # noqa: SIM115
    else:
        yield replace(plain_file(file), parts=parts)
        return
    total, checked = 0, []
    for member in members:
        total += member[1]
        if total > most:
            raise too_large(str(file), most)
        checked.append(member)
    for name, size, opener in checked:
        inside = tuple(part for part in name.replace("\\", "/").split("/") if part not in {"", ".", ".."})
        if inside and not any(map(_is_system_file, inside)):
            # Members that are compressed themselves share the archive's limit.
            yield DataFile(f"{file}:{name}", parts[:-1] + inside, opener, most * size // max(1, total))


def _tar_members(archive: tarfile.TarFile) -> Iterator[tuple[str, int, Opener]]:
    """Yield the name, size and opener of each file in the archive.

    The last file read is cached. Files are read more than once, and seeking back in a compressed tar unpacks it again
    from its start.
    """
    extract: Callable[[tarfile.TarInfo], Any] = archive.extractfile
    cached_content = lru_cache(maxsize=1)(lambda member: extract(member).read())

    def from_cache(member: tarfile.TarInfo) -> Any:
        return io.BufferedReader(io.BytesIO(cached_content(member)))

    for member in archive:
        if member.isfile():
            yield member.name, member.size, partial(from_cache if member.size < _CACHED_BYTES else extract, member)


def _zip_members(archive: zipfile.ZipFile, file: Path) -> Iterator[tuple[str, int, Opener]]:
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise InputError(f"{file} is protected by a password. Unpack it, and name the result.")
        if not member.is_dir():
            yield member.filename, member.file_size, partial(archive.open, member)


@contextmanager
def _explain_read_errors(shown: str) -> Iterator[None]:
    try:
        yield
    except _IO_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut off ({first_line(error)})"
        raise InputError(f"Cannot read {shown}: {reason}.") from error


def too_large(shown: str, most: int) -> InputError:
    """Return the error for a file that expands to more than `most` bytes."""
    return InputError(
        f"{shown} expands to more than {most:,} bytes, the limit for a file of its size. "
        "If it is real data, unpack it and name the result."
    )


class _LimitedStream(io.RawIOBase):
    """A stream that raises `InputError` once more than `most` bytes have been read."""

    def __init__(self, stream: IO[bytes], most: int, shown: str) -> None:
        self._stream, self._most, self._shown, self._bytes_read = stream, most, shown, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(len(buffer))
        self._bytes_read += len(block)
        if self._bytes_read > self._most:
            raise too_large(self._shown, self._most)
        buffer[: len(block)] = block
        return len(block)


_UNDECODED = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {code: bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(0x80, 0xA0)}
_REMEDY = "Save it as UTF-8; for a table of your own, --encoding can name another encoding."


def lines(file: DataFile, longest: int = limits.LINE_CHARACTERS) -> Iterator[str]:
    """Yield the file's lines with their line endings. A line of more than `longest` characters is an error."""
    encoding = encoding_used(file)
    with file.open() as stream:
        text = io.TextIOWrapper(stream, "utf_8" if encoding == MIXED else encoding, "surrogateescape", "")
        number = 0
        try:
            while line := text.readline(longest + 1):
                number += 1
                if len(line) > longest:
                    raise at(file, number, f"the line is above the limit of {longest:,} characters")
                if not line.isascii() and _UNDECODED.search(line):
                    if encoding != MIXED:
                        raise at(file, number, f"this is not {encoding} text. {_REMEDY}")
                    line = line.encode("utf-8", "surrogateescape").decode("latin-1").translate(_WINDOWS_1252)
                # Concatenated files can have a byte order mark at the start of any line.
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{file.shown} is not {encoding} text. {_REMEDY}") from error


def encoding_used(file: DataFile) -> str:
    """Return the encoding that was named for the file, or else the one detected from its bytes."""
    detected = file.likely_encoding
    # A public data set that was saved again as UTF-16 is no longer mixed.
    if file.encoding == MIXED and detected and detected.startswith(("utf_16", "utf_32")):
        return detected
    if encoding := file.encoding or detected:
        return encoding
    raise InputError(f"{file.shown} is not text in any usual encoding. {_REMEDY}")


def at(file: DataFile, line: int, fault: object) -> InputError:
    """Return an error that names the file, the line, and what is wrong there."""
    return InputError(f"{file.shown}, line {line}: {str(fault).rstrip('.')}.")
