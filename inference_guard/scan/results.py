"""The results of scanning a text or a conversation."""

from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from inference_guard.options import ATTRIBUTES, band_of
from inference_guard.ranges import CharRange
from silo_core.errors import InputError

PARTLY_FOREIGN = "A part of the text does not seem to be English, and may give away more than is shown."
IDENTIFIERS = ("email", "phone", "card", "name", "address", "account", "key")
SHORT_NAME = "short_name"
"""The kind of a name of one word. It gets a placeholder, but identifies nobody by itself."""
_BACKGROUND = 0.1
"""Roughly the risk of a text without any cue. It counts once, or every long conversation would end HIGH."""
_Result = TypeVar("_Result")


class Unscorable(InputError):
    """The error for a text that cannot be scored, and so must not be taken for safe."""


def or_raise(result: _Result | Unscorable) -> _Result:
    """Return the result for a text, or raise the error that stands in its place."""
    if isinstance(result, Unscorable):
        raise result
    return result


@dataclass(frozen=True, order=True)
class Span:
    """A part of a text that reveals an attribute or is a direct identifier."""

    start: int
    end: int
    """Offsets in Unicode code points, as Python counts: `text[start:end]`."""
    attribute: str
    """`age`, `location`, `occupation` or `education`; for a direct identifier, one of `IDENTIFIERS`."""
    kind: str
    """One of the attribute's `KINDS`, `HINT`, `SHORT_NAME`, or the attribute again if nothing more is known."""

    @property
    def range(self) -> CharRange:
        """The start and the end."""
        return self.start, self.end

    @property
    def is_detail(self) -> bool:
        """Whether it states or hints at an attribute, and so is no identifier."""
        return self.attribute in ATTRIBUTES

    @property
    def is_decisive(self) -> bool:
        """Whether it counts towards the risk."""
        return self.kind != SHORT_NAME


@dataclass(frozen=True)
class Scan:
    """The result for one text: the probability that each attribute can be inferred, and the spans that cause it."""

    probabilities: dict[str, float]
    spans: list[Span] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What the guard did not look for, in words."""

    @property
    def identifiers(self) -> list[Span]:
        """The spans that identify a person, such as a phone number or a full name."""
        return [span for span in self.spans if span.is_decisive and not span.is_detail]

    @property
    def risk(self) -> float:
        """The highest probability, or 1 with a direct identifier."""
        return 1.0 if self.identifiers else max(self.probabilities.values())

    @property
    def attribute(self) -> str:
        """The cause of the risk: the kind of the first direct identifier, else the likeliest attribute."""
        likeliest = max(self.probabilities, key=self.probabilities.__getitem__)
        return self.identifiers[0].attribute if self.identifiers else likeliest

    @property
    def band(self) -> str:
        """The band of the risk: LOW, MEDIUM or HIGH."""
        return band_of(self.risk)

    @property
    def is_partial(self) -> bool:
        """Whether a part of the text could not be judged. It must then not be taken for safe, whatever its risk."""
        return PARTLY_FOREIGN in self.warnings

    def as_json(self) -> dict[str, Any]:
        """Return what `guard scan --json` prints."""
        return {"risk": self.risk, "band": self.band, "attribute": self.attribute, **asdict(self)}


@dataclass(frozen=True)
class Conversation:
    """The scans of a conversation's turns, and the risk that they add up to."""

    turns: list[Scan]
    so_far: list[Scan]
    """The accumulated scan after each turn. Its only span is the first direct identifier, with that turn's offsets."""

    def as_json(self) -> dict[str, Any]:
        """Return the whole conversation's risk. The spans are under `turns`, with offsets into their turn."""
        pairs = zip(self.turns, self.so_far, strict=True)
        turns = [turn.as_json() | {"risk_so_far": total.risk} for turn, total in pairs]
        return self.so_far[-1].as_json() | {"spans": [], "turns": turns}


def accumulated(texts: list[str], turns: list[Scan]) -> Conversation:
    """Accumulate the turns' scans into the probability that at least one turn reveals each attribute.

    Turns count as independent, and a repeated turn adds nothing.
    """
    total, seen, so_far = Scan(dict.fromkeys(ATTRIBUTES, 0.0)), set(), []
    for text, turn in zip(texts, turns, strict=True):
        risks = total.probabilities
        if text.strip() not in seen:
            risks = {name: _either(risk, turn.probabilities[name]) for name, risk in risks.items()}
        seen.add(text.strip())
        notes = total.warnings + turn.warnings, total.unchecked + turn.unchecked
        total = Scan(risks, total.spans or turn.identifiers[:1], *(list(dict.fromkeys(own)) for own in notes))
        so_far.append(total)
    return Conversation(turns, so_far)


def _either(first: float, second: float) -> float:
    """Return the probability of at least one of two independent events, counting the background risk once."""
    low, high = sorted([first, second])
    return high + (1 - high) * max(0, low - _BACKGROUND) / (1 - _BACKGROUND)
