"""Find direct identifiers: phones, cards and e-mail addresses by their format, and all others with a public model.

The library phonenumbers knows which digits can be a number in some country. But so can many order numbers, times and
amounts, and a prompt names no country. So the words around a number count too.

Names, street addresses and keys have no fixed format. The default model, OpenAI's Privacy Filter, labels each token.
It tells private people from famous and fictional ones.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import regex
import torch
from phonenumbers import Leniency, PhoneNumberMatcher
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import AutoConfig, AutoModelForTokenClassification, AutoTokenizer
from transformers.integrations.moe import ExpertsInterface

from inference_guard.ranges import LETTER, CharRange, blanked, overlaps, sentences, stripped, whole_words
from inference_guard.scan.code import blocks, code_ranges

_DASH = r"[\u2010-\u2015\u2212\u30fc\u00b7\u2022-]"
_GAP = rf"(?:\s{{1,3}}|{_DASH}|\.| {_DASH} )"
"""What may stand between two groups of digits."""
_DIGITS = rf"(?<![\d$€£])(?<!\d\.)(?:\+ ?)?\(?\d(?:\)?(?:{_GAP}|/)?\(?\d){{6,}}(?: ?(?:x|ext\.? ?)\d{{1,5}})?(?!\d)"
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
        has_cue = bisect(starts, match.start()) in with_cue
        if not _UNIT.match(text, match.end()) and _is_phone(match[0], before, has_cue):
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
_GROUPED = rf"\d{{4}}(?:{_GAP}\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
# A look-ahead finds overlapping matches, so a number just before a card number does not hide it.
_CARD = re.compile(rf"(?<!\d)(?<!\d\.)(?=[2-6])(?=({_GROUPED}|\d{{13,19}})(?!\d))")


def identifiers(text: str, tagged: Iterable[Identifier] = ()) -> list[Identifier]:
    """Return the identifiers in a plain text, in order and without overlaps. `tagged` are those that a model found."""
    cards = [(*match.span(1), "card") for match in _CARD.finditer(text) if _passes_luhn(match[1])]
    rest = blanked(text, [card[:2] for card in cards], "|")
    numbers = cards + [(start, end, "phone") for start, end in phones(rest)]
    # An escape in pasted JSON is read as letters if it stands for a letter, and as spaces for a line break.
    unescaped = _ESCAPE.sub(lambda escape: ("x" if escape[0][1] == "u" else " ") * len(escape[0]), text)
    emails = [(found.start(1), found.end(), "email") for found in _EMAIL.finditer(unescaped)]
    found, logins = list(numbers), [login.span() for login in _LOGIN.finditer(text)]
    for start, end, kind in emails:  # "logo@2x.png" and "W@x.transpose()" only look like addresses
        if not (text.endswith(_PICTURES, start, end) or text.startswith("()", end) or overlaps((start, end), logins)):
            found.append((start, end, kind))
    found += [(login.start(1), login.end(1), "key") for login in _PASSWORD.finditer(text)]
    # The model may take a part of a number or of an address for something else.
    formatted = [own[:2] for own in numbers + emails]
    found += [own for own in tagged if not any(start <= own[0] and own[1] <= end for start, end in formatted)]
    kept: list[Identifier] = []
    for start, end, kind in sorted(found, key=lambda identifier: (identifier[0], -identifier[1])):
        if not kept or end > kept[-1][1]:  # of two that overlap, the second gets what the first leaves
            kept.append((max(start, kept[-1][1]) if kept else start, end, kind))
    return kept


def _passes_luhn(number: str) -> bool:
    digits = [int(char) for char in reversed(number) if char.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


_KINDS = {
    "private_person": "name",
    "private_address": "address",
    "private_phone": "phone",
    "account_number": "account",
    "secret": "key",
}
"""The model's labels that the guard uses. E-mail addresses are found better by their format."""
_PLAUSIBLE = {
    "name": r"^(?!.*[_\d=/]|[A-Z]{3,}[a-z]{2,}$|(?i:the|an?|my|our) ).*[^\W\d_]{2}",
    "address": r"^(?!.*=)(?:(?=.*[^\W\d_])(?=.*\d)|.*\S\s+\S+\s+\S)",
    "phone": r"(?:\d\D{0,3}){7}",
    "account": r"(?:\d\D{0,3}){6}",
    "key": r"\S{4}",
}
"""What an identifier of each kind must contain. A town alone is no street address."""
_ACCOUNT_CUE = re.compile(
    r"(?i:acc(?:oun)?t|a/c|iban|sort code|routing|card|ssn|social|passport|licen[cs]e|insurance|policy|member"
    r"|patient|tax|\b(?:id|ni|nhs|dni|nie|cpf|bsn|pesel|aadhaa?r)\b"
    r"|konto|c(?:ue|o)nt[ao]|compte|rekening|\u0441\u0447[\u0435\u0451]\u0442)"
    r"|\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3}|\b\d{3}-\d\d-\d{4}\b"
)
"""The model takes most long numbers for accounts, also serial numbers and times. So one of these must be near."""
_ACCOUNT_REACH = 40
_EXPERTS = 2
"""The experts that read each token in each layer. The model's own four find hardly more, and take 1.5 times as long."""
_WINDOW, _OVERLAP = 1024, 128
_HOUSE_NUMBER, _REST_OF_STREET = re.compile(r"\b\d{1,4}\w? \Z"), re.compile(r"(?: (?:[A-Z]\w+|\d[\w/]*)){1,2}")
_EDGES = " \t\r\n,.;:\"'`()<>[]"


