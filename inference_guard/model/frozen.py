"""Logistic regression on frozen encoders, which keeps what fine-tuning on few, noisy labels forgets.

The risk model learns the logits of such *teachers*, which costs nothing when it scores.
"""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.loading import loaded


def teacher_logits(texts: list[str], labels: np.ndarray, encoders: Sequence[Path], device: str) -> np.ndarray:
    """Return each text's logits by a regression on the encoders' vectors and on the text's character n-grams."""
    ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, dtype=np.float32)
    parts = [ngrams.fit_transform(texts)]
    for folder in encoders:
        vectors = unit(loaded(str(folder), partial(TextNetwork, folder, None, device)).texts(texts)[0])
        # Some encoders give all texts nearly the same vector. Centred and scaled, each encoder counts equally.
        parts.append(unit(vectors - vectors.mean(axis=0)) / math.sqrt(len(encoders)))
    features = sparse.hstack(parts).tocsr()
    weights, biases = _regressions(features, labels)
    return np.asarray(features @ weights.T + biases)


def _regressions(features: Any, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of weights and a bias for each column of labels. A constant column gets only its base rate."""
    weights = np.zeros((labels.shape[1], features.shape[1]))
    biases = torch.tensor(labels.mean(axis=0)).logit(eps=0.003).numpy()
    for number, column in enumerate(labels.T):
        if column.min() < column.max():
            fitted = LogisticRegression(max_iter=1000).fit(features, column)
            weights[number], biases[number] = fitted.coef_[0], fitted.intercept_[0]
    return weights, biases
