"""Sentence embeddings through sentence-transformers."""

from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

_BATCH_TOKENS = 1024
_PADDING_TOKENS = 16
"""At most so many in one batch."""


class TextEncoder:
    def __init__(self, folder: Path, max_tokens: int | None, device: str) -> None:
        self._model = model = SentenceTransformer(str(folder), device=device, local_files_only=True)
        model.max_seq_length = min(filter(None, [max_tokens, model.max_seq_length]))
        model.tokenizer.split_special_tokens = True

    def texts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """A vector for each text, and whether it was cut, which sentence-transformers does without a word."""
        most = self._model.max_seq_length
        lengths = np.array([len(ids) for ids in self._model.tokenizer(texts, verbose=False)["input_ids"]])
        # It batches by characters. Batches by tokens need less padding.
        order, parts, done = np.argsort(-lengths, kind="stable"), [], 0
        while done < len(order):
            widths = lengths[order[done : done + _BATCH_TOKENS]].clip(1, most)
            padding = np.cumsum(widths[0] - widths)
            count = max(1, min(_BATCH_TOKENS // widths[0], int((padding <= _PADDING_TOKENS).sum())))
            batch, done = [texts[place] for place in order[done : done + count]], done + count
            parts.append(self._model.encode(batch, batch_size=len(batch), show_progress_bar=False))
        return np.concatenate(parts)[np.argsort(order)], lengths > most
