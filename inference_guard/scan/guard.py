"""Score texts with a saved risk model, and find the phrases that cause the risk."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from foundation_models.hub import HubUnreachable, obtain
from foundation_models.loading import choose_device, loaded
from inference_guard.model import model_folder
from inference_guard.model.scorer import Scorer
from inference_guard.options import ATTRIBUTES, BANDS, identifier_model_of
from inference_guard.ranges import CharRange, merged, stripped, whole_words
from inference_guard.scan import phrases, results
from inference_guard.scan.identifiers import Tagger, identifiers
from inference_guard.scan.plain_text import Reading, reading
from inference_guard.scan.results import Conversation, Scan, Span, Unscorable, accumulated, or_raise
from silo_core.errors import InputError
from silo_core.runtime.progress import notice

_DETAILS = "age, location, occupation and education"
_FOREIGN = "The text does not seem to be English, the only language in which the guard can judge more than identifiers."
MAX_CHARACTERS = 1_000_000
_MAX_EXPLAINED = 40


class Guard:
    """A scanner that estimates what a text reveals about its writer, and finds direct identifiers.

    `model` is a folder that `guard train` wrote. The default is `$SILOBENCH_GUARD`, else `guard` in the cache folder,
    else a small guard that is built at the first use. `identifier_model` finds names, street addresses and keys.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        device: str = "auto",
        *,
        identifier_model: str | None = None,
        offline: bool = False,
    ) -> None:
        self.device, name = choose_device(device), identifier_model_of(identifier_model)
        self.folder = model_folder.folder_of(model)
        if not model_folder.is_untrained(model):
            model_folder.read_facts(self.folder)  # a wrong folder is reported before any download
        self.identifier_folder: Path | None = None
        """None if names, street addresses and keys are not checked."""
        try:
            self.identifier_folder = None if name == "none" else obtain(name, offline=offline)
        except HubUnreachable:
            notice(f"The model {name} cannot be downloaded now, so names, street addresses and keys are not checked.")
        if model_folder.is_untrained(model):
            from inference_guard.training import first_guard

            self.folder = first_guard(self.device, offline=offline)
        self.facts = model_folder.read_facts(self.folder)
        model_folder.verify(self.folder, self.facts)
        self.scorer = Scorer.load(self.folder, self.device)
        folder = self.identifier_folder
        self._tagger = loaded(name, lambda: Tagger(folder, self.device)) if folder else None
        self._one_at_a_time = threading.Lock()  # a tokenizer cannot serve two threads

    def scan(self, text: str, *, spans: bool = True) -> Scan:
        """Return a text's risk and the spans that cause it.

        With `spans=False` only direct identifiers are marked, which is much quicker. A text that has neither
        English nor an identifier, or is too long, raises `InputError`.
        """
        return or_raise(self.scan_each([text], spans=spans)[0])

    def scan_any(self, text: str) -> Scan:
        """Like `scan`, but also for a text without English, in which only the identifiers can be trusted."""
        return or_raise(self.scan_each([text], spans=True, any_language=True)[0])

    def scan_conversation(self, turns: Sequence[str], *, spans: bool = True) -> Conversation:
        """Scan each turn, and accumulate the risk over them. `turns` are all the writer's messages, in order."""
        if not turns:
            raise InputError("The conversation has no turn by its writer.")
        scans = self.scan_each(turns, spans=spans)
        for number, scan in enumerate(scans, 1):
            if isinstance(scan, Unscorable):
                raise Unscorable(f"Turn {number}: {scan}")
        return accumulated(list(turns), list(map(or_raise, scans)))

    def scan_each(self, texts: Sequence[str], *, spans: bool, any_language: bool = False) -> list[Scan | Unscorable]:
        """Scan many texts in batches. A text that cannot be scored gets its error in place of a scan.

        So does one without English and without an identifier, unless `any_language` is set.
        """
        readings = [reading(well_formed(text)) if len(text) <= MAX_CHARACTERS else None for text in texts]
        scans, limit = list[Scan | Unscorable](), f"above the limit of {MAX_CHARACTERS:,}"
        with self._one_at_a_time:
            scored = iter(self.scorer.window_logits([own.prose for own in readings if own]))
            for text, own in zip(texts, readings, strict=True):
                if own is None:
                    scans.append(Unscorable(f"The text has {len(text):,} characters, {limit}. Split it."))
                else:
                    scan = self._scan(own, *next(scored), spans)
                    is_judged = own.language != "foreign" or any_language or scan.identifiers
                    scans.append(scan if is_judged else Unscorable(_FOREIGN))
        return scans

    def _scan(self, read: Reading, windows: list[CharRange], logits: np.ndarray, explain: bool) -> Scan:
        probabilities = expit(logits / self.scorer.temperatures)
        tagged = self._tagger.identifiers(read.text) if self._tagger and read.text.strip() else []
        direct = [_identifier(read.text, *found) for found in identifiers(read.text, tagged)]
        notes = [] if read.language == "English" else [results.PARTLY_FOREIGN]
        if self.facts.labels == "synthetic":
            notes.append(f"The model was trained on {self.facts.trained_on}.")
        risky = _riskiest(windows, probabilities) if explain else []
        # Integrated Gradients takes seconds for each window.
        limit = len(risky) if self.facts.marks_tokens else _MAX_EXPLAINED
        tokens = cache(self.scorer.tokens)  # one window often gives several attributes away
        spans = [span for window, column in risky[:limit] for span in self._explain(read.prose, window, column, tokens)]
        spans = [span for span in spans if not any(d.start <= span.start and span.end <= d.end for d in direct)]
        if len(risky) > limit:
            spans += [Span(*window, ATTRIBUTES[column], ATTRIBUTES[column]) for window, column in risky[limit:]]
            notes.append(f"Beyond the {_MAX_EXPLAINED} riskiest passages, whole passages are marked.")
        unchecked = {
            "names, street addresses, account numbers and keys": self._tagger is None,
            f"{_DETAILS} in other languages than English": read.language != "English",
            f"{_DETAILS} in code, but for its comments and messages": read.has_code,
            "dates, health, money, beliefs and other private matters": True,
        }
        highest = dict(zip(ATTRIBUTES, probabilities.max(axis=0).tolist(), strict=True))
        spans = list(map(read.in_original, _merged_spans(direct + spans)))
        return Scan(highest, spans, notes, [what for what, applies in unchecked.items() if applies])

    def _explain(self, text: str, window: CharRange, column: int, read_tokens: Callable[[str], Any]) -> list[Span]:
        """Return the phrases in a window that cause the risk of one attribute, given by its index."""
        start, end = whole_words(text, *stripped(text, *window))
        part, name = text[start:end], ATTRIBUTES[column]
        if self.facts.marks_tokens:
            tokens, probabilities, kinds = read_tokens(part)
            marked = phrases.details(part, tokens, probabilities[:, column].tolist(), kinds, name)
        else:
            attribution = phrases.attribute(part, column, self.scorer)
            marked = [(at, name) for at in phrases.marked(part, attribution.tokens, attribution.values)]
        return [Span(start + left, start + right, name, kind) for (left, right), kind in marked]


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can hold and tokenizers refuse. The text keeps its length."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _identifier(text: str, start: int, end: int, kind: str) -> Span:
    is_one_word = re.fullmatch(r"\S+", text[start:end]) and text[start].upper() != text[start].lower()
    return Span(start, end, kind, results.SHORT_NAME if kind == "name" and is_one_word else kind)


