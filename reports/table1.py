"""The paper's Table 1: every task with each of its methods, for a page, Markdown, LaTeX and CSV."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from reports import tables, training
from reports.comparison import Comparison
from reports.summary import model_name, with_interval, with_spread
from reports.tables import Table
from silo_core.files import write_text

SUFFIXES = (".md", ".tex", ".csv")


def titles(comparisons: Sequence[Comparison]) -> list[str]:
    """Runs of one task on other users or by another metric are numbered."""
    tasks = [comparison.results.task for comparison in comparisons]
    return [task + f" ({tasks[: at + 1].count(task)})" * (tasks.count(task) > 1) for at, task in enumerate(tasks)]


def table(comparisons: Sequence[Comparison]) -> Table:
    rows = [
        [
            title,
            result.name + " (!)" * bool(result.overlap),
            training.privacy(result),
            model_name(result).rpartition("/")[2],
            comparison.metric.title,
            with_spread(result.score, result.score_sd),
            with_interval(result.user_mean, result.ci95, spread=result.user_mean_sd),
            f"{len(comparison.users):,}",
            str(result.seeds),
        ]
        for title, comparison in zip(titles(comparisons), comparisons, strict=True)
        for result in comparison.results.methods
    ]
    header = ["task", "method", "privacy", "model", "metric", "score %", "user mean % [95% CI]", "users", "seeds"]
    caption = "Synthetic demo data. " * comparisons[0].demo
    caption += "Measured with Silobench. ± is the standard deviation over seeds. Intervals resample users, each once."
    caption += " (!) The model was trained on this data." * any(row[1].endswith("(!)") for row in rows)
    return Table(header, rows, 5, caption)


def numbers(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Scores are fractions."""
    fields = {"privacy", "epsilon", "score", "score_sd", "user_mean", "user_mean_sd", "seeds", "overlap"}
    return pd.DataFrame(
        {"task": title, "method": result.name, "model": model_name(result), "metric": comparison.metric.name}
        | {name: getattr(result, name) for name in type(result).model_fields if name in fields}
        | dict(zip(["ci95_low", "ci95_high"], result.ci95 or (None, None), strict=True))
        | {"users": len(comparison.users)}
        for title, comparison in zip(titles(comparisons), comparisons, strict=True)
        for result in comparison.results.methods
    )


def write(comparisons: Sequence[Comparison], path: Path) -> None:
    """In the form that the path's suffix names."""
    if path.suffix.lower() == ".csv":
        write_text(path, tables.spreadsheet_safe_csv(numbers(comparisons), comparisons[0].demo))
    else:
        write_text(path, (tables.markdown if path.suffix.lower() == ".md" else tables.latex)(table(comparisons)))
