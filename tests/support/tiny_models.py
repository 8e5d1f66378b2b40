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
    if architecture == "bloom":  # as in its real configuration
        del shared["max_position_embeddings"]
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


def static_encoder(folder, layout="model2vec"):
    """One vector for each token, in 16 bits, in the files of model2vec or in a numbered folder."""
    import json

    from safetensors.torch import save_file

    words, path = tokenizer(), "." if layout == "model2vec" else "0_StaticEmbedding"
    (folder / path).mkdir(parents=True, exist_ok=True)
    words.backend_tokenizer.save(str(folder / path / "tokenizer.json"))
    vectors = torch.randn(len(words), 256, generator=torch.Generator().manual_seed(0)).half()
    save_file({"embeddings" if path == "." else "embedding.weight": vectors}, folder / path / "model.safetensors")
    module = {"idx": 0, "name": "0", "path": path, "type": "sentence_transformers.models.StaticEmbedding"}
    (folder / "modules.json").write_text(json.dumps([module]))
    if path == ".":
        (folder / "config.json").write_text(json.dumps({"model_type": "model2vec", "architectures": ["StaticModel"]}))
    return folder


def resnet(folder):
    import timm

    torch.manual_seed(0)
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return folder


def trained_clip(folder, pictures, captions):
    """An open_clip model, trained until each picture lies nearest to its caption."""
    import json

    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 16, "patch_size": 8, "width": 32, "head_width": 16, "layers": 1},
        "text_cfg": {"context_length": 12, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}", load_weights=False)
    names = sorted(set(captions))
    pixels, texts = torch.stack(list(map(transform, pictures))), open_clip.get_tokenizer(f"local-dir:{folder}")(names)
    targets, optimiser = torch.tensor(list(map(names.index, captions))), torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(80):
        optimiser.zero_grad()
        logits = 10 * model.encode_image(pixels, normalize=True) @ model.encode_text(texts, normalize=True).T
        torch.nn.functional.cross_entropy(logits, targets).backward()
        optimiser.step()
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return folder


def multimodal_config(architecture="gemma3"):
    """A language model with a window of 4,096 tokens and local attention over 40, beside an image encoder."""
    text = _SIZES | {"vocab_size": len(tokenizer()), "intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    text |= {"max_position_embeddings": 4096, "sliding_window": 40}
    vision = _SIZES | {"intermediate_size": 64, "image_size": 16, "patch_size": 8}
    if architecture == "gemma3":
        return transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    return transformers.LlavaConfig(text_config=text | {"model_type": "mistral"}, vision_config=vision)


def multimodal_model(folder, architecture="gemma3"):
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(multimodal_config(architecture)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def encoder_decoder(folder, architecture="t5"):
    words = tokenizer()
    marks = {"vocab_size": len(words), "pad_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 0}
    if architecture == "t5":
        sizes = {"d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    else:
        sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
        sizes |= {"init_std": 0.3}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, d_model=32, **marks, **sizes)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def t5_with_only_sentencepiece(folder):
    """As T0 is published: its tokenizer is one `spiece.model`. It knows only the letters of an English text."""
    import sentencepiece

    encoder_decoder(folder)
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*_TEXT, "The quick brown fox jumps over the lazy dog 0123456789"]),
            model_writer=file,
            vocab_size=80,
            hard_vocab_limit=False,
            character_coverage=1.0,
            minloglevel=2,
            **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
        )
    return folder
