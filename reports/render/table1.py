"""The paper's Tables 1 and 4, on each task's methods and data, for a page, Markdown, LaTeX and CSV."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from reports import tables
from reports.analysis.comparison import Comparison
from reports.analysis.verdict import Verdict, verdict_of
from reports.render.latex import Group, LatexRow, latex_tables
from reports.store.results import MethodResult
from reports.tables import Table
from reports.units import Interval
from reports.wording.summary import marked_name, model_name, privacy_label, short_model_name
from silo_core.storage.files import write_text

SUFFIXES = {".md": "Markdown", ".tex": "LaTeX", ".csv": "CSV"}


def as_scored(comparisons: Sequence[Comparison], verdicts: Iterable[Verdict]) -> list[Comparison]:
    """Return each comparison on the examples that decided it, and after that the whole if some method has none."""
    return [
        one
        for whole, verdict in zip(comparisons, verdicts, strict=True)
        for one in [verdict.scored, *[whole] * (len(whole.entries) > len(verdict.scored.entries))]
    ]


def titles(comparisons: Sequence[Comparison]) -> list[str]:
    """Return each comparison's title. One that occurs several times is numbered, as in "sent140 (2)"."""
    tasks = [comparison.title for comparison in comparisons]
    numbered = [f"{task} ({tasks[: index + 1].count(task)})" for index, task in enumerate(tasks)]
    return [title if tasks.count(task) > 1 else task for task, title in zip(tasks, numbered, strict=True)]


def table(comparisons: Sequence[Comparison]) -> Table:
    """Return the table as text, for the page and for Markdown."""
    rows = []
    for title, comparison in zip(titles(comparisons), comparisons, strict=True):
        for result in comparison.results.methods:
            words = [marked_name(result), privacy_label(result), short_model_name(result), comparison.metric.title]
            rows.append(
                [title, *words, *_figures(comparison, result), f"{_users(comparison, result):,}", str(result.seeds)]
            )
    header = ["task", "method", "privacy", "model", "metric", *_headings(comparisons), "users", "seeds"]
    return Table(header, rows, 5, _caption(comparisons))


def _headings(comparisons: Sequence[Comparison]) -> list[str]:
    units = max((comparison.units for comparison in comparisons), key=lambda units: units.symbol)
    return [f"{name} [95% CI]" for name in (units.heading("score"), units.heading("user mean"), "minus baseline")]


def _figures(comparison: Comparison, result: MethodResult) -> list[str]:
    return [
        comparison.units.with_interval(result.score, result.score_ci95, spread=result.score_sd),
        comparison.units.with_interval(result.user_mean, result.ci95, spread=result.user_mean_sd),
        comparison.units.with_interval(*result.difference.compared(comparison.metric), "+")
        if result.difference
        else "baseline",
    ]


def _caption(comparisons: Sequence[Comparison]) -> str:
    results = [result for comparison in comparisons for result in comparison.results.methods]
    sentences = ["Synthetic demo data."] if comparisons[0].demo else []
    sentences.append("Measured with Silobench. The score is over all examples. Intervals resample users.")
    sentences.append("Differences are paired, and in the user mean; for balanced accuracy and macro-F1, in the score.")
    if any(not comparison.results.targets.kind.has_plain_labels for comparison in comparisons):
        sentences.append(
            "So too for micro-F1 and kappa. Kappa and the absolute error are not in %; a lower error is better."
        )
    if any(one.is_unseen for one in comparisons):
        sentences.append("Test inputs that are also training inputs are left out.")
    if any(result.seeds > 1 for result in results):
        sentences.append("± is the standard deviation over seeds, which the intervals allow for.")
    if any(result.overlap for result in results):
        sentences.append("(!) The model was trained on this data.")
    return " ".join(sentences)


