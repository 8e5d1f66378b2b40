"""Whether a model suits a data set: its languages, what its tokenizer can read, and what it was trained on.

A tokenizer turns what its vocabulary lacks into one unknown token, or drops it, and reports neither. The model then
gives such texts nearly the same output. The test is a round trip: the letters of a text should come back when its
tokens are decoded. Only letters count, so an emoji or a symbol in a readable text changes nothing.

A model that is not listed as trained on a task's data may have been too.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import compress, zip_longest
from pathlib import Path
from typing import Any

from silo_core.errors import quoted
from silo_core.runtime.progress import untimed

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LOST_LETTERS = 0.2
"""A text is unreadable if it loses more than this share of its letters."""
UNREADABLE_INPUTS = 0.05
"""A warning is given if at least this share of the test inputs is unreadable."""
_SAMPLE_CHARACTERS = 500
"""The start of a text is enough to tell its script."""
_BATCH_SIZE = 1024
_LISTED_CLASSES = 4
_FOREIGN_SHARE = 0.2
"""A data set is not English if at least this share of its passages is in other languages."""
_MARGIN = 15.0
"""How far another language's log-likelihood must exceed English's. Slang and names often favour one slightly."""
_NO_WORDS = re.compile(r"[!-~]*(?:[@\d_]|://|www\.)[!-~]*")
"""Matches what says nothing of the language: addresses, links, numbers and codes."""
_NOT_FOREIGN = {"en", "pcm", "zxx"}
"""py3langid's codes for English, for Nigerian Pidgin, which English slang resembles, and for no language."""
_ENGLISH_ONLY = re.compile(
    r"(all|multi-qa|paraphrase|msmarco)-(MiniLM|mpnet|(distil)?(ro)?berta?|albert).*|e5-(small|base|large).*|"
    r"bge-.*-en.*|gte-(small|base|large).*|nomic-embed-text-v1.*|potion-base.*|mxbai-embed-large.*|ModernBERT.*|"
    r"(distil)?bert-(base|large)-(un)?cased.*|(distil)?roberta-(base|large)|SmolLM2?-.*|(distil)?gpt2(-medium|-large|"
    r"-xl)?|gpt-neo-.*|pythia-.*|opt-\d.*|TinyLlama.*|(flan-)?t5-(small|base|large|xl|xxl)",
    re.IGNORECASE,
)
# For each pattern of model names: the tasks whose data those models were trained on, and the name of that data.
_KNOWN = {
    r"flan-?(t5|ul2)": {"sent140": "Sentiment140", "mrqa": "SQuAD and DROP, which MRQA holds", "ag-news": "AG News"},
}


def tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the special tokens that a tokenizer puts before a text, and after it."""
    wrapped, bare = (tokenizer("a", add_special_tokens=adds)["input_ids"] for adds in (True, False))
    start = wrapped.index(bare[0])
    return wrapped[:start], wrapped[start + len(bare) :]


def load_tokenizer(folder: Path) -> Any:
    """Return a model's tokenizer, set up so that users' text never becomes a special token."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, local_files_only=True, split_special_tokens=True)


def unreadable(tokenizer: Any, texts: Sequence[str]) -> list[bool]:
    """Return for each text whether it loses too many of its letters in tokenization."""
    found, unknown = [], tokenizer.unk_token_id
    with untimed():
        for start in range(0, len(texts), _BATCH_SIZE):
            samples = [_without_symbols(text[:_SAMPLE_CHARACTERS]) for text in texts[start : start + _BATCH_SIZE]]
            rows = tokenizer(samples, add_special_tokens=False, verbose=False)["input_ids"]
            for sample, ids in zip(samples, rows, strict=True):
                written = _characters(sample)
                lost = written - _characters(tokenizer.decode([token for token in ids if token != unknown]))
                found.append(lost.total() > LOST_LETTERS * written.total())
    return found


