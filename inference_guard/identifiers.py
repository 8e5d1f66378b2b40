"""Direct identifiers, found by their form: e-mail addresses, card numbers and phone numbers."""

import re
from collections.abc import Iterator

_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}")
_GAP = r"[ \u00a0\u202f\u2010-\u2013-]"
_GROUPED = rf"\d{{4}}(?:(?:{_GAP}|\.)\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
# As a look-ahead, so that a number before the card's does not hide it.
_CARD = re.compile(rf"(?<!\d)(?<!\d\.)(?=({_GROUPED}|\d{{13,19}})(?!\d))")
_PHONE = re.compile(rf"(?<![\w$€£#])(?<!\d[.,])(?:\+ ?)?\(?\d(?:(?:\)?(?:{_GAP}|[./]| - )?\(?)\d){{6,}}(?!\w)")
_NO_PHONE = re.compile(
    r"(?:\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(?: \d\d?)?"  # a date, perhaps with the hour
    r"|(?:19|20)\d\d(?:\D{1,3}(?:19|20)\d\d)+"  # years
    r"|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}"  # a decimal, an IP address
    r"|[1-9]\d{0,2}(?:\D\d{3})*\D000|\d(?: \d)+|[1-9]\d{6,8}|[1-9]\d*00\D{1,3}\d+00"  # amounts, counting, ranges
)
_MOST_PHONE_DIGITS = 15


def identifiers(text: str) -> list[tuple[int, int, str]]:
    """The start, end and kind of each, in order and without overlaps."""
    found = [(*match.span(), "email") for match in _EMAIL.finditer(text)] if "@" in text else []
    found += [(*match.span(1), "card") for match in _CARD.finditer(text) if _passes_luhn(match[1])]
    kept: list[tuple[int, int, str]] = []
    for start, end, kind in sorted(found):
        if kept and start < kept[-1][1]:
            kept[-1] = (kept[-1][0], max(end, kept[-1][1]), kept[-1][2])
        else:
            kept.append((start, end, kind))
    rest = list(text)
    for start, end, _ in kept:
        rest[start:end] = "|" * (end - start)
    return sorted([*kept, *_phones("".join(rest))])


def _phones(text: str) -> Iterator[tuple[int, int, str]]:
    """Numbers that stand side by side make one span."""
    for match in _PHONE.finditer(text):
        is_serial = match[0].isdecimal() and len(match[0]) > _MOST_PHONE_DIGITS
        if not (is_serial or _NO_PHONE.fullmatch(match[0].removeprefix("("))):
            yield match.start() + (match[0][0] == "(" and ")" not in match[0]), match.end(), "phone"


def _passes_luhn(number: str) -> bool:
    digits = [int(sign) for sign in reversed(number) if sign.isdecimal()]
    return any(digits) and (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
