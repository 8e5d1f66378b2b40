"""The frozen encoder of texts, and what follows from its files without loading it: its tokenizer and its prefix.

A prefix is a text that some encoders expect before every input. sentence-transformers calls it a prompt.
"""

import re
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foundation_models import readability
from foundation_models.architectures import shape_of
from foundation_models.encoders.encoder import Encoder, Inputs
from foundation_models.hub import PROMPTS_CONFIG, STATIC, commit_of, first_module, obtain, read_json, revision
from foundation_models.loading import loading, resident
from silo_core.context import Context
from silo_core.outcome import Shape
from silo_core.runtime.progress import untimed
from silo_core.storage.cache import code_version, digest
from silo_core.storage.result_cache import ResultCache

if TYPE_CHECKING:
    from foundation_models.converted.conversion import Converted

_CHECKED_TOKENS = 1024
_token_counts: dict[str, np.ndarray] = {}
_unreadable_counts: dict[str, int] = {}
"""Both by a hash of the encoder and the texts. Methods ask about the same texts, and tokenizing long ones is slow."""
# For models whose files name no prompt: a pattern of their names, and a prefix in the form that their authors advise.
_KNOWN = {
    r"\be5-.*instruct": "Instruct: Classify the given text\nQuery: ",
    r"\be5-(small|base|large)": "query: ",
    r"\bnomic-embed-text": "classification: ",
}