def _weighted_rows(experts: Any, states: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    """Apply the chosen experts of a mixture-of-experts layer to each token, on the CPU.

    In a short text an expert gets only a few tokens, so transformers makes thousands of tiny matrix products. A
    vector times a matrix is a weighted sum of its rows, and `embedding_bag` does all of those in one call.
    """
    numbers, order = chosen.flatten().sort()  # an expert's weights then stay in the CPU's cache

    def product(inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
        rows = numbers[:, None].int() * weights.shape[1] + torch.arange(weights.shape[1], dtype=torch.int32)
        sums = embedding_bag(rows, weights.flatten(0, 1), mode="sum", per_sample_weights=inputs.to(weights.dtype))
        return sums.float() + biases[numbers]

    tokens = order // chosen.shape[1]
    inner = experts._apply_gate(product(states[tokens], experts.gate_up_proj, experts.gate_up_proj_bias))
    outputs = product(inner, experts.down_proj, experts.down_proj_bias) * shares.flatten()[order, None]
    return torch.zeros(states.shape).index_add_(0, tokens, outputs).to(states.dtype)


ExpertsInterface.register("weighted_rows", _weighted_rows)


class Tagger:
    """A token classifier with the labels of OpenAI's Privacy Filter."""

    def __init__(self, folder: Path, device: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, split_special_tokens=True)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.num_experts_per_tok = _EXPERTS
        model = AutoModelForTokenClassification.from_pretrained(folder, config=config, trust_remote_code=False)
        if device == "cpu" and model.config.model_type == "openai_privacy_filter":
            model.set_experts_implementation("weighted_rows")
            # Many CPUs multiply matrices in bfloat16 slowly. The experts keep it, since they are most of the memory.
            for name, weight in model.named_parameters():
                weight.data = weight.data if ".experts." in name else weight.data.float()
        self.model = model.to(device).eval()
        labels = [label.partition("-")[2] for _, label in sorted(model.config.id2label.items())]
        if _KINDS.keys().isdisjoint(labels):
            raise ValueError(f"it has none of the labels {', '.join(_KINDS)}")
        self._kinds = [None, *_KINDS.values()]
        self._pooling = torch.tensor([[_KINDS.get(label) == kind for kind in self._kinds] for label in labels]).float()

    @torch.inference_mode()
    def identifiers(self, text: str) -> list[Identifier]:
        """Return the identifiers in a text, as whole words. A long text is read in windows that overlap."""
        settings = {"max_length": _WINDOW, "stride": _OVERLAP, "truncation": True, "return_overflowing_tokens": True}
        encoded = self._tokenizer(text, return_offsets_mapping=True, **settings)
        found = []
        for ids, offsets in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
            logits = self.model(torch.tensor([ids], device=self.model.device)).logits[0]
            likeliest = (logits.float().softmax(1).cpu() @ self._pooling).argmax(1).tolist()
            for number, run in groupby(zip(likeliest, offsets, strict=True), key=lambda token: token[0]):
                ranges = [at for _, at in run if at[0] < at[1]]
                if ranges and (kind := self._kinds[number]):
                    found.append((*_completed(text, *stripped(text, ranges[0][0], ranges[-1][1], _EDGES), kind), kind))
        code = code_ranges(text) if found else []
        return [own for own in found if _is_plausible(text, *own, code)]


def _is_plausible(text: str, start: int, end: int, kind: str, code: list[CharRange]) -> bool:
    words = text[start:end]
    if kind == "account" and not _ACCOUNT_CUE.search(text, max(0, start - _ACCOUNT_REACH), end):
        return False
    if kind == "name" and " " not in words and overlaps((start, end), code):  # more often a function or a package
        return words.istitle() and text[start - 1 : start] in {"'", '"'}
    return bool(re.search(_PLAUSIBLE[kind], words, re.DOTALL))


def _completed(text: str, start: int, end: int, kind: str) -> CharRange:
    """Extend a range to whole words, and an address over a house number or a word such as "Road" that was left out."""
    start, end = whole_words(text, start, end, LETTER) if start < end else (start, start)
    if kind != "address":
        return start, end
    before, after = _HOUSE_NUMBER.search(text[max(0, start - 8) : start]), _REST_OF_STREET.match(text, end)
    return start - len(before[0] if before else ""), after.end() if after else end
