"""The sections that record a run: its main table, sweeps, learning curves and settings, and how to repeat it."""

import json
import shlex
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison
from reports.plots import lines
from reports.plots.plot import Plot, canvas, extremes, named_columns, short_and_distinct
from reports.sections.section import Block, Command, Folded, Report, Section, relative_path
from reports.store.results import UNDECLARED, Sweep
from reports.store.run import SETTINGS, StoredRun, results_of
from reports.tables import Table
from reports.wording.evidence import paragraphs
from reports.wording.summary import seen_table
from silo_core.errors import InputError
from silo_core.metrics.ratings import number_in
from silo_core.other_sites import LEAST_COUNT
from silo_core.privacy import MEANINGS
from silo_core.storage.text_files import read_toml

_MEANINGS = [*MEANINGS.items(), (UNDECLARED, "the predictions were made elsewhere")]
_SWEEP_CAPTION = (
    "With 95% intervals. The best of these values was picked on the test examples, so its score is optimistic. To "
    "choose a value, run the sweep with --validation."
)


def evidence(report: Report) -> Section:
    """Return the section "Behind the verdict"."""
    return Section("evidence", "Behind the verdict", [*paragraphs(report.comparison, report.verdict, report.device)])


def results(report: Report) -> Section:
    """Return the section "Results": the main table and its notes."""
    resampled = "each user's examples" if report.comparison.results.population == "fixed" else "users"
    caption = (
        f"The user mean counts each user once. Intervals resample {resampled}, and differences are paired. Each holds "
        "for one comparison that was chosen beforehand, unlike those of the verdict."
    )
    summary = report.summary
    levels = {entry.privacy for entry in report.comparison.entries.values()}
    meanings = [f"{level}: {meaning}." for level, meaning in _MEANINGS if level in levels]
    return Section("results", "Results", [Table(summary.header, summary.rows, 2, caption), meanings + summary.notes])


def seen_inputs(report: Report) -> Section | None:
    """Return the section "Seen and unseen inputs", or None if no test input is in the training data."""
    table = seen_table(report.comparison)
    return Section("seen", "Seen and unseen inputs", [table]) if table else None


def learning(report: Report) -> Section | None:
    """Return the section "Training", or None if no method has a learning curve."""
    plot = lines.learning(report.comparison.results)
    return Section("training", "Training", [plot]) if plot else None


def settings(report: Report) -> Section:
    """Return the section "Inputs and settings"."""
    comparison, data = report.comparison, report.comparison.results.data
    rows, options = [], []
    for method in comparison.results.methods:
        rows.append([method.name, *(f"{method.details.get(key, 0):,}" for key in ("truncated_inputs", "unparsed"))])
        given = [[name, _shown(value)] for name, value in method.options.items() if value not in (None, {})]
        if given:
            options.append(Folded(f"Options of {method.name}", Table(["option", "value"], given, 2)))
    caption = f"Of {data.test_examples:,} test examples. An unparsed answer counts as wrong."
    inputs = Table(["method", "truncated inputs", "unparsed answers"], rows, caption=caption)
    versions = [f"{name} {number}" for run in comparison.runs for name, number in results_of(run).versions.items()]
    scored = data.scored_fingerprint and f"; scored examples {data.scored_fingerprint}"
    facts = [
        f"Data: {data.source}, fingerprint {data.fingerprint}{scored}.",
        f"Seeds: {', '.join(map(str, comparison.seeds))}.",
        f"Versions: {', '.join(dict.fromkeys(versions))}.",
    ]
    if comparison.results.real_sites:
        inputs = replace(inputs, caption=f"{caption} A count under {LEAST_COUNT} is withheld, and shown as 0.")
    return Section("settings", "Inputs and settings", [inputs, facts, *options])


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def repeating(report: Report) -> Section | None:
    """Return the section "Repeat this run", or None if no run folder has a readable `run.toml`."""
    found = [(run, settings) for run in report.comparison.runs if (settings := _settings(run))]
    if not found:
        return None
    blocks: list[Block | None] = ["In the folder of this page, with the data where it was:"]
    blocks += [_command(run, report.page) for run, _ in found]
    settings = found[0][1]
    given = {name: settings[name] for name in ("task", "preset", "metric") if name in settings} | settings["data"]
    rows = [[name, _without_folders(value)] for name, value in given.items()]
    blocks.append(Table(["data setting", "value"], rows, 2, "Each is also a flag, such as --split-seed."))
    return Section("repeat", "Repeat this run", blocks)


def _settings(run: StoredRun) -> dict[str, Any] | None:
    try:
        settings = read_toml(run.folder / SETTINGS)
    except InputError:
        return None
    return settings if isinstance(settings.get("data"), dict) else None


def _command(run: StoredRun, page: Path) -> Command:
    file = run.folder / SETTINGS
    path = relative_path(file, page)
    words = ["silobench", "run", "--config", f"./{path}" if path.startswith("-") else path]
    if any(method.privacy == "remote" for method in results_of(run).methods):
        words.append("--allow-remote")
    return Command(shlex.join(words), file)


def _without_folders(value: object) -> str:
    """Format a setting. A path loses its folders, which could name the author of a page that is shared."""
    if isinstance(value, str) and PurePath(value).is_absolute():
        return PurePath(value).name
    return str(value).lower() if isinstance(value, bool) else str(value)


def sweeps(report: Report) -> Section | None:
    """Return the section "Sweeps", or None if no sweep has a finished variant."""
    comparison = report.comparison
    sweeps = {(sweep.method, sweep.option): sweep for run in comparison.runs for sweep in results_of(run).sweeps}
    finished = [sweep for sweep in sweeps.values() if sweep.variants.keys() & comparison.entries.keys()]
    plots: list[Block | None] = [_plot(comparison, sweep) for sweep in finished]
    return Section("sweeps", "Sweeps", plots) if plots else None


def _plot(comparison: Comparison, sweep: Sweep) -> Plot:
    """Plot the values evenly spaced, since a sweep may be of words, of powers of ten, or end with "all"."""
    values = {name: value for name, value in sweep.variants.items() if name in comparison.entries}
    numbers = {name: number_in(value) for name, value in values.items()}
    names = sorted(values, key=lambda name: np.inf if numbers[name] is None else numbers[name] or 0)
    shown = [values[name].rstrip("/").rpartition("/")[2] for name in names]  # a path could name the page's author
    scores = [comparison.shown(comparison.entries[name]) for name in names]
    points: list[lines.Point] = [(place, value, (low, high)) for place, (value, low, high) in enumerate(scores)]
    figure, axes = canvas(3.2)
    lines.draw(None, axes, {sweep.method: points}, units=comparison.units)
    axes.set_xticks(range(len(names)), short_and_distinct(shown, 18), rotation=20 if len("".join(shown)) > 50 else 0)
    axes.set(xlabel=sweep.option, ylabel=comparison.units.heading(comparison.figure_name, ", "), xmargin=0.1)
    table = pd.DataFrame(scores, columns=["score", "ci95_low", "ci95_high"])
    table.insert(0, "method", names)
    table.insert(1, "value", shown)
    by_value = {f"{sweep.option}={value}": score[0] for value, score in zip(shown, scores, strict=True)}
    return Plot(
        f"sweep-{sweep.method}-{sweep.option}",
        f"{sweep.method} against {sweep.option}",
        _SWEEP_CAPTION,
        figure,
        named_columns(table, comparison.figure_column),
        extremes(f"the {comparison.figure_name}", by_value, units=comparison.units),
    )