class TextEncoder(Encoder):
    """A sentence encoder that reads `size` tokens of a text, or with None all that it can.

    Without a `prefix`, it takes the one that the model was trained with. `precision` may be auto.
    """

    obtain = staticmethod(obtain)

    def __init__(
        self,
        name: str,
        folder: Path,
        size: int | None,
        context: Context,
        prefix: str | None = None,
        precision: str = "float32",
    ) -> None:
        super().__init__(name, folder, context)
        self._size, self._is_auto, self.prefix = size, precision == "auto", prefix_for(name, prefix, folder)
        code = code_version("foundation_models")
        self.identity = ("texts", code, revision(folder), size, self.prefix, context.device)

    @cached_property
    def result_cache(self) -> ResultCache:
        """The stored embeddings of this model, in the precision that it uses."""
        return ResultCache.of((*self.identity, self.precision), self._context)

    @property
    def precision(self) -> str:
        """The precision that is used."""
        return self._on_onnx.precision if self._on_onnx else "float32"

    def converted(self) -> "Converted | None":
        """Return the model as ONNX graphs, or None if it does not convert."""
        from foundation_models.encoders.text_network import convert

        longest = min(reading_length(self._folder, self.tokenizer), _CHECKED_TOKENS)
        with loading(self._name):
            return convert(self._name, self._folder, self.tokenizer, longest, self.prefix)

    def count_unreadable(self, inputs: Inputs) -> int:
        """Return how many of the texts the tokenizer cannot read."""
        if (key := digest([self.identity, inputs.texts])) not in _unreadable_counts:
            _unreadable_counts[key] = readability.count_unreadable(self.tokenizer, inputs.texts)
        return _unreadable_counts[key]

    def description_warnings(self, descriptions: Mapping[str, str]) -> list[str]:
        """Return warnings about the classes whose descriptions the model cannot read or tell apart."""
        texts = list(descriptions.values())
        rows = self.tokenizer([self.prefix + own for own in texts], truncation=True, max_length=self.max_tokens)
        is_unreadable = readability.unreadable(self.tokenizer, texts)
        return readability.class_warnings(list(descriptions), rows["input_ids"], is_unreadable)

    def facts(self) -> dict[str, Any]:
        """Return the model's name, its parameters and their bytes, its precision and its prefix."""
        parameters = self._shape.parameters
        model_bytes = self._on_onnx.sizes[self.precision] if self._on_onnx else 4 * parameters
        facts = {"parameters": parameters, "model_bytes": model_bytes, "encoder": self._name}
        return facts | {"precision": self.precision} | ({"prefix": self.prefix} if self.prefix else {})

    def flops(self, inputs: Inputs) -> np.ndarray:
        """Return the FLOPs of embedding each text."""
        if not (texts := inputs.texts):
            return np.zeros(0)
        with untimed():
            if (key := digest([self.identity, texts])) not in _token_counts:
                rows = self.tokenizer([self.prefix + text for text in texts], verbose=False)["input_ids"]
                _token_counts[key] = np.minimum([len(ids) for ids in rows], self.max_tokens)
        return np.asarray(self._shape.flops(_token_counts[key]))

    @cached_property
    def max_tokens(self) -> int:
        """The most tokens that it reads of a text."""
        return min(self._size or 10**9, reading_length(self._folder, self.tokenizer))

    @cached_property
    def tokenizer(self) -> Any:
        """Its tokenizer."""
        with untimed():
            return tokenizer_of(self._folder)

    @cached_property
    def _shape(self) -> Shape:
        if is_static(self._folder):
            model = self._network().model  # its mean takes a multiply-add for each number of each token
            return Shape(sum(value.numel() for value in model.parameters()), model[0].embedding_dim, 0)
        with loading(self._name):
            return shape_of(first_module(self._folder).folder, generates=False)

    def _compute(self, inputs: Inputs, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        network, texts = self._network(), inputs.take(rows).texts
        return network.texts(texts, self.precision) if self._on_onnx else network.texts(texts)

    @cached_property
    def _on_onnx(self) -> "Converted | None":
        """The converted model, if `auto` takes it."""
        if not self._is_auto:
            return None
        with untimed():
            from foundation_models.converted.conversion import is_worth_converting

            if is_static(self._folder) or not is_worth_converting(self._shape, self._context.device):
                return None
        return resident(("converted", revision(self._folder), self.prefix), self._name, self._folder, self.converted)

    def _network(self) -> Any:
        with untimed():
            from foundation_models.encoders.text_network import OnnxTextNetwork, TextNetwork
        if self._on_onnx:
            return OnnxTextNetwork(self._on_onnx, self.tokenizer, self.max_tokens, self.prefix)
        load = partial(TextNetwork, self._folder, self._size, self._context.device, self.prefix)
        return resident(self.identity, self._name, self._folder, load)


def tokenizer_of(folder: Path) -> Any:
    """Return the tokenizer of the text model in this folder. That of static embeddings adds no special tokens."""
    if not is_static(folder):
        return readability.load_tokenizer(first_module(folder).folder)
    from tokenizers import Tokenizer, processors
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer.from_file(str(first_module(folder).folder / "tokenizer.json"))
    core.post_processor = processors.Sequence([])
    unknown = getattr(core.model, "unk_token", None)
    return PreTrainedTokenizerFast(tokenizer_object=core, unk_token=unknown, split_special_tokens=True)


def reading_length(folder: Path, tokenizer: Any) -> int:
    """Return the most tokens that a model reads. sentence-transformers may set a lower limit than the tokenizer's."""
    folder = first_module(folder).folder
    positions = read_json(folder / "config.json").get("max_position_embeddings") or -1
    usual = min(tokenizer.model_max_length, positions if positions > 0 else 10**9)
    return int(read_json(folder / "sentence_bert_config.json").get("max_seq_length") or usual)


def is_static(folder: Path) -> bool:
    """Return whether the model in this folder has no transformer, but a stored vector for each token, as model2vec."""
    return first_module(folder).kind == STATIC


def prefix_for(model: str, chosen: str | None, folder: Path) -> str:
    """Return the text that is put before each input.

    Unless the user chose one, it is the model's own prompt for classification, its default prompt, its prompt for
    queries, or what its name is known to need. An empty choice leaves only the default prompt, which
    sentence-transformers applies unasked.
    """
    config = read_json(folder / PROMPTS_CONFIG)
    prompts = config.get("prompts") or {}
    default = prompts.get(config.get("default_prompt_name")) or ""
    if chosen is not None:
        return chosen or default
    prompts, path = {name.lower(): text for name, text in prompts.items()}, Path(model)
    # In the hub's cache, a model's name is that of the folder above its snapshots.
    name = path.parent.parent.name if commit_of(path) else path.name
    known = next((prefix for pattern, prefix in _KNOWN.items() if re.search(pattern, name, re.IGNORECASE)), "")
    return prompts.get("classification") or default or prompts.get("query") or known
