"""20 Newsgroups (Lang 1995), split by date: the original archive, LEAF's JSON or Parquet.

The input is the subject and the body. The other headers are left out, since they can name the group.

The demo data is synthetic posts, which mix their group's words with another's.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from leaf_data.datasets.sources import Source, phrases, pick
from leaf_data.downloads import WebFile
from leaf_data.readers.corpus import NOBODY, CorpusWriter
from leaf_data.readers.formats.columns import class_of, text_of
from leaf_data.readers.formats.files import MIXED, Side, data_files, lines, side_in
from leaf_data.readers.leaf import read_leaf_or_parquet
from silo_core.errors import InputError
from silo_core.seeds import generator, shuffled_order

TOPICS = {
    "alt.atheism": "disbelief|the burden of proof|secular ethics|agnostics|living without gods|sceptics",
    "comp.graphics": "ray tracing|polygon shading|image formats|texture maps|3D rendering|colour palettes",
    "comp.os.ms-windows.misc": "Windows 3.1|printer drivers|the program manager|swap files|DOS boxes|INI files",
    "comp.sys.ibm.pc.hardware": "the 486 board|IDE drives|BIOS settings|ISA cards|IRQ conflicts|SCSI controllers",
    "comp.sys.mac.hardware": "the Quadra|PowerBook batteries|Apple monitors|NuBus cards|the Centris|Mac memory",
    "comp.windows.x": "the X server|Motif widgets|xterm fonts|window managers|Xlib calls|the display variable",
    "misc.forsale": "the asking price|shipping costs|a used stereo|the best offer|a moving sale|boxed books",
    "rec.autos": "the gearbox|a family saloon|oil changes|car dealers|anti-lock brakes|fuel economy",
    "rec.motorcycles": "helmets|countersteering|a touring bike|chain lube|riding in rain|leathers",
    "rec.sport.baseball": "the pitcher|batting averages|home runs|the bullpen|the ninth inning|shortstops",
    "rec.sport.hockey": "the goalie|power plays|the playoffs|slap shots|the penalty box|the rink",
    "sci.crypt": "public keys|block ciphers|key escrow|digital signatures|wiretaps|one-time pads",
    "sci.electronics": "op-amps|soldering|voltage regulators|capacitors|circuit boards|oscilloscopes",
    "sci.med": "migraines|antibiotics|clinical trials|blood pressure|allergies|side effects",
    "sci.space": "the shuttle|lunar orbit|rocket engines|Mars probes|launch windows|the space station",
    "soc.religion.christian": "the gospels|baptism|Sunday worship|grace|the resurrection|our parish",
    "talk.politics.guns": "handgun laws|rifle permits|self-defence|waiting periods|firearm owners|ammunition",
    "talk.politics.mideast": "the peace talks|the West Bank|Lebanon|the ceasefire|Jerusalem|border disputes",
    "talk.politics.misc": "the budget|income tax|the senate|election promises|welfare reform|the president",
    "talk.religion.misc": "sects|ancient myths|rival faiths|prophets|sacred texts|morality",
}
_SENTENCES = """Does anyone know about {}?|I have been reading about {}.|You are wrong about {}.|
Thanks for the tip on {}.|A friend asked me about {}.|We keep coming back to {}.|My last post was on {}.|
Let us leave {} aside."""
_TRAIN, _TEST = 1200, 500


def generate(groups: Sequence[str], writer: CorpusWriter) -> None:
    """Add training and test posts of these newsgroups to the writer. They have no users."""
    for number in range(_TRAIN + _TEST):
        random, group = generator(0, "demo posts", number), groups[number % len(groups)]
        about = [group if random.random() < 0.7 else pick(random, groups) for _ in range(3)]
        sentences = [pick(random, phrases(_SENTENCES)).format(pick(random, phrases(TOPICS[topic]))) for topic in about]
        writer.add(NOBODY, " ".join(sentences), group, side=Side.TRAIN if number < _TRAIN else Side.TEST)


GROUPS = sorted(TOPICS)
SUBSET_TEST_POSTS = 1000
_HEADERS = re.compile(r"\A(?:[\w-]+:.*\n(?:[ \t].*\n)*){2,}")
_SUBJECT = re.compile(r"^Subject:(.*)", re.MULTILINE)
_HOME = WebFile(
    "https://ndownloader.figshare.com/files/5975967",
    "20news-bydate.tar.gz",
    "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
)


def subject_and_body(post: str) -> str:
    """Return a post's subject and body. A text without headers is returned whole."""
    post = post.replace("\r\n", "\n")
    headers = _HEADERS.match(post)
    if not headers or not (subject := _SUBJECT.search(headers[0])):
        return post.strip()
    body = post.partition("\n\n")[2] if "\n\n" in post else post[headers.end() :]
    return f"{subject[1].strip()}\n{body.strip()}".strip()


def _read(groups: Sequence[str], path: Path, writer: CorpusWriter) -> None:
    """Add the posts of these groups to the writer."""
    found: list[tuple[str, str, str, Side | None]] = []  # each post's user, text, group and side

    def add(user: str, text: Any, label: Any, side: Side | None) -> None:
        if body := subject_and_body(text_of(text)):
            found.append((user, body, class_of(label, GROUPS), side))
        else:
            writer.drop("without a text")

    with data_files(path, MIXED) as files:
        columns = {"text": ["text"], "label": ["label_text", "label"]}
        if not read_leaf_or_parquet(files, add, columns, lambda side, text, label: add(NOBODY, text, label, side)):
            for file in (file for file in files if len(file.parts) > 1 and file.parts[-2] in GROUPS):
                add(NOBODY, "".join(lines(file)), file.parts[-2], side_in("".join(file.parts[-3:-2])))
    if not found:
        raise InputError(f"{path} holds no folder of a newsgroup, such as sci.space. Name 20news-bydate.tar.gz.")
    kept = [post for post in found if post[2] in groups]
    if len(groups) < len(GROUPS):  # a subset has all training posts of its groups, and a fixed sample of test posts
        tests = sorted(post for post in kept if post[3] == Side.TEST)
        drawn = shuffled_order(0, "subset", (post[1] for post in tests))[:SUBSET_TEST_POSTS]
        kept = [post for post in kept if post[3] != Side.TEST] + [tests[index] for index in drawn]
    for user, text, label, side in kept:
        writer.add(user, text, label, side=side)


def _source(variant: str, groups: Sequence[str]) -> Source:
    return Source("20news", partial(_read, groups), _HOME, partial(generate, groups), variant)


SOURCE = _source("", GROUPS)
COARSE = _source("coarse", ["talk.politics.misc", "rec.sport.baseball", "sci.med", "rec.autos"])
FINE = _source("fine", ["talk.politics.misc", "talk.religion.misc", "talk.politics.guns", "talk.politics.mideast"])
