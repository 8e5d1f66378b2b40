"""Try a guard on the long and untidy test prompts in `prompts.toml`, which are model-written and model-labelled."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inference_guard.options import ALARM_BANDS, BANDS
from inference_guard.ranges import overlaps
from inference_guard.rewriting import Rewrite, Rewriter, rewrite_each
from inference_guard.scan.guard import Guard
from inference_guard.scan.results import IDENTIFIERS, Scan, accumulated
from silo_core.runtime.progress import progress
from silo_core.storage.files import read_toml

Prompt = dict[str, Any]
"""Its `turns`, and any of its `stated` details, `hints`, `identifiers` and blocks of `code`."""
_KINDS = {"stated": "stated details", "hints": "hints"}
_HARMLESS = "harmless prompts"


def labelled_prompts() -> list[Prompt]:
    """Return the test prompts."""
    return list(read_toml(Path(__file__).with_suffix(".toml"))["prompts"])


def detection(guard: Guard, prompts: Sequence[Prompt]) -> list[dict[str, Any]]:
    """Return how many details, hints, identifiers and harmless prompts reach each band.

    A detail's own attribute must reach the band, and an identifier must be marked as one.
    """
    risks = defaultdict[str, list[float]](list, {kind: [] for kind in (*_KINDS.values(), _HARMLESS)})
    with progress("test prompts", len(prompts), "prompts") as advance:
        for prompt in prompts:
            turns = prompt["turns"]
            scans = [guard.scan_any(turn) for turn in turns]
            total = accumulated(turns, scans).so_far[-1]
            for label, kind in _KINDS.items():
                risks[kind] += [total.probabilities[name] for name in prompt.get(label, {})]
            for kind, values in prompt.get("identifiers", {}).items():
                risks[f"identifiers: {kind}"] += [float(_is_marked(value, turns, scans)) for value in values]
            if prompt.keys().isdisjoint([*_KINDS, "identifiers"]):
                risks[_HARMLESS].append(total.risk)
            advance(1)
    return [
        {"kind": kind, "should_alarm": kind != _HARMLESS, "cases": len(own)}
        | {band.lower(): sum(risk >= BANDS[band] for risk in own) for band in ALARM_BANDS}
        for kind, own in risks.items()
    ]


def _is_marked(value: str, turns: list[str], scans: list[Scan]) -> bool:
    return any(
        overlaps((start, start + len(value)), (span.range for span in scan.spans if not span.is_detail))
        for turn, scan in zip(turns, scans, strict=True)
        if (start := turn.find(value)) >= 0
    )


def rewrites(guard: Guard, rewriter: Rewriter, prompts: Sequence[Prompt]) -> list[dict[str, Any]]:
    """Return each prompt, its turns joined, with its rewrite. Only a reader can judge whether the request is kept."""
    rows = []
    with progress("rewriting", len(prompts), "prompts") as advance:
        for prompt in prompts:
            text = "\n\n".join(prompt["turns"])
            if isinstance(done := rewrite_each([text], guard, rewriter)[0], Rewrite):
                row = {"prompt": text, "text": done.text, "how": done.how, "reason": done.reason}
                is_left = any(detail in done.text for detail in prompt.get("stated", {}).values())
                rows.append(row | {"detail_left": is_left, "code_changed": _changes_code(prompt, done)})
            advance(1)
    return rows


def _changes_code(prompt: Prompt, done: Rewrite) -> bool:
    """Return whether a block of code differs in anything but placeholders for identifiers."""
    text = done.text
    for placeholder, value in done.placeholders.items():
        if placeholder[1:].rpartition("_")[0].lower() in IDENTIFIERS:
            text = text.replace(placeholder, value)
    return any(block not in text for block in prompt.get("code", []))
