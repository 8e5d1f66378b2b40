"""A comparison's table and verdict for the terminal."""

from reports.comparison import Comparison
from reports.costs.devices import DEVICES, Device
from reports.sections import decision
from reports.summary import summarise
from reports.terminal import render
from reports.verdict import decide


def text(comparison: Comparison, device: Device = DEVICES["phone"]) -> str:
    verdict = decide(comparison)
    said = [f"{verdict.headline}.", *decision.sentences(comparison, verdict, device)] if verdict.gap else []
    return render(summarise(comparison.results, comparison.seeds), said)
