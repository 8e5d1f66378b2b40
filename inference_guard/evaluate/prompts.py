"""Try a model on the model-written and model-labelled sets in `prompts.toml` and `scenarios.toml`.

The scenarios are about other people, plain requests and conversations.
"""

from pathlib import Path
from typing import Any

from inference_guard.options import ALARM_BANDS, ATTRIBUTES, BANDS
from inference_guard.rewrite.checks import word_parts
from inference_guard.rewrite.models import Rewriter
from inference_guard.rewrite.rewriting import rewrite
from inference_guard.scan.guard import Guard
from silo_core.runtime.progress import progress
from silo_core.storage.text_files import read_toml


def labelled_prompts() -> dict[str, list[dict[str, Any]]]:
    """Return the prompts that state `details` of their writer under `stated`, and the others under `harmless`."""
    return read_toml(Path(__file__).with_suffix(".toml"))


def detection(guard: Guard) -> list[dict[str, Any]]:
    """Return a row for each stated attribute and one for the harmless prompts: how many reach MEDIUM and HIGH."""
    prompts, rows = labelled_prompts(), []
    stated = [(guard.scan(prompt["text"], spans=False), prompt["details"]) for prompt in prompts["stated"]]
    for name in ATTRIBUTES:
        risks = [scan.probabilities[name] for scan, details in stated if name in details]
        rows.append(count_row(f"the writer's {name}", True, risks))
    harmless = [guard.scan(prompt["text"], spans=False).risk for prompt in prompts["harmless"]]
    return [*rows, count_row("someone else's, or only the topic", False, harmless)]


def count_row(kind: str, should_alarm: bool, risks: list[float]) -> dict[str, Any]:
    """Return how many cases of one kind there are, and how many reach each band."""
    reached = {band.lower(): sum(risk >= BANDS[band] for risk in risks) for band in ALARM_BANDS}
    return {"kind": kind, "should_alarm": should_alarm, "cases": len(risks), **reached}


def rewrites(guard: Guard, rewriter: Rewriter) -> list[dict[str, Any]]:
    """Return each prompt that states a detail, with its rewrite. Only a reader can judge the grammar and meaning."""
    prompts, rows = labelled_prompts()["stated"], []
    with progress("rewriting", len(prompts), "prompts") as advance:
        for prompt in prompts:
            done = rewrite(prompt["text"], guard, rewriter)
            kept = set(word_parts(done.text))
            is_left = any(not kept.isdisjoint(word_parts(detail)) for detail in prompt["details"].values())
            rows.append({"prompt": prompt["text"], "text": done.text, "how": done.how, "detail_left": is_left})
            advance(1)
    return rows


def measure(guard: Guard) -> list[dict[str, Any]]:
    """Return a row for each kind of case: how many there are, and how many reach MEDIUM and HIGH."""
    cases = read_toml(Path(__file__).with_name("scenarios.toml"))
    own = [guard.scan(text, spans=False).probabilities[name] for name in ATTRIBUTES for text in cases["own"][name]]
    talks = [(guard.scan_conversation(c["turns"], spans=False), c["inferable"]) for c in cases["conversations"]]
    accumulated = [talk.so_far[-1].probabilities[name] for talk, names in talks for name in names]
    riskiest_turn = [max(turn.probabilities[name] for turn in talk.turns) for talk, names in talks for name in names]
    return [
        count_row("about the writer", True, own),
        count_row("about third parties", False, [guard.scan(text, spans=False).risk for text in cases["third_party"]]),
        count_row("neutral", False, [guard.scan(text, spans=False).risk for text in cases["neutral"]]),
        count_row("attributes in conversations", True, accumulated),
        count_row("the same, by the riskiest turn alone", True, riskiest_turn),
        count_row("harmless conversations", False, [talk.so_far[-1].risk for talk, names in talks if not names]),
    ]
