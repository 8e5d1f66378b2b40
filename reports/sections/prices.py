"""What each method costs a user, and its quality against its cost and its privacy level."""

import math
from collections.abc import Callable, Mapping

import pandas as pd
from matplotlib.axes import Axes

from reports.analysis.comparison import Comparison
from reports.costs.bill import FIT_HEADINGS, Bill, BreakEven, Device, bill_of
from reports.plots import dots
from reports.plots.lines import legend_height
from reports.plots.plot import Plot, extremes, look, named_columns, panels, short
from reports.sections.section import Report, Section
from reports.tables import Table
from reports.units import in_bytes, in_flops, in_time
from silo_core.privacy import Privacy


def privacy(comparison: Comparison) -> Plot:
    """Plot each method's score with its interval, grouped by privacy level."""
    groups: dict[str, list[dots.Dot]] = {str(level): [] for level in Privacy}
    for entry in sorted(comparison.entries.values(), key=lambda e: (e.result.epsilon or 0, -comparison.merit(e))):
        name = entry.name if entry.result.epsilon is None else f"{entry.name} (ε={entry.result.epsilon:.2g})"
        groups.setdefault(entry.privacy, []).append(dots.Dot(name, entry.privacy, *comparison.shown(entry)))
    groups = {level: group for level, group in groups.items() if group}
    figure, numbers = dots.draw(groups, comparison.figure_name, comparison.units)
    caption = "From the most private level down, with 95% intervals."
    group_best = max if comparison.metric.sign > 0 else min
    best = {level: group_best(dot.value for dot in group) for level, group in groups.items()}
    finding = extremes(f"the best {comparison.figure_name} at a privacy level", best, units=comparison.units)
    numbers = named_columns(numbers.drop(columns="group"), comparison.figure_column)
    return Plot("privacy", "Quality against privacy", caption, figure, numbers, finding)


def cost(comparison: Comparison, bills: Mapping[str, Bill]) -> Plot | None:
    """Plot each method's score against its bytes and its FLOPs, or return None if no costs are known."""
    if not bills:
        return None
    predictions = comparison.test_examples / comparison.scored_users
    rows = []
    for name, bill in bills.items():
        flops = bill.training_flops + predictions * bill.inference_flops
        score = comparison.shown(comparison.entries[name])[0]
        rows.append((name, score, bill.download_bytes + bill.upload_bytes, flops))
    numbers = pd.DataFrame(rows, columns=["method", "score", "bytes", "flops"])
    figure, (left, right) = panels(3.3 + legend_height(len(bills)), 1, 2, share_y=True)
    for axes, column, in_words in [(left, "bytes", in_bytes), (right, "flops", in_flops)]:
        zero = _log_axis(axes, numbers[column], in_words)
        for number, row in enumerate(numbers.to_dict("records"), 1):
            colour, marker = look(comparison.entries[row["method"]].privacy)
            place = (row[column] or zero, comparison.units.factor * row["score"])
            axes.plot(*place, marker=marker, color=colour, linestyle="", label=f"{number}  {short(row['method'])}")
            offset, side = (5, "left") if number % 2 else (-5, "right")
            axes.annotate(str(number), place, (offset, 2), textcoords="offset points", fontsize=9, ha=side)
    left.set(xlabel="bytes down and up", ylabel=comparison.units.heading(comparison.figure_name, ", "))
    right.set(xlabel="FLOPs to train and predict")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = (
        f"What the mean user pays, with their {float(f'{predictions:.3g}'):,g} predictions and the upload of a user "
        "who takes part. Markers show the privacy level."
    )
    best = numbers.loc[(comparison.metric.sign * numbers["score"]).idxmax()]
    finding = (
        f"{best['method']} scores best, at {comparison.units.number(best['score'])}, "
        f"for {in_bytes(best['bytes'])} of transfer and {in_flops(best['flops'])}."
    )
    columns = {"bytes": "download_and_upload_bytes", "flops": "training_and_inference_flops"}
    numbers = named_columns(numbers.rename(columns=columns), comparison.figure_column)
    return Plot("cost", "Quality against cost", caption, figure, numbers, finding)


def _log_axis(axes: Axes, costs: pd.Series, in_words: Callable[[float], str]) -> float:
    """Give the axes a logarithmic x axis, and return the x at which a cost of zero is drawn."""
    paid = costs[costs > 0]
    first, last = (math.floor(math.log10(paid.min())), math.ceil(math.log10(paid.max()))) if len(paid) else (0, 1)
    step = max(1, math.ceil((last - first) / 3))
    zero = 10.0 ** (first - step)
    ticks = [10.0**power for power in range(first, last + step, step)]
    if len(paid) < len(costs):
        ticks.insert(0, zero)
    axes.set(xscale="log", xlim=(ticks[0] / 2**step, ticks[-1] * 2**step), ymargin=0.1)
    axes.set_xticks(ticks, ["0" if tick == zero else in_words(tick).replace(" ", "\n") for tick in ticks])
    axes.minorticks_off()
    axes.grid()
    return zero


def section(report: Report) -> Section:
    """Return the section "At what price"."""
    comparison = report.comparison
    bills = {name: bill for name, entry in comparison.entries.items() if (bill := bill_of(comparison, entry))}
    plots = [] if report.few_plots else [privacy(comparison), cost(comparison, bills)]
    tables = [_amounts(bills), _times(bills, report.device)] if bills else []
    unknown = [f"The costs of {name} are not known." for name in comparison.entries if name not in bills]
    return Section("price", "At what price", [*plots, *tables, _break_even(report, bills) + unknown])


def _amounts(bills: dict[str, Bill]) -> Table:
    rows = []
    for name, bill in bills.items():
        traffic = [bill.download_bytes, bill.upload_bytes]
        work, space = [bill.training_flops, bill.inference_flops], [bill.storage_bytes, bill.memory_bytes]
        rows.append([name, *map(in_bytes, traffic), *map(in_flops, work), *map(in_bytes, space)])
    header = ["method", "download", "upload", "training", "a prediction", "storage", "memory"]
    caption = (
        "For the mean scored user, over the whole run. The upload is that of a user who takes part, and memory is an "
        "estimate for the user who needs most."
    )
    return Table(header, rows, caption=caption)


def _times(bills: dict[str, Bill], device: Device) -> Table:
    rows = []
    for name, bill in bills.items():
        work = map(device.compute_seconds, [bill.training_flops, bill.inference_flops])
        rows.append([name, *map(in_time, [bill.transfer_seconds(device), *work]), *bill.fit_cells(device)])
    caption = f"On the {device.describe()}. These are lower bounds: peak speeds, and no latency."
    return Table(["method", "transfer", "training", "a prediction", *FIT_HEADINGS], rows, caption=caption)


def _break_even(report: Report, bills: dict[str, Bill]) -> list[str]:
    """Say when the best local method with a frozen model, and the best federated method, each become cheaper."""
    entries, decision = report.comparison.entries.values(), report.verdict.decision
    frozen = [entry for entry in entries if entry.privacy == "local" and entry.result.costs.get("shared_bytes")]
    if not (decision and frozen and decision.federated.name in bills and bills[decision.federated.name].upload_bytes):
        return []
    local, federated = max(frozen, key=report.comparison.merit).name, decision.federated.name
    return BreakEven.between(bills[local], bills[federated], report.device).sentences(local, federated)
