"""Sentence embeddings through sentence-transformers."""

from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from foundation_models.architectures import fixed_date, pad_on_the_right
from foundation_models.encoders.text_encoder import is_static, static_tokenizer
from silo_core.costs import Shape
from silo_core.errors import MethodError

_BATCH_TOKENS = 1024
_PADDING_TOKENS = 16
"""The maximum number of padding tokens in one batch."""
_NO_LIMIT = 10**9


class TextNetwork:
    """A loaded sentence-transformers model that embeds texts of up to `max_tokens` tokens."""

    @fixed_date()
    def __init__(self, folder: Path, max_tokens: int | None, device: str, prefix: str = "") -> None:
        # A checkpoint may be in 16 bits. transformers converts it if asked, and `float` converts any other layers.
        settings = {"device": device, "local_files_only": True, "model_kwargs": {"dtype": torch.float32}}
        self.model = model = SentenceTransformer(str(folder), **settings).float()
        self._max_tokens = int(min(filter(None, [max_tokens, model.max_seq_length, _NO_LIMIT])))
        # sentence-transformers places a model's own prompt: as a system message, or left out of the pooling.
        self._prompt, self._prefix = (prefix, "") if prefix in model.prompts.values() else ("", prefix)
        if not prefix:
            self._prompt = model.prompts.get(model.default_prompt_name, "")
        if is_static(folder):
            self._tokenizer = static_tokenizer(folder)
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

    def static_shape(self) -> Shape:
        """Return the sizes of static embeddings. Their mean takes a multiply-add for each number of each token."""
        return Shape(sum(value.numel() for value in self.model.parameters()), self.model[0].embedding_dim, 0)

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
            batch = [texts[index] for index in remaining[:count]]
            remaining = remaining[count:]
            parts.append(self.model.encode(batch, prompt=prompt, batch_size=len(batch), show_progress_bar=False))
        return np.concatenate(parts)[np.argsort(order)], lengths > max_tokens

    def _lengths(self, texts: list[str]) -> np.ndarray:
        rows = self._tokenizer(texts, split_special_tokens=True, verbose=False)["input_ids"]
        return np.array([len(ids) for ids in rows])
