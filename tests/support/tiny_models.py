"""Real architectures with a few thousand seeded weights, saved as the hub would serve them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_TEXT = ["Is this text positive or negative ? Text: Label: good bad day politics guns middle east"] * 5
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}


def tokenizer():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        _TEXT, trainers.BpeTrainer(special_tokens=["<end>"], initial_alphabet=alphabet, show_progress=False)
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<end>")


def language_model(folder, architecture="llama", window=512):
    words = tokenizer()
    shared = {
        "vocab_size": len(words),
        "max_position_embeddings": window,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    wide = {"intermediate_size": 64, "num_key_value_heads": 2}
    particular = {
        "llama": wide,
        "mistral": wide | {"sliding_window": 40},
        "gpt2": {},
        "gpt_neo": {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 40},
        "bloom": {},
    }[architecture]
    config = transformers.AutoConfig.for_model(architecture, **shared, **_SIZES, **particular)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def encoder(folder):
    words = tokenizer()
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=64, **_SIZES)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
