"""A causal or encoder-decoder language model on this machine, run through transformers or ONNX Runtime."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer

from foundation_models.architectures import fixed_date, generating_class, shape_of
from foundation_models.converted.conversion import W8A8, Converted, converted, is_worth_converting
from foundation_models.cpu_linear import pack_linear_layers, quantise_weights
from foundation_models.hub import revision, weight_bytes
from foundation_models.language import interface, on_onnx
from foundation_models.language.interface import Branches, Completion, Request, Scored, Tokens
from foundation_models.language.on_pytorch import CausalRunner, Seq2SeqRunner, local_attention_span
from foundation_models.readability import load_tokenizer, tokens_around
from silo_core.errors import MethodError
from silo_core.outcome import Shape
from silo_core.storage.cache import code_version

_PLACEHOLDER = "PLACE-OF-THE-PROMPT"
_UNSTATED_WINDOW, _CHUNK_ON_ONNX = 2048, 1024
_NEXT_EXAMPLE = re.compile(r"\n\n\S+")
"""A blank line and the word after it, which is as far as prompts with the same examples are likely to agree."""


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
            # A reasoning model would begin with its thoughts where the label is scored. Others ignore the setting.
            settings = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
            with fixed_date():
                text = special.apply_chat_template([{"role": "user", "content": _PLACEHOLDER}], **settings)
            self._before, _, self._after = text.partition(_PLACEHOLDER)
            self.head, self.tail = special([self._before, self._after], add_special_tokens=False)["input_ids"]
        else:
            self.head, self.tail = tokens_around(self.plain)
        self.overhead = len(self.head) + len(self.tail)
        """How many tokens are reserved for what surrounds a prompt."""
        if is_causal and not self._after:
            self.tail = []  # the answer follows the prompt directly, not an end-of-text token

    def render(self, prompt: str) -> str:
        """Return the prompt inside the chat template, if that is used."""
        return self._before + prompt + self._after

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's tokens, with nothing added."""
        return [tuple(ids) for ids in self.plain(list(texts), add_special_tokens=False, verbose=False)["input_ids"]]

    def encode_prompts(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each prompt's tokens, with the special tokens or the chat template around them."""
        return [(*self.head, *ids, *self.tail) for ids in self.encode(texts)]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of generated tokens, without special tokens."""
        return str(self.plain.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def count(self, text: str) -> int:
        """Return the exact number of tokens in the text."""
        return len(self.encode([text])[0])

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        """Return the text truncated to `most` tokens. It keeps the start, or with `keep_end` the end."""
        spans = self.plain(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in spans["offset_mapping"]]
        if len(starts) <= most:
            return text
        return text[starts[-most] :].lstrip() if keep_end else text[: starts[most]].rstrip()


class LocalModel:
    """A `LanguageModel` that is loaded from a folder and runs in this process.

    A `trainable` one keeps its plain layers, so that adapters can be put into its `network`.
    """

    scoring, chunk, workers = "likelihood", 64, 0

    def __init__(
        self,
        folder: Path,
        device: str,
        precision: str = "float32",
        chat: bool = False,
        trainable: bool = False,
        name: str = "the model",
    ) -> None:
        self._config = config = AutoConfig.from_pretrained(folder, local_files_only=True)
        self._folder, self._device, self._name, self._trainable = folder, device, name, trainable
        self._loaded_as = "float32" if precision == "auto" else precision
        self.gives_states = is_causal = not config.is_encoder_decoder
        self.prompt_tokenizer = words = PromptTokenizer(folder, chat, is_causal)
        self.tokenizer, self.render, self.count, self.clip = words.plain, words.render, words.count, words.clip
        self.weight_bytes: int | None = weight_bytes(folder)
        self.shape: Shape | None = (shape := shape_of(folder, generates=True))
        stated = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._span = stated or min(self.tokenizer.model_max_length, _UNSTATED_WINDOW)
        self.window: int = self._span - self.prompt_tokenizer.overhead
        self._answer_is_separate = chat or not is_causal
        self._start = lru_cache(64)(lambda text: self.prompt_tokenizer.encode_prompts([text])[0])
        self._ending, self._onnx = lru_cache(1024)(self._tokens_after), None
        if precision == "auto" and is_worth_converting(shape, device) and (graphs := self.converted()):
            self._onnx, self.chunk = on_onnx.OnnxRunner(graphs, self.past_shape), _CHUNK_ON_ONNX
            precision = graphs.precision
            model_bytes = 4 * shape.parameters + shape.reading * (precision == W8A8)  # it has both forms
        else:  # shared weights count once
            tensors = {value.data_ptr(): value.nbytes for value in self.network.state_dict().values()}
            precision, model_bytes = self._loaded_as, sum(tensors.values())
            _ = self._runner
        code = code_version("foundation_models")
        self.identity: tuple[object, ...] = ("transformers", code, revision(folder), precision, device, chat)
        self._facts = {"parameters": shape.parameters, "model_bytes": model_bytes, "precision": precision}

    def converted(self) -> Converted | None:
        """Return the model as ONNX graphs, or None if it does not convert. Those have no local attention."""
        if not self.gives_states or (local_attention_span(self._config.get_text_config()) or self._span) < self._span:
            return None
        encode = self.prompt_tokenizer.encode_prompts
        return converted(self._name, self._folder, "language", lambda: on_onnx.recipe(self._load("float32"), encode))

    @property
    def past_shape(self) -> list[int]:
        """The shape of the converted model's keys and values for one prompt of no tokens."""
        return on_onnx.past_shape(self._config.get_text_config())

    @cached_property
    def network(self) -> Any:
        """The model in PyTorch. Beside ONNX Runtime it is loaded only to generate text."""
        return self._load(self._loaded_as).to(self._device)

    def _load(self, precision: str) -> Any:
        settings = {"dtype": getattr(torch, "float32" if precision == "int8" else precision), "local_files_only": True}
        loader = generating_class(self._config)
        model, report = loader.from_pretrained(self._folder, output_loading_info=True, **settings)
        # transformers also loads models like BERT as causal ones, although they attend to later tokens.
        if report["missing_keys"] or any("MaskedLM" in name for name in self._config.architectures or ()):
            raise MethodError(f"{type(model).__name__} in {self._folder} is not a trained generative language model")
        if precision == "int8":
            quantise_weights(model)
        return model.eval()

    @cached_property
    def _runner(self) -> Any:
        if not self._trainable:
            pack_linear_layers(self.network)
        return CausalRunner(self.network, self._span) if self.gives_states else Seq2SeqRunner(self.network)

    def facts(self) -> dict[str, Any]:
        """Return the number of parameters, their size in memory, and the precision that is used."""
        return self._facts

    def score(self, requests: Sequence[Request]) -> list[list[float]]:
        """Return each continuation's log-probability, less the probability of longer ones that start with it."""
        if self.gives_states:
            return [result.scores for result in self.score_with_states(requests)]
        branches = self.branches(requests)
        scores = self._runner.score(branches)
        return [interface.exclusive(row, request.tails) for row, request in zip(scores, branches, strict=True)]

    def score_with_states(self, requests: Sequence[Request]) -> list[Scored]:
        """Return what `score` does, with the model's last hidden state for each prompt. For causal models only."""
        branches = self.branches(requests)
        if self._onnx:
            results = self._onnx.score_with_states(list(map(self._in_pieces, requests, branches)))
        else:
            results = self._runner.score_with_states(branches)
        pairs = zip(results, branches, strict=True)
        return [Scored(interface.exclusive(scores, request.tails), state) for (scores, state), request in pairs]

    def _in_pieces(self, request: Request, branches: Branches) -> on_onnx.Prompt:
        ends = [match.end() for match in _NEXT_EXAMPLE.finditer(request.prompt)] or [0]
        starts = (self._start(request.prompt[:end]) for end in (ends[0], ends[-1]))
        first, last = (interface.common_length(branches.context, start) for start in starts)
        return on_onnx.Prompt(branches, (first, max(first, last)))

    def log_probabilities(self, requests: Sequence[Request]) -> torch.Tensor:
        """Return what `score` does, as a matrix through which gradients can flow. For causal models only.

        All requests must have the same number of continuations. The share of longer ones counts as a constant.
        """
        branches = self.branches(requests)
        scores = self._runner.log_probabilities(branches).view(len(requests), -1)
        corrected = list(map(interface.exclusive, scores.tolist(), (request.tails for request in branches)))
        return scores + (scores.new_tensor(corrected) - scores.detach())

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        """Return the greedy continuation of each prompt."""
        ends = self.network.generation_config.eos_token_id
        end_tokens = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

        def done(number: int, tokens: list[int]) -> bool:
            _, most, until = completions[number]
            has_ended = tokens[-1] in end_tokens or len(tokens) >= most
            return has_ended or bool(re.search(until, self.prompt_tokenizer.decode(tokens)))

        contexts = self.prompt_tokenizer.encode_prompts([completion.prompt for completion in completions])
        most = max(completion.most_tokens for completion in completions)
        return [self.prompt_tokenizer.decode(tokens) for tokens in self._runner.generate(contexts, most, done)]

    def branches(self, requests: Sequence[Request]) -> list[Branches]:
        """Return the requests in tokens."""
        contexts = self.prompt_tokenizer.encode_prompts([request.prompt for request in requests])
        # No token reaches further back than the line break before a prompt's last line that is not blank.
        ends = (self._ending(prompt[max(0, prompt.rstrip().rfind("\n")) :], own) for prompt, own in requests)
        return [Branches(own[: len(own) - less], tails) for own, (less, tails) in zip(contexts, ends, strict=True)]

    def _tokens_after(self, line: str, continuations: tuple[str, ...]) -> tuple[int, tuple[Tokens, ...]]:
        """Return how many of a prompt's last tokens merge with the continuations, and the tokens of those."""
        words = self.prompt_tokenizer
        if self._answer_is_separate:  # a reply is a new text, so it does not start with a space
            return 0, tuple(words.encode([text.lstrip() for text in continuations]))
        alone, *full_texts = words.encode_prompts([line, *(line + text for text in continuations)])
        start = interface.boundary(alone, full_texts)
        return len(alone) - start, tuple(full[start:] for full in full_texts)