def _for_latex(comparison: Comparison, title: str) -> Group:
    """Return one task's rows for LaTeX. A page is narrow, so what the rows share goes into their heading."""
    fair = [entry for entry in comparison.entries.values() if not entry.result.overlap]
    best = max((comparison.merit(entry) for entry in fair), default=None)
    compared_column = 1 if comparison.metric.is_pooled else 2
    rows = []
    for entry in comparison.entries.values():
        result = entry.result
        facts = [privacy_label(result), short_model_name(result)]
        if result.seeds > 1:
            facts.append(f"{result.seeds} seeds")
        is_best = not result.overlap and comparison.merit(entry) == best
        cells = [marked_name(result), *_figures(comparison, result)]
        rows.append(LatexRow(cells, ", ".join(filter(None, facts)), compared_column if is_best else None))
    return Group(f"{title}: {comparison.metric.title}, {comparison.scored_users:,} users", rows)


def _users(comparison: Comparison, result: MethodResult) -> int:
    return comparison.entries[result.name].estimate.size.users


def numbers(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Return the table as fractions, for CSV. As in `results.json`, `ci95` is the interval of the user mean."""
    fields = ["privacy", "score", "user_mean", "epsilon", "overlap", "seeds", "score_sd", "user_mean_sd"]
    rows = []
    for title, comparison in zip(titles(comparisons), comparisons, strict=True):
        for result in comparison.results.methods:
            row: dict[str, object] = {"task": title, "method": result.name, "model": model_name(result)}
            row["metric"] = comparison.metric.name
            row |= {name: getattr(result, name) for name in fields}
            row |= _ends("ci95", result.ci95) | {"users": _users(comparison, result)}
            row |= _ends("score_ci95", result.score_ci95)
            gap = result.difference
            row |= {"baseline": comparison.baseline, "score_difference": gap.score if gap else None}
            row |= _ends("score_difference_ci95", gap.score_ci95 if gap else None)
            row["user_mean_difference"] = gap.user_mean if gap else None
            rows.append(row | _ends("user_mean_difference_ci95", gap.ci95 if gap else None))
    return pd.DataFrame(rows)


def _ends(name: str, interval: Interval | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def write(comparisons: Sequence[Comparison], path: Path, verdicts: Sequence[Verdict] = ()) -> None:
    """Write the table as CSV, Markdown or LaTeX, depending on the path's suffix. `verdicts` saves computing them."""
    comparisons = as_scored(comparisons, verdicts or map(verdict_of, comparisons))
    if path.suffix.lower() == ".csv":
        text = tables.spreadsheet_safe_csv(numbers(comparisons), comparisons[0].demo)
    elif path.suffix.lower() == ".md":
        text = tables.markdown(table(comparisons))
    else:
        groups = list(map(_for_latex, comparisons, titles(comparisons)))
        caption = f"{_caption(comparisons)} The best of each task is bold."
        text = latex_tables(["method", *_headings(comparisons)], groups, caption, f"tab:silobench-{path.stem}")
    write_text(path, text)


_SOURCE = 'Arora and Ré, "Can Foundation Models Help Us Achieve Perfect Secrecy?" (2022)'

_TABLE_4 = {
    "reddit": ["non-IID", "34.1", "25,500"],
    "mrqa": ["non-IID", "501.5", "3,000"],
    "sent140": ["non-IID", "2.4", "286,600"],
    "20news": ["IID", "113.1", "7,500"],
    "celeba": ["IID", "21.4", "11,100"],
    "cifar10": ["IID", "varied", "10,000"],
    "femnist": ["IID", "226.8", "81,700"],
}
"""For each task, how the paper describes its users, their training examples, and the number of test examples."""


def table4(comparisons: Sequence[Comparison]) -> Table:
    """Return the size of each task's data, beside the paper's."""
    rows = []
    for comparison in comparisons:
        task, data = comparison.results.task, comparison.results.data
        sizes = [f"{data.users:,}", f"{data.train_examples / data.users:,.1f}", f"{data.all_test_examples:,}"]
        rows.append(
            [task, "artificial" if data.made_users else "real", *sizes, f"{data.test_examples:,}", *_TABLE_4[task]]
        )
    header = ["task", "users are", "users", "training examples a user", "test examples", "scored"]
    header += ["quoted: users", "quoted: examples a user", "quoted: test examples"]
    caption = f"The data of each task. The last three columns are quoted from {_SOURCE}, Table 4."
    return Table(header, rows, 2, ("Synthetic demo data. " if comparisons[0].demo else "") + caption)
