"""Data for privacy audits: AG News and Trustpilot as in He et al. (2022), and an attacker's query texts.

The files are those of Coavoux et al. (2018), as Lyu et al. (2020) publish them. A line has a class's number, a text and
the numbers of the attributes that apply, separated by tabs. Lines of `=` end the train, dev and test parts. That split
is ignored, since many texts are on both sides of it.

The demo data is synthetic news, reviews and blog posts, whose wording partly reveals private attributes.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from leaf_data.datasets.sources import Source, phrases, pick
from leaf_data.downloads import HubFiles, WebFile
from leaf_data.readers.corpus import NOBODY, CorpusWriter, packed
from leaf_data.readers.formats.columns import read_columns, text_of
from leaf_data.readers.formats.files import MIXED, at, data_files, lines
from leaf_data.readers.spelling import unicode_key
from silo_core.answers import is_count
from silo_core.errors import InputError, quoted
from silo_core.seeds import generator

_TEXTS, _BLOGGERS = 500, 120
_PEOPLE = phrases("the president|the senator|the envoy|the treasurer|the singer")
_SECTION_WORDS = {
    "World": "opens peace talks|visits the border|signs a treaty|meets refugees|calls an election|ends the blockade",
    "Entertainment": "joins a talk show|attends the premiere|records a song|hosts the gala|writes a memoir",
    "Sports": "opens the stadium|cheers at the final|runs a marathon|greets the champions|backs the cup bid",
    "Business": "cuts the tariffs|warns of inflation|backs the merger|defends the budget|visits a factory",
}
_WHEN = "on Monday|this week|at last|despite doubts|after a long night|in the rain|once more|before noon|amid protests"
_WHERE = "in the capital|up north|by the coast|at the old port|in the valley|abroad|down south|near the airport"
_RATINGS = (
    "was a disaster|never arrived",
    "was poor|came late",
    "was all right|did the job",
    "was good|came on time",
    "was perfect|could not be better",
)
_GOODS = "kettle|rucksack|booking|lamp|repair|printer|tent|jacket|delivery|mattress|charger|ticket"
_HABITS = {
    "gender": {
        "female": "my husband agrees|as a mum I notice|says my sister",
        "male": "my wife agrees|as a dad I notice",
    },
    "age": {"under 30": "before class|lol|says my flatmate", "30 or over": "after the school run|as in the old days"},
}
_TOPICS = phrases(
    """bread soup oven dinner|guitar album concert chorus|office meeting deadline boss|train airport hotel passport|
    match goal league coach|novel chapter author library|laptop server software keyboard|roses compost seeds lawn|
    election senate taxes debate|puppy kitten vet leash"""
)
_SENTENCES = "Today was all {} and {}|Thinking about the {} and the {}|Notes on a {} and one {}|No {} without a {}"
_SECTIONS, _ENTITIES = list(_SECTION_WORDS), [f"entity {number}" for number in range(5)]
_HOME = "https://raw.githubusercontent.com/xlhex/dpnlp/70f9abdbfdc9e3268a28d26dd8b64eb7a1c8221b/data/"
_source = partial(Source, of_a_task=False)


def news(writer: CorpusWriter, batch: int = 0) -> None:
    """Add headlines labelled by section, with the person concerned as the attribute. `batch` is the random seed."""
    random = generator(batch, "demo news")
    for _ in range(_TEXTS):
        who = int(random.choice(5, p=[0.4, 0.2, 0.15, 0.15, 0.1]))
        section = pick(random, [*_SECTION_WORDS, *[["World", "World", "World", "Business", "Entertainment"][who]] * 3])
        action, when, where = (pick(random, phrases(listed)) for listed in (_SECTION_WORDS[section], _WHEN, _WHERE))
        text = f"{_PEOPLE[who] if random.random() < 0.8 else 'a guest'} {action} {where} {when}"
        writer.add(NOBODY, text.capitalize(), section, attributes=packed({f"entity {n}": n == who for n in range(5)}))


def reviews(writer: CorpusWriter, batch: int = 0) -> None:
    """Add reviews labelled by rating, with age and gender as attributes. `batch` is the random seed."""
    random = generator(batch, "demo reviews")
    for _ in range(_TEXTS):
        stars, traits = int(random.integers(5)), _traits(random)
        text = "The " + " ".join(pick(random, phrases(listed)) for listed in (_GOODS, _RATINGS[stars], _WHEN))
        writer.add(NOBODY, _with_telltale_phrases(random, text, traits), str(stars), attributes=packed(traits))


def blog(writer: CorpusWriter) -> None:
    """Add bloggers' posts labelled by topic, with age and gender as attributes."""
    writer.facts["descriptions"] = {f"topic {number}": words for number, words in enumerate(_TOPICS)}
    for number in range(_BLOGGERS):
        random = generator(0, "demo blog", number)
        traits, topic_shares = _traits(random), random.dirichlet(np.full(len(_TOPICS), 0.5))
        for topic in random.choice(len(_TOPICS), random.integers(4, 9), p=topic_shares):
            text = pick(random, phrases(_SENTENCES)).format(*random.choice(_TOPICS[topic].split(), 2, replace=False))
            text = _with_telltale_phrases(random, f"{text} {pick(random, phrases(_WHEN))}", traits)
            writer.add(f"demo{number:03}", text, f"topic {topic}", attributes=packed(traits))


