"""Sentence embeddings on ONNX Runtime. The graph has the whole model, with its pooling."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foundation_models.converted.conversion import FLOAT32, Converted, Recipe, converted, on_all_cores
from foundation_models.converted.public_texts import CALIBRATION, CHECKS
from foundation_models.encoders.encoder import cosine_distance

MOST_COSINE_DISTANCE = 0.001
"""In 8 bits: 1 minus the mean cosine between a text's embedding and PyTorch's."""
_BATCH_TOKENS = 512


class OnnxTextNetwork:
    """A converted sentence encoder that reads up to `max_tokens` tokens of a text, after the `prefix`."""

    def __init__(self, model: Converted, tokenizer: Any, max_tokens: int, prefix: str) -> None:
        self.model, self._tokenizer, self._max_tokens, self._prefix = model, tokenizer, max_tokens, prefix

    def texts(self, texts: Sequence[str], precision: str = FLOAT32) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector for each text, and whether it was truncated.

        A batch has only texts of one length. Padding would change sums in the last digit, which 8 bits magnify.
        """
        texts, graph = [self._prefix + text for text in texts], self.model.graph(precision)
        longer = self._tokenizer(texts, truncation=True, max_length=self._max_tokens + 1)["input_ids"]
        rows, is_cut = list(longer), np.array([len(row) > self._max_tokens for row in longer])
        by_length, batches = defaultdict(list), []
        for number, row in enumerate(rows):
            if is_cut[number] or not row:  # a model needs at least one token
                rows[number] = self._tokenizer.encode(
                    texts[number] if row else ".", truncation=True, max_length=self._max_tokens
                )
            by_length[len(rows[number])].append(number)
        for length, numbers in sorted(by_length.items(), reverse=True):
            batches += np.array_split(numbers, min(len(numbers), -(-len(numbers) * length // _BATCH_TOKENS)))
        parts = on_all_cores(lambda batch: graph(tokens=np.array([rows[n] for n in batch], np.int64))[0], batches)
        return np.concatenate(parts)[np.argsort(np.concatenate(batches))], is_cut


class _Embedding(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})["sentence_embedding"]


def convert(name: str, folder: Path, tokenizer: Any, longest: int, prefix: str, in_8_bits: bool) -> Converted | None:
    """Return the encoder in this folder as ONNX graphs, or None if it does not convert. It reads `longest` tokens."""

    def recipe() -> Recipe:
        from foundation_models.encoders.text_network import TextNetwork

        network = TextNetwork(folder, longest, "cpu", prefix)
        example = {
            "tokens": torch.tensor(tokenizer([prefix + CALIBRATION], truncation=True, max_length=longest)["input_ids"])
        }
        return Recipe(
            _Embedding(network.model),
            example,
            ["vectors"],
            ["vectors"] if in_8_bits else [],
            network.texts(list(CHECKS))[0],
            lambda model, texts: OnnxTextNetwork(model, tokenizer, longest, prefix).texts(texts, model.precision)[0],
            cosine_distance,
            MOST_COSINE_DISTANCE,
        )

    return converted(name, folder, ["encoder", prefix], recipe)
