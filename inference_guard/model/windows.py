"""Split a text into windows, the parts that are scored by themselves. A text's score is that of its riskiest window.

A window is a sentence, so that adding a sentence to a text cannot lower its risk.
"""

import re
from itertools import pairwise

import numpy as np

from inference_guard.model.scorer import Scorer
from inference_guard.ranges import CharRange, stripped

_ABBREVIATIONS = ("[A-Z]", "[A-Z][a-z]", r"[a-z]\.[a-z]", *"Mrs Prof Inc Ltd approx asst dept etc vs".split())
_OPENERS = (
    "A|An|And|Any|Are|But|Can|Could|Do|Does|Explain|Give|Help|How|I|If|Is|It|My|Please|Should|So|Tell|Thank|Thanks|"
    "That|The|This|We|What|When|Where|Which|Who|Why|Will|Would|Write"
)
_BREAK = re.compile(
    r"\s*\n\s*"
    r"|(?<=[.!?])(?<!\.\.)" + "".join(rf"(?<!\b{short}\.)" for short in _ABBREVIATIONS) + r"\s+"
    # After an abbreviation, such as "U.S.", it ends only if a word follows with which sentences often begin.
    rf"|(?<=\.)(?<!\be\.g\.)(?<!\bi\.e\.)\s+(?=\x00*(?:{_OPENERS})\b(?!\.))"
    # After an ellipsis, a closing quote or a closing bracket, the sentence goes on unless a capital follows.
    r"|(?:(?<=\.\.)|(?<=\u2026)|(?<=[.!?][\"')\u2019\u201d]))\s+(?=\x00*[A-Z])"
)


def sentences(text: str) -> list[CharRange]:
    """Return the range of each sentence, without the whitespace around it."""
    # Long runs of whitespace would make the search slow. They are filled with NULs, which keeps every offset.
    squeezed = re.sub(r"\s{3,}", lambda gap: ("\n" if "\n" in gap[0] else " ").ljust(len(gap[0]), "\0"), text)
    cuts = [0, *(found.end() for found in _BREAK.finditer(squeezed)), len(text)]
    return [stripped(text, start, end) for start, end in pairwise(cuts) if text[start:end].strip()]


def windows(text: str, scorer: Scorer) -> list[CharRange]:
    """Return the range of each sentence. One that is too long for the model gives windows that overlap by half.

    A line that ends without punctuation may be a wrapped sentence, so it is also read together with the next one.
    """
    parts = sentences(text)
    wrapped = [
        (start, next_end)
        for (start, end), (next_start, next_end) in pairwise(parts)
        if text[end - 1] not in ".!?" and text.count("\n", end, next_start) == 1
    ]
    parts = sorted(parts + wrapped) or [(0, len(text))]
    encoded = scorer.encode([text[a:b] for a, b in parts], add_special_tokens=False, return_offsets_mapping=True)
    found = set[CharRange]()
    for (start, end), tokens in zip(parts, encoded["offset_mapping"], strict=True):
        if len(tokens) <= scorer.window:
            found.add((start, end))
            continue
        for first in range(0, len(tokens) - scorer.window // 2, scorer.window // 2):
            last = min(first + scorer.window, len(tokens)) - 1
            found.add((start + tokens[first][0], start + tokens[last][1]))
    return sorted(found)


def window_logits(texts: list[str], scorer: Scorer) -> list[tuple[list[CharRange], np.ndarray]]:
    """Return, for each text, its windows and a row of logits for each window. Equal windows are scored once."""
    all_ranges = [windows(text, scorer) for text in texts]
    pieces = [[text[start:end].strip() for start, end in own] for text, own in zip(texts, all_ranges, strict=True)]
    row_of = {piece: row for row, piece in enumerate(dict.fromkeys(piece for own in pieces for piece in own))}
    logits = scorer.logits(list(row_of))
    return [(ranges, logits[[row_of[piece] for piece in own]]) for ranges, own in zip(all_ranges, pieces, strict=True)]


def text_logits(texts: list[str], scorer: Scorer) -> np.ndarray:
    """Return a row of logits for each text: for each attribute, the highest over the text's windows."""
    rows = [logits.max(axis=0) for _, logits in window_logits(texts, scorer)]
    return np.array(rows).reshape(len(texts), len(scorer.temperatures))