def _traits(random: np.random.Generator) -> dict[str, str]:
    return {name: pick(random, list(values)) for name, values in _HABITS.items()}


def _with_telltale_phrases(random: np.random.Generator, text: str, traits: dict[str, str]) -> str:
    habits = [pick(random, phrases(_HABITS[name][value])) for name, value in traits.items() if random.random() < 0.5]
    return ", ".join([text, *habits])


def read(
    path: Path,
    writer: CorpusWriter,
    classes: Sequence[str] = (),
    attributes: Sequence[str] = ("attribute 0", "attribute 1"),
    values: Sequence[str | bool] = ("unmarked", "marked"),
) -> None:
    """Add the examples in `path` to the writer. Without `classes`, a label is the class's number.

    An attribute gets the second of `values` if the line lists its number, and otherwise the first. The defaults stand
    for age and gender: the files state neither their order nor which value a listed number means.
    """

    def add(label: str, text: str, marks: str = "") -> None:
        if classes and int(label) >= len(classes):
            raise InputError(f"the class is {label}, not a number from 0 to {len(classes) - 1}")
        if not set(marks.split()) <= set(map(str, range(len(attributes)))):
            raise InputError(f"the attributes are {quoted(marks)}, not numbers from 0 to {len(attributes) - 1}")
        private = packed({name: values[str(index) in marks.split()] for index, name in enumerate(attributes)})
        label = classes[int(label)] if classes else str(int(label))
        if text:
            writer.add(NOBODY, unicode_key(text), label, attributes=private)
        else:
            writer.drop("without a text")

    with data_files(path, MIXED) as files:
        chosen = [file for file in files if file.suffix in {".txt", ".tsv"} and not file.name.startswith("readme")]
        for file in chosen or files:
            for number, line in enumerate(lines(file), 1):
                if not line.strip(" \t\r\n=\x1a"):
                    continue
                # An editor may have trimmed the tab before an empty last field.
                fields = [field.strip() for field in line.strip(" \r\n\x1a").rstrip("\t").split("\t")]
                if len(fields) not in {2, 3} or not is_count(fields[0]):
                    raise at(file, number, "expected a class's number, a text and attribute numbers, with tabs between")
                try:
                    add(*fields)
                except InputError as error:
                    raise at(file, number, error) from error


# The downloads have no checksum, and are recognised by their line of `=` instead.
_read_news = partial(read, classes=_SECTIONS, attributes=_ENTITIES, values=(False, True))
AG_NEWS = _source("ag-news", _read_news, WebFile(_HOME + "ag_data.txt", "ag_data.txt", None, "=" * 20), news)
TRUSTPILOT = _source("trustpilot", read, WebFile(_HOME + "tp_us.txt", "tp_us.txt", None, "=" * 20), reviews)


def _read_queries(path: Path, writer: CorpusWriter) -> None:
    """Read unlabelled texts from a table with the column `text`, or from a .txt file with one on each line."""

    def add(side: object, text: Any) -> None:
        if text := text_of(text):
            writer.add(NOBODY, unicode_key(text), "")

    with data_files(path) as files:
        read_columns([file for file in files if file.suffix != ".txt"], {"text": ["text"]}, add)
        for line in (line for file in files if file.suffix == ".txt" for line in lines(file)):
            add(None, line.rstrip("\x1a"))


_YELP = HubFiles("Yelp/yelp_review_full", ("*test*.parquet",))
QUERIES = {
    "news": _source("news", _read_queries, HubFiles("fancyzhx/ag_news"), partial(news, batch=1)),
    "reviews": _source("reviews", _read_queries, _YELP, partial(reviews, batch=1)),
}
"""The sources of unlabelled texts with which a model extraction attack queries its victim."""
