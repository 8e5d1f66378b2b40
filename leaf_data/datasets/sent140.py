"""Sentiment140 (Go, Bhayani and Huang 2009): the original CSV, LEAF's JSON or the hub's Parquet.

Only the tweet is kept as input, since its date and id predict the label.

In the demo data each user has a mood, favourite subjects and habits of writing. Some tweets are neutral, mixed or
sarcastic, so that no method can get them all right.
"""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from leaf_data.datasets.sources import Source, phrases, pick
from leaf_data.downloads import WebFile
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats.columns import read_columns, text_of
from leaf_data.readers.formats.files import MIXED, DataFile, Side, at, data_files, side_of
from leaf_data.readers.formats.tables import BAD_QUOTES, BadlyQuoted, delimited_rows
from leaf_data.readers.leaf import leaf_files, read_leaf
from silo_core.errors import InputError, quoted
from silo_core.seeds import generator

USERS = 600

_SUBJECTS = """the bus|my bike|this weather|the new album|lunch|my exam|the match|our garden|my phone|the film|
the night shift|band practice|my haircut|the road trip|this coffee|my run|the meeting|our flat|the concert|
my laptop|the queue|dinner|the beach|my essay|the gym|this book|the train|my knitting|the party|our picnic"""
_FEELINGS = {
    "positive": """{} was wonderful|loving {}|so happy with {}|{} made my day|{} went really well|
        can't stop smiling about {}|thankful for {}|{} is the best|{} turned out great|proud of {}|
        excited for {}|{} was not bad at all|no complaints about {}|{} beat my hopes|three cheers for {}""",
    "negative": """{} was awful|fed up with {}|so sad about {}|{} ruined my day|{} went badly wrong|
        could cry about {}|dreading {}|{} is the worst|{} let me down|sick of {}|
        worried about {}|{} was not great|never again with {}|gave up on {}|so much for {}""",
}
_NEUTRAL = "thinking about {}|well, {} happened|{} again|more on {} later|that was {}|time for {}"
_OPENERS = "ok|honestly|wow|update:|hmm|oh|right,|so"
_CLOSERS = "lol|tbh|...|!!|haha|for real"
_TIMES = """today|this week|tonight|this morning|lately|on monday|on friday|at the weekend|after work|in town|
    at home|this year|this time|since noon|up north|over here"""
_POLARITIES = {"0": "negative", "2": None, "4": "positive"}
_LEAF_LABELS = {**_POLARITIES, "1": "positive"}
_HUB_COLUMNS = {"user": ["user"], "text": ["text"], "label": ["sentiment", "polarity"]}
_COLUMNS = "polarity, id, date, query, user, text"
# Twitter escaped just these four, and the data set left them in.
_ENTITIES = {"&quot;": '"', "&lt;": "<", "&gt;": ">", "&amp;": "&"}
_ENTITY = re.compile("|".join(_ENTITIES))


def generate(writer: CorpusWriter) -> None:
    """Add the tweets to the writer, labelled positive or negative."""
    for number in range(USERS):
        random = generator(0, "demo tweets", number)
        positive_rate = random.beta(1.3, 1.3)
        sarcasm = random.choice([0.03, 0.08, 0.3], p=[0.5, 0.35, 0.15])
        subjects = list(random.choice(phrases(_SUBJECTS), 8, replace=False))
        opener, closer = pick(random, phrases(_OPENERS)), pick(random, phrases(_CLOSERS))
        style = str.capitalize if random.integers(3) == 2 else str.strip
        # As on Twitter, most people write little.
        for _ in range(random.integers(9, 11) if number % 10 < 3 else random.integers(1, 4)):
            label = "positive" if random.random() < positive_rate else "negative"
            opposite = "negative" if label == "positive" else "positive"
            sentences = _FEELINGS[opposite if random.random() < sarcasm else label]
            text = pick(random, phrases(_NEUTRAL if random.random() < 0.15 else sentences))
            words = [opener] if random.random() < 0.4 else []
            words += [text.format(pick(random, subjects)), pick(random, phrases(_TIMES))]
            if random.random() < 0.4:
                words.append(closer)
            writer.add(f"demo{number:03}", style(" ".join(words)), label)


