"""Sentence embeddings through sentence-transformers."""

from itertools import groupby
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from foundation_models.cpu_linear import pack_linear_layers

_BATCH_TOKENS = 1024
_LENGTH_STEP = 4


class TextEncoder:
    def __init__(self, folder: Path, max_tokens: int | None, device: str) -> None:
        self._model = model = SentenceTransformer(str(folder), device=device, local_files_only=True)
        model.max_seq_length = min(filter(None, [max_tokens, model.max_seq_length]))
        model.tokenizer.split_special_tokens = True
        pack_linear_layers(model)

    def texts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """A vector for each text, and whether it was cut, which sentence-transformers does without a word."""
        most = self._model.max_seq_length
        lengths = np.array([len(ids) for ids in self._model.tokenizer(texts, verbose=False)["input_ids"]])
        # It batches by characters. Batches by tokens need less padding.
        widths = -(-lengths.clip(1, most) // _LENGTH_STEP) * _LENGTH_STEP
        order = np.argsort(widths, kind="stable")
        parts = [
            self._model.encode(
                [texts[n] for n in places], batch_size=max(1, _BATCH_TOKENS // width), show_progress_bar=False
            )
            for width, places in groupby(order, lambda place: int(widths[place]))
        ]
        return np.concatenate(parts)[np.argsort(order)], lengths > most
