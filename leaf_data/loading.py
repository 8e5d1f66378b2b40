"""Load data in two cached steps: files are parsed into a corpus, and a corpus is split into a federation."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from leaf_data import export
from leaf_data.datasets.sources import Source
from leaf_data.federation.building import HELD_OUT, cached_federation, validation_of, write_federation
from leaf_data.federation.federation import Federation
from leaf_data.kinds import Kind
from leaf_data.options import READING, SCORING, DataOptions
from leaf_data.readers.corpus import Corpus, CorpusWriter
from leaf_data.readers.formats.files import signature, visible_files
from leaf_data.readers.own_data import path_reader
from silo_core.errors import InputError
from silo_core.runtime.progress import notice
from silo_core.storage.cache import cached_folder, code_version


def load_corpus(source: Source, kind: Kind, path: Path | None, options: DataOptions) -> Corpus:
    """Return the corpus of a source's files at `path`, or of its generated demo data if `path` is None."""
    if path is None:
        return _load([source.name, source.variant], None, kind, source.demo or (lambda writer: None))
    if source.read is None:
        return load_own_corpus(path, options.model_copy(update={"kind": "answer"}))
    return _load([source.name, source.variant], path, kind, partial(source.read, path))


def load_own_corpus(path: Path, options: DataOptions) -> Corpus:
    """Return the corpus of a user's own files. The kind of task is detected while reading."""
    if (options.group_column or options.id_column) and export.is_export(path):
        notice(f"{path} is an export, which keeps its split and ids. --group-column and --id-column do nothing.")
    return _load(options.model_dump(include=READING), path, Kind.TEXT_CLASS, partial(path_reader.read, path, options))


def load_federation(
    corpus: Corpus, classes: Sequence[str], options: DataOptions, fold: int = 0, site: str | None = None
) -> Federation:
    """Return the corpus split into users with training and test examples, as the options ask."""
    if options.validation_fraction and not options.validation:
        raise InputError("--validation-fraction needs --validation.")
    not_in_key = {"data", "classes", "validation", "validation_fraction"} | SCORING
    key = [corpus.folder.name, list(classes), options.model_dump(exclude=not_in_key), fold, site]
    federation = cached_federation(key, partial(write_federation, corpus, classes, options, fold, site))
    return validation_of(federation, options.validation_fraction or HELD_OUT) if options.validation else federation


def _load(settings: object, path: Path | None, kind: Kind, read: Callable[[CorpusWriter], None]) -> Corpus:
    """Return the cached corpus, calling `read` if the files, the `settings` or this code have changed."""

    def build(folder: Path) -> None:
        with CorpusWriter(folder, kind) as writer:
            writer.facts["synthetic"] = path is None
            if path and export.is_export(path):
                export.read(path, writer)
            else:
                read(writer)
            writer.finish(str(path))

    key = [code_version("leaf_data", "silo_core"), settings, path and signature(visible_files(path))]
    corpus = Corpus.open(cached_folder("corpora", key, build))
    # A table may name image files, and a change to those must invalidate the cache too.
    if (linked := signature(map(Path, corpus.linked_files))) != corpus.linked_files:
        corpus = Corpus.open(cached_folder("corpora", [key, linked], build))
    return corpus
