"""Multi-label tasks: how an example's labels are stored, and F1 over all labels together or for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from silo_core.metrics.metrics import Floats, Groups, Metric, Ratios, quotients

SEPARATOR = "|"
THRESHOLD = 0.25
"""A label is predicted if its probability is above this.

The threshold that maximises F1 is half of the best F1 (Lipton et al. 2014). With 0.5, rare labels are hardly predicted.
"""


def joined(names: Iterable[str]) -> str:
    """Return the text for a set of labels. It is empty if the set is."""
    return SEPARATOR.join(sorted(set(names)))


def names_in(label: str) -> list[str]:
    """Return the labels in a text that `joined` wrote. The label of any other class task gives just itself."""
    return label.split(SEPARATOR) if label else []


def indicators(labels: Sequence[str], classes: Sequence[str]) -> NDArray[np.float64]:
    """Return a row for each set of labels, with 1 in the column of each class in it."""
    columns = {name: number for number, name in enumerate(classes)}
    matrix = np.zeros((len(labels), len(classes)))
    for row, label in enumerate(labels):
        matrix[row, [columns[name] for name in names_in(label) if name in columns]] = 1
    return matrix


@dataclass(frozen=True, kw_only=True)
class LabelSetF1(Metric):
    """F1 for sets of labels. With `class_ratio` it is macro-F1, and otherwise micro-F1."""

    classes: tuple[str, ...]
    is_pooled: bool = True

    def ratios(self, labels: Sequence[str], predictions: Sequence[str], marks: Floats, groups: Groups) -> Ratios:
        """Return twice the true positives over the true and predicted labels, for each group and column.

        As in scikit-learn, a class that is neither true nor predicted anywhere counts as 0 in the pooled macro-F1. A
        group's own score is over the classes that occur in it, and is 1 if none does.
        """
        width = len(self.classes) if self.by_class else 1
        columns = {name: number if self.by_class else 0 for number, name in enumerate(self.classes)}
        # Each row is (group, column, is true, is predicted). Rows of zeros give every group and column an entry.
        cells = [(group, 0, False, False) for group in range(int(groups.max()) + 1)]
        cells += [(0, column, False, False) for column in range(width)]
        for group, label, prediction in zip(groups.tolist(), labels, predictions, strict=True):
            true, predicted = names_in(label), names_in(prediction)
            found = columns.keys() & {*true, *predicted}
            cells += [(group, columns[name], name in true, name in predicted) for name in found]
        owners, places, is_true, is_predicted = np.array(cells, np.intp).T
        pairs, entries = np.unique(owners * width + places, return_inverse=True)
        hits, counts = 2 * np.bincount(entries, is_true * is_predicted), np.bincount(entries, is_true + is_predicted)
        rows = pairs // width
        own = quotients(np.bincount(rows, quotients(hits, counts)), np.bincount(rows, counts > 0), 1)
        examples = np.bincount(entries, is_true).astype(float)
        return Ratios(rows, pairs % width, hits.astype(float), counts.astype(float), examples, own)


def on_labels(classes: Sequence[str]) -> dict[str, Metric]:
    """Return the multi-label metrics for these classes, by name."""
    return {
        "micro-f1": LabelSetF1("micro-f1", "micro-F1", classes=tuple(classes)),
        "macro-f1": LabelSetF1("macro-f1", "macro-F1", class_ratio="f1", classes=tuple(classes)),
    }
