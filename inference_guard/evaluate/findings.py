"""Show an evaluation as tables and plots, in the terminal and on a page."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from inference_guard.model import card
from inference_guard.model.card import decimal
from inference_guard.model.synthpai import LABELS
from inference_guard.options import ATTRIBUTES
from reports.plots.plot import PALETTE, WIDTH, Plot, styled
from reports.render.html import PagePart, write_page
from reports.render.page import FIGURES, PAGE
from reports.sections.section import Folded, Section
from reports.tables import Table, aligned
from silo_core.runtime.progress import printable
from silo_core.storage.files import write_text

EVALUATION = "evaluation.json"
_CARD = "Quoted from the model card (roberta-base, reviewers' labels): ROC-AUC 0.891, macro F1 0.835, ECE 0.039."
_OPTIONAL_TITLES = {"spans": "Spans, on MEDIUM and HIGH comments", "rewriting": "Rewriting, on HIGH comments"}
_ROW_NAMES = {
    "words_marked": "share of words marked",
    "drop_without_marked_words": "drop in risk without the marked words",
    "drop_without_random_words": "drop in risk without as many random words",
    "difference_ci95": "marked words' drop minus random words', 95% interval",
    "below_high": "share that ends below HIGH",
    "rewritten": "share rewritten",
    "masked": "share masked",
    "judge_drop_ci95": "drop in the judge's risk (before minus after), 95% interval",
    "judge_high_before": "share that the judge calls HIGH before",
    "judge_high_after": "share that the judge calls HIGH after",
}
"""Row labels for the keys that do not explain themselves."""
Evaluation = dict[str, Any]


def text(result: Evaluation) -> str:
    """Return the evaluation's headline and tables as plain text."""
    lines = [_headline(result), _scope(result)]
    for table in [*_attributes(result), _prompts(result), _slices(result), *_optional_tables(result)]:
        lines += ["", *aligned(table.header, table.rows, table.text_columns)]
    return printable("\n".join([*lines, "", _CARD]))


def write(result: Evaluation, folder: Path) -> None:
    """Write `evaluation.json`, the page and its figures into the folder."""
    write_text(folder / EVALUATION, json.dumps(result, indent=1) + "\n")
    details = [
        Folded(f"{name}: {group['group']}", card.table({row: group[row] for row in (*ATTRIBUTES, "macro")}))
        for name, groups in result["slices"].items()
        for group in groups
    ]
    optional, prompts = _optional_tables(result), list[Any]([_prompts(result)])
    if rows := [[row["prompt"], row["text"], row["reason"]] for row in result.get("prompt_rewrites", [])]:
        table = Table(["prompt", "result", "what the guard says"], rows, 3)
        prompts.append(Folded("Each prompt and its rewrite", table))
    with styled():
        sections = [
            Section("attributes", "Each attribute", [*_attributes(result), [_CARD]]),
            Section("prompts", "Prompts", prompts),
            Section("calibration", "Calibration", [reliability(result)]),
            Section("slices", "By length, complexity and cues", [_slices(result), *details]),
            Section("trials", "Spans and rewriting", [*optional]) if optional else None,
        ]
        part = PagePart("The guard's risk model", _scope(result), sections, _headline(result))
        write_page(folder / PAGE, [part], "synthetic" in (result["labels"], result["trained_on"]), folder / FIGURES)


def _headline(result: Evaluation) -> str:
    macro = result["macro"]
    return (
        f"Macro ROC-AUC {decimal(macro['roc_auc'])} {_cell(result['macro_auc_ci95'])}, "
        f"ECE {decimal(macro['ece_after'])}, recall {decimal(macro['recall_medium'])} at MEDIUM and "
        f"{decimal(macro['recall_high'])} at HIGH"
    )


def _scope(result: Evaluation) -> str:
    training = "" if result["labels"] == result["trained_on"] else f" It was trained on {LABELS[result['trained_on']]}."
    return (
        f"{result['encoder']} on {result['comments']:,} comments of {result['personas']:,} unseen personas. "
        f"Data: {LABELS[result['labels']]}.{training}"
    )


def _attributes(result: Evaluation) -> list[Table]:
    figures = result["attributes"] | {"macro": result["macro"]}
    return [card.band_table(figures), card.table(figures)]


