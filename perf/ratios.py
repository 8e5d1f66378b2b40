"""What the comparisons with peers share: real data, a clock, and the line that each prints."""

import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from benchmarks.config.settings import resolve
from benchmarks.runner.plan import Plan, plan
from benchmarks.studies.paper_figures import ACTIVE_USERS

Result = TypeVar("Result")


def planned(task: str, method: str, options: dict[str, Any], **data: Any) -> Plan:
    """Return the plan of a run of one method on the CPU. It needs real data: in `$SILOBENCH_DATA`, or from `fetch`."""
    data = ACTIVE_USERS | data if task == "sent140" else data
    settings = resolve(task, methods=[method], options={method: options}, given={"device": "cpu", **data})
    return plan(settings, None, offline=True, allow_remote=False)


def cpu() -> str:
    """Return the CPU's name, and which instructions for fewer bits it has."""
    found = torch.cpu.get_capabilities()
    has = {"VNNI": found.get("avx512_vnni") or found.get("avx_vnni"), "bfloat16": has_bfloat16()}
    return f"{found['cpu_name']}, " + " and ".join(
        f"{'with' if own else 'without'} {name}" for name, own in has.items()
    )


def has_bfloat16() -> bool:
    """Return whether the CPU multiplies in bfloat16."""
    return any(value for name, value in torch.cpu.get_capabilities().items() if "bf16" in name)


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """Call `work`, and return its seconds and its result."""
    start, result = time.perf_counter(), work()
    return time.perf_counter() - start, result


def compare(work: str, peer: str, ours: float, theirs: float, unit: str, target: float | None) -> None:
    """Print our seconds for each `unit`, the peer's, and the speed-up. Missing the `target` speed-up is no error."""
    verdict = "" if target is None else f", target {target:.3g}x {'met' if theirs / ours >= target else 'MISSED'}"
    times = f"{1e3 * ours:,.2f} ms {unit}, {peer} {1e3 * theirs:,.2f} ms"
    print(f"{work}: {times}: {theirs / ours:.2f}x{verdict}", flush=True)


def agree(what: str, difference: float, tolerance: float) -> None:
    """Print a difference between our answer and the peer's, and exit if it is above the tolerance."""
    print(f"  {what}: {difference:.2g} (at most {tolerance:g})", flush=True)
    if not difference <= tolerance:
        sys.exit("The answers differ, so the times say nothing.")
