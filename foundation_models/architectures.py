"""Differences between transformers' architectures, and their floating-point operations (FLOPs)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from foundation_models.hub import read_json
from silo_core.outcome import Shape
from silo_core.runtime.environment import patched

TEMPLATE_DATE = datetime(2024, 7, 26)
"""The date that chat templates are given. Llama 3's use this one if they have no clock."""


def generating_class(config: Any) -> Any:
    """Return the transformers `Auto` class that builds this configuration with its language-modelling head."""
    import transformers

    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    is_causal_lm = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal_lm and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def pad_on_the_right(tokenizer: Any) -> None:
    """Make a tokenizer pad on the right, so that each text's tokens keep their positions in a batch.

    Tokenizers of causal models often pad on the left, or have no padding token. Any token will do, since it is masked.
    """
    tokenizer.padding_side = "right"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)


@contextmanager
def fixed_date() -> Iterator[None]:
    """Stop the clock of chat templates in the block. Some hold today's date, which would change results by the day."""
    from transformers.utils import chat_template_utils

    # transformers has no setting for it, and passes no function of ours to a template.
    with patched(chat_template_utils, "datetime", SimpleNamespace(now=lambda: TEMPLATE_DATE)):
        yield


def is_causal_language_model(folder: Path) -> bool:
    """Return whether the `config.json` in this folder is that of a model which predicts the next token."""
    names = read_json(folder / "config.json").get("architectures") or ()
    return any(name.endswith(("CausalLM", "LMHeadModel")) for name in names)


_GENERATING = ("CausalLM", "LMHeadModel", "ConditionalGeneration")
# These matrices of a decoder run once for each input token, so they count with the encoder.
_CROSS_ATTENTION = ("EncDecAttention.k", "EncDecAttention.v", "encoder_attn.k_proj", "encoder_attn.v_proj")


def shape_of(folder: Path, generates: bool | None) -> Shape:
    """Return the `Shape` of the model in a folder, from `config.json` alone: no weights are read or allocated.

    `generates` says whether to include a language-modelling head. With None, the configuration decides.
    """
    import torch
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(folder, local_files_only=True)
    if generates is None:
        generates = any(name.endswith(_GENERATING) for name in config.architectures or ())
    loader = generating_class(config) if generates or config.is_encoder_decoder else AutoModel
    with torch.device("meta"):
        return measure(loader.from_config(config))


def measure(model: Any) -> Shape:
    """Return the `Shape` of a transformers model. A multimodal model's image layers add parameters, but no FLOPs."""
    config, head = model.config.get_text_config(), model.get_output_embeddings()
    is_multimodal = config is not model.config and not model.config.is_encoder_decoder
    matrices = {
        name: module.weight.numel()
        for name, module in (model.get_decoder() if is_multimodal else model).named_modules()
        if type(module).__name__ in {"Linear", "Conv1D"} and module is not head and "pooler" not in name
    }
    heads, layers = getattr(config, "num_attention_heads", 0), config.num_hidden_layers
    size = getattr(config, "head_dim", None) or getattr(config, "d_kv", None) or config.hidden_size // max(1, heads)
    decoding = decoder_layers = 0
    if model.config.is_encoder_decoder:
        decoding = sum(n for name, n in matrices.items() if "decoder." in name and not name.endswith(_CROSS_ATTENTION))
        decoder_layers = getattr(config, "num_decoder_layers", None) or layers
    return Shape(
        parameters=sum(value.numel() for value in model.parameters()),
        reading=sum(matrices.values()) - decoding,
        attention=layers * heads * size,
        remembered=0 if head is None else 2 * layers * (getattr(config, "num_key_value_heads", None) or heads) * size,
        head=0 if head is None else head.weight.numel(),
        decoding=decoding,
        decoder_attention=decoder_layers * heads * size,
    )


@contextmanager
def countable(model: Any, device: Any) -> Iterator[Any]:
    """Move a model from `device` to one on which `counted` sees all of its work, and yield that device.

    On Apple's MPS an LSTM is one fused kernel, which the counter omits and which cannot be turned off.
    """
    import torch

    with ExitStack() as stack:
        if is_moved := torch.device(device).type not in {"cpu", "cuda"}:
            stack.callback(model.to("cpu").to, device)
        yield "cpu" if is_moved else device


def counted(work: Callable[[], object]) -> int:
    """Return the FLOPs of calling `work`. Fused LSTM and attention kernels are turned off: the counter misses them."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with patched(torch.backends.mkldnn, "enabled", False), patched(torch.backends.cudnn, "enabled", False):
            work()
    return int(counter.get_total_flops())
