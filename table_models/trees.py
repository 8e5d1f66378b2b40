"""Gradient-boosted trees, grown by scikit-learn from histograms of the gradients.

They are added to outputs that a linear model gave, which scikit-learn's own estimators cannot do. The trees' depth
and their number are chosen on held-out training rows.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from pydantic import BaseModel

from silo_core.metrics import Floats
from table_models.encoding import Numbers, Places
from table_models.linear import Problem
from table_models.losses import Loss

# These were chosen on held-out training examples and on --split-seed 1.
DEPTHS, RATE, LEAST_IN_A_LEAF, PENALTY = (3, 6), 0.1, 10, 1.0
MOST_ROUNDS, PATIENCE, HELD_OUT = 1000, 20, 5
"""One row in `HELD_OUT` is held out."""
BETWEEN = 0.5 + 1e-6
"""Where a threshold lies between two values. A whole number may be just in the middle, where rounding would decide."""
LEAST_ROWS, ROWS_FOR_DEPTH = 100, 400
BINS, _CELLS_AT_ONCE = 255, 2**20


class Trees(BaseModel):
    """Trees as arrays with an entry for each node. Both children of a leaf are the leaf itself."""

    roots: Places
    """The first node of each tree. The trees take turns among the outputs."""
    column: Places
    threshold: Numbers
    """A row goes left if its value in the node's column is at most this."""
    left: Places
    right: Places
    value: Numbers
    depth: int

    @classmethod
    def of(cls, trees: list[np.ndarray]) -> "Trees":
        """Return the trees that have these arrays of scikit-learn's nodes."""
        sizes, nodes = list(map(len, trees)), np.concatenate(trees)
        roots = np.cumsum([0, *sizes[:-1]])
        left, right = (
            np.where(nodes["is_leaf"], np.arange(len(nodes)), nodes[side] + np.repeat(roots, sizes))
            for side in ("left", "right")
        )
        fields = {"column": nodes["feature_idx"], "threshold": nodes["num_threshold"], "value": nodes["value"]}
        return cls(roots=roots, left=left, right=right, depth=nodes["depth"].max(), **fields)

    def outputs(self, matrix: Floats, width: int) -> Floats:
        """Return the sum of the trees' values for each row, for each of `width` outputs."""
        parts = []
        for rows in np.array_split(matrix, 1 + len(matrix) * len(self.roots) // _CELLS_AT_ONCE):
            nodes, numbers = np.tile(self.roots, (len(rows), 1)), np.arange(len(rows))[:, None]
            for _ in range(self.depth):
                goes_left = rows[numbers, self.column[nodes]] <= self.threshold[nodes]
                nodes = np.where(goes_left, self.left[nodes], self.right[nodes])
            parts.append(self.value[nodes].reshape(len(rows), len(self.roots) // width, width).sum(axis=1))
        return np.concatenate(parts)


class Boosting:
    """The fitting of trees to one set of rows. It counts what that would take as sums over sites."""

    def __init__(self, problem: Problem, loss: Loss, noise: float) -> None:
        self._matrix, self._wanted, self._start = problem
        self._loss, self._noise = loss, noise
        self.levels = self.histogram_bytes = 0
        """How many levels of trees were grown, each of which is one sum, and the size of their histograms."""

    @property
    def flops(self) -> int:
        """The additions that the histograms took."""
        return self.levels * self._matrix.size * self._wanted.shape[1]

    def fit(self) -> Trees | None:
        """Return the trees, or None if the rows are too few, or no tree helps on the held-out ones."""
        if len(self._matrix) < LEAST_ROWS or self._matrix.shape[1] < 2:
            return None
        quantiles = (np.quantile(column, np.linspace(0, 1, BINS), method="lower") for column in self._matrix.T)
        self._edges = [values[:-1] + BETWEEN * np.diff(values) for values in map(np.unique, quantiles)]
        columns = zip(self._edges, self._matrix.T, strict=True)
        self._binned = np.array([np.searchsorted(edges, column).astype(np.uint8) for edges, column in columns])
        # Rows are ranked by a fixed mix of their values, so their order does not matter, and a device can repeat it.
        rows = np.hstack([self._matrix, self._wanted])
        is_held_out = np.argsort(np.argsort(rows @ np.sin(np.arange(rows.shape[1]) + 1))) % HELD_OUT == 2
        depths = DEPTHS[: 1 if len(self._matrix) < ROWS_FOR_DEPTH else None]
        _, rounds, depth = min((*self._best_length(is_held_out, depth), depth) for depth in depths)
        grown = islice(self._rounds(np.ones_like(is_held_out), depth), rounds)
        return Trees.of([tree for trees in grown for tree in trees]) if rounds else None

    def _best_length(self, is_held_out: np.ndarray, depth: int) -> tuple[float, int]:
        """Return the lowest loss on the held-out rows, and after how many rounds it is reached."""
        matrix, wanted, outputs = self._matrix[is_held_out], self._wanted[is_held_out], self._start[is_held_out]
        best = self._loss.mean(outputs, wanted), 0
        for number, trees in enumerate(self._rounds(~is_held_out, depth), 1):
            outputs = outputs + Trees.of(trees).outputs(matrix, len(trees))
            best = min(best, (self._loss.mean(outputs, wanted), number))
            if number == MOST_ROUNDS or number - best[1] >= min(PATIENCE, len(wanted) // 3):
                break
        return best

    def _rounds(self, is_used: np.ndarray, depth: int) -> Iterator[list[np.ndarray]]:
        """Yield the nodes of a tree for each output, round after round."""
        from sklearn.ensemble._hist_gradient_boosting.grower import TreeGrower

        binned = np.asfortranarray(self._binned.T[is_used])
        wanted, outputs = self._wanted[is_used], self._start[is_used]
        settings = {"max_depth": depth, "min_samples_leaf": LEAST_IN_A_LEAF, "l2_regularization": PENALTY}
        settings |= {"n_threads": 1} if binned.size < _CELLS_AT_ONCE else {}  # threads pay only on large tables
        bins = np.array([len(edges) + 1 for edges in self._edges], np.uint32)
        while True:
            pulls, curvatures = self._loss.derivatives(outputs, wanted, self._noise)
            trees = []
            for place in range(wanted.shape[1]):
                derivatives = np.array([-pulls[:, place], curvatures[:, place]], np.float32)
                grower = TreeGrower(binned, *derivatives, n_bins_non_missing=bins, shrinkage=RATE, **settings)
                grower.grow()
                for leaf in grower.finalized_leaves:
                    outputs[leaf.sample_indices, place] += leaf.value
                trees.append(grower.make_predictor(self._edges).nodes)
                # A bin has a count and two derivatives. Of two siblings, one's histogram follows from the parent's.
                self.histogram_bytes += 12 * int(bins.sum()) * len(grower.finalized_leaves)
            self.levels += max(int(tree["depth"].max()) for tree in trees)
            yield trees
