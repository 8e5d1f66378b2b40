"""The costs of models that were never run, by the formulas of Arora and Ré (2022), section 5."""

from typing import Any

from reports.costs.bill import BITS, FIT_HEADINGS, Bill, BreakEven, Device
from reports.costs.scenario import Scenario
from reports.tables import Table
from reports.units import in_bytes, in_count, in_time
from silo_core.outcome import Shape


def bills(scenario: Scenario, icl: Shape | None, fl: Shape | None) -> tuple[Bill, Bill]:
    """Return the costs of ICL and of FL. A model without a `Shape` has the scenario's number of parameters.

    Such a model costs 2 FLOPs for each parameter and token. A backward pass costs twice as much as a forward pass.
    """
    icl = icl or Shape(scenario.icl_parameters, scenario.icl_parameters, 0)
    fl = fl or Shape(scenario.fl_parameters, scenario.fl_parameters, 0)
    frozen, trained = (shape.parameters * scenario.bits / 8 for shape in (icl, fl))
    # A model that generates text also writes one token.
    prompt = float(icl.flops(scenario.icl_tokens, answer=1 if icl.head else 0))
    example = float(fl.flops(scenario.fl_tokens, answer=1 if fl.head else 0))
    traffic = scenario.rounds * trained
    kv_cache = 4 * icl.remembered * scenario.icl_tokens
    training = 3 * example * scenario.steps * scenario.batch_size
    return (
        Bill(frozen, 0, 0, prompt, frozen, frozen + kv_cache, frozen, icl.parameters, frozen),
        Bill(traffic, traffic, training, example, trained, trained + 4 * fl.parameters, 0, fl.parameters, trained),
    )


def as_json(icl: Bill, fl: Bill, device: Device) -> dict[str, Any]:
    """Return the costs and break-even points as `costs --json` prints them."""

    def side(bill: Bill) -> dict[str, Any]:
        return vars(bill) | {
            "transfer_hours": bill.transfer_seconds(device) / 3600,
            "training_seconds": device.compute_seconds(bill.training_flops),
            "inference_seconds": device.compute_seconds(bill.inference_flops),
            "fits": {str(bits): bill.fits(device, bits) for bits in BITS},
        }

    even = vars(BreakEven.between(icl, fl, device))
    return {"icl": side(icl), "fl": side(fl), "break_even": even, "device": device.model_dump()}


def as_table(icl: Bill, fl: Bill, device: Device) -> Table:
    """Return the costs as a table, with a column for ICL and one for FL."""

    def work(flops: float) -> str:
        return f"{flops:.3g} FLOPs, {in_time(device.compute_seconds(flops))}".replace("e+", "e") if flops else "none"

    def column(bill: Bill) -> list[str]:
        return [
            in_bytes(bill.download_bytes),
            in_bytes(bill.upload_bytes),
            in_time(bill.transfer_seconds(device)),
            work(bill.training_flops),
            work(bill.inference_flops),
            in_bytes(bill.storage_bytes),
            in_bytes(bill.memory_bytes),
            *bill.fit_cells(device),
        ]

    names = ["download", "upload", "transfer time", "training", "one prediction", "storage", "memory, at least"]
    header = ["for one user and task", f"ICL, {in_count(icl.parameters)} model", f"FL, {in_count(fl.parameters)} model"]
    return Table(header, [list(row) for row in zip(names + FIT_HEADINGS, column(icl), column(fl), strict=True)])
