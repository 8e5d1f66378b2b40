"""A causal language model on this machine, through transformers."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from foundation_models.cpu_linear import pack_linear_layers
from foundation_models.hub import revision
from foundation_models.language.continuations import branch, exclusive
from foundation_models.language.interface import Completion, Request
from foundation_models.language.routes import CausalRoutes
from silo_core.errors import MethodError

_UNSTATED_WINDOW = 2048


class LocalModel:
    def __init__(self, folder: Path, device: str) -> None:
        self.identity: tuple[object, ...] = ("transformers", revision(folder), "float32", device)
        # A user's text that spells a special token stays text.
        self._tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True, split_special_tokens=True)
        model, report = AutoModelForCausalLM.from_pretrained(
            folder, local_files_only=True, dtype=torch.float32, output_loading_info=True
        )
        if report["missing_keys"] or _is_masked(model):
            raise MethodError(f"{type(model).__name__} in {folder} is not a trained generative language model")
        self._model = model.to(device).eval()
        pack_linear_layers(self._model)
        self.window: int = getattr(model.config, "max_position_embeddings", None) or _UNSTATED_WINDOW
        marked, start = self._tokenizer("a")["input_ids"], self._tokenizer.bos_token_id
        self._start: list[int] = [start] if marked[:1] == [start] else []
        self.window -= len(self._start)
        ends = model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._routes = CausalRoutes(self._model, self.window)

    def count(self, text: str) -> int:
        return len(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        spans = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in spans["offset_mapping"]]
        if len(starts) <= most:
            return text
        return text[starts[-most] :].lstrip() if keep_end else text[: starts[most]].rstrip()

    def score(self, requests: Sequence[Request]) -> list[list[float]]:
        branches = []
        for prompt, continuations in requests:
            alone, *wholes = self._encode([prompt, *(prompt + text for text in continuations)])
            branches.append(branch(alone, wholes))
        scores = self._routes.score(branches)
        return [exclusive(row, request.tails) for row, request in zip(scores, branches, strict=True)]

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        def done(number: int, tokens: list[int]) -> bool:
            asked = completions[number]
            return (
                tokens[-1] in self._ends
                or len(tokens) >= asked.most_tokens
                or bool(re.search(asked.until, text(tokens)))
            )

        def text(tokens: list[int]) -> str:
            return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

        contexts = [tuple(ids) for ids in self._encode([completion.prompt for completion in completions])]
        most = max(completion.most_tokens for completion in completions)
        return [text(tokens) for tokens in self._routes.generate(contexts, most, done)]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [self._start + ids for ids in self._tokenizer(texts, add_special_tokens=False)["input_ids"]]


def _is_masked(model: torch.nn.Module) -> bool:
    """transformers also loads BERT and its kin as causal models, though they look ahead."""
    return any("MaskedLM" in name for name in getattr(model.config, "architectures", None) or ())
