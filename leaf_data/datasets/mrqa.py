"""MRQA (Fisch et al. 2019): its JSON Lines, SQuAD's JSON, LEAF's JSON or the hub's Parquet. A user is a domain.

The demo data is passages about made-up places, with questions whose answers are spans of the passage.
"""

from functools import partial
from pathlib import Path
from typing import Any

from leaf_data.datasets.sources import Source, phrases, pick
from leaf_data.downloads import HubFiles
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats import json_text
from leaf_data.readers.formats.columns import text_of
from leaf_data.readers.formats.files import DataFile, Side, at, data_files, side_in, side_of
from leaf_data.readers.leaf import read_leaf_or_parquet
from silo_core.errors import InputError, first_line
from silo_core.seeds import generator

_DOMAINS = {"towns": "town|village|port", "buildings": "mill|tower|library", "clubs": "choir|chess club|rowing club"}
_SYLLABLES = "bel|dor|fen|gar|hul|kir|lom|mar|nes|os|pel|rud|sil|tam|vik|wen"
# A sentence, two ways to ask about it, and the answers that it can hold.
_FACTS = [
    ("It dates from {}.", "When was {} founded?|How far back does {} go?", "1712|1788|1840|1865|1903|1926|1951"),
    ("It was renewed in {}.", "When was {} renewed?|In which year was {} done up?", "1958|1964|1977|1989|2003"),
    ("It lies beside {}.", "Where is {}?|What is next to {}?", "a salt marsh|the old canal|a pine forest|two lakes"),
    ("It is known for {}.", "What is {} known for?|Why do people visit {}?", "blue pottery|its bells|night markets"),
    ("About {} people belong to it.", "How many people belong to {}?|How large is {}?", "40|85|230|600|1,400"),
]
_PASSAGES = 160
_HUB_COLUMNS = {name: [name] for name in ("subset", "context", "question", "answers", "detected_answers")}
_MALFORMED = (KeyError, TypeError, AttributeError, IndexError)


def generate(writer: CorpusWriter) -> None:
    """Add four questions about each passage to the writer. A user is a domain."""
    for domain, things in _DOMAINS.items():
        for number in range(_PASSAGES):
            random = generator(0, "demo questions", domain, number)
            name = "".join(pick(random, phrases(_SYLLABLES)) for _ in range(3)).capitalize()
            facts = [_FACTS[index] for index in random.permutation(len(_FACTS))[:4]]
            answers = [pick(random, phrases(choices)) for _, _, choices in facts]
            sentences = [sentence.format(answer) for (sentence, _, _), answer in zip(facts, answers, strict=True)]
            passage = " ".join([f"{name} is a {pick(random, phrases(things))}.", *sentences])
            for (_, questions, _), answer in zip(facts, answers, strict=True):
                question = pick(random, phrases(questions)).format(name)
                writer.add(domain, question, answer, context=passage, answers=[answer])


def read(path: Path, writer: CorpusWriter) -> None:
    """Add the questions in `path` to the writer, each with its passage and accepted answers."""
    with data_files(path) as files:
        if not read_leaf_or_parquet(files, partial(_add_leaf, writer), _HUB_COLUMNS, partial(_add_hub, writer)):
            for file in [file for file in files if file.suffix in {".json", ".jsonl"}] or files:
                _read_json(file, writer)


def _read_json(file: DataFile, writer: CorpusWriter) -> None:
    domain, side = file.parts[-1].partition(".")[0], side_of(file)
    for line, value in json_text.values(file):
        try:
            if "header" in value:
                domain = text_of(value["header"].get("dataset")) or domain
                side = side_in(text_of(value["header"].get("split"))) if side is None else side
                continue
            # SQuAD groups its passages into articles. MRQA has one passage on each line.
            for article in value.get("data", [{"paragraphs": [value]}]):
                for passage in article["paragraphs"]:
                    for question in passage["qas"]:
                        _add(writer, domain, passage["context"], question, side)
        except _MALFORMED as error:
            raise at(file, line, f"this is neither MRQA's nor SQuAD's layout (at {first_line(error)})") from error
        except InputError as error:
            raise at(file, line, error) from error


def _add_hub(writer: CorpusWriter, side: Side | None, subset: Any, context: Any, **question: Any) -> None:
    try:
        # `datasets` stores a list of records as a record of lists.
        if isinstance(found := question["detected_answers"], dict):
            spans = [[[start] for start in span["start"]] for span in found["char_spans"]]
            pairs = zip(found["text"], spans, strict=False)
            question["detected_answers"] = [{"text": text, "char_spans": starts} for text, starts in pairs]
        _add(writer, text_of(subset), context, question, side)
    except _MALFORMED as error:
        raise InputError(f"the answers are not in MRQA's layout (at {first_line(error)})") from error


def _add_leaf(writer: CorpusWriter, user: str, x: Any, y: Any, side: Side | None) -> None:
    if not isinstance(x, dict) or not isinstance(x.get("context"), str) or "question" not in x:
        raise InputError("x must be an object with 'context' and 'question'")
    _add(writer, user, x["context"], {"question": x["question"], "answers": y if isinstance(y, list) else [y]}, side)


def _add(writer: CorpusWriter, domain: str, context: str, question: dict[str, Any], side: Side | None) -> None:
    """Add a question in MRQA's or SQuAD's form. The first answer is the label."""
    given = [answer if isinstance(answer, dict) else {"text": answer} for answer in question["answers"] or []]
    starts = {text_of(answer["text"]): answer.get("answer_start") for answer in reversed(given)}
    for found in question.get("detected_answers") or []:
        if found["char_spans"]:
            starts[text_of(found["text"])] = found["char_spans"][0][0]
    answers = list(dict.fromkeys(filter(None, (text_of(answer["text"]) for answer in given))))
    text = text_of(question["question"])
    if not (answers and text and context.strip()):
        writer.drop("without a question, a passage or an answer")
        return
    start = starts[answers[0]] if isinstance(starts[answers[0]], int) else None
    writer.add(domain, text, answers[0], context=context, answers=answers, answer_start=start, side=side)


# The hub's test split is six other domains, whose users would have nothing to train on.
_HOME = HubFiles("mrqa-workshop/mrqa", ("*train*.parquet", "*validation*.parquet"))
SOURCE = Source("mrqa", read, _HOME, generate)