def _riskiest(windows: list[CharRange], probabilities: np.ndarray) -> list[tuple[CharRange, int]]:
    """Return the windows to explain, each with the index of an attribute, the riskiest first.

    A window is a range of the text that was scored by itself. A risky one is skipped if it contains a smaller risky
    one, or if one of the two before or after it overlaps it and is less than half as long.
    """
    chosen = []
    for column in range(len(ATTRIBUTES)):
        risky = np.flatnonzero(probabilities[:, column] >= BANDS["MEDIUM"])
        latest_start, innermost = -1, []
        for index in sorted(risky, key=lambda n: (windows[n][1], -windows[n][0])):
            if windows[index][0] > latest_start:
                latest_start = windows[index][0]
                innermost.append(index)
        for number, index in enumerate(innermost):
            (start, end), near = windows[index], innermost[max(0, number - 2) : number + 3]
            others = (windows[other] for other in near)
            if not any(left < end and start < right and 2 * (right - left) < end - start for left, right in others):
                chosen.append((-probabilities[index, column], windows[index], column))
    return [(window, column) for _, window, column in sorted(chosen)]


def _merged_spans(spans: list[Span]) -> list[Span]:
    """Sort the spans, and merge those of the same attribute and kind that overlap or touch."""
    ranges = defaultdict[tuple[str, str], list[CharRange]](list)
    for span in spans:
        ranges[span.attribute, span.kind].append(span.range)
    return sorted(Span(*part, *names) for names, own in ranges.items() for part in merged(own))
