"""Sentence embeddings through sentence-transformers, or on ONNX Runtime, whose graph has the pooling too."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foundation_models.architectures import fixed_date, pad_on_the_right
from foundation_models.converted import conversion
from foundation_models.converted.conversion import CALIBRATION, CHECKS, FLOAT32, Converted, Recipe, on_all_cores
from foundation_models.encoders.encoder import cosine_distance
from foundation_models.encoders.text_encoder import is_static, tokenizer_of
from foundation_models.readability import tokens_around
from silo_core.errors import MethodError

_BATCH_TOKENS, _ONNX_BATCH_TOKENS = 1024, 512
_PADDING_TOKENS = 16
"""The maximum number of padding tokens in one batch."""
_NO_LIMIT = 10**9
MOST_COSINE_DISTANCE = 0.001
"""In 8 bits: 1 minus the mean cosine between a text's embedding and PyTorch's."""


class TextNetwork:
    """A loaded sentence-transformers model that embeds texts of up to `max_tokens` tokens."""

    @fixed_date()
    def __init__(self, folder: Path, max_tokens: int | None, device: str, prefix: str = "") -> None:
        from sentence_transformers import SentenceTransformer

        # A checkpoint may be in 16 bits. transformers converts it if asked, and `float` converts any other layers.
        settings = {"device": device, "local_files_only": True, "model_kwargs": {"dtype": torch.float32}}
        self.model = model = SentenceTransformer(str(folder), **settings).float()
        self._max_tokens = int(min(filter(None, [max_tokens, model.max_seq_length, _NO_LIMIT])))
        # sentence-transformers places a model's own prompt: as a system message, or left out of the pooling.
        self._prompt, self._prefix = (prefix, "") if prefix in model.prompts.values() else ("", prefix)
        if not prefix:
            self._prompt = model.prompts.get(model.default_prompt_name, "")
        if is_static(folder):
            self._tokenizer = tokenizer_of(folder)
            model.tokenizer.encode_special_tokens = True
            model.tokenizer.enable_truncation(self._max_tokens)
        else:
            self._tokenizer, model.max_seq_length = model.tokenizer, self._max_tokens
            pad_on_the_right(model.tokenizer)
            # A user's text never becomes a special token, but those of a chat template around it must stay whole.
            model.tokenizer.sanitize_control_tokens = True
            model.tokenizer.split_special_tokens = "message" not in model[0].modality_config
        shortest = int(model.preprocess([self._prefix + "a"], prompt=self._prompt)["input_ids"].shape[-1])
        if shortest >= self._max_tokens:
            raise MethodError(f"the prefix or chat template of the model in {folder} leaves no room. Raise max_tokens")
        self._added_tokens = shortest - self._lengths([self._prompt + self._prefix + "a"])[0]

    @fixed_date()
    def texts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector for each text, and whether it was truncated, which sentence-transformers does silently."""
        max_tokens, prompt = self._max_tokens, self._prompt
        texts = [self._prefix + text for text in texts]
        lengths = self._lengths([prompt + text for text in texts]) + self._added_tokens
        # A tokenizer that adds no special token gives no tokens for an empty text, and a model needs at least one.
        texts = [text if length else "." for text, length in zip(texts, lengths, strict=True)]
        # sentence-transformers batches by length in characters. Batches by length in tokens need less padding.
        remaining = order = np.argsort(-lengths, kind="stable")
        parts = []
        while len(remaining):
            widths = lengths[remaining[:_BATCH_TOKENS]].clip(1, max_tokens)
            padding = np.cumsum(widths[0] - widths)
            count = max(1, min(_BATCH_TOKENS // widths[0], int((padding <= _PADDING_TOKENS).sum())))
            batch, remaining = [texts[index] for index in remaining[:count]], remaining[count:]
            parts.append(self.model.encode(batch, prompt=prompt, batch_size=len(batch), show_progress_bar=False))
        return np.concatenate(parts)[np.argsort(order)], lengths > max_tokens

    def _lengths(self, texts: list[str]) -> np.ndarray:
        rows = self._tokenizer(texts, split_special_tokens=True, verbose=False)["input_ids"]
        return np.array([len(ids) for ids in rows])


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
            batches += np.array_split(numbers, min(len(numbers), -(-len(numbers) * length // _ONNX_BATCH_TOKENS)))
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

    def found(model: Converted, texts: Sequence[str]) -> np.ndarray:
        return OnnxTextNetwork(model, tokenizer, longest, prefix).texts(texts, model.precision)[0]

    def recipe() -> Recipe:
        # A text that is longer than the traced one shows if a mask of local attention was lost.
        network, texts, outputs = TextNetwork(folder, longest, "cpu", prefix), [*CHECKS, 4 * CALIBRATION], ["vectors"]
        tokens = torch.tensor(tokenizer([prefix + CALIBRATION], truncation=True, max_length=longest)["input_ids"])
        check = network.texts(texts)[0], found, cosine_distance, MOST_COSINE_DISTANCE
        return Recipe(_Embedding(network.model), {"tokens": tokens}, outputs, outputs, *check, texts=texts)

    return conversion.converted(name, folder, ["encoder", prefix], recipe)
