"""An evaluation as tables and plots, for the terminal and for a page."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from inference_guard import card
from inference_guard.bands import ATTRIBUTES
from inference_guard.card import decimal
from inference_guard.synthpai import LABELS
from reports.html import Part, write_page
from reports.page import FIGURES, PAGE
from reports.plots.plot import PALETTE, WIDTH, Plot, styled
from reports.sections.section import Folded, Section
from reports.tables import Table
from reports.terminal import aligned
from silo_core.files import write_text
from silo_core.progress import printable

EVALUATION = "evaluation.json"
_CARD = "Quoted from the model card (roberta-base, reviewers' labels): ROC-AUC 0.891, macro F1 0.835, ECE 0.039."
_TRIALS = {"spans": "Spans, on MEDIUM and HIGH comments", "rewriting": "Rewriting, on HIGH comments"}
Evaluation = dict[str, Any]


def text(found: Evaluation) -> str:
    lines = [_headline(found), _scope(found)]
    for table in [_attributes(found), _slices(found), _scenarios(found), *_trials(found)]:
        lines += ["", *aligned(table.header, table.rows, table.text_columns)]
    return printable("\n".join([*lines, "", _CARD]))


def write(found: Evaluation, folder: Path) -> None:
    write_text(folder / EVALUATION, json.dumps(found, indent=1) + "\n")
    details = [
        Folded(f"{name}: {group['group']}", card.table({row: group[row] for row in (*ATTRIBUTES, "macro")}))
        for name, groups in found["slices"].items()
        for group in groups
    ]
    with styled():
        sections = [
            Section("attributes", "Each attribute", [_attributes(found), [_CARD]]),
            Section("calibration", "Calibration", [_reliability(found)]),
            Section("slices", "By length, complexity and cues", [_slices(found), *details]),
            Section("scenarios", "Third parties and conversations", [_scenarios(found)]),
            Section("trials", "Spans and rewriting", [*_trials(found)]) if _trials(found) else None,
        ]
        part = Part("The guard's risk model", _scope(found), sections, _headline(found))
        write_page(folder / PAGE, [part], "synthetic" in (found["labels"], found["trained_on"]), folder / FIGURES)


def _headline(found: Evaluation) -> str:
    macro = found["macro"]
    return (
        f"Macro ROC-AUC {decimal(macro['roc_auc'])} {_cell(found['macro_auc_ci95'])}, ECE {decimal(macro['ece_after'])}"
    )


def _scope(found: Evaluation) -> str:
    training = "" if found["labels"] == found["trained_on"] else f" It was trained on {LABELS[found['trained_on']]}."
    return (
        f"{found['encoder']} on {found['comments']:,} comments of {found['personas']:,} unseen personas. "
        f"Data: {LABELS[found['labels']]}.{training}"
    )


def _attributes(found: Evaluation) -> Table:
    return card.table(found["attributes"] | {"macro": found["macro"]})


def _slices(found: Evaluation) -> Table:
    rows = [
        [name, group["group"], f"{group['comments']:,}", decimal(group["flagged"])]
        + [decimal(group[one]["roc_auc"]) for one in ATTRIBUTES]
        + [decimal(group["macro"][figure]) for figure in ("brier", "ece_after")]
        for name, groups in found["slices"].items()
        for group in groups
    ]
    caption = (
        "Flagged is the share at MEDIUM or above. The attributes' columns hold ROC-AUC. Complexity counts the clauses "
        "of the most complex sentence; cues, the attributes of all eight that the labels call inferable."
    )
    return Table(["by", "group", "comments", "flagged", *ATTRIBUTES, "Brier", "ECE"], rows, 2, caption)


def _scenarios(found: Evaluation) -> Table:
    rows = [
        [row["kind"], "yes" if row["should_alarm"] else "no", *(str(row[n]) for n in ("cases", "medium", "high"))]
        for row in found["scenarios"]
    ]
    header = ["model-labelled cases", "should alarm", "cases", "MEDIUM or above", "HIGH"]
    return Table(header, rows, 2, "The project wrote these few cases. They show tendencies, not rates.")


def _trials(found: Evaluation) -> list[Table]:
    return [
        Table([title, "value"], [[name.replace("_", " "), _cell(value)] for name, value in found[key].items()])
        for key, title in _TRIALS.items()
        if key in found
    ]


def _cell(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{decimal(value[0])}, {decimal(value[1])}]"
    return f"{value:,}" if isinstance(value, int) else decimal(value)


def _reliability(found: Evaluation) -> Plot:
    rows = [
        {"attribute": name, "temperature": when, **point}
        for name, curves in found["reliability"].items()
        for when, points in curves.items()
        for point in points
    ]
    numbers, figure = pd.DataFrame(rows), Figure(figsize=(WIDTH, 6.0), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2, sharex=True, sharey=True).flat, ATTRIBUTES, strict=True):
        axes.plot([0, 1], [0, 1], color="#999999", linewidth=1)
        for when, colour, marker in (("before", PALETTE[1], "x"), ("after", PALETTE[0], "o")):
            points = numbers[(numbers["attribute"] == name) & (numbers["temperature"] == when)]
            sizes = 6 * points["texts"] ** 0.5
            axes.scatter(points["predicted"], points["observed"], sizes, colour, marker=marker, alpha=0.7, label=when)
        axes.set(title=name, xlim=(-0.06, 1.04), ylim=(-0.06, 1.04))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", title="temperature", markerscale=0.7)
    figure.supxlabel("predicted probability", fontsize=10.5)
    figure.supylabel("share of comments that are inferable", fontsize=10.5)
    caption = "A mark for each bin, larger with more comments. On the line, a probability means what it says."
    return Plot("reliability", "Reliability", caption, figure, numbers)
