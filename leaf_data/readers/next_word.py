"""Turn a text into a next-word example. Each text gives one, so no text can be on both sides of a split."""

import re
import unicodedata
import zlib
from typing import Any

from leaf_data.readers.corpus import CorpusWriter
from silo_core.answers import WORD, first_word, lacks_spaces
from silo_core.errors import InputError, quoted

_LINK = re.compile(r"\(?\b(?:https?://|www\.)\S+")
_LEAF_MARKS = {"<BOS>", "<EOS>", "<PAD>"}


def add_text(writer: CorpusWriter, user: str, text: str, **more: Any) -> None:
    """Add the text as one example."""
    if lacks_spaces(text):
        writer.warn(
            "Some texts are in a script without spaces between words, such as Chinese, Japanese or Thai. Words are "
            "found by the spaces between them, so segment such texts first."
        )
    if example := cut(text):
        writer.add(user, **example, **more)
    else:
        writer.drop("with fewer than two words")


def cut(text: str) -> dict[str, str] | None:
    """Return the columns `text`, `label` and `whole`, or None if there are fewer than two words.

    Links are removed. The text's checksum picks a word after a space as the label.
    """
    whole = " ".join(_LINK.sub(" ", unicodedata.normalize("NFC", text)).split())
    starts = [word.start() for word in WORD.finditer(whole)][1:]
    starts = [start for start in starts if whole[start - 1] == " "]
    if not starts:
        return None
    start = starts[zlib.crc32(whole.encode("utf-8", "replace")) % len(starts)]
    return {"text": whole[: start - 1], "label": first_word(whole[start:]), "whole": whole}


def from_leaf_windows(x: Any, y: Any) -> str:
    """Return the text of a comment in LEAF's Reddit format.

    LEAF cuts a comment into windows of tokens. `y` is `x` shifted by one token, so only `y` has the last token. In
    files from before that preprocessing step, `x` is the text itself and `y` is metadata.
    """
    if isinstance(x, str):
        return x
    windows = y.get("target_tokens") if isinstance(y, dict) else x
    if not isinstance(windows, list) or not all(isinstance(window, list) for window in windows):
        raise InputError(f"x is {quoted(x)}, not a comment as lists of tokens")
    return " ".join(str(token) for window in windows for token in window if str(token) not in _LEAF_MARKS)
