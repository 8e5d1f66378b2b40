"""Pretrained text encoders, fine-tuned whole, as FedNLP does with DistilBERT (Lin et al. 2021)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from baselines_fl.learners.learner import Classifier
from baselines_fl.learners.spans import Reading, SpanExtractor, passages
from foundation_models.loading import silence_transformers
from leaf_data.examples import Examples


def _load(folder: Path, max_tokens: int, pretrained: bool) -> tuple[Any, Any, int]:
    silence_transformers()
    tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True, split_special_tokens=True)
    if pretrained:
        encoder = AutoModel.from_pretrained(folder, local_files_only=True, dtype=torch.float32)
    else:
        encoder = AutoModel.from_config(AutoConfig.from_pretrained(folder, local_files_only=True), dtype=torch.float32)
    return encoder, tokenizer, min(max_tokens, tokenizer.model_max_length, encoder.config.max_position_embeddings)


class TransformerClassifier(Classifier):
    examples_at_once = 16

    def __init__(self, classes: Sequence[str], folder: Path, max_tokens: int, pretrained: bool) -> None:
        super().__init__(classes)
        self.encoder, self._tokenizer, self._length = _load(folder, max_tokens, pretrained)
        self.head = nn.Linear(self.encoder.config.hidden_size, len(classes))

    def logits(self, examples: Examples) -> Tensor:
        batch = self._tokenizer(
            examples.texts, padding=True, truncation=True, max_length=self._length, return_tensors="pt"
        )
        return self.head(self.encoder(**batch.to(self.device)).last_hidden_state[:, 0])

    def truncated(self, examples: Examples) -> int:
        return sum(len(ids) > self._length for ids in self._tokenizer(examples.texts, verbose=False)["input_ids"])


class TransformerSpans(SpanExtractor):
    examples_at_once = 16

    def __init__(self, folder: Path, max_tokens: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder, self._tokenizer, self._length = _load(folder, max_tokens, pretrained)
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)

    def read(self, examples: Examples) -> Reading:
        settings = {"padding": True, "truncation": True, "max_length": self._length, "return_offsets_mapping": True}
        batch = self._tokenizer(examples.texts, passages(examples), return_tensors="pt", **settings)
        places = batch.pop("offset_mapping")
        in_passage = torch.tensor([[part == 1 for part in batch.sequence_ids(row)] for row in range(len(examples))])
        logits = self.head(self.encoder(**batch.to(self.device)).last_hidden_state)
        return Reading(logits, places.masked_fill(~in_passage[..., None], -1).numpy())

    def truncated(self, examples: Examples) -> int:
        pairs = self._tokenizer(examples.texts, passages(examples), verbose=False)
        return sum(len(ids) > self._length for ids in pairs["input_ids"])
