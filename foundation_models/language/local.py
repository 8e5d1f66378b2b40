"""A causal or encoder-decoder language model on this machine, run through transformers.

Prompts are tokenized with or without its chat template.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

from foundation_models.architectures import fixed_date, generating_class
from foundation_models.cpu_linear import PackedLinear, pack_linear_layers, replaceable_layers
from foundation_models.flops import measure
from foundation_models.hub import revision
from foundation_models.language.causal import CausalRunner
from foundation_models.language.interface import Branches, Completion, Request, Scored, Tokens, branch, exclusive
from foundation_models.language.seq2seq import Seq2SeqRunner
from foundation_models.language.tree import TreeRunner
from foundation_models.precision import attention, auto
from foundation_models.precision.attention import use_float64_attention
from foundation_models.precision.w8a8 import quantise_weights
from foundation_models.readability import load_tokenizer
from foundation_models.weights import weight_bytes
from silo_core.costs import Shape
from silo_core.errors import MethodError
from silo_core.storage.cache import code_version

_PLACEHOLDER = "PLACE-OF-THE-PROMPT"
PASS_TOKENS = 1024
"""The tokens of a forward pass. Large passes pay here, since this attention skips the prompts that it cannot see."""
_TILE = 128
_SPAN = 512
"""The most tokens of a forward pass on the public text."""
_UNSTATED_WINDOW = 2048


class PromptTokenizer:
    """Turns prompts into a local model's tokens, with the special tokens or the chat template that it expects."""

    def __init__(self, folder: Path, chat: bool, is_causal: bool = True) -> None:
        self.plain = load_tokenizer(folder)
        """The tokenizer for users' text, which never becomes a special token."""
        self._before = self._after = ""
        if chat:
            special = AutoTokenizer.from_pretrained(folder, local_files_only=True)
            if not special.chat_template:
                raise MethodError(f"the model in {folder} has no chat template. Leave chat out")
            turn = [{"role": "user", "content": _PLACEHOLDER}]
            # A reasoning model would begin with its thoughts where the label is scored. Others ignore the setting.
            with fixed_date():
                text = special.apply_chat_template(
                    turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
                )
            self._before, _, self._after = text.partition(_PLACEHOLDER)
            self._head, self._tail = special([self._before, self._after], add_special_tokens=False)["input_ids"]
        else:
            # Find the special tokens that the tokenizer puts before and after a text.
            wrapped = self.plain("a")["input_ids"]
            (bare,) = self.encode(["a"])
            start = wrapped.index(bare[0])
            self._head, self._tail = wrapped[:start], wrapped[start + len(bare) :]
        self.overhead = len(self._head) + len(self._tail)
        """How many tokens are reserved for what surrounds a prompt."""
        if is_causal and not self._after:
            self._tail = []  # the answer follows the prompt directly, not an end-of-text token

    def render(self, prompt: str) -> str:
        """Return the prompt inside the chat template, if that is used."""
        return self._before + prompt + self._after

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's tokens, with nothing added."""
        return [tuple(ids) for ids in self.plain(list(texts), add_special_tokens=False, verbose=False)["input_ids"]]

    def encode_prompts(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each prompt's tokens, with the special tokens or the chat template around them."""
        return [(*self._head, *ids, *self._tail) for ids in self.encode(texts)]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of generated tokens, without special tokens."""
        return str(self.plain.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def clip(self, text: str, most: int, keep_end: bool) -> str:
        """Return the text truncated to `most` tokens. It keeps the start, or with `keep_end` the end."""
        spans = self.plain(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in spans["offset_mapping"]]
        if len(starts) <= most:
            return text
        return text[starts[-most] :].lstrip() if keep_end else text[: starts[most]].rstrip()


def try_w8a8(model: Any, tokenizer: Any) -> int | None:
    """Quantise the model in place, and return the bytes saved. None means that it failed and must be loaded again."""

    def read(text: str) -> None:
        model(input_ids=torch.tensor([tokenizer(text)["input_ids"][:_SPAN]]), logits_to_keep=1, use_cache=False)

    def logits(texts: Sequence[str]) -> list[Tensor]:
        """Return for each text the logits after every second token, computed in prefix trees as scores are."""
        rows = [tuple(ids) for ids in tokenizer(list(texts))["input_ids"]]
        requests = [[Branches(ids[:end], ((0,),)) for end in range(2, len(ids) + 1, 2)] for ids in rows]
        results = TreeRunner(model, _SPAN).score([request for own in requests for request in own])
        states = torch.stack([torch.as_tensor(result.state) for result in results])
        return list(model.get_output_embeddings()(states).split(list(map(len, requests))))

    use_float64_attention(model)
    _keep_narrowing_layers(model)
    saved = auto.try_w8a8(model, read, auto.Check(logits, auto.divergence, auto.MOST_DIVERGENCE))
    if saved is not None and not CausalRunner(model, _SPAN).uses_tree:
        auto.refuse(auto.DEPENDS_ON_BATCH)
        return None
    return saved


@torch.no_grad()
def _keep_narrowing_layers(model: Any) -> None:
    """Keep the layers with more inputs than outputs in float32.

    In SmolLM2-135M they are a third of the work, and would cause most of the 8-bit error.
    """
    needs_tiles: dict[torch.Size, bool] = {}
    for parent, name in replaceable_layers(model):
        plain = getattr(parent, name)
        if plain.in_features > plain.out_features:
            packed, shape = PackedLinear(plain, differentiable=False), plain.weight.shape
            if shape not in needs_tiles:
                needs_tiles[shape] = attention.needs_tiles(packed, plain.in_features, _TILE)
            setattr(parent, name, attention.TiledLayer(packed, _TILE) if needs_tiles[shape] else packed)


class LocalModel:
    """A `LanguageModel` that is loaded from a folder and runs in this process.

    A `trainable` one keeps its plain layers, so that adapters can be put into its `network`.
    """

    scoring, chunk, workers = "likelihood", 64, 0

    def __init__(
        self, folder: Path, device: str, precision: str = "float32", chat: bool = False, trainable: bool = False
    ) -> None:
        config = AutoConfig.from_pretrained(folder, local_files_only=True)
        self.gives_states = is_causal = not config.is_encoder_decoder
        self._tokenizer = PromptTokenizer(folder, chat, is_causal)
        self.tokenizer: Any = self._tokenizer.plain
        model = _load(folder, config, precision)
        self.weight_bytes: int | None = weight_bytes(folder)
        shape = measure(model)
        self.shape: Shape | None = shape
        if precision == "int8":
            quantise_weights(model)
        tensors = {value.data_ptr(): value.nbytes for value in model.state_dict().values()}  # shared weights count once
        model.to(device).eval()
        saved_bytes = None
        if precision == "auto":
            if is_causal and auto.suits(model):
                saved_bytes = try_w8a8(model, self.tokenizer)
                if saved_bytes is None:
                    model = _load(folder, config, precision).eval()
            precision = "float32" if saved_bytes is None else auto.W8A8
        self.network, code = model, code_version("foundation_models")
        self.identity: tuple[object, ...] = ("transformers", code, revision(folder), precision, device, chat)
        model_bytes = sum(tensors.values()) - (saved_bytes or 0)
        self._facts = {"parameters": shape.parameters, "model_bytes": model_bytes, "precision": precision}
        if not trainable:
            pack_linear_layers(model)
        stated = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        window = stated or min(self.tokenizer.model_max_length, _UNSTATED_WINDOW)
        self.window: int = window - self._tokenizer.overhead
        ends = model.generation_config.eos_token_id
        self._end_tokens = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._answer_is_separate = chat or not is_causal
        pass_tokens = PASS_TOKENS if precision == auto.W8A8 else None
        self._runner: Any = CausalRunner(model, window, pass_tokens) if is_causal else Seq2SeqRunner(model)

    def facts(self) -> dict[str, Any]:
        """Return the number of parameters, their size in memory, and the precision that is used."""
        return self._facts

    def render(self, prompt: str) -> str:
        """Return the prompt inside the chat template, if that is used."""
        return self._tokenizer.render(prompt)

    def count(self, text: str) -> int:
        """Return the exact number of tokens in the text."""
        return len(self._tokenizer.encode([text])[0])

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        """Return the text truncated to `most` tokens. It keeps the start, or with `keep_end` the end."""
        return self._tokenizer.clip(text, most, keep_end)

    def score(self, requests: Sequence[Request]) -> list[list[float]]:
        """Return each continuation's log-probability, less the probability of longer ones that start with it."""
        branches = [self._branches(*request) for request in requests]
        scores = self._runner.score(branches)
        return [exclusive(row, request.tails) for row, request in zip(scores, branches, strict=True)]

    def score_with_states(self, requests: Sequence[Request]) -> list[Scored]:
        """Return what `score` does, with the model's last hidden state for each prompt. For causal models only."""
        branches = [self._branches(*request) for request in requests]
        results = zip(self._runner.score_with_states(branches), branches, strict=True)
        return [Scored(exclusive(scores, request.tails), state) for (scores, state), request in results]

    def log_probabilities(self, requests: Sequence[Request]) -> torch.Tensor:
        """Return what `score` does, as a matrix through which gradients can flow. For causal models only.

        All requests must have the same number of continuations. The share of longer ones counts as a constant.
        """
        branches = [self._branches(*request) for request in requests]
        scores = self._runner.log_probabilities(branches).view(len(requests), -1)
        corrected = [exclusive(row, request.tails) for row, request in zip(scores.tolist(), branches, strict=True)]
        return scores + (scores.new_tensor(corrected) - scores.detach())

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        """Return the greedy continuation of each prompt."""

        def done(number: int, tokens: list[int]) -> bool:
            _, most, until = completions[number]
            has_ended = tokens[-1] in self._end_tokens or len(tokens) >= most
            return has_ended or bool(re.search(until, self._tokenizer.decode(tokens)))

        contexts = self._tokenizer.encode_prompts([completion.prompt for completion in completions])
        most = max(completion.most_tokens for completion in completions)
        return [self._tokenizer.decode(tokens) for tokens in self._runner.generate(contexts, most, done)]

    def _branches(self, prompt: str, continuations: tuple[str, ...]) -> Branches:
        if self._answer_is_separate:
            # A reply is a new text, so it does not start with a space.
            tails = self._tokenizer.encode([text.lstrip() for text in continuations])
            return Branches(self._tokenizer.encode_prompts([prompt])[0], tuple(tails))
        alone, *full_texts = self._tokenizer.encode_prompts([prompt, *(prompt + text for text in continuations)])
        return branch(alone, full_texts)


def _load(folder: Path, config: Any, precision: str) -> Any:
    loader = generating_class(config)
    dtype = getattr(torch, "float32" if precision in {"int8", "auto"} else precision)
    model, report = loader.from_pretrained(folder, local_files_only=True, dtype=dtype, output_loading_info=True)
    # transformers also loads models like BERT as causal ones, although they attend to later tokens.
    if report["missing_keys"] or any("MaskedLM" in name for name in config.architectures or ()):
        raise MethodError(f"{type(model).__name__} in {folder} is not a trained generative language model")
    return model
