"""Soften noisy labels with what similar comments suggest, as in distillation (Hinton et al. 2015).

The teacher is kernel ridge regression on frozen embeddings, character n-grams and the thread. It is asked about each
training comment without having seen that comment's label, and plays no part once the model is trained.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.linalg
from sklearn.feature_extraction.text import TfidfVectorizer

from foundation_models.encoders import unit
from foundation_models.loading import loaded
from foundation_models.text_encoder import TextEncoder
from inference_guard.synthpai import Comment
from silo_core.progress import progress

_RIDGE, _CHARACTERS_WEIGHT, _THREAD_WEIGHT = 3.0, 0.4, 0.1
_MOST_COMMENTS = 8000
"""In one kernel, whose memory grows with the square."""
_AT_ONCE, _LONGEST = 512, 128


def opinions(comments: Sequence[Comment], labels: np.ndarray, encoders: Sequence[Path], device: str) -> np.ndarray:
    """A probability for each label."""
    embedded = [_embedded([comment.text for comment in comments], folder, device) for folder in encoders]
    found, parts = np.empty(labels.shape), -(-len(comments) // _MOST_COMMENTS)
    for part in (slice(first, None, parts) for first in range(parts)):
        kernel = _kernel(comments[part], [vectors[part] for vectors in embedded])
        found[part] = left_out(kernel, labels[part].astype(np.float32))
    return found.clip(0, 1)


def left_out(kernel: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What ridge regression around the labels' mean predicts for each row from all the others."""
    inverse = scipy.linalg.inv(kernel + _RIDGE * np.eye(len(kernel), dtype=kernel.dtype), assume_a="pos")
    return np.asarray(labels - inverse @ (labels - labels.mean(axis=0)) / inverse.diagonal()[:, None])


def _kernel(comments: Sequence[Comment], embedded: list[np.ndarray]) -> np.ndarray:
    counter = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, dtype=np.float32)
    counts = counter.fit_transform([comment.text for comment in comments])
    threads = np.unique([comment.thread for comment in comments], return_inverse=True)[1]
    kernel = _CHARACTERS_WEIGHT * (counts @ counts.T).toarray()
    kernel[threads[:, None] == threads] += _THREAD_WEIGHT
    for vectors in embedded:
        kernel += np.exp(vectors @ vectors.T - 1) / len(embedded)
    return np.asarray(kernel)


def _embedded(texts: list[str], folder: Path, device: str) -> np.ndarray:
    encoder = loaded(str(folder), lambda: TextEncoder(folder, _LONGEST, device))
    order, parts = np.argsort(list(map(len, texts)), kind="stable"), []
    with progress("guard: teacher", len(texts), "comments") as advance:
        for start in range(0, len(texts), _AT_ONCE):
            parts.append(encoder.texts([texts[place] for place in order[start : start + _AT_ONCE]])[0])
            advance(len(parts[-1]))
    return unit(np.concatenate(parts)[np.argsort(order)])
