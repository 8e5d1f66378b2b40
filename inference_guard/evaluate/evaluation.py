"""`guard eval`: measure a model on personas that it has not seen, and test its marked spans and its rewrites."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from inference_guard import metrics
from inference_guard.evaluate import prompts
from inference_guard.model import synthpai
from inference_guard.model.synthpai import Comment, Comments, targets
from inference_guard.options import ATTRIBUTES, BANDS
from inference_guard.ranges import replaced, sentences
from inference_guard.rewriting import Rewrite, Rewriter, rewrite_each
from inference_guard.scan import phrases
from inference_guard.scan.guard import Guard
from inference_guard.scan.results import Scan
from reports.statistics.uncertainty import interval, resampled_sums
from silo_core.errors import InputError
from silo_core.runtime.progress import progress
from silo_core.seeds import generator

_CLAUSE = re.compile(
    r"[,;:\u2013\u2014]|\s-\s|\b(?:although|because|but|if|since|though|unless|when|where|which|while|who)\b", re.I
)
_RANDOM_DRAWS, _BATCH_SIZE, _MAX_EXPLAINED = 5, 32, 150


def _clauses(comment: Comment) -> int:
    """Count the clauses of the most complex sentence. A comma next to a conjunction counts as one break."""
    parts = (_CLAUSE.split(comment.text[start:end]) for start, end in sentences(comment.text))
    return max(sum(bool(clause.strip()) for clause in own) for own in parts)


_SLICES: dict[str, tuple[Callable[[Comment], int], dict[str, int]]] = {
    "length": (lambda c: len(phrases.words(c.text)), {"up to 10 words": 0, "11 to 25": 11, "26 or more": 26}),
    "complexity": (_clauses, {"1 clause": 0, "2": 2, "3 or more": 3}),
    "cues": (lambda c: len(c.inferable), {"no inferable attribute": 0, "1": 1, "2 or more": 2}),
}
"""The ways to group comments: a function that counts something, and the lowest count of each group."""


def unseen(comments: Comments, guards: Sequence[Guard]) -> list[Comment]:
    """Return the comments of the personas that none of the guards was trained or calibrated on."""
    seen = {alias for guard in guards for alias in guard.facts.seen_personas}
    rows = comments.of({name for name in comments.personas if synthpai.alias(name) not in seen})
    if not rows:
        raise InputError("Every persona of this data was seen in training. Train all models with one --split-seed.")
    return rows


def evaluate(guard: Guard, comments: Comments) -> dict[str, Any]:
    """Return the contents of `evaluation.json`: metrics overall and by group, calibration, and the test prompts."""
    rows, temperatures, thresholds = unseen(comments, [guard]), guard.scorer.temperatures, guard.facts.thresholds
    logits, labels = guard.scorer.text_logits([row.text for row in rows]), targets(rows)
    figures = metrics.of_all(logits, labels, temperatures, thresholds)
    probabilities, slices = expit(logits / temperatures), {name: list[Any]() for name in _SLICES}
    for name, (count, groups) in _SLICES.items():
        numbers = np.searchsorted(list(groups.values()), list(map(count, rows)), side="right") - 1
        for number in np.unique(numbers):
            inside = numbers == number
            flagged = float(np.mean(probabilities[inside].max(axis=1) >= BANDS["MEDIUM"]))
            sizes = {"group": list(groups)[number], "comments": int(inside.sum()), "flagged": flagged}
            slices[name].append(sizes | metrics.of_all(logits[inside], labels[inside], temperatures, thresholds))
    stages = {"before": expit(logits), "after": probabilities}
    return {
        "trained_on": guard.facts.labels,
        "labels": comments.labels,
        "encoder": guard.facts.options["encoder"],
        "comments": len(rows),
        "personas": len({row.persona for row in rows}),
        "attributes": {name: figures[name] for name in ATTRIBUTES},
        "macro": figures["macro"],
        "macro_auc_ci95": metrics.macro_auc_interval(logits, labels, [row.persona for row in rows]),
        "reliability": {
            name: {when: metrics.reliability(own[:, n], labels[:, n]) for when, own in stages.items()}
            for n, name in enumerate(ATTRIBUTES)
        },
        "slices": slices,
        "prompts": prompts.detection(guard, prompts.labelled_prompts()),
    }


def of_spans(guard: Guard, comments: Sequence[Comment]) -> dict[str, Any]:
    """Measure whether deleting the marked words lowers the risk more than deleting as many random words.

    It uses a sample of the MEDIUM and HIGH comments. The errors are None unless spans come from Integrated Gradients.
    """
    if not (flagged := _reaching("MEDIUM", guard, comments)):
        return {"comments": 0}
    flagged = [flagged[n] for n in generator(0, "flagged comments").permutation(len(flagged))[:_MAX_EXPLAINED]]
    rows, errors = [], []
    with progress("spans", len(flagged), "comments") as advance:
        for comment in flagged:
            rows.append(_deletion_test(guard, comment.text))
            if not guard.facts.marks_tokens:
                ((windows, logits),) = guard.scorer.window_logits([comment.text])
                window, head = np.unravel_index((logits / guard.scorer.temperatures).argmax(), logits.shape)
                riskiest = comment.text[slice(*windows[window])].strip()
                errors.append(phrases.attribute(riskiest, int(head), guard.scorer).error)
            advance(1)
    marked_shares, marked_drops, random_drops = np.array(rows).T
    return {
        "comments": len(flagged),
        "attributions_within_5_percent": float(np.mean(np.array(errors) <= 0.05)) if errors else None,
        "largest_attribution_error": max(errors, default=None),
        "words_marked": float(marked_shares.mean()),
        "drop_without_marked_words": float(marked_drops.mean()),
        "drop_without_random_words": float(random_drops.mean()),
        "difference_ci95": _interval(marked_drops - random_drops, flagged),
    }


def _deletion_test(guard: Guard, text: str) -> list[float]:
    """Return the share of words marked, and the drop in risk without them and without as many random words."""
    spans = [span for span in guard.scan(text).spans if span.attribute in ATTRIBUTES]
    words = phrases.words(text)
    marked = [(start, end) for start, end in words if any(span.start < end and start < span.end for span in spans)]
    random = generator(0, "random words", text)
    drawn = [[words[n] for n in random.permutation(len(words))[: len(marked)]] for _ in range(_RANDOM_DRAWS)]
    shortened = [" ".join(replaced(text, [(at, "") for at in gone]).split()) for gone in [marked, *drawn]]
    whole, without_marked, *without_random = _risks(guard, [text, *shortened])
    return [len(marked) / max(1, len(words)), whole - without_marked, whole - np.mean(without_random)]


def of_rewriting(guard: Guard, rewriter: Rewriter, judge: Guard | None, comments: Sequence[Comment]) -> dict[str, Any]:
    """Rewrite the HIGH comments, and measure how far their risk falls.

    A rewrite is accepted because `guard` scores it low, so only a second model, `judge`, gives an independent measure.
    """
    if not (high := _reaching("HIGH", guard, comments)):
        return {"comments": 0}
    old, rewrites = [comment.text for comment in high], list[Rewrite]()
    with progress("rewriting", len(high), "comments") as advance:
        for start in range(0, len(high), _BATCH_SIZE):
            texts = old[start : start + _BATCH_SIZE]
            rewrites += [rewrite for rewrite in rewrite_each(texts, guard, rewriter) if isinstance(rewrite, Rewrite)]
            advance(len(texts))
    new = [rewrite.text for rewrite in rewrites]
    result: dict[str, Any] = {
        "comments": len(high),
        "below_high": float(np.mean([rewrite.after.band != "HIGH" for rewrite in rewrites])),
        "rewritten": sum(rewrite.how == "rewritten" for rewrite in rewrites) / len(high),
        "masked": sum(rewrite.how == "masked" for rewrite in rewrites) / len(high),
        "risk_before": float(np.mean([rewrite.before.risk for rewrite in rewrites])),
        "risk_after": float(np.mean([rewrite.after.risk for rewrite in rewrites])),
    }
    if rewriter.models:
        result["mean_similarity"] = float(rewriter.similarities(old, new).mean())
    if judge:
        before, after = _risks(judge, old), _risks(judge, new)
        result |= {"judge_risk_before": float(before.mean()), "judge_risk_after": float(after.mean())}
        result["judge_drop_ci95"] = _interval(before - after, high)
        for name, risks in {"before": before, "after": after}.items():
            result[f"judge_high_{name}"] = float(np.mean(risks >= BANDS["HIGH"]))
    return result


def _reaching(band: str, guard: Guard, comments: Sequence[Comment]) -> list[Comment]:
    """Return the comments whose risk is in the band or above it."""
    scans = zip(comments, guard.scan_each([comment.text for comment in comments], spans=False), strict=True)
    return [comment for comment, scan in scans if isinstance(scan, Scan) and scan.risk >= BANDS[band]]


def _risks(guard: Guard, texts: list[str]) -> np.ndarray:
    return np.asarray(expit(guard.scorer.text_logits(texts) / guard.scorer.temperatures).max(axis=1))


def _interval(values: np.ndarray, comments: Sequence[Comment]) -> tuple[float, float] | None:
    """Return the 95% interval of the values' mean, by a bootstrap over personas."""
    owners = np.unique([comment.persona for comment in comments], return_inverse=True)[1]
    sums = resampled_sums(np.column_stack([np.bincount(owners, values), np.bincount(owners)]))
    return interval(sums[:, 0] / sums[:, 1], owners.max() + 1)
