"""Compare a predicted text with the true one: an answer by MRQA's rules, a number by its value, or a next word.

The data, trained models and prompted models all share this definition of a word.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import regex

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")
ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen""".split()
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
# Python's own `re` takes a combining mark, such as a vowel sign in Hindi, for the end of a word.
_RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:[\u200c\u200d][\p{L}\p{M}]+)*"
WORD = regex.compile(rf"{_RUN}(?:['\u2019]{_RUN})*")
AFTER_FIRST_WORD = r"(?s)[^\W_].*?(?:[\s!-&(-/:-@\[-^`{-~]|['\u2019]\W)"
"""Matches once a generated text contains a complete word: a letter, and later a space or ASCII punctuation."""
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{8}")


def tokens(answer: str) -> list[str]:
    """Return an answer's words in lower case, after removing first ASCII punctuation and then articles."""
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(prediction: str, answers: Sequence[str]) -> float:
    """Return 1 if the prediction has the same words as one of the accepted answers, else 0."""
    return float(tokens(prediction) in map(tokens, answers))


def f1(prediction: str, answers: Sequence[str]) -> float:
    """Return the best word-overlap F1 with an accepted answer. With no common word it is 0, even if both are empty."""
    guess = Counter(tokens(prediction))
    truths = (Counter(tokens(answer)) for answer in answers)
    return max(2 * (guess & truth).total() / max(1, guess.total() + truth.total()) for truth in truths)


def in_words(number: int) -> str:
    """Return a number below a million in English words, such as "two hundred forty-one"."""
    for size, name in ((1000, "thousand"), (100, "hundred")):
        if number >= size:
            start = f"{in_words(number // size)} {name}"
            return f"{start} {in_words(number % size)}" if number % size else start
    return ONES[number] if number < 20 else TENS[number // 10 - 2] + (f"-{ONES[number % 10]}" if number % 10 else "")


def phone_value(text: str) -> str:
    """Return a phone number's digits, without North America's leading 1."""
    digits = re.sub("[^0-9]", "", text)
    return digits[1:] if len(digits) == 11 and digits.startswith("1") else digits


def price_value(text: str) -> str:
    """Return the first number in the text, without thousands separators or trailing decimal zeros."""
    found = re.search(r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?", text)
    return f"{Decimal(found[0].replace(',', '')).normalize():f}" if found else ""


def same_value(value: Callable[[str], str]) -> Callable[[str, Sequence[str]], float]:
    """Return a scoring function that gives 1 if a prediction has the same non-empty `value` as an accepted answer."""
    return lambda prediction, answers: float(value(prediction) != "" and value(prediction) in map(value, answers))


def is_count(text: str) -> bool:
    """Return whether the text is a whole number of at most 18 digits, which fits a 64-bit integer."""
    return text.isdecimal() and len(text) < 19


def lacks_spaces(text: str) -> bool:
    """Return whether the text has a long run in a script that puts no spaces between words, such as Thai."""
    return not text.isascii() and _UNSPACED.search(text) is not None


def words(text: str) -> list[str]:
    """Return the text's words in lower case: runs of letters, marks and digits, with any apostrophes inside them."""
    return WORD.findall(text.lower().replace("\u2019", "'"))


def first_word(text: str) -> str:
    """Return the text's first word, or an empty string if it has none."""
    return next(iter(words(text)), "")