def _slices(result: Evaluation) -> Table:
    rows = [
        [name, group["group"], f"{group['comments']:,}", decimal(group["flagged"])]
        + [decimal(group[attribute]["roc_auc"]) for attribute in ATTRIBUTES]
        + [decimal(group["macro"][figure]) for figure in ("brier", "ece_after")]
        for name, groups in result["slices"].items()
        for group in groups
    ]
    caption = (
        "Flagged is the share at MEDIUM or above, and AUC is ROC-AUC. Complexity counts the clauses of the most "
        "complex sentence; cues, the attributes of all eight that the labels call inferable."
    )
    areas = [f"{name} AUC" for name in ATTRIBUTES]
    return Table(["by", "group", "comments", "flagged share", *areas, "macro Brier", "macro ECE"], rows, 2, caption)


def _prompts(result: Evaluation) -> Table:
    rows = [[row["kind"], *(str(row[name]) for name in ("cases", "medium", "high"))] for row in result["prompts"]]
    caption = "A detail's own attribute must reach the band, and an identifier must be marked as one."
    return Table(["in the model-labelled test prompts", "cases", "MEDIUM or above", "HIGH"], rows, 1, caption)


def _optional_tables(result: Evaluation) -> list[Table]:
    """Return the tables of `--spans` and `--rewrites`, if those were measured."""
    tables = []
    for key, title in _OPTIONAL_TITLES.items():
        if key in result:
            measured = {name: value for name, value in result[key].items() if value is not None}
            rows = [[_ROW_NAMES.get(name, name.replace("_", " ")), _cell(value)] for name, value in measured.items()]
            tables.append(Table([title, "value"], rows))
    if done := result.get("prompt_rewrites"):
        rows = [[how, str(sum(row["how"] == how for row in done))] for how in ("rewritten", "masked", "unchanged")]
        faults = {"detail_left": "with a stated detail left in", "code_changed": "with code changed beyond identifiers"}
        rows += [[f"of all, {words}", str(sum(row[fault] for row in done))] for fault, words in faults.items()]
        tables.append(Table(["Rewriting, on the test prompts", "prompts"], rows))
    return tables


def _cell(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{decimal(value[0])}, {decimal(value[1])}]"
    return f"{value:,}" if isinstance(value, int) else decimal(value)


def reliability(result: Evaluation) -> Plot:
    """Plot each attribute's reliability diagram, before and after temperature scaling."""
    rows = [
        (name, when, point["texts"], point["predicted"], point["observed"])
        for name, curves in result["reliability"].items()
        for when, points in curves.items()
        for point in points
    ]
    columns = ["attribute", "temperature_scaling", "comments", "mean_predicted_probability", "inferable_share"]
    numbers = pd.DataFrame(rows, columns=columns)
    figure = Figure(figsize=(WIDTH, 6.0), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2, sharex=True, sharey=True).flat, ATTRIBUTES, strict=True):
        axes.plot([0, 1], [0, 1], color="#999999", linewidth=1)
        for when, colour, marker in (("before", PALETTE[1], "x"), ("after", PALETTE[0], "o")):
            points = numbers[(numbers["attribute"] == name) & (numbers["temperature_scaling"] == when)]
            xs, ys = points["mean_predicted_probability"], points["inferable_share"]
            axes.scatter(xs, ys, 6 * points["comments"] ** 0.5, colour, marker=marker, alpha=0.7, label=when)
        axes.set(title=name, xlim=(-0.06, 1.04), ylim=(-0.06, 1.04))
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right upper", title="temperature\nscaling", markerscale=0.7)
    figure.supxlabel("mean predicted probability", fontsize=10.5)
    figure.supylabel("share of comments that are inferable", fontsize=10.5)
    caption = "A mark for each bin, larger with more comments. On the line, a probability means what it says."
    errors = {name: figures["ece_after"] for name, figures in result["attributes"].items()}
    best, worst = min(errors, key=errors.__getitem__), max(errors, key=errors.__getitem__)
    finding = (
        f"After temperature scaling, the predicted probabilities miss the observed shares least for {best} "
        f"(ECE {decimal(errors[best])}) and most for {worst} (ECE {decimal(errors[worst])})."
    )
    return Plot("reliability", "Reliability", caption, figure, numbers, finding)
