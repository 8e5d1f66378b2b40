"""Find the identifiers that have no fixed format, such as names, street addresses and keys, with a public model.

The default, OpenAI's Privacy Filter, labels each token. It tells private people from famous and fictional ones.
"""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import AutoConfig, AutoModelForTokenClassification, AutoTokenizer
from transformers.integrations.moe import ExpertsInterface

from inference_guard.ranges import CharRange, overlaps, stripped
from inference_guard.scan.code import code_ranges
from inference_guard.scan.identifiers import Identifier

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
_CUE_REACH = 40
_EXPERTS = 2
"""The experts that read each token in each layer. The model's own four find hardly more, and take 1.5 times as long."""
_WINDOW, _OVERLAP = 1024, 128
_HOUSE_NUMBER, _REST_OF_STREET = re.compile(r"\b\d{1,4}\w? \Z"), re.compile(r"(?: (?:[A-Z]\w+|\d[\w/]*)){1,2}")
_EDGES = " \t\r\n,.;:\"'`()<>[]"
_WORD_START, _WORD_END = re.compile(r"[A-Za-z\u00c0-\u052f]*\Z"), re.compile(r"[A-Za-z\u00c0-\u052f]*")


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
                    start, end = _whole_words(text, *stripped(text, ranges[0][0], ranges[-1][1], _EDGES))
                    found.append((*_whole_address(text, start, end), kind) if kind == "address" else (start, end, kind))
        code = code_ranges(text) if found else []
        return [own for own in found if _is_plausible(text, *own, code)]


def _is_plausible(text: str, start: int, end: int, kind: str, code: list[CharRange]) -> bool:
    words = text[start:end]
    if kind == "account" and not _ACCOUNT_CUE.search(text, max(0, start - _CUE_REACH), end):
        return False
    if kind == "name" and " " not in words and overlaps((start, end), code):  # more often a function or a package
        return words.istitle() and text[start - 1 : start] in {"'", '"'}
    return bool(re.search(_PLAUSIBLE[kind], words, re.DOTALL))


def _whole_address(text: str, start: int, end: int) -> CharRange:
    """Extend an address over a house number or a word such as "Road" that the model left out."""
    before, after = _HOUSE_NUMBER.search(text[max(0, start - 8) : start]), _REST_OF_STREET.match(text, end)
    return start - len(before[0] if before else ""), after.end() if after else end


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Extend a range over the words that its edges cut, in the scripts that put spaces between words."""
    if start >= end:
        return start, start
    before, after = _WORD_START.search(text[max(0, start - 20) : start]), _WORD_END.match(text[end : end + 20])
    return start - len(before[0] if before else ""), end + len(after[0] if after else "")
