"""The risk model with its tokenizer: score texts, and save or load both.

A text is split into windows, which are scored by themselves, and its score is that of the riskiest. A window is a
sentence, so that adding a sentence to a text cannot lower its risk.
"""

import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer

from foundation_models.cpu_linear import pack_linear_layers
from foundation_models.language.on_pytorch import batches
from foundation_models.loading import silence_transformers
from inference_guard.model.model_folder import damaged
from inference_guard.model.modeling_risk import RiskModel
from inference_guard.ranges import CharRange, sentences
from silo_core.errors import MethodError

_WINDOW = 64
"""The most tokens scored at once. 95% of the training comments fit; more would dilute a single cue."""
_CODE = "modeling_risk"


class Scorer:
    """A risk model with its tokenizer, which turns texts into a logit for each attribute."""

    def __init__(self, model: RiskModel, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.window = min(_WINDOW, model.encoder.config.max_position_embeddings - 4)
        """The most tokens that are scored at once, not counting special tokens."""
        self._pad: int = tokenizer.pad_token_id or 0
        is_roberta = model.encoder.config.model_type.endswith("roberta") and tokenizer.unk_token_id is not None
        self.blank: int = tokenizer.unk_token_id if is_roberta else self._pad
        """The baseline token of Integrated Gradients. With the mask token, MiniLM's attributions mark more words
        to less effect. With the padding token, RoBERTa's need hundreds of steps to converge."""

    @classmethod
    def load(cls, folder: Path, device: str) -> "Scorer":
        """Load a saved model with Silobench's own classes. The copy of the code in the folder is never run."""
        silence_transformers()
        try:
            model, report = RiskModel.from_pretrained(folder, use_safetensors=True, output_loading_info=True)
            if report["missing_keys"] or not (folder / "tokenizer.json").is_file():
                raise ValueError("some weights or the tokenizer are missing")
            tokenizer = AutoTokenizer.from_pretrained(folder, config=model.config, trust_remote_code=False)
        except Exception as error:  # each library has its own errors for a truncated file
            raise damaged(folder, error) from error
        pack_linear_layers(model.to(device).eval().requires_grad_(False), differentiable=True)
        return cls(model, tokenizer)

    def save(self, folder: Path) -> None:
        """Save the weights, the tokenizer, and the code with which transformers alone can load them."""
        self.model.config.auto_map = {"AutoConfig": f"{_CODE}.RiskConfig", "AutoModel": f"{_CODE}.RiskModel"}
        self.model.save_pretrained(folder)
        self.tokenizer.backend_tokenizer.no_truncation()
        self.tokenizer.save_pretrained(folder)
        shutil.copyfile(Path(__file__).with_name(f"{_CODE}.py"), folder / f"{_CODE}.py")

    @property
    def temperatures(self) -> np.ndarray:
        """Each attribute's temperature. A logit divided by it gives a calibrated probability."""
        return np.array([self.model.config.temperatures[name] for name in self.model.config.attributes])

    def encode(self, texts: Sequence[str], **settings: Any) -> Any:
        """Tokenize texts. A special token that the user typed, such as `[SEP]`, is read as ordinary text."""
        return self.tokenizer(list(texts), split_special_tokens=True, verbose=False, **settings)

    def padded(self, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Return rows of token ids as one padded tensor, and its attention mask."""
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, -1)
        ids = ids.to(self.model.device)
        return ids.where(ids >= 0, self._pad), (ids >= 0).long()

    @torch.inference_mode()
    def logits(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row of logits for each text, before temperature scaling. Each text must fit the window."""
        rows = self.encode(texts)["input_ids"] if texts else []
        non_empty = [index for index, row in enumerate(rows) if row and texts[index]]
        logits = np.full((len(rows), len(self.model.heads)), -np.inf)
        for numbers in batches([rows[index] for index in non_empty]):
            indices = [non_empty[number] for number in numbers]
            logits[indices] = self.model(*self.padded([rows[index] for index in indices])).logits.cpu().numpy()
        if np.isnan(logits).any():
            raise MethodError("the guard's scores are not numbers; its weights are damaged")
        return logits

    def windows(self, text: str) -> list[CharRange]:
        """Return the range of each sentence. One that is too long for the model gives windows that overlap by half.

        A line that ends without punctuation may be a wrapped sentence, so it is also read together with the next one.
        """
        parts = sentences(text)
        wrapped = [
            (start, next_end)
            for (start, end), (next_start, next_end) in pairwise(parts)
            if text[end - 1] not in ".!?" and text.count("\n", end, next_start) == 1
        ]
        parts = sorted(parts + wrapped) or [(0, len(text))]
        encoded = self.encode([text[a:b] for a, b in parts], add_special_tokens=False, return_offsets_mapping=True)
        found = set[CharRange]()
        for (start, end), tokens in zip(parts, encoded["offset_mapping"], strict=True):
            if len(tokens) <= self.window:
                found.add((start, end))
                continue
            for first in range(0, len(tokens) - self.window // 2, self.window // 2):
                last = min(first + self.window, len(tokens)) - 1
                found.add((start + tokens[first][0], start + tokens[last][1]))
        return sorted(found)

    def window_logits(self, texts: list[str]) -> list[tuple[list[CharRange], np.ndarray]]:
        """Return, for each text, its windows and a row of logits for each window. Equal windows are scored once."""
        ranges = [self.windows(text) for text in texts]
        pieces = [[text[start:end].strip() for start, end in own] for text, own in zip(texts, ranges, strict=True)]
        row_of = {piece: row for row, piece in enumerate(dict.fromkeys(piece for own in pieces for piece in own))}
        logits = self.logits(list(row_of))
        return [(at, logits[[row_of[piece] for piece in own]]) for at, own in zip(ranges, pieces, strict=True)]

    def text_logits(self, texts: list[str]) -> np.ndarray:
        """Return a row of logits for each text: for each attribute, the highest over the text's windows."""
        rows = [logits.max(axis=0) for _, logits in self.window_logits(texts)]
        return np.array(rows).reshape(len(texts), len(self.temperatures))

    @torch.inference_mode()
    def tokens(self, text: str) -> tuple[list[CharRange], np.ndarray, dict[str, np.ndarray]]:
        """With the pooling `tokens`, return each token's range, probabilities, and logit for each kind of detail."""
        encoded, model = self.encode([text], return_offsets_mapping=True), self.model
        ids, mask = self.padded(encoded["input_ids"])
        states = model.encoder(input_ids=ids, attention_mask=mask).last_hidden_state[0]
        kinds = model.kinds(states).T.cpu().numpy() if model.config.kinds else []
        probabilities = model.read(states).sigmoid().cpu().numpy()
        return encoded["offset_mapping"][0], probabilities, dict(zip(model.config.kinds, kinds, strict=True))
