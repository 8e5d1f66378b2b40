"""The section on privacy: whom each result trusts, what the run's audit measured, and what users' prompts revealed."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, ScalarFormatter

from leaf_data.kinds import TABLES_AND_NUMBERS
from reports.analysis.comparison import Comparison, Entry
from reports.plots.lines import legend_height
from reports.plots.plot import MARKERS, PALETTE, Plot, canvas, panels, short, short_and_distinct
from reports.sections.section import Block, Folded, Links, Report, Section
from reports.store.audit import AUDIT_FOLDER, RunFindings, UpdateLeaks
from reports.store.results import MethodResult, Results
from reports.tables import Table
from reports.units import percent, with_interval
from reports.wording import leaks
from reports.wording.decision import PROGRAM
from reports.wording.leaks import LEAK_NAMES

NAME = "update-leaks"
_FEWEST_USERS = 5
_LISTED_USERS = 200
_COUNTS = ("guarded_texts", "flagged_texts", "unscored_texts", "rewritten_texts", "masked_texts", "blocked_texts")
_COUNTS_HEADER = ["method", "texts", "flagged", "of those, not scored", "rewritten", "masked", "blocked"]
_EXPOSURE_CAPTION = (
    "A user's exposure is the highest risk among their own texts in the prompts, as this guard scores it; a text that "
    "it cannot score counts as 1. Pooled demonstrations are guarded, but count for nobody. These are means over users."
)


def _updates_plot(updates: Mapping[str, UpdateLeaks]) -> Plot | None:
    """Return a panel for each kind of leak, with a line for each method. Return None without any curve."""
    numbers = _numbers(updates)
    drawn = numbers[numbers["users"] >= _FEWEST_USERS]
    names = [name for name in LEAK_NAMES if (drawn["figure"] == name).any()]
    if not names:
        return None
    rows = 2 if len(names) == 4 else 1
    figure, all_axes = panels(0.4 + 2.3 * rows + legend_height(len(updates) + 1), rows, len(names) // rows, True)
    handles = []
    for number, (method, label) in enumerate(zip(updates, short_and_distinct(list(updates), 28), strict=True)):
        colour, marker = PALETTE[number % len(PALETTE)], MARKERS[number % len(MARKERS)]
        handles.append(Line2D([], [], color=colour, marker=marker, markersize=4, label=label))
        for name, axes in zip(names, all_axes, strict=True):
            own = drawn[(drawn["method"] == method) & (drawn["figure"] == name)]
            # Each method is shifted a little, so that equal values stay visible.
            x = (own["least_examples"] * own["most_examples"]) ** 0.5 * 1.04 ** (number - (len(updates) - 1) / 2)
            axes.plot(x, 100 * own["found"], color=colour, marker=marker, markersize=4)
            axes.vlines(x, 100 * own["found_ci95_low"], 100 * own["found_ci95_high"], colour, linewidth=0.8, alpha=0.5)
            axes.plot(x, 100 * own["control"], color=colour, linestyle=":", marker="_", linewidth=1.2)
    most = int(drawn["most_examples"].max())
    for name, axes in zip(names, all_axes, strict=True):
        axes.set(title=LEAK_NAMES[name], xscale="log", ylim=(-3, 103), xlim=(0.75, 1.4 * most))
        axes.set_xticks([4**power for power in range(8) if 4**power <= most] if most > 8 else range(1, most + 1))
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
        axes.set(xlabel="a user's examples", ylabel="%")
        axes.label_outer()
        axes.grid(axis="y")
    handles.append(Line2D([], [], color="#555555", linestyle=":", label="controls"))
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    caption = f"Bars are 95% intervals. Groups of fewer than {_FEWEST_USERS} users are only in the table and the CSV."
    return Plot(NAME, "What an update gives away", caption, figure, numbers)


def _numbers(updates: Mapping[str, UpdateLeaks]) -> pd.DataFrame:
    rows = []
    for method, found in updates.items():
        for name, points in found.curves.items():
            for point in points:
                row = [method, name, point.least_examples, point.most_examples, point.users]
                for estimate in (point.found, point.control):
                    row += [estimate.value, *(estimate.ci95 or (None, None))]
                rows.append(row)
    estimates = [f"{name}{end}" for name in ("found", "control") for end in ("", "_ci95_low", "_ci95_high")]
    return pd.DataFrame(rows, columns=["method", "figure", "least_examples", "most_examples", "users", *estimates])


def section(report: Report) -> Section:
    """Return the section "What it reveals"."""
    comparison, results, found = report.comparison, report.comparison.results, report.comparison.audit
    blocks: list[Block | None] = [*report.words.reveals]
    result = report.verdict.scored.entries[report.verdict.finalists[:2][-1]].result
    blocks.append(leaks.prevention_table(result))
    audits = [run.folder / AUDIT_FOLDER / "report.html" for run in comparison.runs]
    if pages := {
        f"audit {number}" if number > 1 else "audit": page
        for number, page in enumerate(filter(Path.is_file, audits), 1)
    }:
        blocks.append(Links("Attacks on this run, in full:", pages))
    if result.privacy.startswith("federated") and result.name not in found.updates and not results.real_sites:
        folder = shlex.quote(report.folders[0])
        advice = f"For built-in methods with a server, run in this page's folder: {PROGRAM}audit {folder} --updates"
        advice = "There is no audit for tables and numbers." if results.kind in TABLES_AND_NUMBERS else advice
        blocks.append(f"What the server learns is not measured for {result.name}. {advice}")
    measured = updates_blocks(found.updates, results)
    if on_canaries := leaks.canaries_sentence(found.canaries):
        measured += [f"{on_canaries}.", leaks.canaries_table(found.canaries)]
    measured.append(_membership_table(found))
    if any(measured) and len(comparison.seeds) > 1:
        measured.append(["A method's leaks are those of its first seed that was audited."])
    blocks += [*_exposure(report), Folded("What the audit measured", *measured)]
    return Section("leaks", "What it reveals", [*blocks, Folded("Whom each method trusts", leaks.trust_table(results))])


def updates_blocks(updates: Mapping[str, UpdateLeaks], results: Results) -> list[Block | None]:
    """Return the table, notes and plot on what updates give away."""
    table = leaks.updates_table(updates, results)
    curves = Folded("For every number of examples", leaks.curves_table(updates)) if table else None
    return [table, leaks.updates_notes(updates, results), _updates_plot(updates), curves]


def _membership_table(found: RunFindings) -> Table | None:
    rows = []
    for victim in found.victims:
        for unit, attack in victim.attacks().items():
            rates = with_interval(attack.tpr_at_1_percent_fpr, attack.tpr_ci95)
            rows.append([victim.name, unit, leaks.auc(attack), rates])
    caption = (
        "How well someone with the final model can tell what it trained on. By chance, the AUC is 0.5, and 1% of the "
        "members are found (TPR) where 1% of the others are taken for members (FPR)."
    )
    return Table(["method", "membership by", "AUC", "TPR at 1% FPR, %"], rows, 2, caption) if rows else None


def _exposure(report: Report) -> list[Block]:
    """Return what users' prompts gave away, if a method used the guard."""
    comparison = report.comparison
    guarded = [e for e in comparison.entries.values() if "guarded_texts" in e.result.details and "exposure" in e.costs]
    if not guarded:
        return []
    effects, counts, notes, exposures = [], [], [], []
    for entry in guarded:
        mode, unguarded = entry.result.options.get("guard", ""), _unguarded_variant(comparison, entry)
        exposure = entry.costs[["unguarded_exposure", "exposure"]]
        change = "none: nothing was changed" if mode == "report" else _score_change(comparison, entry, unguarded)
        effects.append([entry.name, str(mode), *(f"{mean:.2f}" for mean in exposure.mean()), change])
        counts.append([entry.name, *(f"{entry.result.details[name]:,.0f}" for name in _COUNTS)])
        exposures.append(exposure.assign(method=entry.name, user=report.user_names))
        if mode != "report" and unguarded is None:
            notes.append(
                f"To measure what the guard costs {entry.name}, add a variant of it with guard=report. That sends the "
                "texts as they are, so use a model on this machine."
            )
    users = pd.concat(exposures, ignore_index=True)
    users = users.sort_values(["exposure", "unguarded_exposure", "user"], ascending=False)
    rows = [[user, name, f"{before:.2f}", f"{after:.2f}"] for before, after, name, user in users[:_LISTED_USERS].values]
    listed = Table(["user", "method", "before", "after"], rows, 2, "The most exposed first. users.parquet has all.")
    header = ["method", "guard", "exposure before", "after", f"change in {comparison.figure_name} [95% CI]"]
    tables = [Table(header, effects, 2, _EXPOSURE_CAPTION), Table(_COUNTS_HEADER, counts)]
    return ["What prompts gave away, by the guard's scores:", *tables, notes, _plot(users), Folded("Each user", listed)]


