"""The text classifier that an audit fine-tunes as a victim or a copy, and caches so that a stopped audit resumes."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from foundation_models.cpu_linear import pack_linear_layers
from foundation_models.finetune import epoch_batches, fine_tune, seeded
from foundation_models.hub import revision
from foundation_models.loading import silence_transformers
from privacy_audit.options import Recipe
from silo_core.errors import MethodError, first_line
from silo_core.runtime.progress import progress
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder, code_version, digest

Loss = Callable[[Tensor, Tensor], Tensor]
"""A function from logits and targets to a scalar loss."""

_MIN_STEPS = 50
_HEAD_RATE_FACTOR = 10
"""Factor on the head's learning rate when only some layers train. Such a short training needs it for a new head."""
_BATCH_TOKENS = 1024
_NASTY_WEIGHT, _NASTY_TEMPERATURE = 0.04, 4.0
_WEIGHTS = "model.safetensors"


def check_encoder(folder: Path) -> None:
    """Raise `MethodError` unless the folder holds a text encoder. It is quick, since it reads no weights."""
    config, tokenizer = _load(AutoConfig, folder), _load(AutoTokenizer, folder)
    if tokenizer.pad_token is None or config.is_encoder_decoder:
        raise MethodError(f"the model in {folder} is not a text encoder such as BERT")


def _load(auto_class: Any, folder: Path, **settings: Any) -> Any:
    try:
        return auto_class.from_pretrained(folder, local_files_only=True, **settings)
    except Exception as error:  # transformers raises many kinds of error for a bad folder
        raise MethodError(f"the model in {folder} does not load: {first_line(error)}") from error


