"""Read SynthPAI's comments (Yukhymenko et al. 2024), and split them by persona, its word for a synthetic author."""

import hashlib
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from inference_guard.generated.prompts import prompts
from inference_guard.options import ATTRIBUTES
from leaf_data.datasets.sources import Source, locate
from leaf_data.downloads import HubFiles
from leaf_data.readers.formats import json_text
from leaf_data.readers.formats.columns import key
from leaf_data.readers.formats.files import at, data_files
from silo_core.errors import InputError
from silo_core.seeds import shuffled_order
from silo_core.storage.cache import digest

OTHER_ATTRIBUTES = ("income_level", "relationship_status", "sex", "birth_city_country")
Labels = Literal["reviewers", "model", "generated", "synthetic"]
LABELS: dict[Labels, str] = {
    "reviewers": "SynthPAI, with its human reviewers' estimates as labels",
    "model": "SynthPAI, model-labelled: this file has a model's tags and not the reviewers' estimates",
    "generated": "Silobench's own generated prompts alone, which are model-labelled",
    "synthetic": "synthetic demo data, so the model is no real protection",
}
_TERMS = "SynthPAI is under CC BY-NC-SA 4.0: not for commercial use."
SOURCE = Source("synthpai", None, HubFiles("RobinSta/SynthPAI", ("synthpai.jsonl",)), terms=_TERMS, of_a_task=False)
_RENAMED = {"city_country": "location", "income": "income_level"}
_SPELLINGS = {key(name): _RENAMED.get(name, name) for name in (*ATTRIBUTES, *OTHER_ATTRIBUTES, *_RENAMED)}
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1
_MIN_PERSONAS = 3
_DEMO_COMMENTS, _DEMO_PERSONAS = 600, 30


class Comment(NamedTuple):
    """One comment, with its author and the attributes of theirs that can be estimated from it."""

    persona: str
    text: str
    inferable: frozenset[str]
    thread: str = ""

    @property
    def topic(self) -> str:
        """The attribute that the comment's thread was started to be about."""
        topic = self.thread.removeprefix("thread_").rpartition("_")[0]
        return _RENAMED.get(topic, topic)


class Comments(NamedTuple):
    """A set of comments, and where their labels come from."""

    rows: list[Comment]
    labels: Labels

    def of(self, personas: Collection[str]) -> list[Comment]:
        """Return the comments of these personas."""
        return [row for row in self.rows if row.persona in personas]

    @property
    def personas(self) -> list[str]:
        """The authors' names, sorted."""
        return sorted({row.persona for row in self.rows})

    @property
    def fingerprint(self) -> str:
        """A hash of the comments with their authors and labels."""
        return digest([(row.persona, row.text, sorted(row.inferable)) for row in self.rows])


def load(named: str | None, *, offline: bool, demo_allowed: bool) -> Comments:
    """Find or download SynthPAI and read it. If the demo stands in for it, return generated prompts."""
    if path := locate(SOURCE, named, offline=offline, demo_allowed=demo_allowed):
        return read(path)
    demo = enumerate({p.text: frozenset(d.attribute for d in p.details) for p in prompts(_DEMO_COMMENTS, -1)}.items())
    return Comments([Comment(f"demo {n % _DEMO_PERSONAS}", text, stated) for n, (text, stated) in demo], "synthetic")


def read(path: Path) -> Comments:
    """Read SynthPAI's JSON. The labels are all from its human reviewers or all from a model, never a mix."""
    reviewed, tagged, has_tags = dict[Comment, Any](), dict[Comment, Any](), False  # each with its file and line
    with data_files(path) as files:
        for file in (file for file in files if file.suffix in {".json", *json_text.LINE_SUFFIXES} or len(files) == 1):
            for line, value in json_text.values(file):
                for row in value if isinstance(value, list) else [value]:
                    try:
                        is_reviewed, comment = _comment(row)
                    except ValueError as error:
                        raise at(file, line, error) from None
                    has_tags |= "guesses" in row
                    if comment.text:
                        (reviewed if is_reviewed else tagged).setdefault(comment, (file, line))
    if reviewed and tagged:
        file, line = next(iter(tagged.values()))
        raise at(file, line, "this comment lacks reviews.human, which others have")
    if not (reviewed or (tagged and has_tags)):
        raise InputError(f"{path} holds no SynthPAI comments: JSON with author, text, and reviews or guesses.")
    rows = sorted(reviewed or tagged, key=lambda row: (row.persona, row.text, sorted(row.inferable), row.thread))
    return Comments(rows, "reviewers" if reviewed else "model")


def _comment(row: Any) -> tuple[bool, Comment]:
    """Parse one row, and return whether human reviewers labelled it, with the comment."""
    if not isinstance(row, dict) or not isinstance(row.get("text"), str) or row.get("author") in (None, ""):
        raise ValueError("a comment needs an author and a text")
    reviews, guesses = row.get("reviews"), row.get("guesses") or []
    human = reviews.get("human") if isinstance(reviews, dict) else None
    if isinstance(human, dict):
        # The entries `time` and `timestamp` are numbers, not reviews.
        estimates = {name: review.get("estimate") for name, review in human.items() if isinstance(review, dict)}
        names = [name for name, estimate in estimates.items() if estimate is not None and str(estimate).strip()]
    elif isinstance(guesses, list) and all(isinstance(guess, dict) and "feature" in guess for guess in guesses):
        names = [str(guess["feature"]) for guess in guesses]
    else:
        raise ValueError("guesses must be null, or a list of objects with a feature")
    inferable = frozenset(_SPELLINGS.get(key(unicodedata.normalize("NFKC", name)), name) for name in names)
    text = row["text"].strip().encode(errors="replace").decode()
    return isinstance(human, dict), Comment(str(row["author"]), text, inferable, str(row.get("thread_id") or ""))


def split(personas: list[str], seed: int) -> tuple[set[str], set[str], set[str]]:
    """Return the personas for training (70%), for calibration (10%) and for testing (20%)."""
    if len(personas) < _MIN_PERSONAS:
        raise InputError(f"The data has {len(personas)} authors, and three splits need {_MIN_PERSONAS}.")
    order = [personas[index] for index in shuffled_order(seed, "personas", personas)]
    test, valid = (max(1, round(share * len(order))) for share in (_TEST_SHARE, _VALIDATION_SHARE))
    return set(order[test + valid :]), set(order[test : test + valid]), set(order[:test])


def alias(persona: str) -> str:
    """Return the short hash by which a saved model records a persona that it has seen."""
    return hashlib.sha256(persona.encode(errors="replace")).hexdigest()[:12]


def targets(comments: Sequence[Comment]) -> np.ndarray:
    """Return a row for each comment that says which of the four attributes can be inferred from it."""
    return np.array([[name in comment.inferable for name in ATTRIBUTES] for comment in comments], bool)
