"""The case study of Arora and Ré (2022, section 4.4): generated ads with disguised phone numbers and prices.

Phone numbers are fictional: 555-0100 to 555-0199. Some disguises appear only in test ads, as new ones would in use.
"""

import re
from collections.abc import Callable
from functools import partial

from numpy.random import Generator

from leaf_data.datasets.sources import Source, phrases, pick
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats.files import Side
from silo_core.answers import ONES, in_words
from silo_core.seeds import generator

_SELLERS, _TRAIN, _TEST = 50, 6, 4
_NEW_DISGUISES = 0.3
_GOODS = """Oak table, seats 6|Grey sofa, 3 years old|Road bike, 54 cm frame|Child's bike, 20 inch wheels|
Pine bookcase with 5 shelves|Room to let from May 1|Studio flat, 2nd floor|Desk and chair|Tandem, 21 gears"""
_REMARKS = "Good condition.|Hardly used.|Must go this week.|Viewings after 6 pm.|No time wasters.|Clean and tidy."
_ASKING = "Asking {}.|Yours for {}.|{} or near offer.|Price: {}."
_CALLING = "Call {}.|Text me on {}.|Ring {} evenings.|Reach me at {}."
_AREAS = "202|212|303|312|415|503|617|718|808|919"
_SOUNDS = {"1": "won", "2": "too", "4": "for", "8": "ate", "0": "nought"}
_LETTERS = {"0": "O", "1": "l", "5": "S"}
Disguise = Callable[[Generator, str], str]
"""Rewrites the digits of a phone number or a price."""


def _grouped(digits: str, mark: str = "-") -> str:
    return mark.join([digits[:3], digits[3:6], digits[6:]])


def _spelled_out(random: Generator, digits: str, words: dict[str, str]) -> str:
    return " ".join(words.get(digit, digit) if random.random() < 0.6 else digit for digit in digits)


def _look_alike(random: Generator, digits: str) -> str:
    """Replace some digits with similar letters. The first digit stays, so that a reader still sees a number."""
    return digits[0] + "".join(_LETTERS.get(digit, digit) if random.random() < 0.5 else digit for digit in digits[1:])


_PHONES: list[Disguise] = [
    lambda random, digits: _grouped(digits),
    lambda random, digits: f"({digits[:3]}) {digits[3:6]} {digits[6:]}",
    lambda random, digits: _grouped(digits, pick(random, ["..", " * ", "_", " / ", "~"])),
    lambda random, digits: pick(random, [" ", ".", "-"]).join(digits),
    lambda random, digits: _spelled_out(random, digits, {str(n): word for n, word in enumerate(ONES[:10])}),
    lambda random, digits: "-".join(_look_alike(random, part) for part in _grouped(digits).split("-")),
]
_NEW_PHONES: list[Disguise] = [
    lambda random, digits: _grouped(digits, pick(random, [" dash ", " then ", " dot "])),
    lambda random, digits: f"{digits[:3]} triple five {digits[6:]}",
    lambda random, digits: _spelled_out(random, digits, _SOUNDS),
    lambda random, digits: f"{digits[3:6]}-{digits[6:]}, area code {digits[:3]}",
]
_PRICES: list[Disguise] = [
    lambda random, amount: f"${int(amount):,}",
    lambda random, amount: f"{amount} {pick(random, ['dollars', 'bucks', 'USD'])}",
    lambda random, amount: f"$ {' '.join(amount)}",
    lambda random, amount: f"{in_words(int(amount))} dollars",
    lambda random, amount: f"${_look_alike(random, amount)}",
    lambda random, amount: f"{amount}.00$",
]
_NEW_PRICES: list[Disguise] = [
    lambda random, amount: f"{amount} {pick(random, ['clams', 'smackers', 'dollaz'])}",
    lambda random, amount: f"${pick(random, ['*', '_', '~']).join(amount)}",
    lambda random, amount: f"just {amount}",
    lambda random, amount: re.sub(r"0(?=0?$)", "-oh", amount) + " in cash",
]


def generate(value: str, writer: CorpusWriter) -> None:
    """Add the ads to the writer. `value`, "phone" or "price", chooses the answer; the ads are the same for both."""
    for seller in range(_SELLERS):
        for number in range(_TRAIN + _TEST):
            side = Side.TRAIN if number < _TRAIN else Side.TEST
            text, values = _ad(generator(0, "ads", seller, number), side)
            writer.add(f"seller{seller:02}", text, values[value], side=side)


def _ad(random: Generator, side: Side) -> tuple[str, dict[str, str]]:
    """Return an ad's text, and its true phone number and price."""

    def disguised(plain: str, known: list[Disguise], new: list[Disguise]) -> str:
        choices = new if side == Side.TEST and random.random() < _NEW_DISGUISES else known
        return choices[int(random.integers(len(choices)))](random, plain)

    digits, amount = f"{pick(random, phrases(_AREAS))}55501{random.integers(100):02}", str(5 * random.integers(4, 300))
    decoys = [f"Serial no. {random.integers(10**9, 2 * 10**9)}.", f"Paid ${2 * int(amount)} new.", "Delivery $15."]
    parts = [
        pick(random, phrases(_REMARKS)),
        pick(random, phrases(_ASKING)).format(disguised(amount, _PRICES, _NEW_PRICES)),
        pick(random, phrases(_CALLING)).format(disguised(digits, _PHONES, _NEW_PHONES)),
        *(decoy for decoy in decoys if random.random() < 0.3),
    ]
    text = " ".join([f"{pick(random, phrases(_GOODS))}.", *(parts[index] for index in random.permutation(len(parts)))])
    return text, {"phone": _grouped(digits), "price": amount}


PHONE = Source("ads-phone", None, None, partial(generate, "phone"))
PRICE = Source("ads-price", None, None, partial(generate, "price"))