def _unguarded_variant(comparison: Comparison, entry: Entry) -> Entry | None:
    """Return the same method with its texts sent unchanged, if the run has it."""

    def other_settings(result: MethodResult) -> tuple[object, object]:
        options = {name: value for name, value in result.options.items() if not name.startswith("guard")}
        return options, result.details.get("wording")

    unguarded = (e for e in comparison.entries.values() if e.result.options.get("guard") in {"off", "report"})
    return next((other for other in unguarded if other_settings(other.result) == other_settings(entry.result)), None)


def _score_change(comparison: Comparison, entry: Entry, unguarded: Entry | None) -> str:
    if unguarded is None:
        share = entry.result.details["blocked_inputs"] / len(entry.labels)
        return f"not measured; {percent(share)}% of inputs were blocked"
    change = (entry.minus(unguarded, comparison.metric) or entry.estimate).compared(comparison.metric)
    return f"{comparison.units.with_interval(change.value, change.interval(), '+')} against {unguarded.name}"


def _plot(table: pd.DataFrame) -> Plot:
    figure, axes = canvas(3.4)
    for number, (method, own) in enumerate(table.groupby("method")):
        edges = np.linspace(0, 100, len(own) + 1)
        for column, style, label in (("unguarded_exposure", ":", "before"), ("exposure", "-", "sent")):
            steps = axes.stairs(np.sort(own[column]), edges, baseline=None, color=PALETTE[number % len(PALETTE)])
            steps.set(linestyle=style, linewidth=1.6, label=f"{short(str(method))}, {label}")
    axes.set(xlabel="users, from the least exposed to the most (%)", xlim=(0, 100))
    axes.set(ylabel="exposure", ylim=(-0.02, 1.02))
    axes.grid(axis="y")
    figure.legend(loc="outside right upper")
    caption = "Each line sorts the users separately. MEDIUM begins at 0.3, and HIGH at 0.6."
    before, after = table["unguarded_exposure"].median(), table["exposure"].median()
    finding = f"The median exposure is {before:.2f} before the guard, and {after:.2f} as sent."
    return Plot("exposure", "Each user's exposure", caption, figure, table, finding)
