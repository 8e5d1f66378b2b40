"""Find direct identifiers by their format: e-mail addresses, card numbers and phone numbers.

The library phonenumbers knows which digits can be a number in some country. But so can many order numbers, times and
amounts, and a prompt names no country. So the words around a number count too.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator

import regex
from phonenumbers import Leniency, PhoneNumberMatcher

from inference_guard.model.windows import sentences
from inference_guard.ranges import blanked, overlaps
from inference_guard.scan.code import blocks

_DASH = r"[\u2010-\u2015\u2212\u30fc\u00b7\u2022-]"
GAP = rf"(?:\s{{1,3}}|{_DASH}|\.| {_DASH} )"
"""What may stand between two groups of digits."""
_DIGITS = rf"(?<![\d$€£])(?<!\d\.)(?:\+ ?)?\(?\d(?:\)?(?:{GAP}|/)?\(?\d){{6,}}(?: ?(?:x|ext\.? ?)\d{{1,5}})?(?!\d)"
"""Seven or more digits, in any grouping. Adjacent phone numbers make one match."""
_READINGS = (re.compile(_DIGITS), re.compile(rf"(?<![^\W_]){_DIGITS}(?![^\W_])"))
"""Digits that touch letters may be a part of the number, or of a word beside it such as "9am". Both are tried."""
_REGIONS = ("US", "GB", "IN", "BR", "AU")
"""Between them, their national formats cover the usual lengths. A number with a country code needs no region."""
_DATE = r"\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./](?:\d{4}|\d\d)"
_TIME = re.compile(
    rf"(?:{_DATE})(?:\s\d\d?|\D{{1,3}}(?:{_DATE}))?|(?:19|20)\d\d[01]\d[0-3]\d\D?[0-2]\d(?:[0-5]\d){{1,2}}"
)
_HEXADECIMAL = re.compile(
    r"(?<![^\W_])(?:0x[\da-fA-F]+|[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
    r"|(?=\d*[a-f]+\d|\d*[a-f]{2})[\da-f]{12,}|(?=\d*[A-F]+\d|\d*[A-F]{2})[\dA-F]{12,})(?![^\W_])"
)
"""A memory address, a UUID or a hash. These often have seven digits in a row."""
_ITEM = re.compile(r"(?:^|(?<=[a-z]{2})(?<!ext))\d\d?\)", re.MULTILINE)
"""The number of a list's item, or the end of "(eth0)". Its bracket closes no area code."""
_LINE_END = re.compile(r"[+(]*\d(?:[ ().-]{0,2}\d){8,14}(?=[ \r]?\n)")
_SHORTEST_IN_CODE = 10
_AMOUNT = re.compile(
    r"[12]\d{3}(?:\D{1,3}[12]\d{3})+"  # years, or a screen's size
    r"|(?!0\d)\d+\.\d+(?:[^\d.]{1,3}\d+\.\d+)*|\d{1,3}(?:\.\d{1,3}){3}(?:/\d\d?)?|\d(?:\.\d{3})+"  # decimals, addresses
    r"|[1-9]\d{0,2}(?:\D?\d{3})?\D?000(?:\D?000)*|[1-9]\d*00\D{1,3}\d+00"  # round amounts
)
_OTHER_NUMBER = re.compile(
    r"[1-9]\d{0,2}(?:\D?\d{3})*\D?000|[1-9]\d?(?:\s+\d\d?)+|97[89]-[\d-]{13}"  # thousands, lists, books
    r"|1\d{9}(?:\d{3})?"  # Unix times, in seconds or milliseconds
)
"""Numbers that are seldom phones, though some countries' phones look like them."""
_IN_A_CODE = re.compile(r"(?:(?:[A-Z]{2}|\d[a-f]|[a-f]\d|[a-f]\d{2,3})-|\bv)\Z")
_IN_A_PATH = re.compile(r"/\S*[^\W\d_]\Z")
_CODE_LETTERS = re.compile(r"(?<![^\W\d_])[A-Z]{1,3}\Z")
"""The start of a code such as INV0012345678, if a block of digits follows."""
_WORD_START, _WORD_END = r"(?:(?<![^\W\d_])|(?<=[a-z])(?=[A-Z]))", r"(?:(?![^\W\d_])|(?<=[a-z])(?=[A-Z]))"
"""A capital starts a word too, since text from a page or a PDF often lacks spaces."""
_PHONE_CUE = re.compile(
    rf"{_WORD_START}(?i:tel|(?:tele)?phone|mobile|landline|fax|whatsapp|reach \w+|contact|(?:my )cell|cell(?=:)"
    # An "API call" and a "text file" are no cues, so these verbs need their object.
    r"|(?:call|ring|dial|text)(?= (?:me|us|him|her|them|back|on|at)\b|:? ?[+(\d])"
    rf"|(?:my|our|his|her|their) (?:new |old |home |work |own )?(?:number|no\.)){_WORD_END}"
)
_OTHER_CUE = re.compile(
    rf"{_WORD_START}(?i:orders?|invoice|receipt|tracking|ticket|ref|reference|confirmation|booking|serial|transaction"
    rf"|id|sku|isbn|timestamp|epoch|build|version){_WORD_END}"
)
"""Words that announce another kind of number."""
_ANNOUNCES = re.compile(r"(?i:[ :#=_-]|number|no\.?|id|code|is|was)*")
_COLUMNS = re.compile(r"\d[ \t]{3}\d|\A\d+\s*\n\s*\d+\Z")
_UNIT = re.compile(r" ?(?i:bytes?|[kmgt]i?b|bits|ms|ns|(?:milli|micro|nano)?seconds|rows|records|lines|tokens)\b")
_CUE_REACH = 20
"""A cue is next to a number if no more characters, and no digit or line break, lie between it and the number."""