def read(path: Path, writer: CorpusWriter) -> None:
    """Add the positive and negative tweets in `path` to the writer. Neutral ones are dropped.

    The 498 test tweets of the official archive and of the hub are labelled differently, and are left out.
    """

    def add_hub(side: Side | None, user: Any, text: Any, label: Any) -> None:
        _add(writer, _POLARITIES, text_of(label), text_of(user), text_of(text))

    with data_files(path, MIXED) as files:
        tables = [file for file in files if file.suffix in {".csv", ".tsv"}]
        if leaf := leaf_files(files):
            read_leaf(leaf, partial(_add_leaf, writer))
        elif not tables and (parquet := [file for file in files if file.suffix == ".parquet"]):
            training = [file for file in parquet if side_of(file) != Side.TEST] or parquet
            read_columns(training, _HUB_COLUMNS, add_hub)
        else:
            chosen = [file for file in tables or files if file.name.startswith("training")] or tables or files
            if len(chosen) != 1:
                names = ", ".join(file.parts[-1] for file in chosen[:5]) or "no file"
                raise InputError(f"{path} holds {names}. Name one Sentiment140 CSV file or a LEAF folder with --data.")
            _read_csv(chosen[0], writer)


def _read_csv(file: DataFile, writer: CorpusWriter) -> None:
    started = False
    for line, cells in delimited_rows(file):
        while len(cells) > 6 and not cells[-1].strip():
            cells.pop()
        # A title and a header may come before the data. Neither starts with a number or holds an id.
        may_be_header = not started and not any(cell.strip().isdigit() for cell in cells[:2])
        if may_be_header and (len(cells) == 6 or not "".join(cells[1:]).strip()):
            writer.drop("title or header")
            continue
        started = True
        try:
            if isinstance(cells, BadlyQuoted):
                raise InputError(BAD_QUOTES)
            if len(cells) != 6:
                raise InputError(f"the row has {len(cells)} fields, not Sentiment140's 6 ({_COLUMNS})")
            _add(writer, _POLARITIES, cells[0], cells[4], cells[5])
        except InputError as error:
            raise at(file, line, error) from error


def _add_leaf(writer: CorpusWriter, user: str, x: Any, y: Any, **side: Any) -> None:
    if not isinstance(x, list) or len(x) < 5 or not isinstance(x[4], str):
        raise InputError(f"x is {quoted(x)}, not [id, date, query, user, text]")
    _add(writer, _LEAF_LABELS, str(y), user, x[4], **side)


def _add(writer: CorpusWriter, labels: dict[str, str | None], polarity: str, user: str, text: str, **side: Any) -> None:
    code = polarity
    if code not in labels:
        with suppress(ValueError):  # a spreadsheet may have written 4.00
            code = f"{float(polarity.replace(',', '.')):g}"
    if code not in labels:
        raise InputError(f"the polarity is {quoted(polarity)}, not one of {', '.join(sorted(labels))}")
    label, user, text = labels[code], user.strip(), text.strip()
    if label is None:
        writer.drop("neutral")
    elif not (user and text):
        writer.drop("without a text" if user else "without a user")
    else:
        writer.add(user, _ENTITY.sub(lambda match: _ENTITIES[match[0]], text), label, **side)


_HOME = WebFile(
    "https://cs.stanford.edu/people/alecmgo/trainingandtestdata.zip",
    "trainingandtestdata.zip",
    "004a3772c8a7ff9bbfeb875880f47f0679d93fc63e5cf9cff72d54a8a6162e57",
)
SOURCE = Source("sent140", read, _HOME, generate)