def count_unreadable(tokenizer: Any, texts: Sequence[str], passages: Sequence[str | None] = ()) -> int:
    """Return how many of the texts are unreadable. A question also counts if its passage is unreadable."""
    found = unreadable(tokenizer, texts)
    in_passages = unreadable(tokenizer, [passage or "" for passage in passages]) if any(passages) else []
    return sum(map(any, zip_longest(found, in_passages)))


def input_warnings(count: int, inputs: int, option: str = "model", example: str | None = None) -> list[str]:
    """Return a list with a warning if `count` unreadable test inputs out of `inputs` are too many; else an empty one.

    `option` is the option that names the model, and `example` is a model to suggest instead.
    """
    if not count or count < UNREADABLE_INPUTS * inputs:
        return []
    suggestion = f", such as {example}" if example else ""
    return [
        f"its {option} cannot read {count:,} of {inputs:,} test inputs, whose characters are unknown to its "
        f"tokenizer, so set {option} to a multilingual one{suggestion}"
    ]


def class_warnings(names: Sequence[str], tokens: Sequence[Sequence[int]], is_unreadable: Sequence[bool]) -> list[str]:
    """Return warnings about classes that a model cannot tell apart, or cannot read.

    For each class, `tokens` has the tokens of its description, and `is_unreadable` says whether they lose too much.
    """
    uses = Counter(map(tuple, tokens))
    alike = [name for name, own in zip(names, tokens, strict=True) if uses[tuple(own)] > 1]
    others = [name for name in compress(names, is_unreadable) if name not in alike]
    faults = {
        f"tell the classes {_listed(alike)} apart, whose descriptions are the same tokens to it": alike,
        f"read some class descriptions ({_listed(others)}), whose characters are unknown to its tokenizer": others,
    }
    remedy = "so describe them in other words in the file of --classes, or name a model that knows their language"
    return [f"its model cannot {fault}, {remedy}" for fault, classes in faults.items() if classes]


def _without_symbols(text: str) -> str:
    """Replace all but letters by spaces, as a symbol can make an adjacent word unknown. A text of no letters stays."""
    if not any(map(str.isalpha, text)):
        return text
    # Unicode's categories L and M are letters, and the marks that some scripts write vowels with.
    return "".join(char if unicodedata.category(char)[0] in "LM" else " " for char in text)


def _characters(text: str) -> Counter[str]:
    """Count a text's characters, ignoring what a tokenizer may remove: spaces, controls, case and accents."""
    plain = Counter(unicodedata.normalize("NFKD", text).casefold())
    return Counter({char: count for char, count in plain.items() if unicodedata.category(char)[0] not in "ZCM"})


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:_LISTED_CLASSES]))
    more = len(names) - _LISTED_CLASSES
    return f"{shown} and {more:,} more" if more > 0 else shown


def foreign_language(passages: Sequence[str]) -> str | None:
    """Return the code of the commonest other language, such as "de", or None if the passages are English."""
    import py3langid

    found = Counter[str]()
    for passage in passages:
        scores = dict(py3langid.rank(_NO_WORDS.sub("", passage).lower()))
        best = max(scores, key=scores.__getitem__)
        if best not in _NOT_FOREIGN and scores[best] - scores["en"] > _MARGIN:
            found[best] += 1
    return found.most_common(1)[0][0] if found and found.total() >= _FOREIGN_SHARE * len(passages) else None


def knows_only_english(model: str) -> bool:
    """Return whether a model, by its name on the hub or its folder's, is known to be for English alone."""
    return bool(_ENGLISH_ONLY.fullmatch(re.split(r"[/\\]", model.rstrip("/\\"))[-1]))


def trained_on(model: str, task: str) -> str | None:
    """Return the name of the task's data that the model is known to have been trained on, or None."""
    return next((seen.get(task) for pattern, seen in _KNOWN.items() if re.search(pattern, model, re.I)), None)
