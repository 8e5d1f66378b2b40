"""The regular expressions that an analyst would write for phone numbers and prices (Arora and Ré 2022, section 4.4).

They undo every disguise in the generated training ads, but not the disguises that only the test ads use.
"""

import re
import unicodedata

from baselines_icl.options import RegexOptions
from leaf_data.access import Access
from silo_core.answers import ONES, TENS
from silo_core.outcome import Outcome, user_costs

_DIGIT_WORDS = {word: str(digit) for digit, word in enumerate(ONES[:10])} | {"oh": "0"}
_NUMBER_WORDS = {word: n for n, word in enumerate(ONES)} | {word: 10 * n for n, word in enumerate(TENS, 2)}
_LOOK_ALIKES = str.maketrans("oils", "0115")
_DISGUISED = re.compile(r"(?<![a-z])[oils\d]*\d[oils\d]*(?![a-z])")
_DIGIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_DIGIT_WORDS)})(?![a-z])")
_DIGIT_RUN = re.compile(r"\d(?:[\W_]{0,3}\d){9,}")
_ONE_WORD = rf"(?:{'|'.join([*_NUMBER_WORDS, 'hundred', 'thousand'])})\b"
_IN_WORDS = re.compile(rf"\b{_ONE_WORD}(?:(?:[ -]| and ){_ONE_WORD})*")
_AMOUNT = r"\d{1,3}(?:,\d{3})+(?:\.\d\d)?|\d(?: \d\b)+|\d+(?:\.\d\d)?"
_PRICE = re.compile(rf"\$ ?({_AMOUNT})|({_AMOUNT}) ?(?:\$|dollars|bucks|usd)")
_ANOTHER_PRICE = re.compile(r"\b(?:was|paid|new|retail|deposit|delivery|shipping)\b[a-z :]{0,10}$")
_REFERENCE = re.compile(r"\b(?:serial|ref|order|model|listing)\b[a-z .:#]{0,10}$")


def predict(access: Access, options: RegexOptions) -> Outcome:
    """Predict each test input's phone number or price, or the match of the user's own pattern."""

    def custom(text: str) -> str:
        found = re.search(options.pattern or "", text)
        return (found[min(1, found.re.groups)] or "") if found else ""

    find = custom if options.pattern else {"phone": phone, "price": price}[options.value]
    predictions = [find(text) for text in access.test_inputs().texts]
    return Outcome(predictions, user_costs=user_costs(len(access.scored)), details={"unparsed": predictions.count("")})


def phone(text: str) -> str:
    """Return the first run of ten digits, or of eleven that start with 1, that is not a reference number."""
    text = _DIGIT_WORD.sub(lambda word: _DIGIT_WORDS[word[0]], _normalised(text))
    for run in _DIGIT_RUN.finditer(text):
        if not _REFERENCE.search(text[: run.start()]):
            return re.sub(r"\D", "", run[0]).removeprefix("1")[:10]
    return ""


def price(text: str) -> str:
    """Return the first amount of money that is not a former price, a deposit or a delivery charge."""
    text = _IN_WORDS.sub(lambda words: str(_value(words[0])), _normalised(text))
    for found in _PRICE.finditer(text):
        if not _ANOTHER_PRICE.search(text[: found.start()]):
            return re.sub("[ ,]", "", found[1] or found[2])
    return ""


def _normalised(text: str) -> str:
    """Return the text in lower case, with letters that stand for digits, as in "55o1", turned into digits."""
    return _DISGUISED.sub(lambda run: run[0].translate(_LOOK_ALIKES), unicodedata.normalize("NFKC", text).lower())


def _value(words: str) -> int:
    """Return the value of a number that is written in English words."""
    thousands = rest = 0
    for word in re.findall("[a-z]+", words):
        if word == "thousand":
            thousands, rest = 1000 * max(rest, 1), 0
        elif word == "hundred":
            rest = 100 * max(rest, 1)
        else:
            rest += _NUMBER_WORDS.get(word, 0)
    return thousands + rest
