"""Reddit comments: Pushshift's JSON Lines, LEAF's JSON or Parquet. A user is an author.

In the demo data each user has favourite phrases, so their own comments help to predict their next word.
"""

import html
from functools import partial
from pathlib import Path
from typing import Any

from leaf_data.datasets.sources import Source, phrases, pick
from leaf_data.downloads import WebFile
from leaf_data.readers import next_word
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats import tables
from leaf_data.readers.formats.columns import read_columns, text_of
from leaf_data.readers.formats.files import MIXED, Side, data_files
from leaf_data.readers.leaf import leaf_files, read_leaf
from silo_core.seeds import generator

_PARTS = [
    "I think|In my experience|To be fair|It seems to me that|As far as I can tell|I doubt that|Everyone knows that",
    "this article|the new version|your example|the second link|that old book|the whole thread|our local paper",
    "is far too long|misses the point|makes a lot of sense|was written in a hurry|needs more work|is worth a look",
    "but I could be wrong|and that is a shame|if you ask me|for what it is worth|at least for now|so read it twice",
]
_USERS = 150
_DELETED = {"", "[deleted]", "[removed]"}


def generate(writer: CorpusWriter) -> None:
    """Add a next-word example to the writer for each synthetic comment."""
    for number in range(_USERS):
        random = generator(0, "demo comments", number)
        options = [phrases(part) for part in _PARTS]
        favourites = [pick(random, choices) for choices in options]
        for _ in range(random.integers(6, 24)):
            pairs = zip(favourites, options, strict=True)
            parts = [favourite if random.random() < 0.35 else pick(random, choices) for favourite, choices in pairs]
            next_word.add_text(writer, f"demo{number:03}", f"{' '.join(parts[:3])}, {parts[3]}.")


def read(path: Path, writer: CorpusWriter) -> None:
    """Add one next-word example to the writer for each comment in `path`."""
    with data_files(path, MIXED) as files:
        if leaf := leaf_files(files):
            read_leaf(leaf, lambda user, x, y, side: _add(writer, side, user, next_word.from_leaf_windows(x, y)))
        else:
            recognised = [f for f in files if f.name.startswith("rc_") or f.suffix in tables.SUFFIXES - {".txt"}]
            read_columns(recognised or files, {"author": ["author"], "body": ["body"]}, partial(_add, writer))


def _add(writer: CorpusWriter, side: Side | None, author: Any, body: Any) -> None:
    if text_of(author) in _DELETED:
        writer.drop("by a deleted account")
    elif text_of(body) in _DELETED:
        writer.drop("deleted or empty")
    else:
        next_word.add_text(writer, text_of(author), html.unescape(text_of(body)), side=side)


# LEAF's subsample, which it publishes without a checksum.
_HOME = "https://drive.usercontent.google.com/download?id=1ISzp69JmaIJqBpQCX-JJ8-kVyUns8M7o&export=download&confirm=t"
SOURCE = Source("reddit", read, WebFile(_HOME, "reddit_subsampled.zip", None), generate)
