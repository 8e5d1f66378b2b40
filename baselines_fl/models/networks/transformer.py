"""Pretrained transformers, fine-tuned whole, as FedNLP does with DistilBERT (Lin et al. 2021).

The model may be an encoder such as BERT, a causal model such as GPT-2, or an encoder-decoder such as T5.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from baselines_fl.models.learner import Classifier, ModelSpec, Pooling
from baselines_fl.models.networks.spans import SpanExtractor, SpanLogits, passages
from foundation_models.architectures import pad_on_the_right
from foundation_models.loading import silence_transformers
from foundation_models.readability import load_tokenizer
from leaf_data.examples import Examples

# These encoder-decoders feed the text to their own decoder. Of the others only the encoder is used.
_DECODE_THEIR_INPUT = {"bart", "bigbird_pegasus", "led", "mbart", "mvp", "plbart"}


def _load(spec: ModelSpec, folder: Path) -> tuple[Any, Any, int]:
    """Return the network without any head, its tokenizer, and how many tokens of a text it reads."""
    silence_transformers()
    tokenizer, config = load_tokenizer(folder), AutoConfig.from_pretrained(folder, local_files_only=True)
    pad_on_the_right(tokenizer)
    if spec.options.start == "pretrained":
        network = AutoModel.from_pretrained(folder, local_files_only=True, dtype=torch.float32)
    else:
        network = AutoModel.from_config(config, dtype=torch.float32)
    if _uses_only_encoder(config):
        network = network.get_encoder()
    network.config.get_text_config().use_cache = False
    # A model with relative positions states no window, or a negative one.
    window = getattr(config.get_text_config(), "max_position_embeddings", None) or -1
    limits = spec.options.max_tokens, tokenizer.model_max_length, window
    return network, tokenizer, min(limit for limit in limits if limit > 0)


def _uses_only_encoder(config: Any) -> bool:
    return bool(config.is_encoder_decoder) and config.model_type not in _DECODE_THEIR_INPUT


@torch.no_grad()
def _pooling_for(network: Any, folder: Path) -> Pooling:
    if _uses_only_encoder(AutoConfig.from_pretrained(folder, local_files_only=True)):
        return "mean"  # it has no token that was trained to sum a text up
    # A model is causal if its first token's state ignores later tokens. No setting tells that for every architecture.
    ids, was_training = torch.tensor([[5, 6, 7], [5, 8, 9]]), network.training
    states = network.eval()(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
    network.train(was_training)
    change = (states[0] - states[1]).norm(dim=-1)
    return "last" if change[0] <= 1e-5 * change[-1] else "first"


def _tokenized(tokenizer: Any, *parts: list[str], **settings: Any) -> Any:
    """Return a padded batch in which each row has a token. Some tokenizers make none of an empty text."""
    batch = tokenizer(*parts, padding=True, truncation=True, return_tensors="pt", **settings)
    if batch["input_ids"].shape[1] == 0:
        batch = tokenizer(*parts, padding="max_length", return_tensors="pt", **settings | {"max_length": 1})
    batch["attention_mask"][:, 0] = 1
    return batch


class TransformerClassifier(Classifier):
    """A transformer with a linear head on one hidden state of each text. By default `pooling` suits the model."""

    examples_at_once = 16

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__(spec.classes)
        self.encoder, self._tokenizer, self._length = _load(spec, folder)
        self.head = nn.Linear(self.encoder.config.get_text_config().hidden_size, len(spec.classes))
        self.pooling = spec.pooling or _pooling_for(self.encoder, folder)

    def logits(self, examples: Examples) -> Tensor:
        """Return the logits for these examples."""
        batch = _tokenized(self._tokenizer, examples.texts, max_length=self._length).to(self.device)
        states, mask = self.encoder(**batch).last_hidden_state, batch["attention_mask"]
        if self.pooling == "first":
            return self.head(states[:, 0])
        if self.pooling == "last":
            return self.head(states[range(len(states)), mask.sum(dim=1) - 1])
        return self.head((states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True))

    def truncated(self, examples: Examples) -> int:
        """Return how many texts have more tokens than the model reads."""
        return sum(len(ids) > self._length for ids in self._tokenizer(examples.texts, verbose=False)["input_ids"])


class TransformerSpans(SpanExtractor):
    """A transformer that picks answer spans. The question comes first, so that a causal model sees it too."""

    examples_at_once = 16

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        super().__init__()
        self.encoder, self._tokenizer, self._length = _load(spec, folder)
        self.head = nn.Linear(self.encoder.config.get_text_config().hidden_size, 2)

    def span_logits(self, examples: Examples) -> SpanLogits:
        """Return each token's logits of starting and of ending the answer."""
        settings = {"max_length": self._length, "return_offsets_mapping": True}
        batch = _tokenized(self._tokenizer, examples.texts, passages(examples), **settings)
        offsets = batch.pop("offset_mapping")
        in_passage = torch.tensor([[part == 1 for part in batch.sequence_ids(row)] for row in range(len(examples))])
        logits = self.head(self.encoder(**batch.to(self.device)).last_hidden_state)
        return SpanLogits(logits, offsets.masked_fill(~in_passage[..., None], -1).numpy())

    def truncated(self, examples: Examples) -> int:
        """Return how many questions with their passages have more tokens than the model reads."""
        pairs = self._tokenizer(examples.texts, passages(examples), verbose=False)
        return sum(len(ids) > self._length for ids in pairs["input_ids"])
