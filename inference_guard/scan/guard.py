"""Score texts with a saved risk model, and find the phrases that cause the risk."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit

from foundation_models.loading import choose_device
from inference_guard.model import model_folder
from inference_guard.model.scorer import Scorer
from inference_guard.model.windows import CharRange, sentences, stripped, window_logits
from inference_guard.options import ATTRIBUTES, BANDS
from inference_guard.scan import phrases
from inference_guard.scan.identifiers import identifiers
from inference_guard.scan.plain_text import PlainText, has_english, has_foreign_phrase, is_foreign, plain_text
from inference_guard.scan.results import PARTLY_FOREIGN, Conversation, Scan, Span, Unscorable, accumulated
from silo_core.errors import InputError

MAX_CHARACTERS = 1_000_000
_MAX_EXPLAINED = 40
_LONE_SURROGATES = re.compile("[\ud800-\udfff]")


class Guard:
    """A scanner that estimates what a text reveals about its writer.

    `model` is a folder that `guard train` wrote. The default is `$SILOBENCH_GUARD`, else `guard` in the cache folder.
    """

    def __init__(self, model: str | Path | None = None, device: str = "auto") -> None:
        self.folder = model_folder.folder_of(model)
        self.facts = model_folder.read_facts(self.folder)
        model_folder.verify(self.folder, self.facts)
        self.device = choose_device(device)
        self.scorer = Scorer.load(self.folder, self.device)

    def scan(self, text: str, *, spans: bool = True) -> Scan:
        """Return a text's risk and the spans that cause it.

        With `spans=False` only direct identifiers are marked, which is much quicker. A text that has no English,
        or is too long, raises `InputError`.
        """
        scan = self.scan_each([text], spans=spans)[0]
        if isinstance(scan, Unscorable):
            raise scan
        return scan

    def scan_conversation(self, turns: Sequence[str], *, spans: bool = True) -> Conversation:
        """Scan each turn, and accumulate the risk over them. `turns` are all the writer's messages, in order."""
        if not turns:
            raise InputError("The conversation has no turn by its writer.")
        scans = []
        for number, scan in enumerate(self.scan_each(turns, spans=spans), 1):
            if isinstance(scan, Unscorable):
                raise Unscorable(f"Turn {number}: {scan}")
            scans.append(scan)
        return accumulated(list(turns), scans)

    def scan_each(self, texts: Sequence[str], *, spans: bool) -> list[Scan | Unscorable]:
        """Scan many texts in batches. A text that cannot be scored gets its error in place of a scan."""
        plain = [_readable(text) for text in texts]
        scored = iter(window_logits([own[0].text for own in plain if isinstance(own, tuple)], self.scorer))
        return [self._scan(*own, *next(scored), spans) if isinstance(own, tuple) else own for own in plain]

    def _scan(
        self, plain: PlainText, notes: list[str], windows: list[CharRange], logits: np.ndarray, explain: bool
    ) -> Scan:
        text = plain.text
        probabilities = expit(logits / self.scorer.temperatures) if text.strip() else np.zeros_like(logits)
        direct = [Span(*found) for found in identifiers(text)]
        if self.facts.labels == "synthetic":
            notes.append(f"The model was trained on {self.facts.trained_on}.")
        risky = _riskiest(windows, probabilities) if explain else []
        spans = [span for window, column in risky[:_MAX_EXPLAINED] for span in self._explain(text, window, column)]
        spans = [span for span in spans if not any(d.start <= span.start and span.end <= d.end for d in direct)]
        if len(risky) > _MAX_EXPLAINED:
            spans += [Span(*window, ATTRIBUTES[column]) for window, column in risky[_MAX_EXPLAINED:]]
            notes.append(f"Beyond the {_MAX_EXPLAINED} riskiest passages, whole passages are marked.")
        highest = dict(zip(ATTRIBUTES, probabilities.max(axis=0).tolist(), strict=True))
        return Scan(highest, list(map(plain.in_original, _merged_spans(direct + spans))), notes)

    def _explain(self, text: str, window: CharRange, column: int) -> list[Span]:
        """Return the phrases in a window that cause the risk of one attribute, given by its index."""
        start, end = _whole_words(text, *window)
        part = text[start:end]
        if self.facts.marks_tokens:
            tokens, probabilities = self.scorer.token_probabilities(part)
            values = probabilities[:, column].tolist()
            marked = phrases.stated(part, tokens, values) or phrases.marked(part, tokens, values)
        else:
            from inference_guard.scan.phrases import attribute

            attribution = attribute(part, column, self.scorer)
            marked = phrases.marked(part, attribution.tokens, attribution.values)
        return [Span(start + left, start + right, ATTRIBUTES[column]) for left, right in marked]


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can hold and tokenizers refuse. The text keeps its length."""
    return _LONE_SURROGATES.sub("\ufffd", text)


def _readable(original: str) -> tuple[PlainText, list[str]] | Unscorable:
    """Return a text's plain form and the warnings about it, or the error if it cannot be scored."""
    if len(original) > MAX_CHARACTERS:
        return Unscorable(
            f"The text has {len(original):,} characters, above the limit of {MAX_CHARACTERS:,}. Split it."
        )
    plain = plain_text(well_formed(original))
    text = plain.text
    parts = [text[start:end] for start, end in sentences(text)]
    foreign = sum(len(part) for part in parts if is_foreign(part))
    has_foreign_ends = len(parts) > 1 and is_foreign(text[:2000]) and is_foreign(text[-2000:])
    if (2 * foreign > sum(map(len, parts)) or has_foreign_ends) and not has_english(text):
        return Unscorable("The text does not seem to be English, the only language that the guard can judge.")
    return plain, [PARTLY_FOREIGN] if foreign or has_foreign_ends or any(map(has_foreign_phrase, parts)) else []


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


def _whole_words(text: str, start: int, end: int) -> CharRange:
    """Strip the whitespace around a range, and extend it over any word that its edges cut."""
    start, end = stripped(text, start, end)
    before, after = re.search(r"\w*\Z", text[max(0, start - 20) : start]), re.match(r"\w{0,20}", text[end : end + 20])
    return start - len(before[0] if before else ""), end + len(after[0] if after else "")


def _merged_spans(spans: list[Span]) -> list[Span]:
    """Sort the spans, and merge those of the same attribute that overlap or touch."""
    by_name = {name: [(s.start, s.end) for s in spans if s.attribute == name] for name in {s.attribute for s in spans}}
    return sorted(Span(*part, name) for name, ranges in by_name.items() for part in phrases.merged(ranges))
