"""The section below the verdict: the finalists' scores, every other method's, and how sure they are."""

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison, Part
from reports.analysis.decision import Decision
from reports.analysis.gaps import ASSUMED_SEED_DEVIATION, lacks_seeds
from reports.plots import lines
from reports.plots.plot import Plot, canvas, extremes, named_columns, short_and_distinct
from reports.sections.section import Block, Folded, Links, Report, Section
from reports.store.results import UNDECLARED, Sweep
from reports.store.run import results_of
from reports.tables import Table
from reports.wording.decision import about_sites
from reports.wording.summary import privacy_label, short_model_name
from silo_core.metrics import number_in
from silo_core.privacy import MEANINGS

_MEANINGS = [*MEANINGS.items(), (UNDECLARED, "the predictions were made elsewhere")]


def section(report: Report) -> Section:
    """Return the section "What to choose". Without finalists, the table of every method is open."""
    comparison, verdict, summary = report.comparison, report.verdict, report.summary
    levels = {entry.privacy for entry in comparison.entries.values()}
    every: list[Block | None] = [
        summary.table,
        Links("As a file:", report.table_files) if report.table_files else None,
        [f"{level}: {meaning}." for level, meaning in _MEANINGS if level in levels] + summary.all_notes,
    ]
    if verdict.decision:
        every = [_finalists(verdict.decision), summary.notes, Folded("Every method", *every)]
    sweeps = {(sweep.method, sweep.option): sweep for run in comparison.runs for sweep in results_of(run).sweeps}
    every += [_sweep(verdict.scored, sweep) for sweep in sweeps.values()]
    every.append(Folded("How sure this is", about_sites(comparison, _basis(verdict.scored, verdict.decision))))
    every.append(Folded("Seen and unseen inputs", _seen_table(comparison)))
    return Section("choice", "What to choose", [*every, Folded("Training", lines.learning(comparison.results))])


def _finalists(decision: Decision) -> Table:
    """Return the figures of the verdict, as a table."""
    comparison, units = decision.comparison, decision.comparison.units
    rows = [(decision.local, decision.gap.scores[1], "")]
    for gap in {gap.first.name: gap for gap in (decision.preferred, decision.gap)}.values():
        rows.append((gap.first, gap.scores[0], units.with_interval(gap.value, gap.interval, "+")))
    cells = [
        [entry.name, short_model_name(entry.result), privacy_label(entry.result), units.number(score), gain]
        for entry, score, gain in rows
    ]
    header = ["finalist", "model", "privacy", units.heading(comparison.figure_name, ", "), "gain [95% CI]"]
    return Table([about_sites(comparison, title) for title in header], cells, 3)


def _basis(comparison: Comparison, decision: Decision | None) -> str:
    """Say what the intervals rest on, and what they allow for."""
    if comparison.results.population == "fixed":
        text = "The data's users are taken to be all that there will be, so the intervals say nothing of others."
    elif comparison.scored_users < 2:
        return "One user gives no interval, so any conclusion is unreliable."
    else:
        text = "The intervals come from resampling the users. The user mean counts each user once."
    if decision is None:
        return f"{text} Each interval holds for one figure that was chosen beforehand."
    text += (
        " The interval of the gain also allows for picking the best method of each side, and for users of a kind that "
        "the sample lacks. If the finalists were scored on different users, the gain is on those that both have."
    )
    look = comparison.results.look
    if max(look.number, look.planned) > 1:
        text += f" It allows for looking several times too: this is look {look.number}, of {look.planned} planned."
    if names := [entry.name for side in decision.sides for entry in side if lacks_seeds(entry)]:
        deviation = comparison.units.number(ASSUMED_SEED_DEVIATION * comparison.metric.span) + comparison.units.points
        text += f" With one seed, the training of {', '.join(names)} is taken to vary by {deviation}."
    return text


def _seen_table(comparison: Comparison) -> Table | None:
    """Return each method's score on the seen and on the unseen inputs, or None if no input was seen."""
    if not comparison.seen_share or (comparison.results.real_sites and not comparison.unseen):
        return None
    header, rows = ["method"], {name: [name] for name in comparison.entries}
    sizes: dict[Part, int] = {"seen": comparison.seen_examples}
    sizes["unseen"] = comparison.test_examples - sizes["seen"]
    for which, size in sizes.items():
        header.append(f"{size:,} {which} [95% CI]")
        part = comparison.unseen if which == "unseen" else comparison.part(which, rows)
        for name, row in rows.items():
            value, low, high = part.shown(part.entries[name]) if part and name in part.entries else (None, 0, 0)
            row.append(
                "" if value is None else comparison.units.with_interval(value, (low, high) if low < high else None)
            )
    caption = f"The {comparison.units.heading(comparison.figure_name, ', in ')}. A seen input is a training input too."
    return Table(header, list(rows.values()), 1, caption)


def _sweep(comparison: Comparison, sweep: Sweep) -> Plot | None:
    """Plot the values evenly spaced, since a sweep may be of words, of powers of ten, or end with "all"."""
    if not (values := {name: value for name, value in sweep.variants.items() if name in comparison.entries}):
        return None
    numbers = {name: number_in(value) for name, value in values.items()}
    names = sorted(values, key=lambda name: np.inf if numbers[name] is None else numbers[name] or 0)
    shown = [values[name].rstrip("/").rpartition("/")[2] for name in names]  # a path could name the page's author
    scores = [comparison.shown(comparison.entries[name]) for name in names]
    points: list[lines.Point] = [(place, value, (low, high)) for place, (value, low, high) in enumerate(scores)]
    figure, axes = canvas(3.2)
    lines.draw(None, axes, {sweep.method: points}, units=comparison.units)
    axes.set_xticks(range(len(names)), short_and_distinct(shown, 18), rotation=20 if len("".join(shown)) > 50 else 0)
    axes.set(xlabel=sweep.option, ylabel=comparison.units.heading(comparison.figure_name, ", "), xmargin=0.1)
    rows = [(name, value, *score) for name, value, score in zip(names, shown, scores, strict=True)]
    table = pd.DataFrame(rows, columns=["method", "value", "score", "ci95_low", "ci95_high"])
    by_value = {f"{sweep.option}={value}": score for _, value, score, *_ in rows}
    return Plot(
        f"sweep-{sweep.method}-{sweep.option}",
        f"{sweep.method} against {sweep.option}",
        "With 95% intervals. The best of these values was picked on the test examples, so its score is optimistic. To "
        "choose a value, run the sweep with --validation.",
        figure,
        named_columns(table, comparison.figure_column),
        extremes(f"the {comparison.figure_name}", by_value, units=comparison.units),
    )
