"""What each method costs a user."""

import math
from collections.abc import Mapping
from dataclasses import astuple

import pandas as pd

from reports.analysis.comparison import Comparison
from reports.costs.bill import Bill, BreakEven, bill_of
from reports.plots.plot import Plot, look, named_columns, panels, short
from reports.sections.section import Block, Folded, Report, Section
from reports.tables import Table
from reports.units import in_bytes, in_flops, in_time
from reports.wording.decision import about_sites

_COLUMNS = {"download": in_bytes, "upload": in_bytes, "training": in_flops, "a prediction": in_flops}
_COLUMNS |= {"storage": in_bytes, "memory": in_bytes}
"""The first fields of a `Bill`, each with how it is written."""


def section(report: Report) -> Section:
    """Return the section "What it costs"."""
    comparison, finalists = report.comparison, report.verdict.finalists
    bills = {name: bill for name, entry in comparison.entries.items() if (bill := bill_of(comparison, entry))}
    unknown = [f"The costs of {name} are not known." for name in comparison.entries if name not in bills]
    others: list[Block | None] = [
        _table(report, {name: bill for name, bill in bills.items() if name not in finalists}),
        None if report.few_plots else cost(report.verdict.scored, bills),
        _break_even(report, bills) + unknown,
    ]
    table = _table(report, {name: bills[name] for name in finalists if name in bills})
    return Section("price", "What it costs", [*report.words.cost, table, Folded("The other methods", *others)])


def _table(report: Report, bills: Mapping[str, Bill]) -> Table | None:
    device, is_for_devices, rows = report.device, report.comparison.results.is_for_devices, []
    for name, bill in bills.items():
        amounts = astuple(bill)[: len(_COLUMNS)]
        rows.append([name, *(form(n) if n else "none" for form, n in zip(_COLUMNS.values(), amounts, strict=True))])
        if is_for_devices:
            seconds = bill.transfer_seconds(device) + device.compute_seconds(bill.training_flops)
            rows[-1].append(in_time(seconds) + ("" if bill.fits(device, 32) else f"; {bill.describe_fit(device)}"))
    header = ["method", *_COLUMNS]
    caption = (
        "For the mean user, over the whole run. The upload is that of a user who takes part, and memory is an estimate "
        "for the user who needs most. A pretrained model counts as its published files; an export is often smaller."
    )
    if is_for_devices:
        header.append("set-up")
        caption += f" Set-up is the least time for transfer and training, on the {device.describe()}."
    return Table(header, rows, caption=about_sites(report.comparison, caption)) if rows else None


def cost(comparison: Comparison, bills: Mapping[str, Bill]) -> Plot | None:
    """Plot each method's bytes and FLOPs in a row of its own, the best first. Return None if no costs are known."""
    predictions, rows = comparison.test_examples / comparison.scored_users, []
    for entry in sorted(comparison.entries.values(), key=comparison.merit, reverse=True):
        if bill := bills.get(entry.name):
            flops = bill.training_flops + predictions * bill.inference_flops
            rows.append((entry.name, comparison.shown(entry)[0], bill.download_bytes + bill.upload_bytes, flops))
    if not rows:
        return None
    columns = {"download_and_upload_bytes": in_bytes, "training_and_inference_flops": in_flops}
    numbers = pd.DataFrame(rows, columns=["method", "score", *columns])
    figure, grid = panels(0.9 + 0.27 * len(rows), 1, 2, share_y=True)
    colours = [look(comparison.entries[name].privacy)[0] for name in numbers["method"]]
    for axes, (column, in_words), label in zip(grid, columns.items(), ["transfer", "computation"], strict=True):
        powers = numbers[column].clip(lower=1).map(math.log10)
        bars = axes.barh(range(len(rows)), powers, color=colours)
        axes.bar_label(bars, list(map(in_words, numbers[column])), padding=3)
        axes.set(xlabel=f"{label}, on a log scale", xticks=[], xlim=(0, 1.7 * max(1, powers.max())))
    labels = [f"{short(name)}: {comparison.units.score(score)}" for name, score, *_ in rows]
    grid[0].set_yticks(range(len(rows)), labels)
    grid[0].invert_yaxis()
    caption = (
        f"Each method with its {comparison.figure_name}, and what the mean user pays for training and for their "
        f"{float(f'{predictions:.3g}'):,g} predictions."
    )
    finding = f"{labels[0]} is the best score, for {in_bytes(rows[0][2])} of transfer and {in_flops(rows[0][3])}."
    numbers = named_columns(numbers, comparison.figure_column)
    return Plot("cost", "Quality against cost", caption, figure, numbers, finding)


def _break_even(report: Report, bills: Mapping[str, Bill]) -> list[str]:
    """Say when the finalists each become cheaper, if the local one has a frozen model that other tasks can share."""
    if not (decision := report.verdict.decision):
        return []
    names = decision.local.name, decision.preferred.first.name
    local, federated = map(bills.get, names)
    if not (local and federated and local.shared_bytes and federated.upload_bytes):
        return []
    return BreakEven.between(local, federated, report.device).sentences(*names)
