"""Precision, recall and confusions by class."""

import numpy as np

from reports.comparison import Comparison
from reports.confusions import Confusions
from reports.plots import heat_maps, violins
from reports.sections.section import Block, Folded, Section
from reports.summary import percent
from reports.tables import Table
from reports.verdict import Verdict

_MOST_CLASSES = 100


def section(comparison: Comparison, verdict: Verdict) -> Section | None:
    if not comparison.classes:
        return None
    found = {name: Confusions.of(comparison, entry) for name, entry in comparison.entries.items()}
    leading = (
        [verdict.gap.first, verdict.gap.second]
        if verdict.gap
        else [max(comparison.entries.values(), key=comparison.shown)]
    )
    blocks: list[Block | None] = [violins.by_class(comparison, found)]
    blocks.append(heat_maps.confusions(comparison.classes, found, [entry.name for entry in leading]))
    blocks += [
        Folded(f"Precision and recall of {name}", _table(comparison.classes, one)) for name, one in found.items()
    ]
    return Section("by-class", "By class", blocks)


def _table(classes: list[str], found: Confusions) -> Table:
    rows, precision, recall, support = [], found.precision, found.recall, found.support
    for number in np.sort(np.argsort(-support, kind="stable")[:_MOST_CLASSES]):
        other, count = found.commonest_mistake(number)
        mistake = f"{[*classes, 'no class'][other]} ({count / support[number]:.0%})" if count else ""
        figures = ["none" if np.isnan(value) else percent(value) for value in (precision[number], recall[number])]
        rows.append([classes[number], mistake, f"{support[number]:,.0f}", *figures])
    caption = f"The {_MOST_CLASSES} commonest classes." * (len(classes) > _MOST_CLASSES)
    return Table(["class", "most often taken for", "examples", "precision %", "recall %"], rows, 2, caption)
