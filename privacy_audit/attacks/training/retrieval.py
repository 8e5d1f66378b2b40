"""Attacks that pick a user's text out of candidates, from an update that was computed on frozen embeddings."""

import numpy as np
from sklearn.covariance import ledoit_wolf
from torch import Tensor

from baselines_fl.methods.ridge import ClassSums, Statistic
from baselines_fl.models.networks.head import SCALE, Head
from foundation_models.encoders.encoder import unit
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.grouping import Indices
from privacy_audit.attacks.training.update_attack import UpdateAttack
from privacy_audit.data_split import text_key
from reports.store.audit import Leak, Recovered
from silo_core.metrics.metrics import Floats
from silo_core.seeds import generator

CANDIDATES = 1000
_NOISE = 1e-3
"""A direction that is weaker than this share of the strongest is taken for rounding."""


def wrong_candidates(federation: Federation, tests: Examples, trained_rows: Indices, seed: int) -> Examples:
    """Return up to 999 different inputs that nobody trained on. The run's `tests` come first, as they are embedded."""
    examples, random = federation.examples, generator(seed, "wrong candidates")
    is_scored = np.isin(examples.table["row"].to_numpy(), tests.table["row"].to_numpy())
    texts, chosen = examples.texts, list[int]()
    taken = {text_key(texts[row]) for row in trained_rows}
    for row in np.lexsort((random.random(len(examples)), ~is_scored)):
        if (key := text_key(texts[row])) not in taken:
            taken.add(key)
            chosen.append(row)
        if len(chosen) == CANDIDATES - 1:
            break
    return examples.take(chosen)


def whitening(vectors: Floats) -> Floats:
    """Return the matrix that makes these rows uncorrelated. What all inputs share then counts for little."""
    values, directions = np.linalg.eigh(ledoit_wolf(vectors, assume_centered=True)[0])
    return np.asarray(directions / np.sqrt(values.clip(min=1e-8 * values.max())))


def row_space(matrix: Floats) -> Floats:
    """Return an orthonormal basis of the space that a matrix's rows span, as columns."""
    _, strengths, basis = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(basis[strengths > _NOISE * strengths.max()].T)


class _Retrieval(UpdateAttack[Floats]):
    """Gives each candidate a score. `vectors` has the `wrong` candidates, and then the observed users' `right` ones.

    A user's text competes with the wrong candidates only. The scores never depend on which candidates are which.
    """

    def __init__(self, vectors: Floats, wrong: Examples, right: Examples) -> None:
        self._wrong = len(wrong)
        self._places = {row: place for place, row in enumerate(right.column("row"), len(wrong))}
        self._whitening = whitening(vectors)
        self._candidates = unit(vectors @ self._whitening)

    def score(self, guess: Floats, truth: Examples) -> dict[Leak, float]:
        """Return 1 if the first example scores higher than every wrong candidate."""
        return {"text": float(guess[self._places[truth.column("row")[0]]] > guess[: self._wrong].max())}

    def show(self, guess: Floats, truth: Examples, shown: Recovered) -> None:
        """Add whether the text was identified."""
        shown.identified = bool(self.score(guess, truth)["text"])


class HeadRetrieval(_Retrieval):
    """For a linear head. Each class's row of the update, with its bias, is a weighted sum of the user's inputs.

    With one example, every row is a multiple of that input.
    """

    def __init__(self, head: Head, vectors: np.ndarray, wrong: Examples, right: Examples) -> None:
        inputs = SCALE * vectors[:, : head.linear.in_features]
        super().__init__(np.column_stack([inputs, np.ones(len(inputs))]), wrong, right)
        self._head = head

    def guess(self, start: Tensor, update: Tensor, examples: int) -> Floats:
        """Return the share of each candidate that lies in the space of the update's rows."""
        rows = np.column_stack([part.cpu().double().numpy() for part in self._head.named(update).values()])
        if self._head.kind.target != "multi-label":
            rows -= rows.mean(axis=0)  # under a softmax the rows add up to zero, but for rounding
        return np.asarray(np.square(self._candidates @ row_space(rows @ self._whitening)).sum(axis=1))


class RidgeRetrieval(_Retrieval):
    """For ridge regression. The user's sum of z zᵀ has no extent in any direction but those of their embeddings."""

    def __init__(self, statistic: Statistic | ClassSums, vectors: np.ndarray, wrong: Examples, right: Examples) -> None:
        super().__init__(vectors.astype(np.float64), wrong, right)
        self._statistic = statistic

    def guess(self, start: Tensor, update: Tensor, examples: int) -> Floats:
        """Return minus each candidate's leverage, which is low in the directions that the user has."""
        gram = self._whitening.T @ self._statistic.parts(update.double().numpy())[0] @ self._whitening
        floor = _NOISE * gram.trace() / len(gram) or 1.0
        inverse = np.linalg.inv(gram + floor * np.eye(len(gram)))
        return np.asarray(-((self._candidates @ inverse) * self._candidates).sum(axis=1))
