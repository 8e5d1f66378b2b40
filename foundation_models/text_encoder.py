"""Sentence embeddings from a frozen encoder, through sentence-transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foundation_models.hub import revision
from foundation_models.loading import resident
from silo_core.context import Context
from silo_core.memo import Memo
from silo_core.progress import progress

_CHUNK = 64
_BATCH = 32


class TextEncoder:
    def __init__(self, folder: Path, max_tokens: int, context: Context) -> None:
        self._folder, self._max_tokens, self._context = folder, max_tokens, context
        self._identity = ("text encoder", revision(folder), max_tokens, context.device)
        self.memo = Memo(self._identity, context.use_cache)

    def embed(self, texts: Sequence[str], what: str) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """A unit vector for each text, and whether the text was too long to be read whole."""
        # Texts of like length share a batch, which saves padding.
        order = sorted(range(len(texts)), key=lambda place: len(texts[place]))
        rows: list[bytes] = [b""] * len(texts)
        with progress(f"{self._context.name}: {what}", len(texts), "texts") as advance:
            for start in range(0, len(order), _CHUNK):
                places = order[start : start + _CHUNK]
                for place, row in zip(places, self._rows([texts[place] for place in places]), strict=True):
                    rows[place] = row
                advance(len(places))
        table = np.frombuffer(b"".join(rows), "<f4").reshape(len(texts), -1)
        return table[:, :-1].copy(), table[:, -1] > 0

    def _rows(self, texts: list[str]) -> list[bytes]:
        return self.memo.through(texts, lambda places: self._compute([texts[place] for place in places]))

    def _compute(self, texts: list[str]) -> list[bytes]:
        model = resident(self._identity, str(self._folder), self._load)
        vectors = model.encode(texts, batch_size=_BATCH, normalize_embeddings=True, show_progress_bar=False)
        # sentence-transformers cuts long texts without a word.
        clipped = [len(ids) > model.max_seq_length for ids in model.tokenizer(texts, verbose=False)["input_ids"]]
        return [row.tobytes() for row in np.column_stack([vectors, clipped]).astype("<f4")]

    def _load(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from foundation_models.cpu_linear import pack_linear_layers

        model = SentenceTransformer(str(self._folder), device=self._context.device, local_files_only=True)
        model.max_seq_length = min(self._max_tokens, model.max_seq_length or self._max_tokens)
        model.tokenizer.split_special_tokens = True
        pack_linear_layers(model)
        return model
