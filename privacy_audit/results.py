"""What an audit measures, and how `audit.json` stores it.

The measures are accuracy and empirical privacy (Coavoux et al. 2018), with intervals that resample authors. Scores are
fractions, and privacy is null if the data has no attributes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from leaf_data.arrays import Indices
from privacy_audit.data_split import UNKNOWN, Records, text_key
from reports.statistics.uncertainty import Measured, resampled_sums, undetectable
from reports.store.audit import AuditEstimate as AuditEstimate
from reports.store.audit import Findings, Memberships
from reports.store.audit import Membership as Membership
from reports.store.results import Interval
from silo_core.metrics import Floats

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


def measured(values: Floats, authors: Indices) -> Measured:
    """Return the figure for a value followed by its resamples. `authors` has each example's author number."""
    return Measured(float(values[0]), values[1:], int(authors.max()) + 1, least_half_width=undetectable(len(authors)))


def estimate(figure: Measured) -> AuditEstimate:
    """Return a figure's value and 95% interval, as `audit.json` stores them."""
    return AuditEstimate(value=figure.value, ci95=figure.interval())


def share(hits: np.ndarray, authors: Indices) -> Measured:
    """Return the mean of `hits`. `authors` has each example's author, as a number from 0."""
    hit_counts, totals = _author_sums(np.column_stack([hits, np.ones(len(hits))]), authors).T
    return measured(hit_counts / totals, authors)


def privacy(guesses: Indices, records: Records) -> tuple[Measured, Inference]:
    """Return the empirical privacy against an attacker's guesses, with its resamples and as it is stored.

    The guesses have a column for each attribute. Privacy is 1 minus the mean accuracy over the attributes. For mentions
    it is 1 minus the F1 pooled over all of them.
    """
    truth, mentions = records.codes, records.attributes[0].is_mention
    numerators = 2 * (guesses == 1) * (truth == 1) if mentions else guesses == truth
    denominators = (guesses == 1).astype(int) + (truth == 1) if mentions else truth != UNKNOWN
    authors = records.author_numbers
    above, below = np.hsplit(_author_sums(np.hstack([numerators, denominators]), authors), 2)
    scores = above / below.clip(min=1e-9)
    overall = above.sum(axis=1) / below.sum(axis=1).clip(min=1e-9) if mentions else scores.mean(axis=1)
    figure, *each = (measured(1 - score, authors) for score in (overall, *scores.T))
    by_name = {attribute.name: estimate(own) for attribute, own in zip(records.attributes, each, strict=True)}
    return figure, Inference(overall=estimate(figure), attributes=by_name)


def overlap(queries: Sequence[str], tests: Sequence[str], words: int) -> float | None:
    """Return the share of the test texts' distinct n-grams, of `words` words each, that occur in the queries."""

    def ngrams(texts: Sequence[str]) -> set[tuple[str, ...]]:
        split = (text_key(text).split() for text in texts)
        return {tuple(text[start : start + words]) for text in split for start in range(len(text) - words + 1)}

    test_ngrams = ngrams(tests)
    return len(test_ngrams & ngrams(queries)) / len(test_ngrams) if test_ngrams else None


def _author_sums(columns: np.ndarray, authors: Indices) -> Floats:
    """Return the sum of each column: first over all examples, then in a row for each resample of the authors."""
    sums = np.column_stack([np.bincount(authors, column) for column in columns.T]).astype(float)
    return np.vstack([sums.sum(axis=0), resampled_sums(sums)])
