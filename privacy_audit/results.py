"""The contents of `audit.json`, format 1. Scores are fractions, and privacy is null if the data has no attributes."""

from typing import Any

from pydantic import BaseModel

from reports.store.audit import AuditEstimate as AuditEstimate
from reports.store.audit import Findings, Memberships
from reports.store.audit import Membership as Membership
from reports.store.results import Interval

CONTROLS = ("majority", "pretrained", "pretrained_tuned")
"""The attackers who have no access to the victim."""
CHANCE = 0.5
"""The AUC of a membership attack that guesses."""


class Inference(BaseModel):
    """Empirical privacy against one attribute model."""

    overall: AuditEstimate
    attributes: dict[str, AuditEstimate]


class VictimResult(Memberships):
    """An audited model's accuracy, privacy guarantee and membership results."""

    accuracy: float
    accuracy_ci95: Interval | None
    level: str | None = None
    """The privacy level of the method that trained it. None in the audit of a data set."""
    epsilon: float | None = None


class Copy(BaseModel):
    """The result of one extraction: a copy of a victim, trained on one set of queries under one defence."""

    victim: str
    queries: str
    defence: str
    asked_multiple: float
    multiple: float
    """The number of queries really made, divided by the number of the victim's examples."""
    query_count: int
    utility: float
    """The accuracy of the victim's defended answers."""
    accuracy: float
    accuracy_ci95: Interval | None
    agreement: float
    minus_victim: AuditEstimate
    privacy: float | None = None
    privacy_paper_recipe: float | None = None
    leak: AuditEstimate | None = None
    """The tuned control's privacy minus this copy's."""
    inference: Inference | None = None
    sharpness: float
    """The mean of the answers' highest probability."""
    unigram_overlap: float | None
    five_gram_overlap: float | None


class Audit(Findings, BaseModel):
    """All that was measured of a data set or a run. After only --updates or --canaries, there are no victims."""

    format: int = 1
    dataset: str
    demo: bool
    examples: dict[str, int] = {}
    victim_accuracy: float | None = None
    """The accuracy of the first of `victims`."""
    controls: dict[str, float | None] = dict.fromkeys(CONTROLS)
    control_details: dict[str, Inference] = {}
    privacy_metric: str | None = None
    attribute_skew: dict[str, float] = {}
    """The share of each attribute's most common value."""
    victims: list[VictimResult] = []
    copies: list[Copy] = []
    """Empty unless the task is text classification."""
    leaking_copies: list[int] = []
    """Indices into `copies` of those whose leak is above 0, judged by intervals that hold for all copies at once."""
    settings: dict[str, Any] = {}
    notes: list[str] = []
