"""The rewriter adapter: LoRA weights with which a T5 model rewrites sentences without the details marked in them.

It is trained on pairs of a generated prompt and the same request without the writer's details.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

from foundation_models.cpu_linear import pack_linear_layers
from foundation_models.finetune import epoch_batches, fine_tune
from foundation_models.loading import loaded, loading
from inference_guard.generated.prompts import Prompt, disclosures
from inference_guard.ranges import CharRange, merged, replaced, sentences
from silo_core.seeds import derive, generator
from silo_core.storage.checkpoints import Checkpoint

_BEAMS, _BATCH_SIZE = 4, 8
_EXTRA_TOKENS = 12
"""How many tokens longer than its input a rewrite may be."""
_PUNCTUATION = ".,;:!?"
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_RANK, _LEARNING_RATE, _TRAINING_BATCH_SIZE, _MAX_GRADIENT_NORM = 16, 1e-3, 8, 1.0
_UNMARKED_SHARE = 0.15
"""The share of details that are not marked in the input, since the risk model misses some too."""
_ALONE_SHARE = 0.1
"""How often a sentence that the rewrite drops is shown alone, as when it has a line to itself."""
_IGNORED = -100  # as a label, in transformers


def request(text: str, details: Sequence[CharRange]) -> str:
    """Return the model's input for a text, with angle quotes around each detail that must go."""
    marked = replaced(text, [((start, end), f"\u00ab {text[start:end]} \u00bb") for start, end in merged(details)])
    return f"Rewrite without private details: {marked.translate(_STRAIGHT_QUOTES)}"


def _load_base(folder: Path) -> tuple[Any, Any]:
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
    return model, AutoTokenizer.from_pretrained(folder, trust_remote_code=False, split_special_tokens=True)


class Adapter:
    """A pretrained model with the adapter of a guard folder merged into it."""

    def __init__(self, base: Path, adapter: Path, device: str) -> None:
        model, self._tokenizer = _load_base(base)
        adapted = PeftModel.from_pretrained(model, adapter)
        adapted.merge_adapter()  # merge_and_unload warns about tied embeddings, which Flan-T5 does not have
        self._model = adapted.unload().to(device).eval()
        pack_linear_layers(self._model.requires_grad_(False))
        # A model's own settings may ask for sampling or for a penalty on repeats.
        tokens = {name: getattr(model.config, name) for name in ("decoder_start_token_id", "eos_token_id")}
        self._model.generation_config = GenerationConfig(
            num_beams=_BEAMS, num_return_sequences=_BEAMS, pad_token_id=self._tokenizer.pad_token_id, **tokens
        )

    @torch.inference_mode()
    def candidates(self, passages: Sequence[tuple[str, list[CharRange]]]) -> list[list[str]]:
        """Return several rewrites of each passage, the likeliest first. A passage is a text and its details."""
        found = []
        for first in range(0, len(passages), _BATCH_SIZE):
            batch = passages[first : first + _BATCH_SIZE]
            inputs = self._tokenizer([request(*passage) for passage in batch], padding=True, return_tensors="pt")
            longest = inputs["input_ids"].shape[1] + _EXTRA_TOKENS
            outputs = self._model.generate(**inputs.to(self._model.device), max_new_tokens=longest)
            for (text, _), rows in zip(batch, outputs.split(_BEAMS), strict=True):
                found.append([self._restored(text, self._decoded(row)) for row in rows])
        return found

    def _restored(self, original: str, rewrite: str) -> str:
        """Spell each word that the model copied as the original does.

        The tokenizer loses braces, emoji and many accents. A word that it loses entirely stays with the one before.
        """
        as_typed, as_read = list[str](), list[str]()
        for word in original.split():
            read = self._decoded(self._tokenizer(word.translate(_STRAIGHT_QUOTES))["input_ids"])
            if read or not as_typed:
                as_typed.append(word)
                as_read.append(read)
            else:
                as_typed[-1] += f" {word}"
        words = rewrite.split()
        old, new = ([word.strip(_PUNCTUATION).lower() for word in own] for own in (as_read, words))
        for source, target, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
            for step in range(size):
                words[target + step] = _respelt(words[target + step], as_read[source + step], as_typed[source + step])
        return " ".join(words)

    def _decoded(self, ids: Any) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)).strip()


def _respelt(written: str, as_read: str, as_typed: str) -> str:
    """Return the typed word, with the capital and the punctuation that the model gave it if it changed those."""
    if written == as_read:
        return as_typed
    core, typed = written.strip(_PUNCTUATION), as_typed.strip(_PUNCTUATION)
    if not core or as_read == as_typed:
        return written
    if core[0] != as_read.strip(_PUNCTUATION)[0]:
        typed = typed[:1].swapcase() + typed[1:]
    return written.replace(core, typed, 1)


class AdapterTraining:
    """A pretrained model with a new adapter. It loads at once, so that a wrong model fails before any training."""

    def __init__(self, name: str, folder: Path, pairs: int, seed: int) -> None:
        self._name, self._pairs, self._seed = name, pairs, seed
        config = LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear", task_type="SEQ_2_SEQ_LM")
        base, self._tokenizer = loaded(name, lambda: _load_base(folder))
        with loading(name), torch.random.fork_rng():
            torch.manual_seed(derive(seed, "rewriter adapter"))
            self._model: Any = get_peft_model(base, config).eval()  # dropout would only slow so short a training

    def fit(self, device: str, checkpoint: Checkpoint) -> None:
        """Train on the generated pairs, each seen once."""
        random, model, tokenizer = generator(self._seed, "rewriter pairs"), self._model.to(device), self._tokenizer
        inputs, outputs = zip(*(_pair(own, random) for own in disclosures(self._pairs, self._seed)), strict=True)

        def batch_loss(batch: np.ndarray) -> Tensor:
            asked = tokenizer([inputs[index] for index in batch], padding=True, return_tensors="pt").to(device)
            wanted = tokenizer([outputs[index] for index in batch], padding=True, return_tensors="pt").to(device)
            labels = wanted["input_ids"].where(wanted["attention_mask"] == 1, _IGNORED)
            return model(**asked, labels=labels, use_cache=False).loss

        weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(weights, _LEARNING_RATE, fused=True)
        batches = epoch_batches(tokenizer(list(inputs))["input_ids"], _TRAINING_BATCH_SIZE, random)
        with torch.random.fork_rng():
            fine_tune("the rewriter adapter", optimiser, batches, batch_loss, _MAX_GRADIENT_NORM, checkpoint)

    def save(self, folder: Path) -> None:
        """Save the adapter in peft's format. It names its pretrained model as the user did, not by the cache's path."""
        self._model.peft_config["default"].base_model_name_or_path = self._name
        self._model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's empty template


def _pair(prompt: Prompt, random: np.random.Generator) -> tuple[str, str]:
    """Return the model's input and the wanted output for a prompt."""
    details = merged((detail.start, detail.end) for detail in prompt.details)
    marked = [detail for detail in details if random.random() >= _UNMARKED_SHARE] or details[:1]
    first_end = sentences(prompt.text)[0][1]
    if prompt.text[first_end:].strip() == prompt.rewrite and random.random() < _ALONE_SHARE:
        return request(prompt.text[:first_end], marked), ""
    return request(prompt.text, marked), prompt.rewrite
