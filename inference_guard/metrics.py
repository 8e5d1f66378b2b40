"""Metrics of how well probabilities rank binary labels, and how well they are calibrated."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from inference_guard.options import ALARM_BANDS, ATTRIBUTES, BANDS
from reports.statistics.uncertainty import interval, resampled_sums

BINS = 15
_THRESHOLDS = np.arange(1, 100) / 100
_SMOOTHING = 0.25
"""The distance from a threshold, in logits, over which a text goes from not flagged to flagged."""
Figures = dict[str, float | None]
"""Metrics by name. A metric that is undefined on the data is None."""


def reliability(probabilities: np.ndarray, labels: np.ndarray) -> list[dict[str, float]]:
    """Return a reliability diagram: each non-empty bin's size, mean probability and share of positives."""
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    points = []
    for inside in (bins == number for number in np.unique(bins)):
        predicted, observed = float(probabilities[inside].mean()), float(labels[inside].mean())
        points.append({"texts": int(inside.sum()), "predicted": predicted, "observed": observed})
    return points


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error (ECE), over bins of equal width."""
    bins = reliability(probabilities, labels)
    return sum(b["texts"] * abs(b["predicted"] - b["observed"]) for b in bins) / len(labels)


def best_threshold(logits: np.ndarray, labels: np.ndarray, temperature: float) -> float:
    """Return the probability from which flagging gives the highest F1, or 0.5 if no label is positive.

    With few positives, F1 jumps from one threshold to the next. So a text near a threshold counts as partly flagged.
    """
    if not labels.any():
        return 0.5
    flagged = expit((logits[:, None] / temperature - logit(_THRESHOLDS)) / _SMOOTHING)
    scores = 2 * flagged[labels].sum(axis=0) / (flagged.sum(axis=0) + labels.sum())
    return float(_THRESHOLDS[scores.argmax()])


def of_attribute(logits: np.ndarray, labels: np.ndarray, temperature: float, threshold: float | None = None) -> Figures:
    """Return all metrics for one attribute. F1 is at a probability of 0.5, and `threshold_f1` at `threshold`."""
    probabilities = expit(logits / temperature)
    has_both_labels, at_half = 0 < labels.sum() < len(labels), probabilities >= 0.5
    figures = {
        "roc_auc": float(roc_auc_score(labels, logits)) if has_both_labels else None,
        "average_precision": float(average_precision_score(labels, logits)) if has_both_labels else None,
        "macro_f1": float(f1_score(labels, at_half, average="macro")) if has_both_labels else None,
        "positive_f1": float(f1_score(labels, at_half)) if has_both_labels else None,
        "threshold": threshold,
        "threshold_f1": float(f1_score(labels, probabilities >= threshold)) if has_both_labels and threshold else None,
        "brier": float(np.mean((probabilities - labels) ** 2)),
        "ece_before": calibration_error(expit(logits), labels),
        "ece_after": calibration_error(probabilities, labels),
        "temperature": float(temperature),
        "positive_share": float(labels.mean()),
    }
    for band in ALARM_BANDS:
        flagged = probabilities >= BANDS[band]
        figures[f"recall_{band.lower()}"] = float(flagged[labels].mean()) if labels.any() else None
        figures[f"precision_{band.lower()}"] = float(labels[flagged].mean()) if flagged.any() else None
    return figures


def of_all(
    logits: np.ndarray, labels: np.ndarray, temperatures: np.ndarray, thresholds: Mapping[str, float]
) -> dict[str, Figures]:
    """Return the metrics of each attribute, and under `macro` their mean, which is None if any of the four is."""
    rows = {
        name: of_attribute(logits[:, n], labels[:, n], temperatures[n], thresholds.get(name))
        for n, name in enumerate(ATTRIBUTES)
    }
    columns = {figure: [row[figure] for row in rows.values()] for figure in rows[ATTRIBUTES[0]]}
    means = {figure: None if None in values else float(np.array(values).mean()) for figure, values in columns.items()}
    return rows | {"macro": means}


def macro_auc_interval(logits: np.ndarray, labels: np.ndarray, personas: Sequence[str]) -> tuple[float, float] | None:
    """Return the 95% bootstrap interval of the macro ROC-AUC over personas, or None if many resamples lack a label.

    Pairs of comments are compared once. Each resample then weights a pair of personas by how often it drew them.
    """
    persona_numbers = np.unique(personas, return_inverse=True)[1]
    one_hot = np.eye(persona_numbers.max() + 1)[persona_numbers]
    counts, aucs = resampled_sums(np.eye(one_hot.shape[1])), []
    for scores, positive in zip(logits.T, labels.T, strict=True):
        wins = (np.sign(scores[positive][:, None] - scores[~positive]) + 1) / 2
        by_pair = one_hot[positive].T @ wins @ one_hot[~positive]
        pairs = (counts @ one_hot[positive].sum(0)) * (counts @ one_hot[~positive].sum(0))
        aucs.append(((counts @ by_pair) * counts).sum(1) / np.where(pairs > 0, pairs, np.nan))
    macro = np.mean(aucs, axis=0)
    return interval(macro[np.isfinite(macro)], one_hot.shape[1]) if np.isfinite(macro).mean() > 0.9 else None
