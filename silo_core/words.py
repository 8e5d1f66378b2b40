"""What a word is in next-word prediction: one rule for the data, the trained model and the prompted one."""

import re

WORD = re.compile(r"[^\W_]+(?:['\u2019][^\W_]+)*")
AFTER_FIRST_WORD = r"[^\W_](?:[^\w'\u2019]|['\u2019]\W)"
"""Matches once a generated text holds a whole word."""


def words(text: str) -> list[str]:
    """Runs of letters and digits, with apostrophes inside them, in lower case. Punctuation is skipped."""
    return WORD.findall(text.lower().replace("\u2019", "'"))


def first_word(text: str) -> str:
    return next(iter(words(text)), "")
