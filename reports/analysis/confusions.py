"""A method's confusion matrix, and the precision and recall that follow from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from reports.analysis.comparison import Comparison, Entry
from silo_core.metrics import Floats, Scale


@dataclass(frozen=True)
class Confusions:
    """One method's confusion matrix."""

    counts: Floats
    """Mean counts over seeds, with true classes as rows. The last column is for predictions that are no class."""

    @classmethod
    def of(cls, comparison: Comparison, entry: Entry) -> "Confusions":
        """Count the predictions of one method of a comparison. A rating counts for the class nearest to it."""
        classes, columns = pd.Index(comparison.classes), [entry.labels, *(t.rows["prediction"] for t in entry.trials)]
        if comparison.results.targets.kind.target == "ordinal":
            columns = [pd.Series(Scale(tuple(classes)).nearest(column.tolist())) for column in columns]
        width, true = len(classes) + 1, _places(classes, columns[0])
        cells = [true * width + _places(classes, predictions) % width for predictions in columns[1:]]
        counts = np.bincount(np.concatenate(cells), minlength=len(classes) * width) / len(cells)
        return cls(counts.reshape(-1, width))

    @property
    def support(self) -> Floats:
        """Each class's number of test examples."""
        return self.counts.sum(axis=1)

    @property
    def recall(self) -> Floats:
        """Each class's recall, or NaN for a class without test examples."""
        return _ratio(self.counts.diagonal(), self.support)

    @property
    def precision(self) -> Floats:
        """Each class's precision, or NaN for a class that is never predicted."""
        return _ratio(self.counts.diagonal(), self.counts.sum(axis=0)[:-1])

    def commonest_mistake(self, number: int) -> tuple[int, float]:
        """Return the wrong column that is predicted most often for the class in this row, and its count."""
        row = np.where(np.arange(self.counts.shape[1]) == number, 0, self.counts[number])
        return int(row.argmax()), float(row.max())

    def mistakes(self, most: int) -> list[tuple[int, int, float]]:
        """Return up to `most` of the commonest mistakes, each as (true class, predicted column, count)."""
        wrong = self.counts.copy()
        np.fill_diagonal(wrong, 0)
        rows, columns = np.nonzero(wrong)
        commonest = np.argsort(-wrong[rows, columns], kind="stable")[:most]
        return [(int(rows[at]), int(columns[at]), float(wrong[rows[at], columns[at]])) for at in commonest]


def _places(classes: pd.Index, names: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(names)
    return np.asarray(classes.get_indexer(distinct)[codes])


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
