"""How unevenly labels are spread over users."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from leaf_data.federation import Federation
from leaf_data.grouping import Indices


def label_entropies(federation: Federation, users: Indices) -> NDArray[np.float64]:
    """For each user, the entropy in bits of all their labels, train and test."""
    sizes = federation.train_sizes + federation.test_sizes
    labels = pc.dictionary_encode(federation.examples.table["label"].combine_chunks())
    width = len(labels.dictionary)
    owners = np.repeat(np.arange(len(federation)), sizes)
    pairs, counts = np.unique(owners * width + labels.indices.to_numpy(), return_counts=True)
    shares = counts / sizes[pairs // width]
    return np.bincount(pairs // width, shares * np.log2(1 / shares))[users].astype(np.float64)