def phones(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each phone number. Two readings of one number overlap."""
    for other in (_HEXADECIMAL, _ITEM):
        text = blanked(text, [found.span() for found in other.finditer(text)], "|")
    in_code = blocks(text)
    # A number may go on in the next line, unless it is complete.
    ends = [own.end() for own in _LINE_END.finditer(text) if _is_known(own[0], Leniency.POSSIBLE, _REGIONS)]
    parted = blanked(text, [(end, end + 1) for end in ends], "|")
    matches = {match.span(): match for reading in _READINGS for match in reading.finditer(parted)}.values()
    if not matches:
        return
    starts = [start for start, _ in sentences(text)]
    with_cue = {bisect(starts, cue.start()) for cue in _PHONE_CUE.finditer(text)}
    for match in matches:
        before = text[max(0, match.start() - 2 * _CUE_REACH) : match.start()]
        is_plain = match[0].isdecimal() or sum(map(str.isdecimal, match[0])) < _SHORTEST_IN_CODE
        if is_plain and overlaps(match.span(), in_code) and not _ends_with(before, _PHONE_CUE):
            continue
        if not _UNIT.match(text, match.end()) and _is_phone(
            match[0], before, bisect(starts, match.start()) in with_cue
        ):
            has_unclosed_bracket = match[0].startswith("(") and ")" not in match[0]
            yield match.start() + 1 if has_unclosed_bracket else match.start(), match.end()


def _is_phone(number: str, before: str, sentence_has_cue: bool) -> bool:
    """Return whether these digits, after the text `before`, are a phone number."""
    bare = number.removeprefix("(")
    if _TIME.fullmatch(bare):
        return False
    if _ends_with(before, _PHONE_CUE) or (number.startswith("+") and _is_known(number, Leniency.POSSIBLE, ("US",))):
        return True
    if _AMOUNT.fullmatch(bare) or _COLUMNS.search(number):
        return False
    if sentence_has_cue:
        return True
    if _OTHER_NUMBER.fullmatch(bare) or _IN_A_CODE.search(before) or _names_other_number(before, number):
        return False
    if number.isdecimal() and _CODE_LETTERS.search(before):
        return False
    if (bare.isdecimal() and not bare.startswith("0")) or _IN_A_PATH.search(before):
        # Most numbers in one block or in a link are no phones, so only the real area codes of two countries count.
        return _is_known(bare, Leniency.VALID, ("US", "IN"))
    return _is_known(number, Leniency.POSSIBLE, _REGIONS)


def _names_other_number(before: str, number: str) -> bool:
    """Return whether a word such as "order" announces the number. One with an area code in brackets is a phone."""
    if number.isdecimal():
        return _ends_with(before, _OTHER_CUE)
    cues = _OTHER_CUE.finditer(before)
    return ")" not in number and any(_ANNOUNCES.fullmatch(before, cue.end()) for cue in cues)


def _ends_with(text: str, cue: re.Pattern[str]) -> bool:
    """Return whether the cue is next to a number that follows the text."""
    return any(re.fullmatch(rf"[^\d\n]{{0,{_CUE_REACH}}}", text[found.end() :]) for found in cue.finditer(text))


def _is_known(number: str, leniency: int, regions: tuple[str, ...]) -> bool:
    """Return whether phonenumbers finds a number here, in any of the regions."""
    plain = " ".join(number.split())
    plain = plain if ")" in plain else plain.replace("(", "")
    return any(PhoneNumberMatcher(plain, region, leniency).has_next() for region in regions)


Identifier = tuple[int, int, str]
"""The start, the end and the kind."""

# It reads outwards from the @, so any run of letters may touch an address. In `regex`, \w includes accents.
_EMAIL = regex.compile(
    r"@(?<=((?:[\w.+%-]{1,64}['\u2019])?[\w.+%-]{1,64})@)[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}"
)
_LOGIN = re.compile(
    r"\b(?:git@|(?:ssh|scp|sftp|rsync)(?: +(?=-|\d|\S*[./])\S++){0,8}? +[\w.-]+@)|://[^\s/@]*@|@[\w.-]+:[\w~/]+[/.]"
)
"""An account on a server, which looks like an e-mail address."""
_PASSWORD = regex.compile(
    r"(?|://[^\s/@:]*:([^\s/@$]+)@|(?:PASSWORD|SECRET|TOKEN|API_KEY)=[\"']?(?=[^\s\"']*\d)([^\s\"'$(]{6,})(?![^\s\"']))"
)
"""A password in an address or in an environment variable, where the model often misses it."""
_ESCAPE = re.compile(r"\\(?:[nrt]|u[\da-fA-F]{4})")
_PICTURES = (".png", ".jpg", ".svg", ".webp")
_GROUPED = rf"\d{{4}}(?:{GAP}\d{{4}}){{3}}|\d{{4}}{GAP}\d{{6}}{GAP}\d{{4,5}}"
# A look-ahead finds overlapping matches, so a number just before a card number does not hide it.
_CARD = re.compile(rf"(?<!\d)(?<!\d\.)(?=[2-6])(?=({_GROUPED}|\d{{13,19}})(?!\d))")


def identifiers(text: str, tagged: Iterable[Identifier] = ()) -> list[Identifier]:
    """Return the identifiers in a plain text, in order and without overlaps. `tagged` are those that a model found."""
    cards = [(*match.span(1), "card") for match in _CARD.finditer(text) if _passes_luhn(match[1])]
    rest = blanked(text, [card[:2] for card in cards], "|")
    numbers = cards + [(start, end, "phone") for start, end in phones(rest)]
    emails = [(found.start(1), found.end(), "email") for found in _EMAIL.finditer(_ESCAPE.sub(_unescaped, text))]
    logins = [found.span() for found in _LOGIN.finditer(text)]
    found = numbers + [own for own in emails if not (_is_file_or_call(text, *own[:2]) or overlaps(own[:2], logins))]
    found += [(login.start(1), login.end(1), "key") for login in _PASSWORD.finditer(text)]
    # The model may take a part of a number or of an address for something else.
    formatted = [own[:2] for own in numbers + emails]
    found += [own for own in tagged if not any(start <= own[0] and own[1] <= end for start, end in formatted)]
    kept: list[Identifier] = []
    for start, end, kind in sorted(found, key=lambda identifier: (identifier[0], -identifier[1])):
        if not kept or end > kept[-1][1]:  # of two that overlap, the second gets what the first leaves
            kept.append((max(start, kept[-1][1]) if kept else start, end, kind))
    return kept


def _unescaped(escape: re.Match[str]) -> str:
    """Return as many characters as an escape in pasted JSON has: letters for a letter, and spaces for a line break."""
    return ("x" if escape[0][1] == "u" else " ") * len(escape[0])


def _is_file_or_call(text: str, start: int, end: int) -> bool:
    """Return whether what looks like an e-mail address is "logo@2x.png" or "W@x.transpose()"."""
    return text.endswith(_PICTURES, start, end) or text.startswith("()", end)


def _passes_luhn(number: str) -> bool:
    digits = [int(char) for char in reversed(number) if char.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
