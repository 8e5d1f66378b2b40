"""From files to a federation, through the cache: parsed once, and split once for each set of options."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from leaf_data.corpus import Corpus, CorpusWriter
from leaf_data.federation import Federation, write_federation
from leaf_data.kinds import Kind
from leaf_data.options import DataOptions
from leaf_data.readers.files import visible_files
from leaf_data.sources import Source
from silo_core.cache import cached_folder

_SCORING_OPTIONS = {"data", "users", "min_test_examples"}


def load_corpus(source: Source, path: Path | None) -> Corpus:
    """Read the files at `path`, or with None generate the demo."""

    def build(folder: Path) -> None:
        writer = CorpusWriter(folder)
        if path is None:
            source.demo(writer)
        else:
            source.read(path, writer)
        writer.finish(str(path))

    key = [_code_version(), source.name, path and _signature(path)]
    return Corpus.open(cached_folder("corpora", key, build))


def load_federation(corpus: Corpus, kind: Kind, classes: Sequence[str], options: DataOptions) -> Federation:
    key = [corpus.folder.name, kind, list(classes), options.model_dump(exclude=_SCORING_OPTIONS)]
    return Federation(
        cached_folder("federations", key, lambda folder: write_federation(corpus, kind, classes, options, folder))
    )


def _signature(path: Path) -> list[tuple[str, int, int, int]]:
    """Changes with every write to a file, even one that restores its size and date."""
    stats = ((file, file.stat()) for file in visible_files(path))
    return [(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]


@cache
def _code_version() -> str:
    """A corrected reader must not be served what the faulty one stored."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()
