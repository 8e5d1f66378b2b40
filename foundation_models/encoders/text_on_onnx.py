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
from foundation_models.readability import tokens_around
from silo_core.errors import MethodError

MOST_COSINE_DISTANCE = 0.001
"""In 8 bits: 1 minus the mean cosine between a text's embedding and PyTorch's."""
_BATCH_TOKENS = 512


class OnnxTextNetwork:
    """A converted sentence encoder that reads up to `max_tokens` tokens of a text, after the `prefix`."""

    def __init__(self, model: Converted, tokenizer: Any, max_tokens: int, prefix: str) -> None:
        if len(tokenizer.encode(prefix + "a")) >= max_tokens:
            raise MethodError("the model's prefix leaves no room. Raise max_tokens")
        self.model, self._tokenizer, self._max_tokens, self._prefix = model, tokenizer, max_tokens, prefix

    def texts(self, texts: Sequence[str], precision: str = FLOAT32) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector for each text, and whether it was truncated.

        A batch has only texts of one length. Padding would change sums in the last digit, which 8 bits magnify.
        """
        graph, (before, after) = self.model.graph(precision), tokens_around(self._tokenizer)
        room, texts = self._max_tokens - len(before) - len(after), [self._prefix + text for text in texts]
        own = self._tokenizer(texts, add_special_tokens=False, truncation=True, max_length=room + 1)["input_ids"]
        # A tokenizer that adds no special token gives none for an empty text, and a model needs at least one.
        rows = [before + row[:room] + after or self._tokenizer.encode(".") for row in own]
        by_length, batches = defaultdict(list), []
        for number, row in enumerate(rows):
            by_length[len(row)].append(number)
        for length, numbers in sorted(by_length.items(), reverse=True):
            batches += np.array_split(numbers, min(len(numbers), -(-len(numbers) * length // _BATCH_TOKENS)))
        parts = on_all_cores(lambda batch: graph(tokens=np.array([rows[n] for n in batch], np.int64))[0], batches)
        return np.concatenate(parts)[np.argsort(np.concatenate(batches))], np.array([len(row) > room for row in own])


class _Embedding(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})["sentence_embedding"]


def convert(name: str, folder: Path, tokenizer: Any, longest: int, prefix: str) -> Converted | None:
    """Return the encoder in this folder as ONNX graphs, or None if it does not convert. It reads `longest` tokens."""

    def recipe() -> Recipe:
        from foundation_models.encoders.text_network import TextNetwork

        # A text that is longer than the traced one shows if a mask of local attention was lost.
        network, texts = TextNetwork(folder, longest, "cpu", prefix), [*CHECKS, 4 * CALIBRATION]
        example = {
            "tokens": torch.tensor(tokenizer([prefix + CALIBRATION], truncation=True, max_length=longest)["input_ids"])
        }
        return Recipe(
            _Embedding(network.model),
            example,
            ["vectors"],
            ["vectors"],
            network.texts(texts)[0],
            lambda model, texts: OnnxTextNetwork(model, tokenizer, longest, prefix).texts(texts, model.precision)[0],
            cosine_distance,
            MOST_COSINE_DISTANCE,
            texts=texts,
        )

    return converted(name, folder, ["encoder", prefix], recipe)