class Network(nn.Module):
    """A pretrained encoder with a linear head.

    A text's representation is the mean of its tokens' last hidden states, which every kind of encoder has.
    """

    def __init__(self, folder: Path, classes: int, recipe: Recipe, device: str) -> None:
        super().__init__()
        silence_transformers()
        with seeded("cpu", recipe.seed, "audit head"):
            self._tokenizer = _load(AutoTokenizer, folder, split_special_tokens=True)
            self.encoder = _load(AutoModel, folder, dtype=torch.float32)
            self.head = nn.Linear(self.encoder.config.hidden_size, classes)
        positions = getattr(self.encoder.config, "max_position_embeddings", -1)  # XLNet has no limit, and says -1
        self._length = min(recipe.max_tokens, self._tokenizer.model_max_length, positions if positions > 0 else 10**9)
        self._recipe, self._device = recipe, device
        self.to(device)
        if recipe.layers != "all" and recipe.layers < (depth := self.encoder.config.num_hidden_layers):
            stacks = (module for module in self.encoder.modules() if isinstance(module, nn.ModuleList))
            if layers := next((stack for stack in stacks if len(stack) == depth), None):
                self.encoder.requires_grad_(False)
                nn.ModuleList(list(layers)[-recipe.layers :]).requires_grad_(True)
                pack_linear_layers(nn.ModuleList(list(layers)[: -recipe.layers]))

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, cut to the maximum length. An empty text gets one padding token."""
        ids = self._tokenizer(list(texts), truncation=True, max_length=self._length)["input_ids"]
        return [row or [self._tokenizer.pad_token_id] for row in ids]

    def represent(self, rows: Sequence[list[int]]) -> Tensor:
        """Return the representation of each row of token ids."""
        batch = self._tokenizer.pad({"input_ids": rows}, return_attention_mask=True, return_tensors="pt", verbose=False)
        batch = batch.to(self._device)
        mask = batch["attention_mask"][..., None]
        return (self.encoder(**batch).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)

    @torch.inference_mode()
    def outputs(self, texts: Sequence[str], name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts' representations and logits. The network cannot be trained afterwards."""
        pack_linear_layers(self.eval())
        rows, parts = self.tokens(texts), []
        order = np.argsort([len(row) for row in rows], kind="stable")
        with progress(name, len(rows), "texts") as advance:
            for batch in np.array_split(order, min(len(rows), math.ceil(sum(map(len, rows)) / _BATCH_TOKENS))):
                parts.append(self.represent([rows[index] for index in batch]))
                advance(len(batch))
        vectors = torch.cat(parts)[np.argsort(order)]
        return vectors.cpu().numpy(), self.head(vectors).cpu().numpy()

    def fit(self, texts: Sequence[str], targets: np.ndarray, loss: Loss, name: str) -> None:
        """Fine-tune on the texts, each with its row of `targets`. `name` labels the progress bar."""
        recipe, token_ids = self._recipe, self.tokens(texts)
        target_rows = torch.tensor(targets, dtype=torch.float32, device=self._device)
        body = [value for value in self.encoder.parameters() if value.requires_grad]
        head_rate = recipe.learning_rate * (1 if recipe.layers == "all" else _HEAD_RATE_FACTOR)
        groups: list[dict[str, Any]] = [{"params": body}, {"params": self.head.parameters(), "lr": head_rate}]
        optimiser = torch.optim.Adam(groups, recipe.learning_rate, fused=True)

        def batch_loss(batch: np.ndarray) -> Tensor:
            return loss(self.head(self.represent([token_ids[index] for index in batch])), target_rows[batch])

        random, count = generator(recipe.seed, "audit batches"), len(token_ids)
        epochs = recipe.epochs if recipe.most_examples == "all" else min(recipe.epochs, recipe.most_examples // count)
        epochs = max(epochs, math.ceil(_MIN_STEPS / math.ceil(count / recipe.batch_size)))  # for very few texts
        batches = [batch for _ in range(epochs) for batch in epoch_batches(token_ids, recipe.batch_size, random)]
        self.train()
        with seeded(self._device, recipe.seed, "audit dropout"):
            fine_tune(name, optimiser, batches, batch_loss)


def nasty_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the nasty teacher's loss (Ma et al. 2021): be right, but unlike the plain victim in the other classes.

    A row of `targets` is the one-hot label, followed by the plain victim's logits.
    """
    labels, plain = targets.chunk(2, dim=1)
    log_nasty, log_plain = ((values / _NASTY_TEMPERATURE).log_softmax(dim=1) for values in (logits, plain))
    divergence = (log_plain.exp() * (log_plain - log_nasty)).sum(dim=1).mean()
    return nn.functional.cross_entropy(logits, labels) - _NASTY_WEIGHT * _NASTY_TEMPERATURE**2 * divergence


@dataclass
class CachedNetwork:
    """A network with its training data. It is trained or loaded only when an output is not in the cache."""

    name: str
    folder: Path
    classes: int
    recipe: Recipe
    device: str
    texts: Sequence[str] = ()
    """The training texts. Without any, the network is the plain pretrained encoder."""
    targets: np.ndarray | None = None
    """A row for each text. For the cross-entropy they are probabilities: a victim's answers, or one-hot labels."""
    loss: Loss = nn.functional.cross_entropy

    @cached_property
    def _key(self) -> list[object]:
        targets = b"" if self.targets is None else self.targets.astype(np.float32).tobytes()
        code = code_version("privacy_audit.attacks.network", "foundation_models.finetune")
        settings = [revision(self.folder), self.classes, self.recipe.model_dump(), self.device, self.loss.__name__]
        return [*settings, digest(list(self.texts)), hashlib.sha256(targets).hexdigest(), code]

    def outputs(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts' representations and logits."""

        def compute(folder: Path) -> None:
            np.savez(folder / "outputs.npz", *self._network.outputs(texts, f"{self.name}: reading"))

        with np.load(cached_folder("audit", [self._key, digest(list(texts))], compute) / "outputs.npz") as stored:
            return stored["arr_0"], stored["arr_1"]

    @cached_property
    def _network(self) -> Network:
        network, targets = Network(self.folder, self.classes, self.recipe, self.device), self.targets
        if targets is None:
            return network
        trained = {name: value.detach() for name, value in network.named_parameters() if value.requires_grad}

        def train(folder: Path) -> None:
            network.fit(self.texts, targets, self.loss, self.name)
            save_file({name: value.cpu().contiguous() for name, value in trained.items()}, folder / _WEIGHTS)

        weights = load_file(cached_folder("audit", self._key, train) / _WEIGHTS)
        for name, value in trained.items():
            value.copy_(weights[name])
        return network
